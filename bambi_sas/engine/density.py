"""The C function that nutpie calls: a target's log density along some axes."""

import ctypes
import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from bambi_sas.engine import priors as packed
from bambi_sas.engine.functions import Function
from bambi_sas.engine.priors import Priors
from bambi_sas.engine.target import Target
from bambi_sas.native import compiler, simd
from bambi_sas.native.compiler import DOUBLES, INTEGERS

KEY = "log density"
# nutpie treats a positive code as a divergence, and carries on.
_NOT_FINITE = 4
_CALL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


class Axes(NamedTuple):
    """An affine map from the sampler's coordinates to a target's position.

    Attributes
    ----------
    origin : ndarray
    directions : ndarray, shape (dense, size)
        The first coordinates each move along one of these.
    elements, units : ndarray
        The rest each move one element of the position, in its unit.
    """

    origin: np.ndarray
    directions: np.ndarray
    elements: np.ndarray
    units: np.ndarray

    def displace(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the displacement from the origin for each row of coordinates."""
        dense = len(self.directions)
        step = coordinates[..., :dense] @ self.directions
        step[..., self.elements] += coordinates[..., dense:] * self.units
        return step

    def position(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the target's position for each row of coordinates."""
        return self.origin + self.displace(coordinates)

    def coordinates(self, positions: np.ndarray) -> np.ndarray:
        """Undo `position`."""
        step = positions - self.origin
        dense = np.delete(np.arange(len(self.origin)), self.elements)
        first = np.linalg.solve(self.directions[:, dense].T, step[:, dense].T).T
        return np.hstack([first, (step - first @ self.directions)[:, self.elements] / self.units])


class Parts(NamedTuple):
    """The function and table of the likelihood, the joints and the funnels; then a count."""

    addresses: np.ndarray


@simd.summing
def add_product(total: np.ndarray, vector: np.ndarray, matrix: np.ndarray) -> None:
    """Add the product of a vector and a matrix to a total."""
    rows, size = matrix.shape
    # Four rows at a time saves stores.
    for k in range(0, rows - 3, 4):
        v0, v1, v2, v3 = vector[k], vector[k + 1], vector[k + 2], vector[k + 3]
        r0, r1, r2, r3 = matrix[k], matrix[k + 1], matrix[k + 2], matrix[k + 3]
        for i in range(size):
            total[i] += v0 * r0[i] + v1 * r1[i] + v2 * r2[i] + v3 * r3[i]
    for k in range(rows - rows % 4, rows):
        for i in range(size):
            total[i] += vector[k] * matrix[k, i]


@simd.summing
def _log_density(
    request: int, given: Any, out: Any, log_p: Any, axes: Axes, priors: Priors, parts: Parts
) -> int:
    """Give the log density and gradient or, if ``request`` is negative, that many draws' values.

    If it is 0, the likelihood's value and gradient already follow ``log_p``.
    """
    size, dense, count = len(axes.origin), len(axes.directions), max(-request, 1)
    likelihood, table = parts.addresses[0], parts.addresses[1]
    joints, joint_table = parts.addresses[2], parts.addresses[3]
    funnels, funnel_table = parts.addresses[4], parts.addresses[5]
    coefficients = parts.addresses[6]
    z, results = numba.carray(given, (count, size)), numba.carray(out, (count, size))
    work = np.empty(3 * size + 2)
    position, found = work[:size], work[2 * size :]
    for s in range(count):
        for i in range(size):
            position[i] = axes.origin[i]
        add_product(position, z[s], axes.directions)
        for k in range(len(axes.elements)):
            position[axes.elements[k]] += z[s, dense + k] * axes.units[k]
        if funnels:
            simd.call(funnels, simd.address(position), 0, size, funnel_table)
        packed.forward(position, results[s], priors)
        if joints:
            simd.call(joints, simd.address(position), simd.address(results[s]), 0, joint_table)
    if request < 0:
        return 0
    if request:
        simd.call(likelihood, 3, simd.address(results), simd.address(found), table)
    for i in range(0 if request else 1 + coefficients):
        found[i] = log_p[1 + i]
    gradient = found[1:]
    for i in range(coefficients, size + 1):
        gradient[i] = 0.0
    if joints:
        for i in range(size):
            work[size + i] = results[0, i]
        simd.call(joints, simd.address(position), simd.address(gradient), size, joint_table)
    total = found[0] + packed.backward(position, gradient, priors)
    if funnels:
        simd.call(funnels, simd.address(position), simd.address(gradient), size, funnel_table)
    log_p[0] = check = total + gradient[size]
    for k in range(dense):
        slope = 0.0
        for i in range(size):
            slope += axes.directions[k, i] * gradient[i]
        results[0, k] = slope
    for k in range(len(axes.elements)):
        results[0, dense + k] = gradient[axes.elements[k]] * axes.units[k]
    for k in range(size):
        check += results[0, k]
    return 0 if abs(check) < np.inf else _NOT_FINITE


@functools.cache
def copy_function() -> Any:
    """Return the C function with which nutpie records a draw: a plain copy."""
    lines = [
        "def entry(size, expanded, z, out, table):",
        "for i in range(size): out[i] = z[i]",
        "return 0",
    ]
    signature = types.int64(types.uint64, types.uint64, DOUBLES, DOUBLES, types.voidptr)
    return compiler.c_function(signature, lines, "copy")


class Density:
    """A target's compiled log density, along some axes. It keeps its arrays alive."""

    def __init__(self, target: Target, axes: Axes | None = None) -> None:
        self.target, self.size = target, len(target.start)
        no_directions = np.empty((0, self.size))
        self.axes = axes or Axes(target.start, no_directions, np.arange(self.size), target.scale)
        functions = (target.likelihood, target.joints, target.funnels)
        addresses = [x for each in functions for x in (each.addresses if each else (0, 0))]
        parts = Parts(np.array([*addresses, target.coefficients]))
        self.table = compiler.Table(self.axes, target.priors, parts)
        reader, names = self.table.reader()
        lines = [
            "def entry(size, z, out, log_p, table):",
            f"return function(size, z, out, log_p, {reader})",
        ]
        signature = types.int64(types.int64, DOUBLES, DOUBLES, DOUBLES, INTEGERS)
        self.function = compiler.c_function(signature, lines, KEY, function=_log_density, **names)
        self._call = _CALL(self.function.address)

    def along(self, axes: Axes) -> "Density":
        """Return the same density along other axes."""
        return Density(self.target, axes)

    def with_likelihood(self, likelihood: Function) -> "Density":
        """Return the density with the same priors and axes, and another likelihood."""
        return Density(replace(self.target, likelihood=likelihood), self.axes)

    def __call__(self, coordinates: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient; ``-inf`` and zeros where either overflows."""
        work = np.empty(2 * self.size + 1)
        work[: self.size], start = coordinates, work.ctypes.data
        if self._call(
            self.size, start, start + 8 * self.size, start + 16 * self.size, self.table.address
        ):
            return -np.inf, np.zeros(self.size)
        return work[-1], work[self.size : -1]

    def many(self, coordinates: np.ndarray, cores: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log densities and gradients at many points, which share reads of the data."""
        z = np.ascontiguousarray(coordinates, dtype=float)
        found = np.pad(self.target.likelihood(self.coefficients(z), True, cores), [(0, 0), (1, 0)])
        gradients = np.empty_like(z)
        arrays = [
            range(x.ctypes.data, x.ctypes.data + x.nbytes, x.strides[0])
            for x in (z, gradients, found)
        ]
        is_bad = np.array(
            [self._call(0, *row, self.table.address) for row in zip(*arrays, strict=True)], bool
        )
        gradients[is_bad] = 0.0
        return np.where(is_bad, -np.inf, found[:, 0]), gradients

    def values(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the values at each row of coordinates."""
        z = np.ascontiguousarray(coordinates, dtype=float)
        out = np.empty_like(z)
        self._call(-len(z), z.ctypes.data, out.ctypes.data, 0, self.table.address)
        return out

    def coefficients(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the values that the likelihood takes."""
        return self.values(coordinates)[:, : self.target.coefficients]
