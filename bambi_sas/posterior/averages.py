"""The population that some rows make up, under each draw: its mean, SD, centiles and tails.

Setting a variable in every row and averaging is standardisation, or the g-formula (Robins 1986).
"""

import functools
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bambi_sas.distribution import roots
from bambi_sas.distribution.laws import Law
from bambi_sas.native import special
from bambi_sas.posterior import population, predictors, quantities
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.response.predictive import Predictive

# A centile of all the rows is first found for these many, which cost next to nothing.
_ROUGH_ROWS = 24


@dataclass(frozen=True)
class Above:
    """The share of the population whose response is above ``threshold``."""

    threshold: float

    def __str__(self) -> str:
        return f"above {self.threshold:g}"


def above(threshold: float) -> Above:
    """Stand for the share of responses above a threshold, in `Fit.averages` and `Fit.effects`.

    Parameters
    ----------
    threshold : float
        On the scale of the user's own column.

    Returns
    -------
    object
        For ``of=``.
    """
    if not isinstance(threshold, numbers.Real) or not np.isfinite(threshold):
        raise ValueError(f"above() takes a number, such as above(15), not {threshold!r}.")
    return Above(float(threshold))


def checked(of: Any) -> list[Any]:
    """Return what ``of=`` asks for, as a list."""
    wanted = [of] if isinstance(of, str | numbers.Real | Above) else list(of)
    for each in wanted or [None]:
        is_share = isinstance(each, numbers.Real) and 0 < float(each) < 1
        if not (is_share or isinstance(each, Above) or each in ("mean", "sd", "median")):
            raise ValueError(
                f"of= takes 'mean', 'sd', 'median', a probability such as 0.9, or sas.above(15), "
                f"not {each!r}."
            )
    return wanted


@dataclass(frozen=True)
class Population:
    """Distinct rows, each with its share."""

    posterior: Posterior
    frame: pd.DataFrame
    shares: np.ndarray
    new_groups: str

    @classmethod
    def of(
        cls, posterior: Posterior, frame: pd.DataFrame, weights: np.ndarray, new_groups: str
    ) -> "Population":
        """Gather equal rows."""
        if not weights.sum() > 0:
            name = posterior.design.response.weights
            raise ValueError(f"Some group of rows has no weight in {name!r}. Leave it out.")
        if new_groups != "sample":
            # Rows that differ only in their unseen group are equal.
            unseen = [name for name, x in posterior.design.groupings.items() if not x.levels]
            frame = frame.drop(columns=posterior.design.columns_only_of(unseen), errors="ignore")
        first, copies = quantities.distinct_rows(posterior.design, frame)
        shares = np.bincount(copies, weights) / weights.sum()
        return cls(posterior, frame.iloc[first[shares > 0]], shares[shares > 0], new_groups)

    def sampled(self, count: int) -> "Population":
        """Return a systematic sample of so many rows, by their shares and in their order."""
        chosen = np.searchsorted(self.shares.cumsum(), (np.arange(count) + 0.5) / count)
        chosen, copies = np.unique(chosen, return_counts=True)
        return replace(self, frame=self.frame.iloc[chosen], shares=copies / count)

    def mean(self, compute: Callable[[RowBatch], Any], for_moments: bool = False) -> np.ndarray:
        """Return the mean over the rows of each array that ``compute`` gives."""

        def of_block(block: RowBatch) -> np.ndarray:
            sums = [
                [
                    self.shares[part.rows] @ np.broadcast_to(x, part.shape[-2:])
                    for x in compute(part)
                ]
                for _, part in population.integrated(block, None, for_moments)
            ]
            return np.sum(sums, axis=0)

        blocks = predictors.each_block(self.posterior, self.frame, of_block, self.new_groups)
        return functools.reduce(np.add, (found for _, found in blocks))

    def draws(self, wanted: list[Any], is_smooth: bool = False) -> np.ndarray:
        """Return each quantity by draws. If ``is_smooth``, centiles are not rounded to a grid."""
        shares = {each: each for each in wanted if isinstance(each, numbers.Real)}
        centiles: dict[Any, Any] = shares | ({"median": 0.5} if "median" in wanted else {})
        with np.errstate(all="ignore"):
            found = self._means(wanted)
            if centiles:
                values = self._centiles([*centiles.values()], found.get("zero"), is_smooth)
                found |= zip(centiles, values, strict=True)
        return np.array([found[each] for each in wanted])

    def _means(self, wanted: list[Any]) -> dict[Any, np.ndarray]:
        """Return what one pass over the rows gives: moments, tails and any chance of zero."""
        thresholds = [each for each in wanted if isinstance(each, Above)]
        zero = ["zero"] * self.posterior.design.response.has_hurdle
        moments = ["mean", "square"][: 2 if "sd" in wanted else "mean" in wanted]

        def compute(batch: RowBatch) -> Any:
            yield from (_share_above(each.threshold, batch.predictive) for each in thresholds)
            yield from (batch.predictive.zero for _ in zero)
            yield from quantities.moments(batch, "sd" in wanted) if moments else ()

        if not (names := [*thresholds, *zero, *moments]):
            return {}
        found = dict(zip(names, self.mean(compute, bool(moments)), strict=True))
        if "sd" in wanted:
            found["sd"] = self._sd(found["mean"], found["square"])
        return found

    def _sd(self, mean: np.ndarray, square: np.ndarray) -> np.ndarray:
        # Far from zero, the variance is a small difference between these two.
        if np.any(square - mean**2 < 1e-6 * square):
            about = float(np.median(mean[np.isfinite(mean)]))
            mean, square = self.mean(lambda batch: quantities.moments(batch, True, about), True)
        return np.where(np.isfinite(square), np.sqrt(np.abs(square - mean**2)), np.inf)

    def _centiles(self, shares: list[float], zero: Any, is_smooth: bool) -> np.ndarray:
        response = self.posterior.design.response
        arguments = [np.median(values).reshape(1, 1) for values in response.arguments(self.frame)]
        law, shape = _Pooled(self, arguments, is_smooth), (len(shares), self.posterior.size)
        pooled = Predictive(response, law, law, zero, arguments, shape)
        values, recording = pooled.true_quantile(ndtri(shares)[:, None]), response.recording
        if is_smooth:
            return np.clip(values, recording.floor, recording.ceiling)
        lower, upper = response.recorded_bounds(self.frame)
        return replace(pooled, ends=(lower.min(), upper.max())).record(values)


def _share_above(threshold: float, predictive: Predictive) -> Any:
    edge = predictive.response.recording.edge_above(threshold)
    if np.isinf(edge):
        return float(edge < 0)
    return special.both_tails(predictive.true_score(np.full((1, 1), edge)))[1]


class _Pooled(Law):
    """All the rows' laws, less any zeros, on the model's scale of a row with ``arguments``."""

    def __init__(
        self, rows: Population, arguments: list[np.ndarray], is_smooth: bool = False
    ) -> None:
        self.rows, self.arguments = rows, arguments
        # Each step reads every row. A slope is a small difference, so it needs one more.
        self.tolerance = 3e-7 if is_smooth else 1e-4

    def log_density(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def score(self, x: np.ndarray) -> np.ndarray:
        response = self.rows.posterior.design.response
        y = response.transform.inverse(x, *self.arguments)

        def tails(batch: RowBatch) -> Any:
            predictive = batch.predictive
            for own, value in zip(x, y, strict=True):
                own = response.modelled(value, predictive.arguments) if self.arguments else own
                both = special.both_tails(predictive.law.score(own[None] if own.ndim == 1 else own))
                yield from both if predictive.zero is None else both * (1 - predictive.zero)

        below, above = self.rows.mean(tails).reshape(len(x), 2, -1).swapaxes(0, 1)
        return special.score_of_tails(
            np.log(below / (below + above)), np.log(above / (below + above))
        )

    def quantile(self, z: Any) -> np.ndarray:
        rows, response = self.rows, self.rows.posterior.design.response
        z = np.broadcast_to(z, (len(z), rows.posterior.size))
        few = rows.sampled(_ROUGH_ROWS)

        def moments(batch: RowBatch) -> Any:
            predictive = batch.predictive
            low, middle, high = quantiles = [predictive.law.quantile(at) for at in (-0.5, 0.0, 0.5)]
            if self.arguments:
                low, middle, high = (
                    response.modelled(predictive.to_user(x), self.arguments) for x in quantiles
                )
            return middle, middle**2 + (high - low) ** 2

        centre, square = few.mean(moments)
        reach = np.broadcast_to(np.sqrt(np.abs(square - centre**2)), z.shape)
        guess = centre + z * reach
        if len(rows.frame) > 4 * _ROUGH_ROWS and rows.posterior.size >= 400:
            # All the rows under a few draws show how far a few rows under all the draws are out.
            thin = rows.posterior.thinned(40)
            kept = rows.posterior.positions_of(thin)
            exact = _Pooled(replace(rows, posterior=thin), self.arguments)
            found = roots.invert(
                exact.score, z[:, kept], guess[:, kept], reach[:, kept], tolerance=1e-6
            )
            step = 1e-3 * reach[:, kept]
            slope = np.median(
                step / (exact.score(found + step) - z[:, kept]), axis=1, keepdims=True
            )
            rough = roots.invert(
                _Pooled(few, self.arguments).score, z, guess, reach, tolerance=1e-4
            )
            guess = rough + np.median(found - rough[:, kept], axis=1, keepdims=True)
            reach = slope + 0 * reach
        tolerance = self.tolerance if len(rows.frame) > 1000 else 1e-11
        return roots.invert(self.score, z, guess, reach, tolerance=tolerance)
