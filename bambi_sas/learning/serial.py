"""Read ``ar()`` and ``track()``, and refuse what they can't be combined with."""

from collections.abc import Collection

import numpy as np

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.serial import KINDS, Serial
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import Name, Value
from bambi_sas.formula.plans import Plan
from bambi_sas.response.observations import Observations


def taken_out(sides: dict[str, list[Plan]]) -> tuple[dict[str, list[Plan]], list[Plan]]:
    """Return the right sides without any such term, and it in a list."""
    found = [plan for plans in sides.values() for plan in plans if plan.function in KINDS]
    rest = [plan for plan in sides["mu"] if plan not in found]
    if len(found) > 1 or len(rest) + len(found) > len(sides["mu"]) or not rest:
        raise ValueError(
            f"Can't use {found[-1].name} there. A model has one ar() or track(), which is about "
            "the whole response: add it to the terms of the first formula."
        )
    return sides | {"mu": rest}, found


def read(plan: Plan, columns: Collection[str]) -> Serial:
    """Return a term, given those of its names that are ``columns``."""
    call = plan.call
    given = dict(zip(("time", "gr"), call.args, strict=False))
    named = {key: node for key, node in call.keywords if (key, node) != ("p", Value(1))}
    time, group = ((given | named).get(key) for key in ("time", "gr"))
    clock = tuple(name for name in expressions.variables(time) if name in columns)
    is_known = len(call.args) <= 2 and set(named) <= {"time", "gr"} - set(given)
    is_column = group is None or (isinstance(group, Name) and group.name in columns)
    if time is None or not (clock and is_known and is_column):
        raise ValueError(
            f"Can't use {plan.name}. Write {call.function}(time, gr=id), where time is a column of "
            "numbers or an expression of some, and id is one column. For dependence beyond the "
            "first order, use track()."
        )
    name = group.name if isinstance(group, Name) else None
    return Serial(call.function, plan.name, time, clock, name)


def check(design: Design, serial: Serial, observed: Observations) -> None:
    """Refuse a model whose rows have no normal scores to correlate, or have them twice over."""
    response = design.response
    others = {
        "a hurdle": response.has_hurdle,
        "weights": response.weights and not serial.is_followed,
        "surveyed()": response.survey and not serial.is_followed,
        "se(sigma=True)": response.adds_sigma and not serial.is_followed,
    }
    for what in (what for what, is_there in others.items() if is_there):
        raise ValueError(
            f"{serial.name} can't be combined with {what}. Use a group effect such as "
            f"(1|{serial.group or 'id'}) instead"
            + (
                f", or bounded({response.column}, lb=0) for the zeros."
                if response.has_hurdle
                else "."
            )
        )
    for term in (term for term in design.groups if serial.group in term.grouping.variables):
        raise ValueError(
            f"{serial.name} can't be combined with the group effect {term.name}. Take that out: "
            "track() has a part that lasts, and one that drifts."
        )
    floor = np.maximum(observed.floor, 0) if response.folds else observed.floor
    is_at_end = (observed.lower <= floor) | (observed.upper >= observed.ceiling)
    if count := np.sum(observed.is_exact & is_at_end):
        raise ValueError(
            f"Column {response.column!r} is at the very end of its range in "
            f"{_messages.rows(count)}, where {serial.name} finds no z-score. Say how it was "
            "recorded, with bounded() or rounded()."
        )
