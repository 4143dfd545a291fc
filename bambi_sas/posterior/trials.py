"""Measure how far a `Reference` is from the posterior's own z-scores."""

import numpy as np
import pandas as pd

from bambi_sas.posterior import predictors, quantities, tabulation
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.reference import REACH, Points, Reference
from bambi_sas.response.predictive import middle_score

# So near an end, relative to its size, the table's digits can't tell values apart.
_NEAREST = 1e-9
# A mass whose normal quantile is lower has a z-score beyond `REACH`.
_SLIGHTEST_MASS = -5.0


def errors(
    posterior: Posterior,
    reference: Reference,
    new_groups: str,
    points: Points,
    shares: tuple[float, ...],
    off_grid: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Score some measurements at each point, by the table and by the posterior.

    They are the point masses, and values at some ``shares`` of the way through each interval of the
    scores. They are rounded as the response is, unless they are to be ``off_grid``.

    Returns
    -------
    errors, intervals : ndarray
        As (points, measurements): the difference in z, and the interval of the scores.
    """
    response, frame = posterior.design.response, reference.layout.frame(points)
    local, recording = reference.at(points), response.recording
    measured = np.hstack([local.values[:, :-1] + x * np.diff(local.values) for x in shares])
    if off_grid:
        # Values just beside a mass may be the furthest from the table's curve.
        beside = [x + side * recording.half_step / 100 for x in local.masses for side in (-1, 1)]
        measured = np.hstack([measured, np.tile(beside, (len(frame), 1))])
    elif recording.step:
        measured = recording.snap(measured)
    measured = measured.clip(*(bound[:, None] for bound in response.recorded_bounds(frame)))
    (above, below), margin = local.limits, _NEAREST * np.abs(measured)
    columns = [
        np.where((measured - margin > above) & (measured + margin < below), measured, np.nan)
    ]
    columns += [np.where(x > _SLIGHTEST_MASS, value, np.nan) for value, x in local.masses.items()]
    measured = tabulation.distinct(np.column_stack(columns))
    ours, exact = local.zscores(measured), _zscores(posterior, frame, new_groups, measured)
    matters = np.isfinite(measured) & ~(np.minimum(np.abs(ours), np.abs(exact)) > REACH)
    differences = np.nan_to_num(np.abs(ours - exact), nan=np.inf).clip(max=2 * REACH)
    return np.where(matters, differences, 0), local.intervals(measured)


def _zscores(
    posterior: Posterior, frame: pd.DataFrame, new_groups: str, measured: np.ndarray
) -> np.ndarray:
    """Return the estimates of `quantities.zscores` for (rows, measurements), other than NaN ones.

    It is quicker because a row's measurements share its predictors, and need no intervals.
    """
    response, is_given = posterior.design.response, np.isfinite(measured)
    rows = frame.iloc[np.nonzero(is_given)[0]]
    observed = response.observe(rows.assign(**{response.column: measured[is_given]}))
    # A NaN borrows its neighbour's observation.
    positions = np.cumsum(is_given).reshape(is_given.shape) - 1

    def compute(batch: RowBatch) -> np.ndarray:
        found = np.zeros((len(batch.rows), measured.shape[1]))
        for column in np.flatnonzero(is_given[batch.rows].any(axis=0)):
            own = observed[positions[batch.rows, column]]
            scores = middle_score(*batch.predictive.limit_scores(own), own.status)
            found[:, [column]] = quantities.pooled_score(scores)
        return found

    return predictors.by_row(posterior, frame, predictors.over_groups(compute, True), new_groups)
