"""The steps from the sampler's coordinates to a model's coefficients, each with its way back.

Each takes a vector to another of the same length. Going back, it applies the chain rule
(reverse-mode differentiation, by hand) and adds its own share of the log density: a prior, or the
log Jacobian of a change of variables.
"""

from typing import Any, NamedTuple

import numpy as np

from bambi_sas.native import simd
from bambi_sas.native.routines import VECTOR, Routine


class Transform(NamedTuple):
    """One step.

    Attributes
    ----------
    forward : Routine
        Takes ``before`` and ``after``, which starts as a copy of it, and changes ``after``.
    backward : Routine
        Takes both, and the ``gradient`` in ``after``, which it turns into that in ``before``. It
        returns what it adds to the log density, whose own gradient it adds too.
    """

    forward: Routine
    backward: Routine

    @classmethod
    def of(cls, forward: Any, backward: Any, *records: Any) -> "Transform":
        """Bind two numba functions to the records that follow their vectors."""
        return cls(
            Routine(forward, (VECTOR,) * 2, *records), Routine(backward, (VECTOR,) * 3, *records)
        )


class Axes(NamedTuple):
    """An affine map from the sampler's coordinates to a target's position.

    Attributes
    ----------
    origin : ndarray, shape (size,)
    directions : ndarray, shape (dense, size)
        The first coordinates each move along one of these.
    elements, units : ndarray, shape (size - dense,)
        The rest each move one element of the position, in its unit.
    """

    origin: np.ndarray
    directions: np.ndarray
    elements: np.ndarray
    units: np.ndarray

    @property
    def transform(self) -> Transform:
        """It, as a step. Its Jacobian is constant."""
        return Transform.of(_along_axes, _back_along_axes, self)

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


@simd.summing
def _along_axes(coordinates: np.ndarray, position: np.ndarray, axes: Axes) -> None:
    for i in range(len(position)):
        position[i] = axes.origin[i]
    simd.add_product(position, coordinates, axes.directions)
    for k in range(len(axes.elements)):
        position[np.uint64(axes.elements[k])] += (
            coordinates[len(axes.directions) + k] * axes.units[k]
        )


@simd.summing
def _back_along_axes(_: np.ndarray, position: np.ndarray, gradient: np.ndarray, axes: Axes) -> None:
    # No later step needs the position, so it holds the gradient in itself meanwhile.
    grad_position, dense = position, len(axes.directions)
    for i in range(len(gradient)):
        grad_position[i] = gradient[i]
    for k in range(dense):
        gradient[k] = simd.dot(axes.directions[k], grad_position)
    for k in range(len(axes.elements)):
        gradient[dense + k] = grad_position[np.uint64(axes.elements[k])] * axes.units[k]
