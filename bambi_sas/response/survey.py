"""What a column of weights means, and the variance that a sampling design gives any total."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.formula.text import quote

# Whole weights with a greater mean are as likely to be a survey's.
_MOST_MEAN_COUNT = 10
# A table of frequencies fills this share of its cells. People would have had so many twins.
_LEAST_FILLED, _LEAST_TWINS = 0.1, 1.5


@dataclass(frozen=True)
class Survey:
    """How the rows were sampled. Any weights are in inverse proportion to their chances.

    Attributes
    ----------
    cluster : tuple of str
        The columns that name the primary sampling units. With none, each row is one.
    strata : str, optional
    factors : tuple of str
        Those of the group effects whose groups each lie within one cluster.
    counts : tuple of int
        The clusters and the strata of the training rows.
    """

    cluster: tuple[str, ...] = ()
    strata: str | None = None
    factors: tuple[str, ...] = ()
    counts: tuple[int, int] = (0, 0)

    @property
    def columns(self) -> list[str]:
        """Those that it needs, besides the weights."""
        return [*self.cluster, *filter(None, [self.strata])]

    def clusters(self, frame: pd.DataFrame) -> "Clusters":
        """Return those of some rows, as far as they have the columns."""
        strata = [self.strata] if self.strata and self.strata in frame else []
        layers = _codes(frame, strata)
        is_clustered = self.cluster and all(name in frame for name in self.cluster)
        # The same name in two strata is two clusters.
        codes = _codes(frame, [*strata, *self.cluster]) if is_clustered else np.arange(len(frame))
        of_cluster = np.empty(codes.max() + 1, np.int64)
        of_cluster[codes] = layers
        return Clusters(codes, of_cluster)


def _codes(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    if not names:
        return np.zeros(len(frame), np.int64)
    return frame.reset_index(drop=True).groupby(list(dict.fromkeys(names))).ngroup().to_numpy()


class Clusters(NamedTuple):
    """Each row's cluster, and each cluster's stratum, as ``codes`` and ``strata`` from 0.

    Variances are those of clusters that are drawn with replacement (Binder 1983).
    """

    codes: np.ndarray
    strata: np.ndarray

    @property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """What multiplies each cluster's square, and each stratum's, in a variance."""
        sizes = np.bincount(self.strata)
        # A stratum that a fold or a band has left with one cluster is not centred.
        spare = np.maximum(sizes - 1, 1)
        return (sizes / spare)[self.strata], (sizes > 1) / spare

    def degrees(self, is_used: np.ndarray) -> int:
        """Return the degrees of freedom of a variance over some of the rows."""
        sizes = np.bincount(self.strata[np.bincount(self.codes, is_used) > 0])
        return int(sizes.sum() - np.sum(sizes > 1))

    def variance(self, values: np.ndarray) -> float:
        """Return the variance of the total of a value of each row."""
        totals, (of_cluster, of_stratum) = np.bincount(self.codes, values), self.factors
        squares = of_cluster @ totals**2 - of_stratum @ np.bincount(self.strata, totals) ** 2
        return max(float(squares), 0.0)

    def standard_error(self, weighted: np.ndarray, weights: np.ndarray) -> float:
        """Return that of a total of weighted values, given the total of their weights."""
        return self.variance(weighted - weights * weighted.sum() / weights.sum()) ** 0.5


def relative(weights: np.ndarray) -> np.ndarray:
    """Return sampling weights as multiples of the mean of those above zero."""
    if not weights.any():
        return weights
    # In single precision their scale doesn't reach even the last digit.
    return (weights / weights[weights > 0].mean()).astype(np.float32).astype(float)


def are_counts(weights: pd.Series, response: str, tables: list[pd.DataFrame]) -> bool:
    """Say whether weights are counts of rows, and not a survey's; or refuse to guess.

    ``tables`` are sets of columns of which they might be the frequencies.
    """
    if np.any(weights % 1):
        return False
    if not weights[weights > 0].mean() > _MOST_MEAN_COUNT:
        return True
    if any(_is_table(table, response) for table in tables):
        return True
    y, w = quote(response), quote(str(weights.name))
    raise ValueError(
        f"Column {weights.name!r} has whole numbers that add up to {weights.sum():,.0f} in "
        f"{_messages.rows(len(weights))}, which could be counts or sampling weights. If a row "
        f"stands for so many rows that were measured, write counted({y}, {w}); if for so many of "
        f"the population, surveyed({y}, {w})."
    )


def _is_table(frame: pd.DataFrame, response: str) -> bool:
    """Say whether no two rows are alike, though a sample of individuals would have had some."""
    values = np.unique(frame[response].to_numpy(float))
    others: Any = frame.drop(columns=response).astype(str)
    if len(values) < 2 or others.assign(**{response: frame[response].array}).duplicated().any():
        return False
    # The response could have had any value of its grid.
    cells = (np.ptp(values) / np.diff(values).min() + 1) * others.nunique().astype(float).prod()
    return bool(len(frame) >= _LEAST_FILLED * cells and len(frame) ** 2 >= 2 * _LEAST_TWINS * cells)
