"""Survival curves from the rows alone. SciPy's take neither weights nor late entry.

Each function returns the times at which its curve falls, and the share above each.
"""

import numpy as np

# Turnbull's iteration stops when the curve moves by less than this, which no plot would show.
_TOLERANCE, _MOST_ITERATIONS = 1e-6, 5000


def kaplan_meier(
    times: np.ndarray, is_event: np.ndarray, weights: np.ndarray, entries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the estimate of Kaplan and Meier (1958). A row is at risk from its entry on."""
    falls, codes = np.unique(times[is_event], return_inverse=True)
    starts, ends = np.searchsorted(falls, entries), np.searchsorted(falls, times, "right")
    at_risk = _covering(starts, ends, weights, len(falls))
    return falls, np.cumprod(1 - np.bincount(codes, weights[is_event]) / at_risk).clip(0)


def turnbull(
    lows: np.ndarray, highs: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the estimate of Turnbull (1976), from times above ``lows`` and at most ``highs``.

    It can't say where in an innermost interval the curve falls, so that is put in the middle.
    """
    falls = np.unique(highs)
    falls = falls[np.unique(np.searchsorted(falls, lows, "right"))]
    starts, ends = np.searchsorted(falls, [lows, highs], "right")
    below = np.linspace(0, 1, len(falls) + 1)
    for _ in range(_MOST_ITERATIONS):
        shares = weights / weights.sum() / (below[ends] - below[starts])
        masses = np.diff(below) * _covering(starts, ends, shares, len(falls))
        before, below = below, np.append(0, masses.cumsum())
        if np.abs(below - before).max() < _TOLERANCE:
            break
    earliest = np.sort(lows)[np.searchsorted(np.sort(lows), falls) - 1]
    falls = (falls + np.where(np.isfinite(earliest), earliest, falls)) / 2
    return falls[np.isfinite(falls)], 1 - below[1:][np.isfinite(falls)]


def _covering(starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of so many places, the weight of the half-open ranges that hold it."""
    steps = np.bincount(starts, weights, count + 1) - np.bincount(ends, weights, count + 1)
    return steps.cumsum()[:-1]
