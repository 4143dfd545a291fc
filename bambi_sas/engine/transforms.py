"""The steps from the sampler's coordinates to a model's coefficients, each with its way back.

Each takes a vector to another of the same length. Going back, it applies the chain rule
(reverse-mode differentiation, by hand) and adds its own share of the log density: a prior, or the
log Jacobian of a change of variables.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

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
        The rest, times these units, are ``L'`` times the moves of these elements of the position.
    starts, below, entries : ndarray
        ``L``, which has ones on its diagonal, by columns: where each starts; and the row and the
        value of each entry below the diagonal.
    """

    origin: np.ndarray
    directions: np.ndarray
    elements: np.ndarray
    units: np.ndarray
    starts: np.ndarray
    below: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(
        cls, origin: Any, directions: Any, elements: Any, units: Any, lower: Any = None
    ) -> "Axes":
        """Make it, given ``L`` as a sparse matrix unless it is the identity."""
        if lower is None:
            columns = np.zeros(len(units) + 1, np.uint32), np.empty(0, np.uint32), np.empty(0)
        else:
            lower = sparse.tril(lower, -1, "csc")
            columns = lower.indptr.astype(np.uint32), lower.indices.astype(np.uint32), lower.data
        return cls(origin, directions, elements, units, *columns)

    @property
    def _upper(self) -> sparse.csr_array:
        size = len(self.units)
        above = sparse.csr_array((self.entries, self.below, self.starts), (size, size))
        return above + sparse.eye_array(size)

    @property
    def transform(self) -> Transform:
        """It, as a step. Its Jacobian is constant."""
        return Transform.of(_along_axes, _back_along_axes, self)

    def displace(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the displacement from the origin for each row of coordinates."""
        dense = len(self.directions)
        step = coordinates[..., :dense] @ self.directions
        moves = coordinates[..., dense:] * self.units
        if len(self.entries):
            moves = linalg.spsolve_triangular(self._upper, moves.T, lower=False).T
        step[..., self.elements] += moves
        return step

    def position(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the target's position for each row of coordinates."""
        return self.origin + self.displace(coordinates)

    def coordinates(self, positions: np.ndarray) -> np.ndarray:
        """Undo `position`."""
        step = positions - self.origin
        dense = np.delete(np.arange(len(self.origin)), self.elements)
        first = np.linalg.solve(self.directions[:, dense].T, step[:, dense].T).T
        moves = (step - first @ self.directions)[:, self.elements]
        return np.hstack([first, moves @ self._upper.T / self.units])


@simd.summing
def _along_axes(coordinates: np.ndarray, position: np.ndarray, axes: Axes) -> None:
    for i in range(len(position)):
        position[i] = axes.origin[i]
    simd.add_product(position, coordinates, axes.directions)
    moves = np.empty(len(axes.units))
    for k in range(len(moves) - 1, -1, -1):
        move = coordinates[len(axes.directions) + k] * axes.units[k]
        for entry in range(axes.starts[k], axes.starts[k + 1]):
            move -= axes.entries[entry] * moves[axes.below[entry]]
        moves[k] = move
        position[np.uint64(axes.elements[k])] += move


@simd.summing
def _back_along_axes(_: np.ndarray, position: np.ndarray, gradient: np.ndarray, axes: Axes) -> None:
    # No later step needs the position, so it holds the gradient in itself meanwhile.
    grad_position, dense = position, len(axes.directions)
    for i in range(len(gradient)):
        grad_position[i] = gradient[i]
    for k in range(dense):
        gradient[k] = simd.dot(axes.directions[k], grad_position)
    grad_moves = gradient[dense:]
    for k in range(len(grad_moves)):
        grad_moves[k] = grad_position[np.uint64(axes.elements[k])]
    for k in range(len(grad_moves)):
        slope = grad_moves[k]
        for entry in range(axes.starts[k], axes.starts[k + 1]):
            grad_moves[axes.below[entry]] -= axes.entries[entry] * slope
        grad_moves[k] = slope * axes.units[k]
