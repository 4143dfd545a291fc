"""Find what each name in a formula stands for: a column, something built in, or the user's own."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas.design import serial
from bambi_sas.design.stateful import LEARNERS
from bambi_sas.formula import expressions, frames, namespace
from bambi_sas.formula.expressions import Call, Name
from bambi_sas.formula.plans import FACTOR_CALLS, Plan
from bambi_sas.learning import formulae_internals
from bambi_sas.learning.coding import KINDS

type Lookup = Callable[[str], Any]

_SYNTAX = {"mo", *KINDS, *serial.KINDS, *FACTOR_CALLS, *formulae_internals.CONTRASTS}
# Their functions that share a name with ours mean the same, or don't take columns.
_LIBRARIES = {
    "builtins",
    "math",
    "cmath",
    "numpy",
    "scipy",
    "formulae",
    "formulaic",
    "patsy",
    "bambi",
    "pymc",
    "pytensor",
    "sympy",
}
_INSTEAD = {
    **dict.fromkeys(("B", "binary"), "Write I(x == 'level')."),
    **dict.fromkeys(("ns", "cr", "tp", "pb", "cs", "ps", "lo"), "For a smooth, write s(x)."),
    "gp": "For a smooth, write s(x); for a Gaussian process, hsgp(x, m=20, c=1.5).",
    **dict.fromkeys(("cc", "pbc"), "For a cyclic smooth, write s(x, period=365)."),
    **dict.fromkeys(
        ("mean", "median", "sd", "min", "max"),
        "A term can't depend on the other rows: use center(x) or scale(x), or write the number.",
    ),
    "pbm": "For a smooth that never turns back, write s(x, monotone='increasing').",
    "me": "Predictors measured with error are not supported. Write x, for its recorded value.",
    "mi": "Missing values are not modelled. Pass a list of imputed data sets, or dropna=True.",
    "gr": "Write (1|group); its options, such as by=, are not supported.",
    "mm": "Membership of several groups is not supported.",
    "relevel": "Write T(x, ref='level').",
    **dict.fromkeys(
        ("ma", "arma", "cosy", "unstr"), "Write ar(time, gr=id) or track(time, gr=id)."
    ),
    "random": "Write (1|group).",
}


def find(
    plans: Iterable[Plan], data: pd.DataFrame, explicit: Collection[str], lookup: Lookup
) -> tuple[list[str], dict[str, Any]]:
    """Return the predictor columns, and the user's own functions and constants."""
    predictors: dict[str, None] = {}
    own: dict[str, Any] = {}
    for part in (part for plan in plans for part in plan.parts + plan.grouping):
        if part.node == Name("Intercept"):
            raise ValueError(
                "'Intercept' is the name of the model's own. Rename that column; for brms's "
                "0 + Intercept, pass center_predictors=False."
            )
        for node in expressions.walk(part.node):
            if isinstance(node, Call):
                own |= _function(node.function, node.function in explicit, lookup)
            elif isinstance(node, Name) and node.name in data.columns:
                predictors[node.name] = None
            elif isinstance(node, Name):
                value = namespace.MISSING if node is part.node else lookup(node.name)
                is_known = (
                    node.name in namespace.CONSTANTS or node.name in formulae_internals.CONTRASTS
                )
                if _is_constant(value, len(data)) and "." not in node.name * is_known:
                    own[node.name] = copy.deepcopy(value)
                elif node is part.node or not is_known:
                    frames.require_columns(data, [node.name])
    return list(predictors), own


def _function(name: str, is_explicit: bool, lookup: Lookup) -> dict[str, Any]:
    """Return the user's function of this name, if the formula means that one."""
    if name in _SYNTAX:
        return {}
    found = lookup(name)
    if name in namespace.FUNCTIONS or name in LEARNERS:
        is_users = inspect.isfunction(found) or hasattr(found, "__stateful_transform__")
        is_users = is_users and name.isidentifier() and name != "I"
        is_users = is_users and found.__module__.partition(".")[0] not in _LIBRARIES
        return {name: found} if is_users or (is_explicit and callable(found)) else {}
    if not callable(found) or (name in _INSTEAD and inspect.isbuiltin(found)):
        found = formulae_internals.registered(name)
    if found is None:
        remedy = _INSTEAD.get(name, f"Define it, or pass extra_namespace={{{name!r}: function}}.")
        raise ValueError(f"The formula calls {name}(), which is not a known function. {remedy}")
    return {name: found}


def _is_constant(value: Any, rows: int) -> bool:
    """Say whether a variable is a setting, such as knots, rather than a column in disguise."""
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(value):
        return len(value) != rows
    return value is None or isinstance(value, int | float | str | np.generic)
