"""Formulas as text: their two sides, and names in backticks."""

import re

# A doubled backtick stands for a backtick, so that any column can be named.
QUOTED = r"`(?:[^`]|``)+`"
NAME = re.compile(rf"{QUOTED}|(?<![\w.])[^\W\d][\w.]*")


def split(formula: str) -> tuple[str, str]:
    """Return the two sides of a formula."""
    sides = re.fullmatch(rf"((?:{QUOTED}|[^`~])*+)~(.*)", formula, re.DOTALL)
    if sides is None or not sides[1].strip() or not sides[2].strip():
        raise ValueError(f"The formula {formula!r} needs two sides, as in 'y ~ x' or 'y ~ 1'.")
    return sides[1].strip(), sides[2].strip()


def quote(name: str) -> str:
    """Return a column's name as a formula must spell it."""
    plain = re.fullmatch(r"[^\W\d_][\w.]*", name)
    return name if plain else "`" + name.replace("`", "``") + "`"


def unquote(token: str) -> str:
    """Undo `quote`."""
    return token[1:-1].replace("``", "`") if token.startswith("`") else token


def names_in(formulas: list[str]) -> set[str]:
    """Return every name in some formulas, of columns and of functions alike."""
    return {unquote(name) for each in formulas for name in NAME.findall(each)}
