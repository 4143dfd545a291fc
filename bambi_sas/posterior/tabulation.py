"""Fill a `Reference` from a posterior.

A quantile of thousands of draws costs many times what a score does. So a few draws suggest values
near the wanted quantiles, all the draws score them, and a smooth curve through those pairs gives
the table. For a rounded response the pairs are those that `Predictive.mid_quantile` joins by
straight lines, whose corners would need several times the nodes.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bambi_sas.distribution.composed import TruncatedLaw
from bambi_sas.posterior import predictors
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.reference import Layout, Reference
from bambi_sas.response.predictive import Predictive, middle_score
from bambi_sas.response.response import Response

# Significant digits. A spreadsheet keeps 15, and the tail beside a bound needs about 10.
_DIGITS = 12
# Stand-ins for infinity, which can't be interpolated: as a value, and as a normal quantile.
_LARGEST_VALUE, _LARGEST_SCORE = 1e100, 30.0
# A few draws have lighter tails than all of them, so they suggest values further out too.
_FAR_SCORES = np.outer([-1, 1], [5.5, 6.5, 8, 10, 13])


def tabulate(posterior: Posterior, guide: Posterior, layout: Layout, new_groups: str) -> Reference:
    """Return the posterior predictive distribution at each row; ``guide`` has a few draws."""
    response, frame = posterior.design.response, layout.frame(layout.points)
    response.check_covariates(frame)
    recording, (lowest, highest) = response.recording, _range(response, frame)
    places = [recording.floor, recording.ceiling, *([0.0] if response.has_hurdle else [])]
    places = sorted({float(place) for place in places if np.isfinite(place)})

    def suggest(batch: RowBatch) -> np.ndarray:
        rest = _split(batch, places)[0]
        scores = layout.scores if guide is posterior else np.union1d(layout.scores, _FAR_SCORES)
        return np.hstack([rest.true_quantile(z) for z in scores])

    suggested = predictors.by_row(guide, frame, predictors.over_groups(suggest, True), new_groups)
    suggested = suggested.clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    suggested = distinct(recording.snap(suggested) if recording.step else suggested)

    def compute(batch: RowBatch) -> np.ndarray:
        (rest, shares), own = _split(batch, places), suggested[batch.rows]
        own = own[:, : max(np.isfinite(own).sum(axis=1).max(), 1)]
        scores = np.hstack([_score(rest, column[:, None]) for column in own.T])
        return np.hstack([*shares, _curves(scores, own, layout.scores)])

    found = predictors.by_row(posterior, frame, predictors.over_groups(compute, True), new_groups)
    shares, values = np.hsplit(found, [len(places)])
    masses = {
        place: _rounded(special.ndtri(share.clip(0, 1)).clip(-_LARGEST_SCORE, _LARGEST_SCORE))
        for place, share in zip(places, shares.T, strict=True)
        if share.any()
    }
    ends = {"above": lowest, "below": highest}
    ends = {name: _rounded(end) for name, end in ends.items() if np.isfinite(end).all()}
    # Where the masses hold everything, the rest has no values, and needs none.
    return Reference(layout, _rounded(np.nan_to_num(values)), masses, ends)


def distinct(values: np.ndarray) -> np.ndarray:
    """Return each row's different numbers in order, and then NaN."""
    values = np.sort(values, axis=1)
    return np.sort(np.where(np.diff(values, prepend=-np.inf) > 0, values, np.nan), axis=1)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Return numbers as every kind of file will hold them."""
    return np.reshape([float(f"{x:.{_DIGITS}g}") for x in values.ravel().tolist()], values.shape)


def _range(response: Response, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return two numbers for each row, strictly between which lies all but the point masses."""
    recording, support = response.recording, np.outer(response.support, np.ones(len(frame)))
    if response.helper == "sqrt":
        support = support.clip(min=0)
    with np.errstate(all="ignore"):
        low, high = (response.transform.inverse(x, *response.arguments(frame)) for x in support)
    # A range of rounding may reach past the edge of the domain, if the formula says it is one.
    reach = 0.0 if "step" in recording.inferred else recording.step / 2
    lower, upper = response.recorded_bounds(frame)
    upper = np.minimum(upper, response.trials_of(frame))
    return (
        np.fmax(low - reach, lower - recording.half_step).clip(min=recording.floor),
        np.fmin(high + reach, upper + recording.half_step).clip(max=recording.ceiling),
    )


def _split(batch: RowBatch, places: list[float]) -> tuple[Predictive, list[np.ndarray]]:
    """Return the distribution without its point masses; and the mass at each place, as a column."""
    pooled = batch.predictive.mixed(-1)
    response, recording = pooled.response, pooled.response.recording
    cuts = [response.modelled(np.full(pooled.shape, x), pooled.arguments) for x in recording.cuts]
    law = TruncatedLaw(pooled.law, *cuts)
    _, low, high, *_ = law.parameters
    zero = np.zeros(pooled.shape) if pooled.zero is None else pooled.zero
    piles = {recording.floor: special.ndtr(low), recording.ceiling: special.ndtr(-high)}
    masses = [(1 - zero) * piles.get(x, 0.0) + (zero if x == 0 else 0.0) for x in places]
    return replace(pooled, law=pooled.law if np.isinf(cuts).all() else law, zero=None), masses


def _score(rest: Predictive, values: np.ndarray) -> np.ndarray:
    """Return the normal score of a column of values; if rounded, of their mid-probabilities."""
    half = rest.response.recording.step / 2
    low = rest.true_score(values - half)
    return middle_score(low, rest.true_score(values + half) if half else low, np.zeros(len(values)))


def _curves(knots: np.ndarray, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return, at some scores, each row's increasing cubic through its pairs of knots and values.

    It is Fritsch and Butland's (1984), as in SciPy's ``PchipInterpolator``, which would need the
    same knots in every row. It skips pairs that aren't finite, and goes on straight past its ends.
    """
    knots = np.where(np.isfinite(knots + values), knots, np.nan)
    before = np.fmax.accumulate(np.insert(knots[:, :-1], 0, -np.inf, axis=1), axis=1)
    knots = np.where(knots > before, knots, np.nan)
    order = np.argsort(knots, axis=1)
    knots, values = (np.take_along_axis(x, order, axis=1) for x in (knots, values))
    # Of the interval before each knot, and of one after the last.
    widths, rises = (np.diff(x, prepend=np.nan, append=np.nan) for x in (knots, values))
    left, right = (rises / widths)[:, :-1], (rises / widths)[:, 1:]
    weight = (1 + widths[:, 1:] / (widths[:, :-1] + widths[:, 1:])) / 3
    slopes = 1 / (weight / left + (1 - weight) / right)
    # Through a single point, any line will do.
    slopes = np.where(np.isnan(slopes), np.nan_to_num(np.fmax(left, right), nan=1.0), slopes)
    following = np.insert(slopes[:, 1:], slopes.shape[1] - 1, np.nan, axis=1)

    lower = np.maximum(sum(column[:, None] <= scores for column in knots.T) - 1, 0)
    knot, value, slope, width, chord, end_slope = (
        np.take_along_axis(x, lower, axis=1)
        for x in (knots, values, slopes, widths[:, 1:], right, following)
    )
    run = scores - knot
    share = run / width
    bend = share * (3 * chord - 2 * slope - end_slope + share * (slope + end_slope - 2 * chord))
    return np.maximum.accumulate(value + run * (slope + np.where(share > 0, bend, 0)), axis=1)
