"""Say, in one message, what is wrong with a posterior and what is most likely to mend it."""

import numpy as np

from bambi_sas import _messages
from bambi_sas.design import scales
from bambi_sas.design.design import readable
from bambi_sas.design.smooths import Smooth
from bambi_sas.design.terms import Fixed
from bambi_sas.design.training import Training
from bambi_sas.learning import checks
from bambi_sas.posterior import predictors
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.diagnostics import SHORT_RUN, Diagnostics
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.response import detection


def complaint(health: Diagnostics, posterior: Posterior, training: Training) -> str | None:
    """Return the warning that a fit deserves, if any."""
    problems, observed = health.problems, training.observed
    tied, has_pile = checks.commonest(observed), False
    if tied.sum() > 3 and (others := observed.lower[observed.is_exact & ~tied]).size:
        # Rounding makes many values common; a pile makes one stand out.
        runner_up = np.unique(others, return_counts=True)[1].max()
        has_pile = tied.mean() >= (0.05 if tied.sum() > 2 * runner_up else 0.25)
        tie = checks.describe_ties(posterior.design.response, observed, tied)
        ties = f"{tie}. {checks.TIES_REMEDY}"
    if has_pile and _has_collapsed(posterior, training, tied):
        problems = ["its density has collapsed", *problems]
        return f"The fit is not reliable: {', '.join(problems)}. {ties}"
    if not problems:
        return None
    if posterior.size < SHORT_RUN and not health.divergences and not health.is_stalled:
        cause = "The run was short: use more draws, such as draws=1000 and chains=4."
    elif has_pile:
        cause = f"Ties are the likely cause. {ties}"
    else:
        cause = _cause(posterior, training, health)
    return f"The fit may not be reliable: {', '.join(problems)}. {cause}"


def _has_collapsed(posterior: Posterior, training: Training, tied: np.ndarray) -> bool:
    """Say whether the density at a tied value is a spike, far narrower than the data's spacing."""
    exact, x = training.observed.lower[training.observed.is_exact], training.observed.lower[tied][0]
    rows = np.flatnonzero(tied)[:: 1 + tied.sum() // 32]

    def peak(block: RowBatch) -> np.ndarray:
        return np.median(block.predictive.law.log_density(np.full((block.shape[0], 1), x)), axis=1)

    spacing = max(
        np.abs(exact[exact != x] - x).min(), np.diff(np.quantile(exact, [0.1, 0.9]))[0] / 200
    )
    return bool(
        predictors.by_row(posterior, training.frame.iloc[rows], peak).max() > np.log(2 / spacing)
    )


def _noiseless_row(posterior: Posterior, training: Training) -> int | None:
    """Return a row whose density is a spike, far narrower than the responses are spread, if any."""

    def width(block: RowBatch) -> np.ndarray:
        law = block.predictive.law
        return np.median(
            np.broadcast_to(np.exp(-law.log_density(y[rows][block.rows, None])), block.shape), 1
        )

    rows, y = scales.sample(len(training.frame), 2000), training.observed.modelled
    rows = rows[training.observed.is_exact[rows]]
    if not len(rows):
        return None
    widths = predictors.by_row(posterior.thinned(40), training.frame.iloc[rows], width)
    spread = np.ptp(np.quantile(y[np.isfinite(y)], [0.25, 0.75]))
    return int(rows[np.nanargmin(widths)]) if np.nanmin(widths) < 2e-4 * spread else None


def _cause(posterior: Posterior, training: Training, health: Diagnostics) -> str:
    design, rows = posterior.design, len(training.frame)
    scope = design.scope(training.frame)
    if health.modes > 1:
        return (
            f"The likely cause is that {design.response.column!r} has clusters that the family "
            "can't follow. Add the covariate that tells them apart, or transform the response."
        )
    if (row := _noiseless_row(posterior, training)) is not None:
        step = detection.grid_of(training.observed.values[training.observed.is_exact])
        if step and not design.response.recording.step:
            return (
                f"The likely cause is that {design.response.column!r} is in steps of {step:g}, "
                "which are coarse against what the predictors leave of it. Say so, as in "
                f"rounded({design.response.column}, {step:g})."
            )
        return (
            f"The likely cause is that {design.response.column!r} has next to no noise around the "
            f"row at index {_messages.listing(training.frame.index[[row]])}: it is constant in a "
            "group, or follows from the predictors. Remove those rows, or use rounded()."
        )
    for term in (term for term in design.terms if isinstance(term, Fixed) and rows >= 10):
        x = term.columns(scope).values
        distance = np.abs(x - np.median(x, axis=0)) ** 2
        if np.any(distance.max(axis=0) > 0.5 * distance.sum(axis=0)):
            return (
                f"The likely cause is one row with extreme leverage in {term.name}. Check that "
                "row, or transform the predictor, for example by log()."
            )
    y = training.observed.modelled
    distance = np.abs(np.where(np.isfinite(y), y - np.median(y), 0))
    if distance.max() > 50 * np.median(distance) > 0:
        return (
            f"The likely cause is a gross outlier in {design.response.column!r}, at index "
            f"{_messages.listing(training.frame.index[[distance.argmax()]])}. Check that row, or "
            "transform the response, for example by log()."
        )
    for name, grouping in design.groupings.items():
        if len(grouping.levels) < 6:
            return (
                f"The likely cause is that {name!r} has only {len(grouping.levels)} groups. Use it "
                "as an ordinary factor, or give its SD a tighter prior."
            )
    # Group effects are pooled, so even a row or two for each is enough.
    pooled = {term.label: term.grouping.name for term in design.groups}
    size = sum(len(posterior.draws[name]) for name in design.variables if name not in pooled)
    if rows < 15 * size:
        roles = design.roles.items()
        usual = {name: round(x.typical(1, 1)) for name, x in roles if x.is_shape and x.typical}
        fixing = f", fix the shape with priors={usual}" if usual else ""
        return (
            f"The likely cause is too few rows ({rows:,}) for {size:,} coefficients. "
            f"Drop terms{fixing}, or tighten priors."
        )
    has_free_tails = any(role.meaning == "tails" for role in design.roles.values())
    if health.worst in pooled and has_free_tails and not health.divergences:
        return (
            f"The likely cause is that some groups of {pooled[health.worst]!r} have rows that "
            "disagree, and heavy tails let the effect settle on either. Check the groups whose "
            "r_hat is highest in summary(), or use family='gaussian'."
        )
    if health.is_stalled or health.divergences:
        return (
            "The likely cause is a response that the family can't follow: gross outliers, a hard "
            "bound, or no noise at all. Check the data, transform the response (log, logit), or "
            "simplify the formulas of the other parameters."
        )
    if any(
        isinstance(t, Smooth) and t.parameter != "mu" and health.worst.startswith(t.label)
        for t in design.terms
    ):
        return (
            f"The likely cause is {readable(health.worst)}, which can follow a few rows where they "
            "are sparse. Give that smooth a smaller k, or make it a straight line."
        )
    most = f", most in {readable(health.worst)}" if health.worst else ""
    return f"The chains mix slowly{most}. Run them longer, with tune=1000 and draws=4000."
