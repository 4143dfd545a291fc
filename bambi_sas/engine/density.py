"""A target's log density in the sampler's coordinates: its transforms, then its likelihood.

The vector after each transform is kept on a *tape*, a row each, for the way back.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bambi_sas.engine.likelihood import Likelihood
from bambi_sas.engine.target import Target
from bambi_sas.engine.transforms import Axes
from bambi_sas.native import lanes, simd
from bambi_sas.native.routines import MATRIX, VECTOR, Routine, call


class Program(NamedTuple):
    """The transforms' steps in order, and the likelihood's parts, which take so many values."""

    forward: list[Routine]
    backward: list[Routine]
    parts: list[Routine]
    inputs: int


@simd.inlined
def _forward(coordinates: np.ndarray, tape: np.ndarray, program: Program) -> None:
    lanes.copy(tape[0], 0, coordinates, 0, len(coordinates))
    for step, handle in enumerate(program.forward):
        lanes.copy(tape[step + 1], 0, tape[step], 0, len(coordinates))
        call(handle, tape[step], tape[step + 1])


@simd.summing
def _backward(tape: np.ndarray, log_p: float, gradient: np.ndarray, program: Program) -> float:
    """Carry the likelihood's value and gradient back. Return -inf if anything has overflowed."""
    for step in range(len(program.backward) - 1, -1, -1):
        log_p += call(program.backward[step], tape[step], tape[step + 1], gradient)
    return log_p if abs(log_p + simd.dot(gradient, gradient)) < np.inf else -np.inf


@simd.summing
def _log_density(coordinates: np.ndarray, gradient: np.ndarray, program: Program) -> float:
    """Return the log density at one point, and fill in its gradient."""
    tape = np.empty((len(program.forward) + 1, len(coordinates)))
    _forward(coordinates, tape, program)
    result = np.zeros((1, 1 + program.inputs))
    for part in program.parts:
        call(part, tape[-1, : program.inputs].reshape((1, program.inputs)), result)
    for i in range(len(gradient)):
        gradient[i] = 0.0
    lanes.copy(gradient, 0, result[0], 1, program.inputs)
    return _backward(tape, result[0, 0], gradient, program)


@simd.summing
def _values(coordinates: np.ndarray, values: np.ndarray, program: Program) -> None:
    """Fill in the first values at many points. Both arrays have a row for each."""
    tape = np.empty((len(program.forward) + 1, coordinates.shape[1]))
    for point in range(len(coordinates)):
        _forward(coordinates[point], tape, program)
        lanes.copy(values[point], 0, tape[-1], 0, values.shape[1])


@simd.summing
def _add_priors(coordinates: np.ndarray, results: np.ndarray, program: Program) -> None:
    """Turn rows of the likelihood's value and gradient into the whole density's."""
    tape = np.empty((len(program.forward) + 1, coordinates.shape[1]))
    for point in range(len(coordinates)):
        _forward(coordinates[point], tape, program)
        results[point, 0] = _backward(tape, results[point, 0], results[point, 1:], program)


class Density:
    """A target's compiled log density, along some axes."""

    def __init__(self, target: Target, axes: Axes | None = None) -> None:
        self.target, self.size = target, len(target.start)
        no_directions = np.empty((0, self.size))
        self.axes = axes or Axes.of(target.start, no_directions, np.arange(self.size), target.scale)
        steps = self.axes.transform, *target.transforms, *target.to_inputs
        forward, backward = map(list, zip(*steps, strict=True))
        self._program = Program(forward, backward, [*target.likelihood.parts], target.inputs)

    @cached_property
    def routine(self) -> Routine:
        """From coordinates to the gradient and the log density: what the sampler calls."""
        return Routine(_log_density, (VECTOR, VECTOR), self._program)

    def along(self, axes: Axes) -> "Density":
        """Return the same density along other axes."""
        return Density(self.target, axes)

    def with_likelihood(self, likelihood: Likelihood) -> "Density":
        """Return the density with the same priors and axes, and another likelihood."""
        return Density(replace(self.target, likelihood=likelihood), self.axes)

    def __call__(self, coordinates: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient; ``-inf`` and zeros where either overflows."""
        gradient = np.empty(self.size)
        log_p = self.routine(np.ascontiguousarray(coordinates, float), gradient)
        return log_p, gradient if log_p > -np.inf else np.zeros(self.size)

    def many(self, coordinates: np.ndarray, cores: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log densities and gradients at many points, which share reads of the data."""
        coordinates = np.ascontiguousarray(coordinates, float)
        results = np.zeros((len(coordinates), 1 + self.size))
        inputs = self.inputs(coordinates)
        results[:, : 1 + inputs.shape[1]] = self.target.likelihood(inputs, True, cores)
        Routine(_add_priors, (MATRIX, MATRIX), self._program)(coordinates, results)
        results[results[:, 0] == -np.inf, 1:] = 0.0
        return results[:, 0], results[:, 1:]

    def values(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the values, as points by values."""
        return self._after(1 + len(self.target.transforms), coordinates, self.size)

    def inputs(self, coordinates: np.ndarray) -> np.ndarray:
        """Return what the likelihood takes, as points by inputs."""
        return self._after(len(self._program.forward), coordinates, self.target.inputs)

    def _after(self, steps: int, coordinates: np.ndarray, count: int) -> np.ndarray:
        values, coordinates = np.empty((len(coordinates), count)), np.ascontiguousarray(coordinates)
        program = self._program._replace(forward=self._program.forward[:steps])
        Routine(_values, (MATRIX, MATRIX), program)(coordinates, values)
        return values
