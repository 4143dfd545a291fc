"""Refuse, before any sampling, a model that its data can't support."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design import terms
from bambi_sas.design.blocks import shape_of
from bambi_sas.design.columns import Column
from bambi_sas.design.design import Design
from bambi_sas.design.scope import Scope
from bambi_sas.design.terms import Fixed
from bambi_sas.design.training import Training
from bambi_sas.formula import expressions, frames, text
from bambi_sas.formula.expressions import Call, Name, Node
from bambi_sas.formula.plans import Plan
from bambi_sas.response import codes, detection, transforms
from bambi_sas.response.observations import Observations
from bambi_sas.response.recording import Recording
from bambi_sas.response.response import Response

MAX_ROWS = 5_000_000
MAX_LEVELS, MAX_CURVES, MAX_STEPS = 1_000, 50, 100
MAX_SHARED, MAX_EFFECTS, MAX_CORRELATED = 5_000, 250_000, 20
_HANDLING = ("I", "ifelse", "np.where", "pmin", "pmax", "==", "!=", "<", "<=", ">", ">=")
_NEVER_LOGS = ("identity", "inverse", "inverse_squared")
_NAMED_AS_LOG = re.compile(r"^(log|ln)[_.A-Z]|_(log|ln)$")
TIES_REMEDY = (
    "If it means 'none' and is zero, give it a hurdle with the formula 'hu ~ 1'. If it is a "
    "detection limit, use censored(y, status); if a floor or ceiling, bounded(y, lb=, ub=); if it "
    "comes from rounding, rounded(y, step). If it is a code for 'missing', remove those rows."
)


def require_few_rows(data: pd.DataFrame) -> None:
    """Refuse a frame beyond the limit."""
    if len(data) > MAX_ROWS:
        raise ValueError(f"The limit is {MAX_ROWS:,} rows, not {len(data):,}. Fit a sample.")


def check_columns(
    columns: Mapping[str, Column], frame: pd.DataFrame, plans: list[Plan], declared: Collection[str]
) -> None:
    """Refuse constant predictors, and factors with too many levels."""
    estimated = [plan for plan in plans if plan.function != "offset"]
    nodes = (part.node for plan in estimated for part in plan.parts + plan.grouping)
    by = expressions.variables(
        *(plan.call.keyword("by") for plan in plans if plan.function in ("s", "t2"))
    )
    for name in (name for name in expressions.variables(*nodes) if name in columns):
        levels = columns[name].levels
        if (frame[name] == frame[name].iloc[0]).all():
            raise ValueError(
                f"Column {name!r} is constant, at {_messages.listing(frame[name][:1])}, so it has "
                "no effect to estimate. Take it out of the formula."
            )
        if name not in declared and len(levels) > max(20, len(frame) / 2):
            raise ValueError(
                f"Column {name!r} has {len(levels):,} levels in {_messages.rows(len(frame))}, such "
                f"as {_messages.listing(levels[:2])}. If they are measurements or dates, convert "
                f"them to numbers; if they are groups, write (1|{name})."
            )
        use, most = ("by=", MAX_CURVES) if name in by else ("a factor", MAX_LEVELS)
        if len(levels) > most:
            raise ValueError(
                f"Column {name!r} has {len(levels):,} levels; the limit for {use} is {most:,}. "
                f"Merge levels, or use a group effect such as (1|{name})."
            )


def check_terms(design: Design, scope: Scope) -> None:
    """Refuse terms that are undefined, constant or too large, and labels that join two factors."""
    sizes = {term: math.prod(shape_of(term.coords)) for term in design.terms}
    for kind, chosen, most in (
        ("group effects", design.groups, MAX_EFFECTS),
        (
            "coefficients besides group effects",
            [t for t in sizes if t not in design.groups],
            MAX_SHARED,
        ),
    ):
        if (total := sum(sizes[term] for term in chosen)) > most:
            largest = max(chosen, key=sizes.__getitem__)
            raise ValueError(
                f"The model has {total:,} {kind}, most in {largest.name}; "
                f"the limit is {most:,}. Merge levels, or take out terms."
            )
    for term in design.terms:
        x = term.columns(scope)
        if (
            isinstance(term, Fixed)
            and term.atoms
            and np.all(x.values == x.values[0])
            and np.all(x.index == x.index[0])
        ):
            raise ValueError(
                f"The term {term.name} is constant, so it has no effect to estimate. Take it out."
            )
    for label in {term.plan.block for term in design.groups} - {""}:
        joined = [term for term in design.groups if term.plan.block == label]
        if len(factors := {term.grouping.name for term in joined}) > 1:
            raise ValueError(
                f"The label {label.lstrip('#')!r} joins effects of "
                f"{_messages.listing(sorted(factors))}, but only one factor's effects can be "
                "correlated. Give each factor its own label."
            )
        if sum(term.width for term in joined) > MAX_CORRELATED:
            raise ValueError(
                f"{joined[-1].name} is among more than {MAX_CORRELATED} correlated effects. For "
                f"independent ones, write ({joined[-1].plan.left}||{joined[-1].plan.factor})."
            )


def check_rows_alone(sides: Mapping[str, list[Plan]], scope: Scope) -> None:
    """Refuse a call of the user's own function that gives a row other values in other company."""
    for plan in (plan for plans in sides.values() for plan in plans):
        for node in plan.nodes:
            if (
                isinstance(node, Call)
                and node.function in scope.names
                and not _is_by_row(plan, node, scope)
            ):
                raise ValueError(
                    f"The term {plan.name} gives a row different values in different company, so "
                    "it can't predict. Use center(x) or scale(x), write the number that it depends "
                    "on, or compute the term as a column."
                )


def check_comparisons(sides: Mapping[str, list[Plan]], data: pd.DataFrame) -> None:
    """Refuse to compare an ordered categorical by size, since new rows may hold it as text."""
    nodes = (node for plans in sides.values() for plan in plans for node in plan.nodes)
    comparisons = (n for n in nodes if expressions.function_of(n) in ("<", "<=", ">", ">="))
    for name in (name for name in expressions.variables(*comparisons) if name in data.columns):
        dtype = data[name].dtype
        if getattr(dtype, "ordered", False) and not dtype.categories.is_monotonic_increasing:
            raise ValueError(
                f"Column {name!r} is a factor, so a formula can't compare its levels by size. "
                "Compute the comparison as a column, or name the levels with ==."
            )


def check_ordered(sides: Mapping[str, list[Plan]], data: pd.DataFrame, frame: pd.DataFrame) -> None:
    """Refuse ``mo()`` of a column that has no order, or that is a measurement."""
    calls = (plan.ordered for plans in sides.values() for plan in plans)
    for name in expressions.variables(*calls):
        frames.require_columns(data, [name])
        values = frame[name]
        if not getattr(data[name].dtype, "ordered", False) and (
            frames.is_text(values) or np.any(values % 1)
        ):
            raise ValueError(
                f"mo() needs whole numbers or an ordered categorical, and column {name!r} is "
                "neither. Give it an order with pandas.Categorical(column, levels, ordered=True); "
                f"for a measurement, write s({text.quote(name)}, monotone='increasing')."
            )
        if values.nunique() > MAX_STEPS:
            raise ValueError(
                f"Column {name!r} has {values.nunique():,} values; the limit for mo() is "
                f"{MAX_STEPS}. Write s({text.quote(name)}, monotone='increasing')."
            )
        if not frames.is_text(values):
            _require_no_codes(name, values.to_numpy(float), "recode it as the next number")


def _require_no_codes(name: str, values: np.ndarray, remedy: str) -> None:
    if len(found := codes.codes_in(*np.unique(values, return_counts=True), only_nines=True)):
        raise ValueError(
            f"{codes.describe(name, found, values)} If it is a value like any other, {remedy}."
        )


def check_predictor_codes(
    design: Design, sides: Mapping[str, list[Plan]], frame: pd.DataFrame
) -> None:
    """Refuse a number such as 999 far out in a predictor, unless the formula computes with it."""
    nodes = [node for plans in sides.values() for plan in plans for node in plan.nodes]
    handled = expressions.variables(*(n for n in nodes if expressions.function_of(n) in _HANDLING))
    for name in expressions.variables(*nodes):
        is_number = name in design.columns and design.columns[name].is_continuous
        if (is_number or (design.serial and name in design.serial.clock)) and name not in handled:
            _require_no_codes(name, frame[name].to_numpy(float), f"write I({text.quote(name)})")


def check_offsets(design: Design, plans: list[Plan], observed: Observations) -> None:
    """Refuse the log of an exposure as an offset on a scale where it would not multiply."""
    response, link = design.response, design.links["mu"].name
    # A column with negative values has been logged already, or is no amount.
    if response.own or observed.values.min() < 0:
        return
    is_logged = response.family == "lognormal" or link == "log"
    rate = getattr(response.transform, "rate", 1.0 if is_logged else None)
    if rate is None and (response.helper == "logit" or link not in _NEVER_LOGS):
        return
    for plan in (plan for plan in plans if plan.function == "offset" and plan.call.args):
        own = _rate_of_log(plan.call.args[0], is_count=not np.any(observed.values % 1))
        if own and own != rate:
            column, inner = text.quote(response.column), plan.name[len("offset(") : -1]
            raise ValueError(
                f"{plan.name} adds a logarithm to mu, which is not on that logarithm's scale, so "
                f"twice the exposure would not give twice the {column}. Write log({column}) on the "
                f"left, or use a family with a log link, such as 'gamma'. If {column} is a "
                f"logarithm already, write offset(I({inner}))."
            )


def _rate_of_log(node: Node, is_count: bool) -> float | None:
    """Return the natural log of the base of a logarithm, or of the first in a sum."""
    if isinstance(node, Call):
        if node.function in ("+", "-"):
            return next(filter(None, (_rate_of_log(each, is_count) for each in node.args)), None)
        base = transforms.LOG_BASES.get(node.function.rpartition(".")[2].replace("log1p", "log"))
        return math.log(base) if base and len(node.args) == 1 and not node.keywords else None
    return 1.0 if is_count and isinstance(node, Name) and _NAMED_AS_LOG.search(node.name) else None


def _is_by_row(plan: Plan, node: Node, scope: Scope) -> bool:
    names = [name for name in expressions.variables(node) if name in scope.columns]
    try:
        node = scope.learnt(node)
        whole = np.asarray(scope.value(node))
    except Exception as error:
        raise terms.unusable(plan.name, error) from error
    if not names or whole.shape[:1] != (len(scope),):
        return not names
    # Rows are chosen by their values, so that their order makes no difference.
    for name in names:
        order = np.argsort(scope.frame[name].to_numpy(), kind="stable")
        half = len(order) // 2
        for rows in (
            order[:1],
            order[-1:],
            order[half : half + 1],
            order[: half + 1][::-1],
            order[half:],
        ):
            try:
                alone = np.asarray(scope[rows].value(node))
            except Exception:
                return False
            if alone.shape != whole[rows].shape or not _are_close(alone, whole[rows]):
                return False
    return True


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind != "f" or second.dtype.kind != "f":
        return np.array_equal(first, second)
    size = np.abs(second[np.isfinite(second)]).max(initial=0)
    return np.allclose(first, second, rtol=1e-8, atol=1e-10 * size, equal_nan=True)


def check_response(design: Design, training: Training, is_distributional: bool) -> None:
    """Check the training responses, as the model will see them."""
    response, frame, observed = design.response, training.frame, training.observed
    if response.own:
        _check_own_transform(response, observed, frame)
    if response.trials is not None:
        _check_trials(response, observed.trials)
    counted = observed[observed.is_continuous & (observed.weights > 0)]
    y = counted.modelled
    if (
        not len(y)
        or np.ptp(y) <= 1e-14 * np.abs(y).max()
        or np.ptp(counted.values) == 0 < len(y) * (not response.operands)
    ):
        name, value = f"Column {response.column!r}", 0.0
        if len(y):
            name, value = _as_typed(response, counted.values, y[0])
        raise ValueError(f"{name} is constant, at {value:g}. There is nothing to model.")
    if response.recording.step and "step" not in response.recording.inferred:
        _check_grid(response, observed)
    _check_bound_scale(response, np.where(observed.is_continuous, observed.modelled, y[0]), frame)
    # These can shrink their scale around one value and still reach the others.
    if response.family in ("sinhasinh", "t", "bct") or is_distributional:
        tied = commonest(observed)
        if tied.sum() > 3 and tied.mean() >= detection.MAX_TIED_SHARE:
            raise ValueError(
                f"{describe_ties(response, observed, tied)}, and a continuous density would "
                f"collapse onto it. {TIES_REMEDY}"
            )


def _check_trials(response: Response, trials: np.ndarray) -> None:
    if empty := np.sum(trials == 0):
        raise ValueError(
            f"The trials {response.trials!r} are 0 in {_messages.rows(empty)}, which say nothing "
            f"of {response.column!r}. Remove those rows."
        )
    if trials.max() == 1:
        raise ValueError(
            f"Column {response.column!r} is out of one trial in every row, so it is binary. Use "
            "bambi.Model with family='bernoulli'."
        )


def _check_grid(response: Response, observed: Observations) -> None:
    values = observed.values[
        (observed.status == 0) & np.isfinite(observed.low) & np.isfinite(observed.high)
    ]
    off = values[~detection.is_on_grid(response.recording, values)]
    if len(off) > detection.MOST_STRAYS * len(values):
        raise ValueError(
            f"Column {response.column!r} is not in steps of {response.recording.step:g}: "
            f"{_messages.rows(len(off))} lie between them, such as {off[0]:g}. Give rounded() the "
            f"step of {response.column!r} itself, or round those rows too."
        )


def commonest(observed: Observations) -> np.ndarray:
    """Say which rows have the commonest exact value on the model's scale."""
    is_exact = observed.is_exact & (observed.weights > 0)
    values, counts = np.unique(observed.lower[is_exact], return_counts=True)
    return is_exact & (observed.lower == values[counts.argmax()]) if len(values) else is_exact


def describe_ties(response: Response, observed: Observations, tied: np.ndarray) -> str:
    """Name the tied value and its share."""
    name, value = _as_typed(response, observed.values[tied], observed.lower[tied][0])
    return f"{name} has the tied value {value:g} in {tied.mean():.0%} of rows"


def _as_typed(response: Response, values: np.ndarray, modelled: float) -> tuple[str, Any]:
    """Name a repeated value as the user sees it, unless only a ratio or difference repeats."""
    if np.ptp(values) == 0 or not response.operands:
        return f"Column {response.column!r}", values[0]
    return f"Column {response.column!r} under {response.helper}()", modelled


def _check_own_transform(response: Response, observed: Observations, frame: pd.DataFrame) -> None:
    inside = np.broadcast_to(
        response.transform.domain(observed.values, *response.arguments(frame)), len(observed)
    )
    inverse, arguments = response.transform.inverse, [x[inside] for x in response.arguments(frame)]
    values = observed.values[inside]
    x = response.transform.forward(values, *arguments)
    step = 1e-6 * (np.abs(x) + x.std())
    with np.errstate(all="ignore"):
        slope = (inverse(x + step, *arguments) - inverse(x - step, *arguments)) / (2 * step)
        agrees = np.abs(np.log(slope) + response.transform.log_jacobian(values, *arguments)) < 1e-3
    if not np.allclose(inverse(x, *arguments), values, atol=1e-8 * values.std()):
        fault = "its inverse does not undo its forward map"
    elif np.mean(slope > 0) < 0.5:
        fault = "it must be increasing, so negate it"
    elif agrees.mean() < 0.5:
        fault = "its log_jacobian is not the log of its forward map's slope"
    else:
        return
    raise ValueError(f"Can't use {response.helper}() on column {response.column!r}: {fault}.")


def _check_bound_scale(response: Response, y: np.ndarray, frame: pd.DataFrame) -> None:
    """Refuse a bound that fits the data better if it was meant on the transformed scale."""
    if response.truncation is None or response.is_explicit or not response.helper:
        return
    modelled = replace(response, recording=Recording()).modelled_bounds(frame)
    for side, typed, used in zip((1, -1), response.truncation, modelled, strict=True):
        bound = frame[typed].to_numpy() if isinstance(typed, str) else typed
        if np.all(side * y >= side * bound) and np.all(side * bound > side * used):
            raise ValueError(
                f"Is the bound {typed!r} a value of column {response.column!r} or of its "
                f"transform? Bounds are values of {response.column!r}. To say which you mean, "
                "write it in full, as in truncated(log(y), lb=log(2))."
            )
