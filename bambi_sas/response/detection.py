"""Read how a response was recorded from its column alone. docs/recording.md has the thresholds."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.response.recording import Recording

MAX_TIED_SHARE = 0.4
# The share of rows that may lie off a grid.
MOST_STRAYS = 0.025
_LEAST_ROWS = 20
_LEAST_PILE = 5
# A step is coarse from this share of the spread; beside a pile, from the second.
_COARSE, _COARSE_BESIDE_PILE = 0.2, 0.1


def complete(
    said: Recording, values: np.ndarray, status: np.ndarray, weights: np.ndarray
) -> Recording:
    """Add to what the formula ``said`` whatever else the column shows."""
    seen = (status == 0) & (weights > 0)
    distinct, codes = np.unique(values[seen], return_inverse=True)
    rows = np.bincount(codes)
    # Whole weights are frequencies. Others keep the number of rows as it is.
    unit = weights[seen].mean() if np.any(weights % 1) else 1.0
    counts = np.bincount(codes, weights[seen] / unit)
    if len(distinct) < 3 or counts.sum() < _LEAST_ROWS:
        return said
    grid = said.step or _usual_grid(distinct, counts)
    step = said.step or (grid if grid and _is_coarse(distinct, counts, grid) else 0.0)
    found: dict[str, Any] = {"step": step}
    # One heavy row is no pile, except in a table of frequencies.
    piled = counts * ((rows >= 3) | bool(grid))
    for name, side in (("floor", 1), ("ceiling", -1)):
        end = distinct[::side][0]
        missing = _expected_beyond(side * distinct, counts, step) if step else math.inf
        is_bound = _is_pile(piled[::side], counts.sum(), bool(step), missing)
        is_bound |= bool(grid) and end == 0 < side
        if (
            is_bound
            and math.isinf(getattr(said, name))
            and np.all(side * values[~seen] > side * end)
        ):
            found[name] = float(end)
    inferred = tuple(name for name in found if found[name] != getattr(said, name))
    return replace(said, inferred=inferred, **found)


def aligned(recording: Recording, values: np.ndarray, status: np.ndarray) -> Recording:
    """Place a grid on the column, and any common limit of censoring between two of its points."""
    if not recording.step:
        return recording
    seen, step = values[status == 0], recording.step
    inside = seen[(seen > recording.floor) & (seen < recording.ceiling)]
    distinct, counts = np.unique(inside, return_counts=True)
    offset = math.remainder(distinct[counts.argmax()], step) if len(inside) else 0.0
    recording = replace(recording, origin=offset if abs(offset) > _TOLERANCE * step else 0.0)
    margins = []
    for side in (-1, 1):
        limits = np.unique(values[status == side])
        is_common = len(limits) == 1 and is_on_grid(recording, limits).all()
        # If some rows have the limit's own value, the censored ones lie wholly beyond it.
        margins.append(is_common * side * step * (0.5 if np.isin(limits, seen).any() else -0.5))
    return replace(recording, margins=(float(margins[0]), float(margins[1])))


# Thirds are typed as 0.33 and 0.67.
_TOLERANCE = 0.02


def is_on_grid(recording: Recording, values: np.ndarray) -> np.ndarray:
    """Say which values the grid could have given."""
    return np.abs(recording.snap(values) - values) <= 2 * _TOLERANCE * recording.step


def grid_of(values: np.ndarray) -> float:
    """Return the step of the grid that holds nearly all of some values, or 0."""
    distinct, counts = np.unique(values, return_counts=True)
    return _usual_grid(distinct, counts) if len(distinct) > 2 else 0.0


def _usual_grid(distinct: np.ndarray, counts: np.ndarray) -> float:
    if counts.sum() < 2 * len(distinct):
        return 0.0
    # A few strays, such as a mean filled in for a missing count, don't make another grid.
    common = distinct[counts >= max(MOST_STRAYS * counts.sum(), _LEAST_PILE)]
    if len(common) > 2 and (step := _grid(common)):
        is_stray = ~is_on_grid(Recording(step, common[0]), distinct)
        if 0 < counts[is_stray].sum() <= MOST_STRAYS * counts.sum():
            return step
    return _grid(distinct)


def _expected_beyond(values: np.ndarray, counts: np.ndarray, step: float) -> float:
    """Return how many rows a normal distribution would put below the smallest rounded value."""
    mean = np.average(values, weights=counts)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=counts))
    return float(counts.sum() * special.ndtr((values.min() - step / 2 - mean) / sd))


def _grid(distinct: np.ndarray) -> float:
    """Return the step of the grid that holds all the values, or 0."""
    gaps = np.diff(distinct)
    steps = np.round(gaps / gaps[gaps < 1.1 * gaps.min()].mean())
    step = float(gaps.sum() / steps.sum())
    misses = np.abs(np.cumsum(gaps) / step - np.cumsum(steps))
    # Six digits undo the noise of single precision.
    tidy = float(f"{step:.6g}")
    step = tidy if tidy == float(f"{step:.3g}") else step
    return step if misses.max() <= _TOLERANCE and np.sum(steps == 1) >= 2 else 0.0


def _is_coarse(distinct: np.ndarray, counts: np.ndarray, step: float) -> bool:
    top, total = counts.argmax(), counts.sum()
    beside = counts[np.abs(distinct - distinct[top]) < 1.5 * step].sum() - counts[top]
    is_inside = 0 < top < len(counts) - 1
    if is_inside and counts[top] >= MAX_TIED_SHARE * total and beside < (total - counts[top]) / 3:
        return False
    low, high = np.quantile(
        distinct[1:-1], [0.25, 0.75], weights=counts[1:-1], method="inverted_cdf"
    )
    has_pile = any(c[0] >= max(c[1], _LEAST_PILE, 0.02 * total) for c in (counts, counts[::-1]))
    # Skewed counts crowd onto a few values although their quartiles are far apart.
    is_crowded = min(counts[top], 2 * beside) >= max(0.1 * total, 2 * _LEAST_PILE)
    share = _COARSE_BESIDE_PILE if has_pile else _COARSE
    return bool(is_crowded or step >= share * (high - low) / 1.349)


def _is_pile(counts: np.ndarray, total: float, is_rounded: bool, missing: float) -> bool:
    """Say whether the first value has more rows than a fading tail would give it."""
    if counts[0] < max(_LEAST_PILE, 0.002 * total):
        return False
    is_large = counts[0] >= max(0.1 * total, 2 * _LEAST_PILE)
    is_abrupt = is_rounded and counts[0] >= max(0.02 * total, counts[1] / 2, 2 * _LEAST_PILE)
    # Among few rounded rows, a tail often ends abruptly by chance.
    is_beyond_chance = (
        counts[0] >= 25 or missing >= _LEAST_PILE or counts[0] > 2 * counts[1:3].max()
    )
    return bool(((is_large or is_abrupt) and is_beyond_chance) or counts[0] > 3 * counts[1:6].max())
