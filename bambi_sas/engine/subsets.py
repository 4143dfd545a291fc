"""Choose the *units*, rows or whole groups, whose terms the surrogate keeps exact."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bambi_sas.engine.copula import Copula
from bambi_sas.engine.marginal import Marginal
from bambi_sas.engine.rows import RowLikelihood

# Draws along which each unit's term is measured. It need only rank them.
_DIRECTIONS = 12
# How many to keep. The most rows cost five times the rest of a step; the most groups far more.
_ROWS, _GROUPS = (128, 512, 2048), (2, 8, 32)
# The variance that a sample of the rows may leave in the log weights.
_SAMPLING_VARIANCE = 0.04
# No sampled row, with its weight, holds more than this share of a coefficient. Otherwise the
# quadratic that corrects the sample is so convex that chains run away.
_MOST_LEVERAGE = 0.05
# If they have run away all the same, each row is so many times as likely to be in the next sample.
_CAUTION = 3


class Bends(NamedTuple):
    """Each unit's leverage, and the variance of its cubic term, over the posterior."""

    leverages: np.ndarray
    variances: np.ndarray
    are_rows: bool

    @classmethod
    def of(cls, likelihood: RowLikelihood | Marginal | Copula, points: np.ndarray) -> "Bends":
        """Take second and third differences about the mean of some draws of the inputs."""
        centre, totals = points.mean(axis=0), np.zeros((2, 1))
        lengths = np.array([[-1], [-0.5], [0.5], [1]])
        differences = np.array([[2, -2, -2, 2], [-1, 2, -2, 1]]) * 2 / 3
        for point in points[:_DIRECTIONS]:
            second, cubic = differences @ likelihood.by_unit(centre + lengths * (point - centre))
            # NaN means that the step made a variance negative.
            totals = totals + np.nan_to_num([np.abs(second), cubic**2], posinf=1e6) / _DIRECTIONS
        return cls(totals[0], totals[1], isinstance(likelihood, RowLikelihood))

    def subsets(self, is_cautious: bool = False) -> Iterator[np.ndarray]:
        """Yield weights for the units, each for at most a quarter of them, or half if cautious.

        The first keep the least quadratic, such as the few rows that hold all that is known of a
        level. The last is for rows that all bend the same way: a sample with probabilities
        proportional to size, weighted by their inverses (Horvitz and Thompson 1952).
        """
        order, rows = np.argsort(-self.variances), len(self.variances)
        counts = _ROWS if self.are_rows else _GROUPS
        yield from (np.bincount(order[:n], minlength=rows) for n in counts if 4 * n <= rows)
        if not self.are_rows:
            return
        least = np.maximum(self.leverages, np.median(self.leverages)) / _MOST_LEVERAGE + 1e-9

        def chances(log_rate: float) -> np.ndarray:
            return np.minimum(least + np.exp(log_rate) * np.sqrt(self.variances), 1.0)

        def surplus(log_rate: float) -> float:
            return self.variances @ (1 / chances(log_rate) - 1) - _SAMPLING_VARIANCE

        chosen = chances(optimize.brentq(surplus, -20, 40, xtol=0.01) if surplus(-20) > 0 else -20)
        if is_cautious:
            chosen = np.minimum(_CAUTION * chosen, 1.0)
        if (2 if is_cautious else 4) * chosen.sum() <= rows:
            yield (np.random.default_rng(0).random(rows) < chosen) / chosen
