"""The residuals that `checking` examines: of a bounded sample of the rows, under a few draws."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special as scipy_special

from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.native import special
from bambi_sas.posterior import imputations, predictors, quantities
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.response.survey import Clusters
from bambi_sas.workflow import calibration

# More rows would only find misfits too small to matter. They are taken in runs, which keep one
# person's visits together, and with the most extreme responses beside them.
_MOST_ROWS, _RUN, _EXTREMES = 10_000, 25, 50
# Rows times draws.
_WORK = 100_000
# Unused columns are searched for people and sites, by the type of their values or by their names.
_MOST_SPARE_COLUMNS, _LEAST_GROUPS = 40, 10
_NAMES_A_GROUP = re.compile(
    r"(?i:(^|[\W_])(id|nr)$|subj|person|patient|child|site|school|clus|famil|house|group)|[a-z]I[dD]$"
)


@dataclass(frozen=True)
class Residuals:
    """Quantile residuals, and all that they may be set against.

    Attributes
    ----------
    design : Design
    frame, source : DataFrame
        The rows in plain form, and with all the user's columns.
    z, weights : ndarray, shape (rows,)
        A row that counts as several appears so often.
    is_typical : ndarray, shape (rows,)
        False for a row that is there only because it is extreme.
    clusters : Clusters, optional
    ends : ndarray, shape (2, 2)
        For the least response and the greatest: its value, and the model's share beyond it.
    has_unique_labels : bool
    zero : ndarray, shape (rows,)
        The chance of a zero, if the model has a part for zeros and no value lies below them.
    """

    design: Design
    frame: pd.DataFrame
    source: pd.DataFrame
    z: np.ndarray
    weights: np.ndarray
    is_typical: np.ndarray
    clusters: Clusters | None
    ends: np.ndarray
    has_unique_labels: bool
    zero: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior, training: Training) -> "Residuals":
        """Return those of the training rows or, after imputation, of the first copy."""
        design, whole = posterior.design, training.observed
        rows, is_typical = _chosen(training)
        frame, observed = training.frame.iloc[rows], whole[rows]
        recording = design.response.recording
        limits = np.array([whole.low.min(), whole.high.max(), recording.edge_above(0)])
        scores = quantities.limit_scores(observed)

        def compute(batch: RowBatch) -> np.ndarray:
            low, high, zero = (batch.predictive.true_score(np.full((1, 1), x)) for x in limits)
            beyond = (special.cdf(z).mean(axis=1, keepdims=True) for z in (low, -high, zero))
            return np.hstack([scores(batch), *beyond])

        draws = int(np.clip(_WORK / len(rows), posterior.shape[0], 100))
        found = predictors.by_row(imputations.split(posterior)[0].thinned(draws), frame, compute)
        weights = observed.weights
        if not design.response.survey and weights.sum() > _MOST_ROWS:
            weights = np.ceil(weights * _MOST_ROWS / weights.sum())
        sample = calibration.Sample.of(found[:, :2], weights)
        frame, z = frame.iloc[sample.rows], np.nan_to_num(sample.z, posinf=40, neginf=-40)
        shares = np.average(found[is_typical, 2:4], axis=0, weights=weights[is_typical])
        ends = np.column_stack([[whole.values.min(), whole.values.max()], shares])
        source, clusters = (
            training.source.iloc[rows[sample.rows]],
            calibration.clusters_of(design, frame),
        )
        is_typical, is_unique = is_typical[sample.rows], training.frame.index.is_unique
        zero = found[sample.rows, 4] * (design.response.has_hurdle and recording.floor == 0)
        return cls(
            design, frame, source, z, sample.weights, is_typical, clusters, ends, is_unique, zero
        )

    def parts(self) -> tuple["Residuals", "Residuals | None"]:
        """Return those of the rows above zero, given that they are; and Pearson's of being zero.

        Together, each would dilute the other, and be put down to the wrong parameter.
        """
        if not self.zero.any():
            return self, None
        log_above = scipy_special.log_ndtr(-self.z) - np.log1p(-self.zero)
        is_zero = log_above >= 0
        z = np.where(is_zero, 0, -scipy_special.ndtri_exp(np.minimum(log_above, -1e-12)))
        pearson = (is_zero - self.zero) / np.sqrt(self.zero * (1 - self.zero) + 1e-3)
        return replace(self, z=z, is_typical=self.is_typical & ~is_zero), replace(self, z=pearson)

    @property
    def unused(self) -> list[str]:
        """Some of the complete columns that the model doesn't use."""
        names = (n for n in self.source.columns.drop_duplicates(keep=False) if isinstance(n, str))
        spare = [name for name in names if name not in self.design.used][:_MOST_SPARE_COLUMNS]
        return [name for name in spare if not self.source[name].hasnans]

    def unused_groups(self) -> dict[str, np.ndarray]:
        """Return the codes of each unused column that seems to name people or sites."""
        found = {}
        for name in self.unused:
            column = self.source[name]
            is_text = pd.api.types.is_string_dtype(column) or column.dtype == "category"
            if is_text or (column.dtype.kind in "iuf" and _NAMES_A_GROUP.search(name)):
                codes, levels = pd.factorize(column)
                if _LEAST_GROUPS <= len(levels) <= 0.9 * len(codes):
                    found[name] = codes
        return found


def covariates_of(design: Design) -> list[str]:
    """Return the predictors, but for those that only name groups or give a known value."""
    named = {name for t in design.terms if t.fixed is None for name in t.plan.variables}
    return [n for n in design.predictors if n in named and not design.columns[n].is_only_group]


def _chosen(training: Training) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of some rows, and whether each was chosen at random."""
    values = training.observed.values
    if len(values) <= _MOST_ROWS:
        return np.arange(len(values)), np.ones(len(values), bool)
    starts = np.random.default_rng(0).choice(len(values) // _RUN, _MOST_ROWS // _RUN, replace=False)
    typical = (_RUN * starts[:, None] + np.arange(_RUN)).ravel()
    low, high = np.sort(values[typical])[[0, -1]]
    beyond = np.flatnonzero((values < low) | (values > high))
    beyond = beyond[np.argsort(values[beyond])]
    rows = np.union1d(typical, [*beyond[:_EXTREMES], *beyond[-_EXTREMES:]]).astype(int)
    return rows, np.isin(rows, typical)
