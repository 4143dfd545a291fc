"""Decide how each term is coded, and learn its parts from the training rows."""

import itertools
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design import terms
from bambi_sas.design.atoms import Atom, Factor, Numbers
from bambi_sas.design.groups import Group, Grouping
from bambi_sas.design.hsgp import Process
from bambi_sas.design.monotone import Monotone, Ordinal
from bambi_sas.design.scope import Scope
from bambi_sas.design.smooths import Smooth
from bambi_sas.design.terms import Fixed, Offset, Term
from bambi_sas.formula import frames
from bambi_sas.formula.expressions import Call, Name, function_of
from bambi_sas.formula.plans import FACTOR_CALLS, Part, Plan, uncoded
from bambi_sas.learning import formulae_internals

# The kinds of term that are one call.
KINDS: dict[str, Any] = {"s": Smooth, "t2": Smooth, "hsgp": Process, "offset": Offset}
# Whole numbers with no more values than this are taken for the codes of levels.
_MOST_CODES = 12


def with_settled_by(
    plans: list[Plan], frame: pd.DataFrame, factors: Any, is_format_1: bool = False
) -> list[Plan]:
    """Write each smooth's ``by=`` as ``C(f)`` or ``I(w)``, and add the term for its height."""
    found: list[Plan] = []
    added: list[Plan] = []
    for plan in plans:
        by = plan.call.keyword("by") if KINDS.get(plan.function) is Smooth else None
        if by is None:
            found.append(plan)
            continue
        if isinstance(by, Name) and by.name in frame:
            is_coded = (
                by.name in factors or is_format_1 or _holds_codes(frame[by.name], plan, plans)
            )
            by = Call("C" if is_coded else "I", (by,))
        keywords = tuple(
            (name, by if name == "by" else value) for name, value in plan.call.keywords
        )
        found.append(replace(plan, parts=(Part(plan.name, replace(plan.call, keywords=keywords)),)))
        inner = by.args[0] if isinstance(by, Call) and by.function in ("I", *FACTOR_CALLS) else by
        alone = [
            other.grouping if not other.parts else other.parts * (not other.grouping)
            for other in plans + added
        ]
        if not any(len(parts) == 1 and uncoded(parts[0].node) in (inner, by) for parts in alone):
            if not isinstance(inner, Name):
                name = plan.name.partition("by=")[2].removesuffix(")")
                name = re.split(", (?:k|monotone)=", name)[0]
                added.append(Plan((Part(name, by),)))
            elif function_of(by) == "I" or factors.get(inner.name):
                added.append(Plan((Part(inner.name, inner),)))
            else:
                added.append(Plan((Part(f"C({inner.name})", Call("C", (inner,))),)))
    return sorted(found + added, key=lambda plan: (bool(plan.grouping), plan.function == "hsgp"))


def _holds_codes(column: pd.Series, smooth: Plan, plans: list[Plan]) -> bool:
    """Say whether the numbers of a smooth's ``by=`` stand for levels."""
    alike = (other.call for other in plans if other.function == smooth.function)
    # Beside a smooth with no ``by=``, a curve for each level would be one too many.
    if any(call.args[0] == smooth.call.args[0] and not call.keyword("by") for call in alike):
        return False
    values = pd.unique(column)
    return len(values) <= 2 or (len(values) <= _MOST_CODES and not np.any(values % 1))


def is_factor(part: Part, scope: Scope) -> bool:
    """Say whether a part is a factor."""
    function = function_of(part.node)
    if isinstance(part.node, Name):
        return scope.columns[part.node.name].is_category
    if function in (*FACTOR_CALLS, *KINDS, "mo"):
        return function in FACTOR_CALLS
    try:
        values = scope.value(scope.learnt(part.node))
    except (ValueError, TypeError) as error:
        raise terms.unusable(part.name, error) from error
    return np.ndim(values) == 1 and not pd.api.types.is_numeric_dtype(pd.Series(values))


def coded(plans: list[Plan], scope: Scope) -> list[Plan]:
    """Return the terms with their codings, and any that full rank needs beside them."""
    kinds = {
        part: is_factor(part, scope) for part in {part for plan in plans for part in plan.parts}
    }
    buckets: dict[Any, dict[Plan, list[Part]]] = {}
    for plan in sorted(plans, key=lambda plan: len(plan.parts)):
        numbers = frozenset(part for part in plan.parts if not kinds[part])
        buckets.setdefault((plan.grouping, numbers), {})[plan] = [
            part for part in plan.parts if kinds[part]
        ]
    by_bucket = map(formulae_internals.codings, buckets.values())
    codings = {plan: each for bucket in by_bucket for plan, each in bucket.items()}
    found = []
    for plan in plans:
        for coding in codings[plan]:
            parts = tuple(part for part in plan.parts if not kinds[part] or part in coding)
            found.append(
                replace(plan, parts=parts, full=tuple(coding.get(part, False) for part in parts))
            )
    return found


def learn_term(
    parameter: str, plan: Plan, scope: Scope, weights: np.ndarray, groupings: dict[str, Grouping]
) -> Term:
    """Make a term from the training rows. ``groupings`` collects the factors that terms share."""
    try:
        if plan.function in KINDS:
            is_monotone = plan.function == "s" and plan.call.keyword("monotone")
            kind = Monotone if is_monotone else KINDS[plan.function]
            return kind.learn(parameter, plan, scope, weights)
        atoms = tuple(
            _atom(part, is_full, scope)
            for part, is_full in zip(plan.parts, plan.full or (), strict=True)
            if part.node is not plan.ordered
        )
        if plan.ordered:
            levels = scope.levels(column := plan.ordered.args[0])
            last = Factor.of(column, levels, np.eye(len(levels)), map(frames.spelling, levels))
            return Ordinal(parameter=parameter, plan=plan, atoms=(*atoms, last))
        if not plan.grouping:
            return Fixed(parameter=parameter, plan=plan, atoms=atoms)
        if plan.factor not in groupings:
            groupings[plan.factor] = Grouping.learn(plan, scope)
        return Group(parameter=parameter, plan=plan, atoms=atoms, grouping=groupings[plan.factor])
    except (ValueError, TypeError) as error:
        raise terms.unusable(plan.name, error) from error


def _atom(part: Part, is_full: bool, scope: Scope) -> Atom:
    node = scope.learnt(uncoded(part.node))
    if not is_factor(part, scope):
        values = np.asarray(scope.value(node), dtype=float)
        if values.shape[:1] != (len(scope),):
            raise ValueError("it doesn't give a value for each row")
        return Numbers(node, values.size // len(scope))
    call = part.node if function_of(part.node) in FACTOR_CALLS else Call("C", (node,))
    assert isinstance(call, Call)
    wide = replace(scope, names=formulae_internals.CONTRASTS | dict(scope.names))
    args, keywords = wide.apply(
        lambda *args, **keywords: (args, keywords), replace(call, args=call.args[1:])
    )
    levels = scope.levels(node)
    if len(levels) < 2:
        raise ValueError(f"it has only the level {levels[0]!r}, so there is no effect to estimate")
    return Factor.of(
        node, *formulae_internals.contrasts(call.function, args, keywords, levels, is_full)
    )


def require_every_cell(term: Term, plans: list[Plan], scope: Scope) -> None:
    """Refuse crossed factors with a combination of levels that no row has."""
    atoms = zip(term.plan.parts, getattr(term, "atoms", ()), strict=False)
    factors = {part: atom for part, atom in atoms if isinstance(atom, Factor)}
    # Nested factors, as in a/b, lack a main effect, and may well lack cells.
    if (
        len(factors) < 2
        or term.plan.grouping
        or term.plan.ordered
        or not all(any(plan.parts == (part,) for plan in plans) for part in factors)
    ):
        return
    row_codes = [scope.codes(atom.node, atom.levels) for atom in factors.values()]
    present = set(pd.MultiIndex.from_arrays(row_codes).unique())
    for cell in itertools.product(*(range(len(atom.levels)) for atom in factors.values())):
        if cell not in present:
            named = (
                f"{part.name} = {_messages.listing([atom.levels[i]])}"
                for (part, atom), i in zip(factors.items(), cell, strict=True)
            )
            raise ValueError(
                f"No row has {' and '.join(named)}, so the term {term.name} can't be estimated "
                f"there. Merge levels, leave the interaction out, or write it as (1|{term.name})."
            )
