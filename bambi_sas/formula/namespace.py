"""The functions and constants that a formula may name."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special


def _arithmetic(binary: Any, unary: Any = None) -> Callable[..., Any]:
    # NumPy would take the sum of two comparisons for "or", and refuse a negative power of integers.
    return lambda *operands: (binary if operands[1:] else unary)(*(1.0 * x for x in operands))


def _logic(function: Any) -> Callable[..., Any]:
    def checked(*operands: Any) -> Any:
        # A boolean column arrives as zeros and ones.
        if not all(np.isin(operand, (0, 1)).all() for operand in operands):
            raise ValueError(
                "&, | and ~ join comparisons. Write each in brackets: (x > 1) & (z < 2)"
            )
        return function(*operands)

    return checked


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _combine(*values: Any) -> Any:
    return np.column_stack(values) if np.ndim(values[0]) else list(values)


def _inputs_only(function: np.ufunc) -> Callable[..., Any]:
    def checked(*operands: Any) -> Any:
        # NumPy would write its result into one more.
        if len(operands) != function.nin:
            raise ValueError(f"{function.__name__}() takes {function.nin} argument(s)")
        return function(*operands)

    return checked


# Only pure arithmetic, because a saved fit's formula may call any of these.
_NUMPY: dict[str, Any] = {
    name: _inputs_only(function)
    for name, function in vars(np).items()
    if isinstance(function, np.ufunc) and function.signature is None
} | {
    "where": lambda condition, yes, no: np.where(condition, yes, no),
    "clip": lambda x, a_min=None, a_max=None: np.clip(x, a_min, a_max),
    "round": lambda x, decimals=0: np.round(x, decimals),
}
_BARE = (
    *("log2", "log10", "log1p", "exp", "exp2", "abs", "sqrt", "cbrt", "sin", "cos", "tan", "tanh"),
    *("floor", "round"),
)
FUNCTIONS: dict[str, Any] = {
    "+": _arithmetic(operator.add, operator.pos),
    "-": _arithmetic(operator.sub, operator.neg),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(np.divide),
    "//": _arithmetic(np.floor_divide),
    "%": _arithmetic(np.mod),
    "**": _arithmetic(np.power),
    **{"&": _logic(np.logical_and), "|": _logic(np.logical_or), "~": _logic(np.logical_not)},
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "[]": lambda *items: list(items),
    "I": lambda x: x,
    **{"log": _log, "logit": _inputs_only(special.logit), "c": _combine},
    **{"ifelse": _NUMPY["where"], "pmax": _NUMPY["maximum"], "pmin": _NUMPY["minimum"]},
    **{name: _NUMPY[name] for name in _BARE},
    **{f"{module}.{name}": value for module in ("np", "numpy") for name, value in _NUMPY.items()},
}
CONSTANTS = {"pi": np.pi} | {
    f"{module}.{name}": getattr(np, name) for module in ("np", "numpy") for name in ("pi", "e")
}
MISSING = object()


def callers_scope() -> dict[str, Any]:
    """Return the variables visible where the user called into this package."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "bambi_sas":
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


def find(name: str, scope: Mapping[str, Any]) -> Any:
    """Return what a possibly dotted name means in ``scope``, or ``MISSING``."""
    if name in scope:
        return scope[name]
    root, *attributes = name.split(".")
    found = scope.get(root, MISSING)
    for attribute in attributes:
        found = found if found is MISSING else getattr(found, attribute, MISSING)
    return found
