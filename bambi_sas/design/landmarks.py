"""Summaries of a column that are not any row's own value, so that a saved fit can hold them.

Each is an average of neighbouring values, which follows any change of units.
"""

import numpy as np


def between(distinct: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move any of some points that is one of the sorted ``distinct`` values to just beside it."""
    at = np.minimum(np.searchsorted(distinct, points), len(distinct) - 1)
    is_own = np.abs(distinct[at] - points) <= 1e-9 * np.abs(points)
    at -= (at > 0) & ~is_own
    is_own |= np.abs(distinct[at] - points) <= 1e-9 * np.abs(points)
    before, after = distinct[np.maximum(at - 1, 0)], distinct[np.minimum(at + 1, len(distinct) - 1)]
    # Unequal shares, so that even spacing doesn't give the value back.
    return np.where(is_own, 0.2 * before + 0.5 * distinct[at] + 0.3 * after, points)


def ends(distinct: np.ndarray, outward: bool = True) -> np.ndarray:
    """Return limits just outside the sorted ``distinct`` values, or just inside them."""
    edges = distinct[[0, -1]]
    # Different neighbours for the two, or the extreme value could be worked out from them.
    count = 5 if outward else 3
    reach = 0.11 * (np.array([distinct[:count].mean(), distinct[-count:].mean()]) - edges)
    return edges - reach if outward else between(distinct, edges + reach)


def quantiles(distinct: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return quantiles of the sorted ``distinct`` values."""
    position = probs * (len(distinct) - 1)
    return between(distinct, np.interp(position, np.arange(len(distinct)), distinct))
