"""From formulas and a frame to a `Design` and its training rows."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas.design import columns, defaults, naming, warping
from bambi_sas.design.columns import Column
from bambi_sas.design.design import Design, Options, tidy
from bambi_sas.design.groups import Group, Grouping
from bambi_sas.design.terms import Constant, Term
from bambi_sas.design.training import Training, kept_rows
from bambi_sas.formula import expressions, frames, text
from bambi_sas.formula.expressions import Call, Name
from bambi_sas.formula.plans import FACTOR_CALLS, OWN_BLOCK, Plan, uncoded
from bambi_sas.learning import (
    checks,
    coding,
    imputations,
    known_errors,
    masses,
    names,
    right_side,
    serial,
    survey,
)
from bambi_sas.learning.masses import Sides
from bambi_sas.response import left_side
from bambi_sas.response.families import FAMILIES
from bambi_sas.response.links import Link


def learn(
    formulas: list[str],
    data: Any,
    family: str,
    links: dict[str, Link],
    categorical: Collection[str],
    options: Options,
    explicit: Collection[str],
    lookup: names.Lookup,
) -> tuple[Design, Training]:
    """Read the formulas and learn their terms, from a frame or a list of imputed ones.

    ``lookup`` finds the user's own names.
    """
    copies = frames.copies_of(data)
    checks.require_few_rows(copies[0])
    data = imputations.composite(copies)
    sides = {name: right_side.parse(right) for name, right in right_sides(formulas, family).items()}
    response = left_side.parse(text.split(formulas[0])[0], lookup)
    response, sides, links = masses.added(replace(response, family=family), sides, links)
    sides, links = known_errors.added(response, sides, links)
    sides, linking = serial.taken_out(sides)
    named, own = names.find(linking, data, explicit, lookup)
    found = serial.read(linking[0], named) if linking else None
    design = Design(
        tuple(formulas), response, links, own, options, serial=found, imputations=len(copies)
    )
    design, frame, sides = with_columns(design, sides, data, categorical, explicit, lookup)
    response.check_covariates(frame)
    # Under copy-on-write a shallow copy is free, and the user's later changes don't reach it.
    source = kept_rows(design, data, frame.columns).copy(deep=pd.__version__ < "3")
    response = survey.with_weights_read(response, frame, source)
    design = replace(design, response=response.settled(frame))
    training, scope = Training(frame, design.response.observe(frame), source), design.scope(frame)
    known_errors.check(response, sides, scope)
    checks.check_rows_alone(sides, scope)
    checks.check_comparisons(sides, data)
    checks.check_ordered(sides, data, frame)
    checks.check_predictor_codes(design, sides | {"": linking}, frame)
    checks.check_offsets(design, sides["mu"], training.observed)
    coded = {name: coding.coded(plans, scope) for name, plans in sides.items()}
    design = naming.with_labels(_with_terms(design, coded, training))
    for term in design.terms:
        coding.require_every_cell(term, sides.get(term.parameter, []), scope)
    if found is not None:
        serial.check(design, found, training.observed)
        design = replace(design, serial=found.learnt(frame, design.names))
    design = survey.settled(known_errors.with_normal_shape(design), training)
    return design, imputations.trainings(design, training, copies)


def relearn(design: Design, frame: pd.DataFrame) -> tuple[Design, Training]:
    """Return the same model of other rows: with all but the recording learnt again."""
    known = {
        name: _learnt_column(
            column, frame[name], column.levels, len(column.marks) > 0, column.levels
        )
        for name, column in design.columns.items()
    }
    sides = {name: [term.plan for term in design.terms_of(name)] for name in design.varying}
    training = Training(frame, design.response.observe(frame), frame)
    fresh = replace(design, columns=known, holds_values=False, imputations=1)
    fresh = _with_terms(fresh, sides, training)
    terms = []
    for old, new in zip(design.terms, fresh.terms, strict=True):
        kept = ("label", "given", *("has_own_dims", "aliases") * isinstance(old, Group))
        terms.append(replace(new, **{name: getattr(old, name) for name in kept}))
    return fresh.with_terms(terms), training


def right_sides(formulas: list[str], family: str) -> dict[str, str]:
    """Return each right side by its parameter."""
    parameters, found = (
        [*FAMILIES[family].learnt, *masses.PARAMETERS],
        {"mu": text.split(formulas[0])[1]},
    )
    for name, right in map(text.split, formulas[1:]):
        if name in found:
            raise ValueError(f"There are two formulas for {name!r}. Put its terms in one.")
        if name not in parameters:
            raise _messages.unknown("parameter", name, parameters[1:])
        found[name] = right
    return found


def with_columns(
    design: Design,
    sides: Sides,
    data: pd.DataFrame,
    categorical: Collection[str],
    explicit: Collection[str],
    lookup: names.Lookup,
    is_format_1: bool = False,
) -> tuple[Design, pd.DataFrame, Sides]:
    """Return the design with its columns and names, the rows in plain form, and ``by=`` settled."""
    response, plans = design.response, [plan for plans in sides.values() for plan in plans]
    predictors, own = names.find(plans, data, explicit, lookup)
    if response.column in predictors + design.serial_columns:
        raise ValueError(
            f"Column {response.column!r} is both the response and a predictor. Take it off the "
            "right side."
        )
    frames.require_columns(data, categorical)
    grouping_nodes = [uncoded(part.node) for plan in plans for part in plan.grouping]
    groups = {node.name for node in grouping_nodes if isinstance(node, Name)}
    declared = _coded_names(plans) | set(categorical)
    by_nodes = {p: p.call.keyword("by") for p in plans if p.function in ("s", "t2", "hsgp")}
    by = {name for node in by_nodes.values() for name in expressions.variables(node)}
    covariates = list(dict.fromkeys(predictors + response.covariates))
    used = list(dict.fromkeys([*covariates, *design.used]))
    frame = tidy(design, data, used, groups | declared | by, [], predictors)
    categories = {n for n in predictors if isinstance(data[n].dtype, pd.CategoricalDtype)}
    categories |= {n for n in predictors if frames.is_text(frame[n]) or n in categorical}
    factors = {name: name in categories for name in declared | categories}
    sides = {
        name: coding.with_settled_by(plans, frame, factors, is_format_1)
        for name, plans in sides.items()
    }
    plans = [plan for plans in sides.values() for plan in plans]
    hsgp_by = [node for plan, node in by_nodes.items() if plan.function == "hsgp"]
    declared |= _coded_names(plans) | {node.name for node in hsgp_by if isinstance(node, Name)}
    nodes = [part.node for plan in plans for part in plan.parts]
    grouped = [part.node for plan in plans for part in plan.grouping]
    nodes += [node for node in grouped if not isinstance(uncoded(node), Name)]
    others = {*expressions.variables(*nodes), *response.covariates}
    known = {}
    for name in covariates:
        is_factor, dtype = name in others and name in declared | categories, data[name].dtype
        order = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else None
        column = Column(name, name in groups, name in categories)
        known[name] = _learnt_column(
            column, frame[name], is_factor, name in others and not is_factor, order
        )
    checks.check_columns(known, frame, plans, declared | groups | by)
    code = design.names | own | ({response.helper: response.own} if response.own else {})
    return replace(design, names=code, columns=columns.with_followers(known, frame)), frame, sides


def _coded_names(plans: list[Plan]) -> set[str]:
    nodes = (node for plan in plans for part in plan.parts for node in expressions.walk(part.node))
    coded = (
        uncoded(node) for node in nodes if isinstance(node, Call) and node.function in FACTOR_CALLS
    )
    ordered = (plan.ordered.args[:1] for plan in plans if plan.ordered)
    return {node.name for node in itertools.chain(coded, *ordered) if isinstance(node, Name)}


def _learnt_column(
    column: Column, values: pd.Series, is_factor: Any, is_number: bool, order: Any
) -> Column:
    if is_factor:
        return column.with_levels(values, order)
    if not is_number:
        frames.require_distinct_spellings(column.name, sorted(values.unique()))
    return column.with_numbers(values) if is_number else column


def terms_of(design: Design, sides: Sides, training: Training) -> list[Term]:
    """Return the terms of every parameter, with no priors yet."""
    scope, noncentered = design.scope(training.frame), design.options.noncentered
    groupings: dict[str, Grouping] = {}
    found: list[Term] = []
    for name, role in design.roles.items():
        if name not in sides:
            found.append(Constant(parameter=name, plan=Plan(), is_positive=role.link == "log"))
        for plan in sides.get(name, ()):
            term = coding.learn_term(name, plan, scope, training.observed.weights, groupings)
            if isinstance(term, Group):
                own = noncentered.get(name, True) if isinstance(noncentered, dict) else noncentered
                term = replace(term, is_centred=not own)
            found.append(term)
    return _with_own_blocks(found)


def _with_own_blocks(terms: list[Term]) -> list[Term]:
    """Label each ``(x|g)`` apart from all others; or not at all, if it has only one effect."""
    brackets: dict[tuple[str, str, str], list[Group]] = {}
    for term in terms:
        if isinstance(term, Group) and term.plan.block.startswith(OWN_BLOCK):
            key = term.parameter, term.plan.factor, term.plan.block
            brackets.setdefault(key, []).append(term)
    changed: dict[Term, Term] = {}
    for members in brackets.values():
        first = members[0]
        label = OWN_BLOCK + f"{first.parameter}_{first.name}".removeprefix("mu_")
        label = label if sum(term.width for term in members) > 1 else ""
        changed |= {term: replace(term, plan=replace(term.plan, block=label)) for term in members}
    return [changed.get(term, term) for term in terms]


def _with_terms(design: Design, sides: Sides, training: Training) -> Design:
    scope = design.scope(training.frame)
    checks.check_response(design, training, not {"mu", *masses.PARAMETERS} >= set(sides))
    with _threads.serial_blas(), np.errstate(all="ignore"):
        design = replace(design, terms=tuple(terms_of(design, sides, training)), rows=len(scope))
        checks.check_terms(design, scope)
        design = defaults.with_defaults(
            warping.with_warps(design, scope, training.observed), scope, training.observed
        )
    if design.options.auto_scale:
        return design
    return design.with_terms(term.unscaled() for term in design.terms)
