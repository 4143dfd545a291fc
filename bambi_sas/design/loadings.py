"""How one group's effects reach the linear predictors of its rows."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bambi_sas.design.groups import Group
from bambi_sas.design.sparse import Sparse


@dataclass(frozen=True)
class Loadings:
    """The ``Z`` of a mixed model, with the groups' blocks laid on top of each other.

    Attributes
    ----------
    columns : ndarray, shape (rows, effects)
    parameters : ndarray of str, shape (effects,)
        The parameter whose predictor each effect is in.
    """

    columns: np.ndarray
    parameters: np.ndarray

    @classmethod
    def of(cls, terms: Iterable[Group], columns: Iterable[np.ndarray]) -> Self:
        """Join some terms, given each one's columns left of the bar."""
        parameters = [term.parameter for term in terms for _ in range(term.width)]
        return cls(np.hstack(list(columns)), np.array(parameters))

    @classmethod
    def of_spread(
        cls, terms: list[Group], columns: Mapping[Any, Sparse]
    ) -> tuple[np.ndarray, Self]:
        """Return each row's group, and the loadings, given columns that are spread over groups."""
        left = (Sparse(columns[t].values, columns[t].index % t.width, t.width) for t in terms)
        codes = columns[terms[0]].index[:, 0] // terms[0].width
        return codes, cls.of(terms, (each.dense() for each in left))

    @classmethod
    def joined(cls, parts: list["Loadings"]) -> "Loadings":
        """Return the effects of several factors side by side."""
        columns, parameters = zip(*((x.columns, x.parameters) for x in parts), strict=True)
        return cls(np.hstack(columns), np.concatenate(parameters))

    def __getitem__(self, rows: np.ndarray) -> "Loadings":
        return Loadings(self.columns[rows], self.parameters)

    def only(self, is_kept: np.ndarray) -> "Loadings":
        """Return it with no effect on the other rows."""
        return Loadings(self.columns * is_kept[:, None], self.parameters)

    def by_parameter(self) -> dict[str, np.ndarray]:
        """Return each parameter's loadings, as rows by all the effects."""
        names = dict.fromkeys(self.parameters.tolist())
        return {name: self.columns * (self.parameters == name) for name in names}

    def shifts(self, effects: np.ndarray) -> dict[str, np.ndarray]:
        """Return what effects, of shape (..., rows or 1, effects, draws), add to each predictor."""
        shifts: dict[str, np.ndarray] = {}
        for j, name in enumerate(self.parameters.tolist()):
            shifts[name] = shifts.get(name, 0.0) + self.columns[:, j, None] * effects[..., j, :]
        return shifts

    def covariance(self, root: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        """Return the predictors' covariances, as rows by draws, by each pair in sorted order.

        ``root`` is that of the effects' covariance, of shape (rows or 1, effects, effects, draws).
        """
        covariance: dict[tuple[str, str], np.ndarray] = {}
        for k in range(len(self.parameters)):
            # It is lower triangular, so its k-th column moves only the later effects.
            later = Loadings(self.columns[:, k:], self.parameters[k:]).shifts(root[..., k:, k, :])
            for pair in itertools.combinations_with_replacement(sorted(later), 2):
                covariance[pair] = covariance.get(pair, 0.0) + later[pair[0]] * later[pair[1]]
        return covariance


def added[K](first: dict[K, np.ndarray], second: dict[K, np.ndarray]) -> dict[K, np.ndarray]:
    """Add two dicts of arrays, key by key."""
    return first | {key: first[key] + x if key in first else x for key, x in second.items()}
