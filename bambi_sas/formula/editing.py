"""Change formulas as text, as R's ``update`` does, so that they stay readable."""

import re
from collections.abc import Collection, Sequence

from bambi_sas.formula.expressions import STRING
from bambi_sas.formula.text import NAME, QUOTED, split, unquote

_TOKEN = re.compile(rf"{STRING}|{NAME.pattern}|\d*\.?\d+(?:[eE][-+]?\d+)?|\S")


def summands(right: str) -> list[tuple[str, str]]:
    """Return the sign and the text of each part of a sum."""
    found, sign, start, depth = [], "+", 0, 0
    for token in re.finditer(rf"{STRING}|{QUOTED}|\S", right):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if token[0] in "+-" and not depth:
            found.append((sign, right[start : token.start()].strip()))
            sign, start = token[0], token.end()
    return [part for part in (*found, (sign, right[start:].strip())) if part[1]]


def _filled(text: str, dot: str) -> str:
    return _TOKEN.sub(lambda token: dot if token[0] == "." else token[0], text)


def with_right(old: str, new: str) -> str:
    """Return a right side in which a dot stands for the old one."""
    parts: list[tuple[str, str]] = []
    for sign, term in summands(new):
        same = [part for part in parts if part[1].split() == term.split() and part[0] == "+"]
        if (sign, term) == ("+", "."):
            parts += [part for part in summands(old) if part != ("+", "1")]
        elif sign == "-" and same:
            parts.remove(same[0])
        elif not same:
            parts.append((sign, _filled(term, f"({old})")))
    text = " ".join(f"{sign} {term}" for sign, term in parts)
    return text[2:] if text.startswith("+") else f"1 {text}".strip()


def with_left(old: str, new: str, column: str) -> str:
    """Return a left side in which a dot stands for the old one.

    A transform, as in ``log(.)``, goes around the ``column`` itself, inside any wrappers.
    """
    if not re.fullmatch(r"(log|log1p|log2|log10|sqrt|logit)\(\s*\.\s*\)", new):
        return _filled(new, old)
    name = next(token for token in _TOKEN.finditer(old) if unquote(token[0]) == column)
    return old[: name.start()] + _filled(new, name[0]) + old[name.end() :]


def sides(formulas: Sequence[str]) -> dict[str, str]:
    """Return the right side of each formula but the first, by its parameter."""
    return dict(map(split, formulas[1:]))


def updated(
    formulas: list[str], change: str, column: str, parameters: Collection[str]
) -> list[str]:
    """Return a model's formulas after one change to the first, or to a parameter's."""
    others, (left, right) = sides(formulas), split(change)
    main_left, main_right = split(formulas[0])
    names = [name.strip() for name in left.split("+")]
    if all(name in parameters and name != column for name in names):
        others |= {name: with_right(others.get(name, "1"), right) for name in names}
    else:
        main_left = with_left(main_left, "." if left == "mu" != column else left, column)
        main_right = with_right(main_right, right)
    return [f"{name} ~ {terms}" for name, terms in ((main_left, main_right), *others.items())]
