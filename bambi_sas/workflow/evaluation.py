"""The measures that normative modellers report."""

import numpy as np
import pandas as pd
import scipy
from scipy import special as scipy_special

from bambi_sas.design import scales
from bambi_sas.native import special
from bambi_sas.posterior import predictors, quantities, tables
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.workflow.calibration import Sample

_CENTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
COLUMNS = ["n", "log_score", "msll", "explained_variance", "mace", "z_mean", "z_sd", "outside_95"]


def evaluate(
    posterior: Posterior, frame: pd.DataFrame, cells: pd.DataFrame, new_groups: str
) -> pd.DataFrame:
    """Return the measures for all the rows, or for each combination of the columns of ``cells``."""
    new_groups = predictors.predictive_choice(new_groups)
    observed, (mean, sd) = posterior.design.response.observe(frame), posterior.design.baseline
    score = tables.log_score(posterior, frame, new_groups, weighted=False)
    with np.errstate(all="ignore"):
        mass = special.log_mass((observed.low - mean) / sd, (observed.high - mean) / sd)
    baseline = np.where(
        observed.low == observed.high, scipy.stats.norm.logpdf(observed.values, mean, sd), mass
    )
    # A point prediction needs few draws.
    few = posterior.thinned(500)
    predicted = tables.estimates(few, frame, quantities.MEAN, new_groups)
    if not np.isfinite(predicted).all():
        predicted = tables.estimates(few, frame, quantities.centiles(np.zeros(1)), new_groups)[:, 0]
    sample = Sample.of(
        predictors.by_row(posterior, frame, quantities.limit_scores(observed), new_groups),
        observed.weights,
    )

    def measures(rows: np.ndarray) -> list[float]:
        own = sample[np.isin(sample.rows, rows)]
        weights = observed.weights[rows]
        if not weights.any():
            return [0, *[np.nan] * (len(COLUMNS) - 1)]
        explained = np.nan
        # Censored rows have no known error, and leaving them out would select on the response.
        if not observed.status[rows].any() and np.ptp(y := observed.values[rows]):
            left, whole = (scales.sd(x, weights) for x in (y - predicted[rows], y))
            explained = 1 - (left / whole) ** 2
        below = np.array(
            [own.share_below(z) for z in scipy_special.ndtri([*_CENTILES, 0.025, 0.975])]
        )
        with np.errstate(all="ignore"):
            return [
                own.size,
                *(
                    np.average(x[rows][weights > 0], weights=weights[weights > 0])
                    for x in (score, baseline - score)
                ),
                explained,
                np.abs(below[:-2] - _CENTILES).mean(),
                *own.moments()[:2],
                below[-2] + 1 - below[-1],
            ]

    labels, members = split(cells)
    index = pd.Index(["all"]) if labels.empty else labels.set_index(list(labels)).index
    return pd.DataFrame(map(measures, members), index, COLUMNS)


def split(cells: pd.DataFrame) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Return each combination of some columns' values, in order, and the positions of its rows."""
    for name in (name for name in cells if cells[name].isna().any()):
        raise ValueError(
            f"Column {name!r} has missing values. Fill them in, or split by another column."
        )
    cells = cells.reset_index(drop=True)
    codes = np.zeros(len(cells), int)
    if len(cells.columns):
        codes = cells.groupby(list(cells), observed=True).ngroup().to_numpy()
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return cells.iloc[[rows[0] for rows in members]].reset_index(drop=True), members
