"""Reference tables, whose parameters reproduce their own lines. See docs/charts.md.

A predictive distribution is a mixture, over the draws and over any groups, so no draw's parameters
describe it. They are fitted to its centiles instead: a minimax fit in z, by Lawson's (1961)
reweighting of a Levenberg-Marquardt least-squares fit.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.posterior import predictors, quantities, tables
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.response.links import LINKS

ERROR = "z_error"
MOST_ERROR = 0.1
_SCORES = np.linspace(-3, 3, 25)
# Steps of plain least squares, and then of reweighting.
_PLAIN_STEPS, _REWEIGHTED_STEPS = 30, 30


def columns(
    posterior: Posterior,
    frame: pd.DataFrame,
    new_groups: str,
    kind: str,
    labels: np.ndarray,
    scores: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return each parameter, each line and the parameters' largest error in z, by name."""
    design, new_groups = posterior.design, predictors.predictive_choice(new_groups)
    lines = tables.estimates(posterior, frame, quantities.centiles(scores), new_groups)
    first, copies = quantities.distinct_rows(design, frame)
    distinct = frame.iloc[first]
    medians = tables.estimates(posterior, distinct, quantities.parameters(design), new_groups)
    wanted = np.concatenate([_SCORES, scores[np.abs(scores) > 3]])
    compute = predictors.over_groups(lambda block: _targets(block, wanted), True)
    found = predictors.by_row(posterior, distinct, compute, new_groups)
    with np.errstate(all="ignore"):
        fitted, errors = _fitted(design, medians, found[:, 1:], wanted)
    parameters = np.column_stack([fitted, found[:, 0]] if design.response.has_hurdle else [fitted])
    is_poor = ~(errors[:, : len(_SCORES)].max(axis=1) <= MOST_ERROR)
    parameters[is_poor] = np.nan
    if is_poor.any():
        _warn(design, is_poor[copies], errors[:, : len(_SCORES)].max(), new_groups)
    names = [f"P{100 * x:g}" if kind == "prob" else tables.sd_line(x) for x in labels]
    values = np.column_stack([parameters[copies], lines, errors.max(axis=1)[copies]])
    shown = [name for name in design.roles if name != "se"]
    return dict(zip([*shown, *names, ERROR], values.T, strict=True))


def _targets(block: RowBatch, scores: np.ndarray) -> np.ndarray:
    """Return each row's chance of zero, then the other values' centiles on the model's scale.

    A centile beyond a floor or a ceiling is NaN, since no one will score such a value.
    """
    pooled = block.predictive.mixed(-1)
    centiles = np.hstack([pooled.law.quantile(z) for z in scores])
    low, high = (
        pooled.response.modelled(np.full((1, 1), cut), pooled.arguments)
        for cut in pooled.response.recording.cuts
    )
    zero = np.zeros(pooled.shape) if pooled.zero is None else pooled.zero
    return np.hstack([zero, np.where((centiles < low) | (centiles > high), np.nan, centiles)])


def _fitted(
    design: Design, medians: np.ndarray, centiles: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the family's parameters, as rows by parameters; and errors, as rows by scores."""
    roles = design.family.roles
    links = [LINKS[role.link] for role in roles.values()]
    start = np.column_stack([link.forward(x) for link, x in zip(links, medians.T, strict=False)])
    fixed = [name for name, term in design.constants.items() if term.fixed is not None]
    fixed += [name for name, role in roles.items() if role.is_known]

    def errors(linked: np.ndarray) -> np.ndarray:
        found = design.family.law(*linked.T[:, :, None]).printed_score(centiles)
        return np.where(np.isnan(centiles), 0.0, np.nan_to_num(found - scores, nan=np.inf))

    # A small change in each parameter: the location's is in units of the distribution's width.
    nudges = np.full(start.shape, 1e-6) * [name not in fixed for name in roles]
    law = design.family.law(*start.T)
    low, high = (links[0].forward(design.family.located(law.quantile(z))) for z in (-0.5, 0.5))
    nudges[:, 0] *= 1 if design.family.recording else high - low
    best = _minimax(lambda linked: errors(linked)[:, : len(_SCORES)], start, nudges)
    values = [link.inverse(x) for link, x in zip(links, best.T, strict=True)]
    return np.column_stack(values), np.abs(errors(best))


def _minimax(
    errors: Callable[[np.ndarray], np.ndarray], start: np.ndarray, nudges: np.ndarray
) -> np.ndarray:
    """Return, for each row by itself, the parameters whose largest absolute error is least."""

    def residuals(point: np.ndarray) -> np.ndarray:
        # A population may be so much wider than the start that its errors begin in the thousands.
        return np.arcsinh(np.clip(errors(point), -1e100, 1e100))

    identity = np.eye(start.shape[1])
    point, best, here = start, start, residuals(start)
    weights, damping = np.ones(here.shape), np.full(len(start), 0.1)
    least = np.abs(here).max(axis=1)
    for turn in range(_PLAIN_STEPS + _REWEIGHTED_STEPS):
        # Slopes are for each million nudges, which makes the parameters' units alike.
        slopes = 1e6 * np.stack([residuals(point + nudges * e) - here for e in identity], axis=1)
        weighted = slopes * weights[:, None]
        normal = weighted @ slopes.swapaxes(1, 2) + damping[:, None, None] * identity
        step = np.linalg.solve(normal, -weighted @ here[..., None])[..., 0]
        trial = point + 1e6 * nudges * np.clip(step, -1, 1)
        there = residuals(trial)
        is_better = np.sum(weights * there**2, axis=1) < np.sum(weights * here**2, axis=1)
        point, here = (
            np.where(is_better[:, None], *pair) for pair in ((trial, point), (there, here))
        )
        # The least damping keeps a parameter that hardly matters near its posterior median.
        damping = np.clip(damping * np.where(is_better, 0.3, 10), 1e-3, 1e6)
        largest = np.abs(here).max(axis=1)
        best, least = np.where((largest < least)[:, None], point, best), np.minimum(largest, least)
        if turn >= _PLAIN_STEPS:
            weights = weights * (np.abs(here) + 1e-12)
            weights, damping = (
                weights / weights.mean(axis=1, keepdims=True),
                np.minimum(damping, 0.1),
            )
    return best


def _warn(design: Design, is_poor: np.ndarray, error: float, new_groups: str) -> None:
    if design.response.truncation is not None or design.response.folds:
        cause = "they are cut off at a bound, and the family's formula is not"
    elif design.groups and new_groups == "population":
        cause = "the differences between groups, or the fit's uncertainty, give them another shape"
    else:
        cause = "the fit is so uncertain there that they have heavier tails than the family has"
    _messages.warn(
        f"The parameters are left empty in {is_poor.sum():,} of {_messages.rows(len(is_poor))}: no "
        f"{design.response.family} distribution is within {MOST_ERROR} of the centiles between -3 "
        f"and 3 SD (it is out by up to {error:.2f}), because {cause}. The lines are right. Use "
        "them, or zscores(); or fit a family with more parameters, such as 'bct' or 'sinhasinh'."
    )
