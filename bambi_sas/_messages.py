"""Wording shared by errors and warnings."""

import contextlib
import difflib
import functools
import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

log = logging.getLogger("bambi_sas")

# Cached properties call us from functools. (CPython matches only a strict prefix.)
_NOT_THE_USERS = (f"{Path(__file__).parent}{os.sep}", functools.__file__.removesuffix(".py"))


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    """Warn, pointing at the user's line."""
    if (collected := _collected.get()) is None:
        warnings.warn(message, UserWarning, stacklevel=2, skip_file_prefixes=_NOT_THE_USERS)
    else:
        collected.append(message)


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep this thread's warnings in a list. ``warnings.catch_warnings`` is not thread-safe."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def rows(count: int | np.integer) -> str:
    """Return '1 row' or '1,200 rows'."""
    return f"{count:,} row{'' if count == 1 else 's'}"


def listing(values: Iterable[Any], most: int = 5) -> str:
    """Quote the first few values."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    text = ", ".join(repr(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def unknown(what: str, name: Any, known: Iterable[Any], remedy: str = "") -> ValueError:
    """Make the error for a name that is not among ``known``, suggesting the nearest."""
    options = list(known)
    folded = {str(option).strip().casefold(): option for option in options}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    if nearest:
        hint = f"Did you mean {folded[nearest[0]]!r}?"
    else:
        hint = f"The choices are {listing(options, 20)}." if options else "There are none."
    return ValueError(f"Unknown {what} {name!r}. {hint} {remedy}".rstrip())


def require_whole(name: str, value: Any, least: int) -> None:
    """Refuse an option that is not a whole number of at least ``least``."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
