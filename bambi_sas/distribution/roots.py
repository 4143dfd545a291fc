"""Invert a normal score, for many distributions at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

_MOST_STEPS = 120


def invert(
    score: Callable[[np.ndarray], np.ndarray],
    z: Any,
    guess: np.ndarray,
    reach: Any,
    low: Any = -np.inf,
    high: Any = np.inf,
    *,
    first: np.ndarray | None = None,
    doubt: Any = 1.0,
    tolerance: float = 1e-11,
) -> np.ndarray:
    """Return where an increasing ``score`` is ``z``, by secants kept inside a bracket.

    ``reach`` is roughly the distance over which the score rises by 1. A score is nearly straight,
    so three calls are usually enough; SciPy's bracketing methods need about three times as many.
    ``first`` is the score of ``guess``, if that is known, and ``doubt`` the relative error of
    ``reach`` there. The result's score is right to about ``tolerance``.
    """
    x = np.clip(guess, low, high)
    error = (score(x) if first is None else first) - z
    is_open = np.isfinite(x) & ~np.isnan(error) & (error != 0)
    last = doubt
    for turn in range(_MOST_STEPS):
        low, high = np.where(error < 0, x, low), np.where(error > 0, x, high)
        better = x - np.clip(error, -(2.0 + turn), 2.0 + turn) * reach
        is_inside = (better >= low) & (better <= high)
        # A secant's error is about the product of the last two.
        is_done = is_inside & (np.abs(error) * np.fmin(np.abs(last), 1) < tolerance)
        is_done |= high - low <= 4e-16 * np.abs(x)
        middle = 0.5 * (low + high)
        halve = np.isfinite(middle) & ~is_done & (~is_inside | (turn > 5 and turn % 2 == 0))
        better = np.where(is_open, np.where(halve, middle, np.clip(better, low, high)), x)
        is_open &= ~is_done
        if not is_open.any():
            return better
        last, error = error, score(better) - z
        secant = (better - x) / (error - last)
        reach = np.where((secant > 0) & (secant < np.inf), secant, 4 * reach)
        is_open &= ~np.isnan(error) & (better != x)
        x = better
    return x
