"""Summaries of a column that are too coarse to give a row away, so that a saved fit can hold them.

Each is a point of a lattice, so no arithmetic on several of them says more than which cell a value
lay in. The lattice follows any change of units, and the extreme rows have no say in where it lies.
"""

import math
from typing import Any

import numpy as np

# A cell is no wider than this share of the range, or a chart would stop short of its points.
_WIDEST = 1 / 128
# Nor than this share of the values, or so many of them, where a skewed column is crowded.
_NEIGHBOURS, _LEAST_NEIGHBOURS = 0.02, 4


def coarse(distinct: np.ndarray, points: Any, lean: Any = 0.5) -> np.ndarray:
    """Round some points, given a column's sorted ``distinct`` values; their order is kept.

    Each goes to the nearest point of the lattice or, with ``lean`` 0, down and with 1, up.
    """
    points, count = np.asarray(points, dtype=float), len(distinct)
    if count < 2:
        return points
    middle = distinct[count // 4 : count - count // 4]
    half = len(middle) // 2
    # Pi keeps evenly spaced values off the lattice, where their last bits would decide the cell.
    unit = (middle[-half:].mean() - middle[:half].mean()) * math.pi
    origin = middle.mean() + unit / math.e**3

    reach, rank = (
        max(int(_NEIGHBOURS * count), _LEAST_NEIGHBOURS),
        np.searchsorted(distinct, points),
    )
    span = distinct[np.minimum(rank + reach, count - 1)] - distinct[np.maximum(rank - reach, 0)]
    ordered = np.unique(points)
    gaps = np.diff(ordered, prepend=-np.inf, append=np.inf)
    room = np.minimum(gaps[:-1], gaps[1:])[np.searchsorted(ordered, points)] / 2
    widest = np.minimum(np.minimum(span, room), _WIDEST * np.ptp(distinct))
    step = unit * 2 ** np.floor(np.log2(widest / unit))
    return origin + step * np.floor((points - origin) / step + lean)


def ends(distinct: np.ndarray, outward: bool = True) -> np.ndarray:
    """Return limits just outside the sorted ``distinct`` values, or just inside them."""
    return coarse(distinct, distinct[[0, -1]], np.array([0, 1] if outward else [1, 0]))


def inside(distinct: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Round some points that lie within the range of the values, and keep them within it."""
    # The ends take part so that no point is rounded past them.
    lean = np.select([points <= distinct[0], points >= distinct[-1]], [1, 0], 0.5)
    return coarse(distinct, np.append(points, distinct[[0, -1]]), np.append(lean, [1, 0]))[:-2]


def quantiles(distinct: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return quantiles of the sorted ``distinct`` values."""
    return inside(distinct, np.quantile(distinct, probs))
