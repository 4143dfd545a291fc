"""A fit as text and as HTML."""

import html

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design import printing
from bambi_sas.design.blocks import Correlated
from bambi_sas.design.design import Design
from bambi_sas.posterior.sampled import Sampled
from bambi_sas.storage import privacy
from bambi_sas.workflow import coefficients

_FORMATS = {
    **dict.fromkeys(("mean", "sd", "lower", "upper"), "{:.4g}"),
    **dict.fromkeys(("ess_bulk", "ess_tail"), "{:.0f}"),
    "r_hat": "{:.3f}",
}


def holdings(design: Design, has_rows: bool) -> str:
    """Say whose data a fit holds."""
    named = privacy.named_factors(design)
    dropped = [name for name in design.groupings if name not in named]
    return "; ".join(
        [f"its {_messages.rows(design.rows)} of training data" if has_rows else "no training rows"]
        + [f"the level names of {_messages.listing(named, 20)}"] * bool(named)
        + [f"no levels or effects of {_messages.listing(dropped, 20)}"] * bool(dropped)
    )


def small_groups(design: Design, saved: Design, named: list[str]) -> str:
    """Say how many groups of the ``named`` factors were too small to be saved, if any were."""
    fitted = {name: np.count_nonzero(x.sizes) for name, x in design.groupings.items()}
    counts = {n: size - len(saved.groupings[n].levels) for n, size in fitted.items() if n in named}
    listed = ", ".join(f"{count:,} of {name!r}" for name, count in counts.items() if count)
    return listed and f" Groups of under {privacy.LEAST_GROUP_ROWS} rows stay out: {listed}."


def _groups(design: Design) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {"Groups": [], "Adapted": []}
    for name, grouping in design.groupings.items():
        own = [term for term in design.groups if term.grouping.name == name]
        priors = [block for block, terms in design.blocks.items() if terms[0] in own]
        line = f"{name} ({sum(grouping.sizes > 0):,} levels)"
        if any(isinstance(block, Correlated) for block in priors):
            line += ", correlated effects" + ", and independent ones" * (len(priors) > 1)
        elif sum(term.width for term in own) > 1:
            line += ", independent effects"
        fields["Groups"].append(line)
        fields["Adapted"] += [f"{name}: {_messages.listing(grouping.adapted)}"] * bool(
            grouping.adapted
        )
    return {name: lines for name, lines in fields.items() if lines}


def _contents(
    sampled: Sampled, finding: str | None, is_loaded: bool
) -> tuple[dict, pd.DataFrame, str]:
    posterior, design = sampled.posterior, sampled.posterior.design
    fields = printing.header(design) | _groups(design)
    fields["Draws"] = [f"{posterior.shape[0]} chains of {posterior.shape[1]}"]
    if "surrogate_share" in sampled.facts:
        share = sampled.facts["surrogate_share"]
        factor = sampled.facts.get("integrated")
        fields["Draws"][0] += ", from a surrogate" + (
            f" with {factor!r} integrated out" if factor else ""
        )
        fields["Draws"][0] += f", reweighted ({share:.0%} efficient)"
    elif "tuning_steps" in sampled.facts:
        fields["Draws"][0] += ", from the exact likelihood"
    if fixed := [
        f"{name} = {term.prior:g}"
        for name, term in design.constants.items()
        if term.fixed is not None
    ]:
        fields["Fixed"] = [", ".join(fixed)]
    fields["Sampler"] = [
        ", ".join(sampled.diagnostics.problems) or "no divergences; R-hat and ESS are good"
    ]
    if finding is not None:
        fields["Check"] = [finding]
    if is_loaded:
        fields["Holds"] = [holdings(design, has_rows=finding is not None)]
    many = [t.variable for t in design.terms if t.is_bulky and (t.coords or t.plan.grouping)]
    shown = [name for name in posterior.draws if name.removesuffix("_raw") not in many]
    summary = coefficients.summarise(posterior, shown, 0.95)
    table = pd.DataFrame({name: summary[name].map(text.format) for name, text in _FORMATS.items()})
    note = "lower and upper bound the central 95%."
    return fields, table, note + " summary() adds each group and basis function." * bool(many)


def as_text(sampled: Sampled, finding: str | None, is_loaded: bool) -> str:
    """Return the fit for a terminal, with the worst ``finding`` of a check if it has its rows."""
    fields, table, note = _contents(sampled, finding, is_loaded)
    return f"{printing.aligned(fields)}\n\n{table.to_string()}\n\n{note}"


def as_html(sampled: Sampled, finding: str | None, is_loaded: bool) -> str:
    """Return the fit for a notebook."""
    fields, table, note = _contents(sampled, finding, is_loaded)
    header = html.escape(printing.aligned(fields))
    # The classes keep MathJax from reading a $ in a column's name as maths.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><pre>{header}</pre>'
        f"{table.to_html(border=0)}<p><small>{note}</small></p></div>"
    )
