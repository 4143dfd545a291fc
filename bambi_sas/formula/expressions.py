"""What stands inside a call, such as ``exp(-x**2)``: read by Python's parser, never by ``eval``."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bambi_sas.formula.namespace import FUNCTIONS
from bambi_sas.formula.text import NAME, unquote


@dataclass(frozen=True)
class Name:
    """A column or a constant."""

    name: str


@dataclass(frozen=True)
class Value:
    """A number, a string, a boolean or None."""

    value: Any


@dataclass(frozen=True)
class Call:
    """A function or an operator, with whatever ``state`` it has learnt from the training rows."""

    function: str
    args: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()
    state: Any = None

    def keyword(self, name: str) -> "Node | None":
        """Return an argument that was given by name, unless it is None."""
        found = dict(self.keywords).get(name)
        return None if found == Value(None) else found


type Node = Name | Value | Call

STRING = r"'[^']*'|\"[^\"]*\""
TOKEN = re.compile(rf"{STRING}|{NAME.pattern}")
_WORDS = {"True": True, "False": False, "None": None, "TRUE": True, "FALSE": False, "NULL": None}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"},
    **{ast.FloorDiv: "//", ast.BitAnd: "&", ast.BitOr: "|", ast.USub: "-", ast.UAdd: "+"},
    **{ast.Invert: "~", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<="},
    **{ast.Gt: ">", ast.GtE: ">="},
}
_SYNONYMS = {"factor": "C", "as.factor": "C", "standardize": "scale"}


def read(text: str) -> tuple[str, Node]:
    """Return an expression's name, which is its text tidied, and its meaning."""
    tokens: dict[str, str] = {}

    def placeholder(token: re.Match[str]) -> str:
        # Placeholders let Python's parser take names such as `yield` and Sepal.Length.
        tokens[key := f"n{len(tokens)}_"] = token[0]
        return f" {key} "

    def convert(node: ast.expr) -> Node:
        match node:
            case ast.Name(key) if tokens[key][0] in "'\"":
                return Value(tokens[key][1:-1])
            case ast.Name(key):
                token = tokens[key]
                return Value(_WORDS[token]) if token in _WORDS else Name(unquote(token))
            case ast.Constant(int(value) | float(value)):
                return Value(value)
            case ast.List(items) | ast.Tuple(items):
                return Call("[]", tuple(map(convert, items)))
            case ast.UnaryOp(operator, operand):
                return Call(_OPERATORS[type(operator)], (convert(operand),))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return Call(_OPERATORS[type(operator)], (convert(left), convert(right)))
            case ast.Call(ast.Name(key), args, keywords):
                named = tuple((tokens[item.arg or ""], convert(item.value)) for item in keywords)
                return Call(_SYNONYMS.get(tokens[key], tokens[key]), (*map(convert, args),), named)
        raise SyntaxError

    try:
        # In R, ^ is a power and %% a remainder; neither has another use on columns of numbers.
        source = TOKEN.sub(placeholder, text).replace("^", "**").replace("%%", "%")
        tree = ast.parse(source.strip(), mode="eval").body
        node = convert(tree)
    except (SyntaxError, KeyError, RecursionError):
        raise ValueError(
            f"Can't read {text!r}. Inside a call, write arithmetic, comparisons and functions as "
            "in Python, with brackets around each comparison, as in I((x > 1) & (x < 2)). Put "
            "backticks around a name with spaces or symbols."
        ) from None
    return re.sub(r"n\d+_", lambda key: unquote(tokens[key[0]]), ast.unparse(tree)), node


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all within it."""
    yield node
    if isinstance(node, Call):
        for child in (*node.args, *(value for _, value in node.keywords)):
            yield from walk(child)


def variables(*nodes: Node | None) -> list[str]:
    """Return the names of the columns and constants in some expressions, in order."""
    found = (each for node in nodes if node for each in walk(node))
    return list(dict.fromkeys(each.name for each in found if isinstance(each, Name)))


def evaluate(node: Node, columns: Mapping[str, Any]) -> Any:
    """Return the value of an expression that has only columns, numbers and built-in functions."""
    if isinstance(node, Call):
        return FUNCTIONS[node.function](*(evaluate(each, columns) for each in node.args))
    return columns[node.name] if isinstance(node, Name) else node.value


def function_of(node: Node | None) -> str:
    """Return the function that a node calls, if it is a call."""
    return node.function if isinstance(node, Call) else ""
