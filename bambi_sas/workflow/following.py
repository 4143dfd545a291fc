"""Learn a ``track`` for a finished chart, from other people's repeated visits.

It is a second stage (Joe and Xu 1996): the visits' z-scores under the chart are fitted as a normal
sample with a ``track``. Their own mean and SD are learnt too, and then left aside, so that a sample
which lies a little off the chart doesn't pass for one that tracks.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bambi_sas import _messages
from bambi_sas.bridge.priors import as_ours
from bambi_sas.design import priors
from bambi_sas.design.design import Options
from bambi_sas.design.training import kept_rows
from bambi_sas.engine import fitting
from bambi_sas.formula import expressions, frames, namespace
from bambi_sas.formula.text import quote
from bambi_sas.learning import learning, right_side, serial
from bambi_sas.posterior import predictors, quantities
from bambi_sas.posterior.sampled import Sampled
from bambi_sas.response.links import LINKS
from bambi_sas.workflow import visits

# Beyond these, in mean z-score and in the ratio of SDs, the chart is not of these people.
_MOST_SHIFT, _MOST_RATIO = 2.0, 3.0
_LOW, _HIGH, _STATUS = "z-score", "z-score's upper limit", "z-score's censoring"


def follow(
    before: Sampled, data: Any, group: str, time: str, new_groups: str, options: dict[str, Any]
) -> Sampled:
    """Return a fit's draws with those of a track beside them."""
    chart, data = before.posterior.unfollowed(), frames.as_pandas(data)
    design = chart.design
    if design.serial is not None:
        raise ValueError(f"This fit has {design.serial.name} already. Use given= or zgain().")
    predictors.require_choice(new_groups)
    time = quote(time) if time in data.columns else time
    clock = [name for name in expressions.variables(expressions.read(time)[1]) if name in data]
    frames.require_columns(data, [group, *(clock or [time])])
    frame = predictors.read(chart, data, new_groups, "observed", design.groupings)
    observed = design.response.observe(frame)
    term = f"track({time}, gr={quote(group)})"
    rows = kept_rows(design, data, frame.columns)[list(dict.fromkeys([group, *clock]))]
    named = serial.read(right_side.parse(term)[1], rows.columns)
    serial.check(design, replace(named, is_followed=True), observed)
    if taken := set(named.labels) & set(chart.draws):
        raise ValueError(f"The fit has a variable {taken.pop()!r}, which track() needs. Rename it.")
    visits.require_known_groups(design, frame, new_groups)
    limits = predictors.by_row(chart, frame, quantities.limit_scores(observed), new_groups)
    own, training = learning.learn(
        [f"censored(exact({quote(_LOW)}), {quote(_HIGH)}, {quote(_STATUS)}) ~ {term}"],
        rows.assign(**_as_censored(*limits.T)),
        "gaussian",
        {"mu": LINKS["identity"]},
        (),
        Options(dropna=design.options.dropna),
        (),
        lambda name: namespace.find(name, design.names),
    )
    _require_on_chart(design.response.column, training.observed.modelled)
    own = priors.with_priors(own, as_ours(options.pop("priors")))
    shape = dict(zip(("chains", "draws"), chart.shape, strict=True))
    learnt, _, complaint, _ = fitting.sample(own, training, options | shape)
    if complaint:
        _messages.warn(complaint)
    assert own.serial is not None
    draws = {name: learnt.posterior.draws[name] for name in own.serial.labels}
    followed = replace(design, serial=replace(own.serial, is_followed=True))
    joined = replace(chart, design=followed, draws={**chart.draws, **draws})
    health = before.diagnostics.with_others([learnt.diagnostics])
    return replace(before, posterior=joined, health=health)


def _as_censored(low: np.ndarray, high: np.ndarray) -> dict[str, Any]:
    """Return the columns that stand for z-scores with these limits."""
    kinds = [low >= high, np.isinf(low), np.isinf(high)]
    status = np.select(kinds, ["none", "left", "right"], "interval")
    upper = np.where(status == "interval", high, np.nan)
    return {_LOW: np.where(status == "left", high, low), _HIGH: upper, _STATUS: status}


def _require_on_chart(column: str, z: np.ndarray) -> None:
    low, middle, high = np.quantile(z, [0.16, 0.5, 0.84])
    if not (abs(middle) < _MOST_SHIFT and high - low < 2 * _MOST_RATIO):
        raise ValueError(
            f"Column {column!r} of the visits is far off the chart: two thirds of its z-scores lie "
            f"between {low:.3g} and {high:.3g}. Check its units, and those of the covariates."
        )
