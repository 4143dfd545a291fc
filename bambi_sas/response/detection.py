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


# An end is abrupt if its tail, carried on, would have put this many rows beyond it. With 5, one
# small sample of counts in twenty would get a ceiling by chance.
_LEAST_CUT_OFF = 9
# Proportions and percentages end at these, so a third of that evidence is enough there.
_USUAL_CEILINGS = (1, 100)
# Censoring at more different values than this is by each row's own time, not by a limit.
_MOST_LIMITS = 12
# How far off a grid a value may lie, in steps: thirds are typed as 0.33 and 0.67.
_TOLERANCE = 0.02


def tally(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and how many rows each stands for."""
    distinct, codes = np.unique(values, return_inverse=True)
    # Whole weights are frequencies. Others keep the number of rows as it is.
    return distinct, np.bincount(codes, weights / (weights.mean() if np.any(weights % 1) else 1.0))


def complete(
    said: Recording, values: np.ndarray, status: np.ndarray, weights: np.ndarray
) -> Recording:
    """Add to what the formula ``said`` whatever else the column shows."""
    seen = (status == 0) & (weights > 0)
    distinct, counts = tally(values[seen], weights[seen])
    if len(distinct) < 3 or counts.sum() < _LEAST_ROWS:
        return said
    grid = said.step or _usual_grid(distinct, counts)
    step = said.step or (grid if grid and _is_coarse(distinct, counts, grid) else 0.0)
    # One heavy row is no pile, except in a table of frequencies.
    piled = counts * ((np.unique(values[seen], return_counts=True)[1] >= 3) | bool(grid))
    has_floor, has_ceiling = _bounded_ends(said, distinct, counts, piled, step, grid)
    found: dict[str, Any] = {"step": step}
    if has_floor and math.isinf(said.floor) and np.all(values[~seen] > distinct[0]):
        found["floor"] = float(distinct[0])
    if has_ceiling and math.isinf(said.ceiling) and np.all(values[~seen] < distinct[-1]):
        found["ceiling"] = float(distinct[-1])
    inferred = tuple(name for name in found if found[name] != getattr(said, name))
    return replace(said, inferred=inferred, fine_step=0.0 if step else grid, **found)


def _bounded_ends(
    said: Recording,
    distinct: np.ndarray,
    counts: np.ndarray,
    piled: np.ndarray,
    step: float,
    grid: float,
) -> tuple[bool, bool]:
    """Say whether the least value is a floor, and whether the greatest is a ceiling."""
    is_bound, cut_off = [], []
    for side in (1, -1):
        inward, rows = side * distinct[::side], counts[::side]
        cut_off.append(_cut_off(inward, rows, grid) * (piled[::side][0] >= 2))
        missing = _expected_beyond(inward, rows, step) if step else math.inf
        is_abrupt = bool(step) and cut_off[-1] >= _LEAST_CUT_OFF and missing >= _LEAST_PILE
        is_bound.append(is_abrupt or _is_pile(piled[::side], counts.sum(), bool(step), missing))
    least, greatest = distinct[[0, -1]]
    has_floor = is_bound[0] or least == 0
    is_usual = least >= 0 and greatest in _USUAL_CEILINGS
    has_ceiling = is_bound[1] or (is_usual and cut_off[1] >= _LEAST_CUT_OFF / 3)
    # One end of a scale is evidence for the other.
    if has_floor or math.isfinite(said.floor):
        has_ceiling |= piled[-1] >= _LEAST_PILE and cut_off[1] >= _LEAST_CUT_OFF
    if has_ceiling or math.isfinite(said.ceiling):
        has_floor |= piled[0] >= _LEAST_PILE and cut_off[0] >= _LEAST_CUT_OFF
        has_floor |= least == grid == 1 and greatest <= 100
    return bool(has_floor), bool(has_ceiling)


def _cut_off(values: np.ndarray, counts: np.ndarray, grid: float) -> float:
    """Return how many rows would lie just below the least value, had its tail gone on as it came.

    The last two strips of a twentieth of the range, or of one step, give the tail's rate of decay.
    """
    width = np.ptp(values) / 20
    width = grid * max(round(width / grid), 1) if grid else width
    strips = np.floor((values - values[0]) / width + _TOLERANCE)
    last, before = counts[strips == 0].sum(), counts[strips == 1].sum()
    return float(last * min(last / before, 1)) if before else 0.0


def aligned(recording: Recording, values: np.ndarray, status: np.ndarray) -> Recording:
    """Place any grid on the column, and the limits of censoring between two of its points."""
    if not (step := 2 * recording.half_step):
        return recording
    seen = values[status == 0]
    inside = seen[(seen > recording.floor) & (seen < recording.ceiling)]
    distinct, counts = np.unique(inside, return_counts=True)
    offset = math.remainder(distinct[counts.argmax()], step) if len(inside) else 0.0
    recording = replace(recording, origin=offset if abs(offset) > _TOLERANCE * step else 0.0)
    left, right = (_margin(recording, seen, values[status == side], side) for side in (-1, 1))
    return replace(recording, margins=(left, right))


def _margin(recording: Recording, seen: np.ndarray, censored: np.ndarray, side: int) -> float:
    """Return how far the true limits on one side lie from the values given for them."""
    limits = np.unique(censored)
    if not 0 < len(limits) <= _MOST_LIMITS or not is_on_grid(recording, limits).all():
        return 0.0
    outermost, outward = limits[-1 if side > 0 else 0], side * recording.half_step
    # If some rows have the limit's own value, the censored ones lie wholly beyond it.
    if outermost in seen:
        return outward
    is_sure = bool(recording.step) or is_shunned(recording, seen, outermost, -side, _LEAST_PILE)
    return -outward if len(limits) == 1 and is_sure else 0.0


def is_shunned(
    recording: Recording, values: np.ndarray, point: float, inward: int, least: float
) -> bool:
    """Say whether no row has a point of the grid, though ``least`` rows have the next inward."""
    steps = np.round(inward * (values - point) / (2 * recording.half_step))
    here, beside, beyond = (np.sum(steps == step) for step in range(3))
    return bool(
        is_on_grid(recording, np.array(point)) and not here and beside >= max(least, beyond / 2)
    )


def is_on_grid(recording: Recording, values: np.ndarray) -> np.ndarray:
    """Say which values the grid could have given."""
    return np.abs(recording.snap(values) - values) <= 4 * _TOLERANCE * recording.half_step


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
