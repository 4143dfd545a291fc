"""Refuse to adapt to rows that the model can't explain, such as those in the wrong units."""

import numpy as np
import pandas as pd
import scipy
from scipy import special

from bambi_sas import _messages
from bambi_sas.posterior import predictors
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.predictors import Effects

# Normal scores beyond which a group's effects, or its typical row, can't be put down to chance.
_IMPOSSIBLE_EFFECT, _IMPOSSIBLE_ROWS = 7.0, 4.5
# Nor can so many rows with this share of the spread that they should have.
_ENOUGH_ROWS, _IMPOSSIBLE_SPREAD = 10, 0.05


def require(
    adapted: Posterior, frame: pd.DataFrame, factors: list[Effects], log_priors: list[np.ndarray]
) -> None:
    """Check each factor's groups, given the log prior density of their effects by draws."""
    response = adapted.design.response
    observed = response.observe(frame)

    def usual(block: RowBatch) -> np.ndarray:
        # Medians, since the few draws with a huge SD of groups would explain anything.
        law = block.predictive.law
        width = np.broadcast_to((law.quantile(1.0) - law.quantile(-1.0)) / 2, block.shape)
        return np.median([*block.predictive.limit_scores(observed[block.rows]), width], axis=-1).T

    low, high, width = predictors.by_row(adapted.thinned(100), frame, usual).T
    rows = pd.DataFrame({"z": np.clip(0, low, high), "y": observed.modelled, "width": width})
    counts, is_exact = observed.weights > 0, observed.is_exact & (observed.weights > 0)
    for effects, log_prior in zip(factors, log_priors, strict=True):
        sizes = rows.z[counts].abs().groupby(effects.codes[counts])
        is_far = sizes.median() > np.where(sizes.size() >= 3, _IMPOSSIBLE_ROWS, _IMPOSSIBLE_EFFECT)
        exact = rows[is_exact].groupby(effects.codes[is_exact])
        spread = np.fmin(exact.z.std(), exact.y.std() / exact.width.median())
        is_still = (exact.size() >= _ENOUGH_ROWS) & (spread < _IMPOSSIBLE_SPREAD)
        outlying = _odd(log_prior, len(effects.loadings.parameters))
        causes = {
            "lie far beyond every group that it knows": outlying,
            "lie far from their own group's centiles": is_far.index[is_far],
            "vary far less than they should": is_still.index[is_still],
        }
        for cause, groups in causes.items():
            if len(groups):
                levels = _messages.listing(effects.levels[group] for group in groups)
                raise ValueError(
                    f"The model can't explain these rows: the values of {response.column!r} for "
                    f"{effects.grouping.name} {levels} {cause}. Check their units and coding, or "
                    "fit again with them included."
                )


def _odd(log_prior: np.ndarray, width: int) -> np.ndarray:
    """Return the groups whose effects lie too far out; many together need not lie so far."""
    log_tails = scipy.stats.chi2.logsf(-2 * log_prior, width)
    depths = -special.ndtri_exp(special.logsumexp(log_tails, axis=1) - np.log(log_tails.shape[1]))
    are_many = len(depths) >= 5 and np.median(depths) > _IMPOSSIBLE_ROWS
    return np.flatnonzero(depths > (_IMPOSSIBLE_ROWS if are_many else _IMPOSSIBLE_EFFECT))
