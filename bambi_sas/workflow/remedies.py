"""The change of formula that would mend a misfit, spelt for `Fit.update`."""

import numpy as np
import pandas as pd

from bambi_sas.design.design import Design
from bambi_sas.formula import editing, text
from bambi_sas.formula.text import quote

_MEANINGS = {"spread": "scale", "skew": "skew", "tails": "tails"}


def _terms(design: Design, parameter: str) -> list[str]:
    """Return a parameter's terms as they were typed."""
    sides = editing.sides(design.formulas) | {"mu": text.split(design.formulas[0])[1]}
    return [term for sign, term in editing.summands(sides.get(parameter, "1")) if sign == "+"]


def _change(parameter: str, added: str, removed: list[str]) -> str:
    taken = "".join(f" - {term}" for term in removed)
    return f"{'.' if parameter == 'mu' else parameter} ~ .{taken} + {added}"


def _curves(design: Design, parameter: str, name: str) -> list[str]:
    """Return the terms that are a column alone, or its default smooth."""
    return [term for term in _terms(design, parameter) if term in (name, f"s({name})")]


def another_family(design: Design) -> str:
    """Return a more flexible family or set of masses, if there is one."""
    response = design.response
    if response.family == "poisson":
        return "family='negativebinomial'"
    if design.family.is_count and not response.has_hurdle:
        return "zi ~ 1"
    if design.family.recording or response.family == "sinhasinh" or response.known_error:
        return ""
    return "family='bct'" if response.family == "bccg" else "family='sinhasinh'"


def _has_lone_values(values: pd.Series) -> bool:
    """Say whether a few rows lie far from the rest, where a smooth scale could shrink onto them."""
    least, low, high, most = np.quantile(values.to_numpy(float), [0, 0.01, 0.99, 1])
    return bool(max(low - least, most - high) > (high - low) / 3)


def for_trend(
    design: Design, moment: str, values: pd.Series, is_curved: bool, *, is_bold: bool = False
) -> str:
    """Return the change that lets the mean, spread, skew, tails or zeros follow a covariate.

    A bold one smooths the scale over lone values too, which may be hard to sample.
    """
    column = str(values.name)
    roles, name = design.family.learnt, quote(column)
    parameters = [
        n for n, role in roles.items() if role.meaning == _MEANINGS.get(moment, "location")
    ]
    parameters += list(roles)[1:2] if moment == "spread" else []
    parameters = [design.response.zeros] if moment == "zeros" else parameters
    if not parameters or (moment == "spread" and design.response.known_error):
        return another_family(design)
    parameter, own = parameters[0], _curves(design, parameters[0], name)
    is_there = any(column in term.plan.variables for term in design.terms_of(parameter))
    may_bend = design.columns[column].is_continuous and (
        moment == "mean" or is_bold or not _has_lone_values(values)
    )
    if not (may_bend and (is_curved or is_there)):
        if own and moment == "mean":
            # A skewed family places each level by its short tail, so unlike spreads show here.
            return for_trend(design, "spread", values, is_curved)
        return "" if own else _change(parameter, name, [])
    if f"s({name})" in own:
        return _change(parameter, f"s({name}, k=40)", own)
    smoothed = [term for term in design.terms_of(parameter) if column in term.smoothed]
    return "" if smoothed and not own else _change(parameter, f"s({name})", own)


def for_interaction(design: Design, first: str, second: str, is_curved: bool) -> str:
    """Return the change that lets one covariate's effect on the location depend on another."""
    first, second = sorted((first, second), key=lambda name: not design.columns[name].is_continuous)
    a, b = quote(first), quote(second)
    located = design.terms_of("mu")
    joint = [t for t in located if {first, second} <= set(t.plan.variables)]
    if any(term.is_bulky for term in joint) or (joint and not design.columns[first].is_continuous):
        return ""
    if not design.columns[first].is_continuous or not (is_curved or joint):
        return _change("mu", f"{a}:{b}", [])
    products = [term for term in _terms(design, "mu") if term in (f"{a}:{b}", f"{b}:{a}")]
    # Each tensor product, or smooth by a factor, holds a main effect, and two would be confounded.
    holders = [t for t in located if {first, second} & set(t.smoothed) and t.plan.variables[1:]]
    is_tensor = design.columns[second].is_continuous
    if any(not is_tensor or t.plan.function == "t2" for t in holders):
        return "" if joint else _change("mu", f"{a}:{b}", [])
    if is_tensor:
        curves = _curves(design, "mu", a) + _curves(design, "mu", b)
        return _change("mu", f"t2({a}, {b}, k=5)", curves + products)
    return _change("mu", f"s({a}, by={b})", _curves(design, "mu", a) + products)


def for_visits(design: Design, factor: str, time: str) -> str:
    """Return the change that lets neighbouring rows of one group be alike."""
    response, (name, *others) = design.response, design.groupings[factor].variables
    own = [t for t in _terms(design, "mu") if t.replace(" ", "").endswith(f"|{quote(name)})")]
    elsewhere = any(t.parameter != "mu" and t.grouping.name == factor for t in design.groups)
    if others or not own:
        return ""
    if response.has_hurdle or response.weights or response.survey or elsewhere:
        return _change("mu", f"({quote(time)}|{quote(name)})", own)
    return _change("mu", f"track({quote(time)}, gr={quote(name)})", own)


def for_end(design: Design, value: float, is_low: bool) -> str:
    """Return the change that keeps a model's mass from going beyond an end of the data."""
    response = design.response
    if is_low and value >= 0 and not response.helper and design.family.support[0] < -1:
        return "log(.) ~ ." if value > 0 else "sqrt(.) ~ ."
    if response.truncation is None and not design.family.recording:
        return f"truncated(., {'lb' if is_low else 'ub'}={value!r}) ~ ."
    return another_family(design)
