"""The parts of a term, once learnt: numbers, or a factor with its contrasts."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula.expressions import Node


@dataclass(frozen=True, eq=False)
class Numbers:
    """An expression that gives ``width`` columns."""

    node: Node
    width: int

    @property
    def labels(self) -> tuple[str, ...]:
        """Of its columns, unless it has only one."""
        return tuple(map(str, range(self.width))) if self.width > 1 else ()

    def columns(self, scope: Scope) -> Sparse:
        """Evaluate it."""
        values = np.asarray(scope.value(self.node), dtype=float)
        if values.size != len(scope) * self.width:
            raise ValueError("it doesn't give as many values for each row")
        return Sparse.of(values)


@dataclass(frozen=True, eq=False)
class Factor:
    """An expression whose every one of ``levels`` has a row of ``contrasts``."""

    node: Node
    levels: tuple[Any, ...]
    contrasts: Sparse
    labels: tuple[str, ...]

    @classmethod
    def of(cls, node: Node, levels: Any, matrix: np.ndarray, labels: Any) -> "Factor":
        """Make it from a dense matrix of contrasts."""
        most = max(np.count_nonzero(matrix, axis=1).max(), 1)
        index = np.argsort(matrix == 0, axis=1, kind="stable")[:, :most]
        values = np.take_along_axis(matrix, index, axis=1).astype(float)
        return cls(node, tuple(levels), Sparse(values, index, matrix.shape[1]), tuple(labels))

    @property
    def width(self) -> int:
        """Its number of columns."""
        return self.contrasts.size

    def columns(self, scope: Scope) -> Sparse:
        """Evaluate it."""
        return self.contrasts[scope.codes(self.node, self.levels)]


type Atom = Numbers | Factor


def product(atoms: tuple[Atom, ...], scope: Scope) -> Sparse:
    """Return the columns of an interaction; of nothing, a column of ones."""
    columns = [atom.columns(scope) for atom in atoms] or [Sparse.of(np.ones(len(scope)))]
    return functools.reduce(Sparse.times, columns)


def labels(atoms: tuple[Atom, ...]) -> np.ndarray | None:
    """Return the labels of an interaction's columns, or None if it is one plain column."""
    each = [atom.labels for atom in atoms if atom.labels]
    if not any(isinstance(atom, Factor) for atom in atoms):
        return np.arange(np.prod([len(own) for own in each])) if each else None
    return np.array([", ".join(cell) for cell in itertools.product(*each)])
