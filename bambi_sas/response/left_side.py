"""Read the left side of a formula. It is matched against known forms, never evaluated."""

import ast
import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from bambi_sas.formula import expressions
from bambi_sas.formula.namespace import FUNCTIONS
from bambi_sas.formula.text import quote, unquote
from bambi_sas.response import transforms
from bambi_sas.response.recording import Recording
from bambi_sas.response.response import Operand, Response
from bambi_sas.response.survey import Survey
from bambi_sas.response.transforms import Transform

_MODULE = re.compile(r"^(np|numpy|math|special|scipy\.special)\.")
# Each wrapper's arguments after the first.
_WRAPPERS = {
    "censored": ("high", "status"),
    "weighted": ("weights",),
    "counted": ("n",),
    "surveyed": ("w", "cluster", "strata"),
    "se": ("se", "sigma"),
    "trials": ("n",),
    "truncated": ("lb", "ub"),
    "bounded": ("lb", "ub"),
    "rounded": ("step",),
    "exact": (),
}
_SYNONYMS = {"constrained": "truncated"} | dict.fromkeys(("p", "prop", "proportion"), "trials")
# As in y | cens(status).
_FROM_BRMS = {
    "cens": "censored",
    "weights": "weighted",
    "trunc": "truncated",
    "se": "se",
    "trials": "trials",
}
_WHAT_WORKS = (
    "The left of '~' can be a column y, or log(y), log10(y), log2(y), log1p(y), log(y + 1), "
    "sqrt(y), logit(y), log_ratio(y, base), log(y / base), difference(y, base) or your own "
    "Transform. Any of these can stand in censored(..., status), censored(..., high, status), "
    "truncated(..., lb, ub), rounded(..., step), bounded(..., lb, ub), exact(...) and one of "
    "counted(..., n), surveyed(..., w, cluster=, strata=) and weighted(..., w), each at most once. "
    "Put backticks around a name with spaces or symbols."
)


class _NoMatch(Exception):
    pass


def rename(left: str, columns: Mapping[str, str]) -> str:
    """Put other columns in the place of some."""

    def swap(name: re.Match[str]) -> str:
        is_column = not left[name.end() :].lstrip().startswith(("(", "="))
        old = unquote(name[0])
        return quote(columns[old]) if is_column and old in columns else name[0]

    return expressions.TOKEN.sub(swap, left)


def parse(left: str, lookup: Callable[[str], Any] = lambda name: None) -> Response:
    """Describe the response. ``lookup`` finds the user's own transforms by name."""
    try:
        return _Parser(left, lookup).response()
    except (_NoMatch, SyntaxError, RecursionError, KeyError):
        raise ValueError(f"Can't use {left!r} as a response. {_WHAT_WORKS}") from None


class _Parser:
    def __init__(self, text: str, lookup: Callable[[str], Any]) -> None:
        self.text, self.lookup = text, lookup
        # What each placeholder stands for: as it was typed, and without any backticks.
        self.tokens: dict[str, str] = {}
        self.names: dict[str, str] = {}
        self.has_brms_codes = False

    def response(self) -> Response:
        # Placeholders let Python's parser take names such as `yield` and Sepal.Length.
        source = re.sub("!(?!=)", "~", expressions.TOKEN.sub(self._placeholder, self.text))
        tree = ast.parse(source.strip(), mode="eval").body
        inner, wrappers = self._unwrap(tree)
        said: dict[str, Any] = {"reads_column": "exact" not in wrappers}
        recording = Recording()
        if len({"weighted", "counted", "surveyed"} & set(wrappers)) > 1:
            raise _NoMatch
        for wrapper, given in wrappers.items():
            match wrapper, given:
                case "censored", {"status": status, "high": high}:
                    said |= self._status(status) | {"high": self._bound(high, inner)}
                case "censored", {"status": status} | {"high": status}:
                    said |= self._status(status)
                case "weighted", {"weights": weights}:
                    said |= {"weights": self._name(weights), "reads_weights": True}
                case "counted", {"n": counts}:
                    said["weights"] = self._name(counts)
                case "surveyed", _:
                    names = {key: self._name(node) for key, node in given.items()}
                    cluster = (names["cluster"],) if "cluster" in names else ()
                    said["weights"] = names.get("w")
                    said["survey"] = Survey(cluster, names.get("strata"))
                case "trials", {"n": trials}:
                    said["trials"] = self._operand(trials)
                case "se", {"se": error}:
                    # An estimate's least value is no floor, nor are its decimals a grid.
                    said |= {"known_error": self._source(error), "reads_column": False}
                    said["adds_sigma"] = "sigma" in given and self._truth(given["sigma"])
                case "truncated", _ if given:
                    said["truncation"] = self._bounds(given, inner)
                    said["is_explicit"] = all(isinstance(n, ast.Call) for n in given.values())
                case "bounded", _ if given:
                    recording = recording.bounded(*self._bounds(given, inner))
                case "rounded", {"step": step}:
                    recording = recording.rounded(self._number(step))
                case _ if wrapper != "exact":
                    raise _NoMatch
        return dataclasses.replace(self._transformed(inner), recording=recording, **said)

    def _unwrap(self, node: ast.expr) -> tuple[ast.expr, dict[str, dict[str, ast.expr]]]:
        """Return what is inside the wrappers, and the arguments of each."""
        wrappers = {}
        while isinstance(node := self._as_wrapper(node), ast.Call):
            name = _SYNONYMS.get(self._name(node.func), self._name(node.func))
            is_users = isinstance(self.lookup(self._name(node.func)), Transform)
            if name not in _WRAPPERS or name in wrappers or is_users:
                break
            node, wrappers[name] = self._bind(node, _WRAPPERS[name])
        return node, wrappers

    def _as_wrapper(self, node: ast.expr) -> ast.expr:
        """Turn brms's ``y | weights(w) + trunc(lb=0)`` into wrappers."""
        match node:
            case ast.BinOp(inner, ast.BitOr(), ast.BinOp(first, ast.Add(), last)):
                inner = ast.BinOp(inner, ast.BitOr(), first)
                return self._as_wrapper(ast.BinOp(inner, ast.BitOr(), last))
            case ast.BinOp(inner, ast.BitOr(), ast.Call(ast.Name(key) as function) as call):
                self.has_brms_codes |= self.names[key] == "cens"
                if self.names[key] not in _FROM_BRMS:
                    raise ValueError(
                        f"brms's {self.names[key]}() is not supported. After the bar can stand "
                        f"{', '.join(f'{name}()' for name in _FROM_BRMS)}."
                    )
                self.names[key] = _FROM_BRMS[self.names[key]]
                # brms puts the status before an interval's upper end.
                others = call.args[::-1] if self.names[key] == "censored" else call.args
                return ast.Call(function, [inner, *others], call.keywords)
        return node

    def _bounds(self, given: dict[str, ast.expr], inner: ast.expr) -> tuple[Any, Any]:
        bounds = {key: self._bound(node, inner) for key, node in given.items()}
        return bounds.get("lb", -math.inf), bounds.get("ub", math.inf)

    def _status(self, node: ast.expr) -> dict[str, Any]:
        """Read the column of censoring or, inside brms's ``cens()``, arithmetic on one."""
        if not self.has_brms_codes:
            return {"status": self._name(node)}
        source = self._source(node)
        rule = expressions.read(source)[1]
        calls = [each for each in expressions.walk(rule) if isinstance(each, expressions.Call)]
        columns = expressions.variables(rule)
        if len(columns) != 1 or any(x.function not in FUNCTIONS or x.keywords for x in calls):
            raise ValueError(
                f"Can't use cens({source}). It takes one column, or arithmetic on one, as in "
                "cens(1 - event)."
            )
        return {"status": columns[0], "status_rule": rule}

    def _source(self, node: ast.expr) -> str:
        """Return an expression as it was typed."""
        return re.sub(r"\bn\d+\b", lambda key: self.tokens[key[0]], ast.unparse(node))

    def _truth(self, node: ast.expr) -> bool:
        return {"True": True, "TRUE": True, "False": False, "FALSE": False}[self._name(node)]

    def _placeholder(self, token: re.Match[str]) -> str:
        key = f"n{len(self.tokens)}"
        self.tokens[key] = token[0]
        if token[0][0] not in "'\"":
            self.names[key] = unquote(token[0])
        return f" {key} "

    def _name(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name) or node.id not in self.names:
            raise _NoMatch
        return self.names[node.id]

    def _number(self, node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return float(value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._number(operand)
            case ast.BinOp(left=left, op=ast.Div(), right=right) if self._number(right):
                return self._number(left) / self._number(right)
            case ast.Name() if _MODULE.sub("", self._name(node)) in ("inf", "Inf"):
                return math.inf
        raise _NoMatch

    def _operand(self, node: ast.expr) -> Operand:
        try:
            return self._number(node)
        except _NoMatch:
            return self._name(node)

    def _bind(self, call: ast.Call, keys: tuple[str, ...]) -> tuple[ast.expr, dict[str, ast.expr]]:
        named = {self.names.get(item.arg or "", ""): item.value for item in call.keywords}
        if not 1 <= len(call.args) <= len(keys) + 1 or set(named) - set(keys[len(call.args) - 1 :]):
            raise _NoMatch
        given = dict(zip(keys, call.args[1:], strict=False)) | named
        nones = [k for k, x in given.items() if isinstance(x, ast.Name) and self._name(x) == "None"]
        return call.args[0], {key: node for key, node in given.items() if key not in nones}

    def _bound(self, node: ast.expr, inner: ast.expr) -> Operand:
        """Read a bound, given as a value of the user's column or as, say, ``log(value)``."""
        match node, inner:
            case ast.Call(args=[value], keywords=[]), ast.Call(args=[ast.Name()], keywords=[]):
                spelt = {_MODULE.sub("", self._name(call.func)) for call in (node, inner)}
                if len(spelt) == 1:
                    return self._operand(value)
        return self._operand(node)

    def _transformed(self, node: ast.expr) -> Response:
        if not isinstance(node, ast.Call):
            return Response(self._name(node))
        spelling = self._name(node.func)
        name = _MODULE.sub("", spelling)
        if name in transforms.HELPERS:
            count = transforms.HELPERS[name][1]
            first, given = self._bind(node, ("base",) * count)
            if name in transforms.LOG_BASES and isinstance(first, ast.BinOp):
                return self._logarithm(name, first)
            if len(given) == count:
                operands = tuple(self._operand(value) for value in given.values())
                return Response(self._name(first), name, operands)
        elif (
            isinstance(own := self.lookup(spelling), Transform) and node.args and not node.keywords
        ):
            operands = tuple(self._operand(value) for value in node.args[1:])
            return Response(self._name(node.args[0]), spelling, operands, own=own)
        raise _NoMatch

    def _logarithm(self, name: str, inner: ast.expr) -> Response:
        """Read ``y + c``, ``y / base`` or ``(y + c) / base`` inside a logarithm."""
        operands: tuple[Operand, ...] = ()
        if isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Div):
            operands = (self._operand(inner.right),)
            inner = inner.left
        match inner:
            case (
                ast.BinOp(left=ast.Name() as column, op=ast.Add(), right=number)
                | ast.BinOp(left=number, op=ast.Add(), right=ast.Name() as column)
            ):
                shift = self._number(number)
            case ast.BinOp(left=ast.Name() as column, op=ast.Sub(), right=number):
                shift = -self._number(number)
            case ast.Name() as column:
                shift = 0.0
            case _:
                raise _NoMatch
        if (name, shift, operands) == ("log", 1.0, ()):
            return Response(self._name(column), "log1p")
        return Response(self._name(column), name, operands, shift)
