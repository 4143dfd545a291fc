"""Choose a `Reference`'s nodes: halve intervals until interpolation agrees with the z-scores.

The nodes are sought with a few draws, whose curves bend as the whole posterior's do. The table is
then filled from all the draws, and tried against them. Their tails are heavier, so it may need more
halving.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.posterior import tabulation, trials
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.reference import Axis, Layout, Points, Reference

MOST_ERROR = 0.02
# A workbook of this many takes about 4 MB.
MOST_VALUES = 300_000
# A t under log(), or a U-shaped beta, takes 90. More than this is chasing single draws.
_MOST_SCORES = 150
# Each axis doubles the length of a workbook's formulas, which Excel limits.
_MOST_AXES = 5
# What the search aims at, and what the last trial accepts. Each leaves room for untried points.
_AIM, _ACCEPTED = 0.015, 0.018
# Under 1e-6 lies beyond 5 SD, which is nothing beside the 3e-5 beyond 4.
_FIRST_SCORES = np.linspace(-5, 5, 21)
# Intervals of each axis to begin with, by the number of axes: enough to see a smooth's waves.
_FIRST_INTERVALS = {1: 16, 2: 8}
_FEWEST_INTERVALS = 2
# Enough to show how the curves bend. More would make the search slower, and little better.
_FEW_DRAWS = 16
# Where intervals are tried. A curve may cross its chord in the middle, so that alone won't do.
_SHARES = (0.5, 0.2, 0.8)
# An interval that has been halved so often holds a jump.
_MOST_ROUNDS = 30
# How often a table may be filled from all the draws, and with how many values in all.
_MOST_FILLS, _MOST_FILLED = 8, 2 * MOST_VALUES
# Halving should cut an error to a quarter. A gross one that keeps this share will not go.
_GROSS_ERROR, _LEAST_PROGRESS = 0.1, 0.8
# The last trial takes so many of the search's worst points for each share. It takes as many at
# random, or this share of the table's rows if that is more.
_WORST_POINTS, _RANDOM_SHARE = 15, 0.25
# Trial measurements in memory at once.
_CHUNK_SIZE = 2**17


def refined(
    posterior: Posterior, cells: pd.DataFrame, ranges: list[Axis], new_groups: str
) -> tuple[Reference, float]:
    """Return a table over some cells and the ranges of some axes, and its largest error in z."""
    if len(ranges) > _MOST_AXES:
        names = _messages.listing([axis.name for axis in ranges], len(ranges))
        raise _refusal(f"the numbers {names} all vary, and the limit is {_MOST_AXES} of them")
    count = _FIRST_INTERVALS.get(len(ranges), _FEWEST_INTERVALS)
    layout = Layout(cells, tuple(_divided(axis, count) for axis in ranges), _FIRST_SCORES)
    guide, rng = posterior.thinned(_FEW_DRAWS), np.random.default_rng(0)
    layout, worst = _searched(guide, layout, new_groups)
    filled, error = 0, math.inf
    for _ in range(_MOST_FILLS):
        if (filled := filled + _checked_size(layout)) > _MOST_FILLED:
            break
        reference = tabulation.tabulate(posterior, guide, layout, new_groups)
        points = _united([*worst, _scattered(layout, rng)])
        errors, intervals = trials.errors(posterior, reference, new_groups, points, (0, 0.5))
        earlier, error = error, float(errors.max())
        if error < _ACCEPTED:
            return _with_step(posterior, reference, new_groups, points, error)
        if error > max(_GROSS_ERROR, _LEAST_PROGRESS * earlier):
            break
        is_poor = errors > _AIM
        worst.append(points.taken(is_poor.any(axis=1)))
        # What is poor even at the nodes of z needs more nodes of the covariates.
        at_nodes = trials.errors(posterior, reference, new_groups, worst[-1], (0,))[0].max(axis=1)
        numbers = worst[-1].numbers[at_nodes > _AIM / 2]
        by_axis = [
            np.histogram(x, axis.nodes)[0] > 0
            for axis, x in zip(layout.axes, numbers.T, strict=True)
        ]
        by_score = np.isin(np.arange(len(layout.scores) - 1), intervals[is_poor])
        layout = _finer(layout, by_axis, by_score)
    raise _refusal(
        f"near {_place(layout, points.numbers[errors.max(axis=1).argmax()])} the fit is so "
        "uncertain that its tails are too rough to follow"
    )


def _with_step(
    posterior: Posterior, reference: Reference, new_groups: str, points: Points, error: float
) -> tuple[Reference, float]:
    """Admit measurements between the steps of any rounding, if they are scored as well."""
    response = posterior.design.response
    if not (step := 2 * response.recording.half_step):
        return reference, error
    if not response.is_count:
        between = trials.errors(posterior, reference, new_groups, points, (0.5,), True)[0].max()
        if between < _ACCEPTED:
            return reference, max(error, float(between))
    return replace(reference, step=step, origin=response.recording.origin), error


def _searched(posterior: Posterior, layout: Layout, new_groups: str) -> tuple[Layout, list[Points]]:
    """Return a layout that meets the aim, and the points at which it is worst."""
    # The errors along z and along each axis add up.
    allowance = _AIM / (len(layout.axes) + 1)
    for _ in range(_MOST_ROUNDS):
        _checked_size(layout)
        reference, worst = tabulation.tabulate(posterior, posterior, layout, new_groups), []
        for share in _SHARES:
            points, errors, blames = _tried(posterior, reference, new_groups, share)
            worst.append(points.taken(np.argsort(errors)[-_WORST_POINTS:]))
            if errors.max() > _AIM:
                break
        else:
            return layout, worst
        least = min(allowance, max(blame.max() for blame in blames) / 2)
        *by_axis, by_score = (blame >= least for blame in blames)
        layout = _finer(layout, by_axis, by_score)
    where = _place(layout, worst[-1].numbers[-1])
    raise _refusal(f"the z-scores jump, or bend too sharply, near {where}")


def _checked_size(layout: Layout) -> int:
    """Return the number of a table's values, unless it is too large."""
    if (size := math.prod(layout.shape) * len(layout.scores)) > MOST_VALUES:
        counts = "".join(f"{len(axis.nodes):,} of {axis.name!r}, " for axis in layout.axes)
        raise _refusal(
            f"it would need {size:,} values or more ({counts}{len(layout.scores)} of z, and "
            f"{len(layout.cells):,} of the factors), and the limit is {MOST_VALUES:,}"
        )
    if len(layout.scores) > _MOST_SCORES:
        raise _refusal(
            f"it would need over {_MOST_SCORES} values of z in a row, as happens where a fit is so "
            "uncertain that its tails are too rough to follow"
        )
    return size


def _finer(layout: Layout, by_axis: list[np.ndarray], by_score: np.ndarray) -> Layout:
    """Return it with the marked intervals of each axis, and of z, halved."""
    scores = np.union1d(layout.scores, _between(layout.scores, 0.5)[by_score])
    return Layout(layout.cells, tuple(map(_halved, layout.axes, by_axis)), scores)


def _place(layout: Layout, numbers: np.ndarray) -> str:
    pairs = zip(layout.axes, numbers, strict=True)
    return " and ".join(f"{axis.name} = {x:g}" for axis, x in pairs) or "the extremes"


def _tried(
    posterior: Posterior, reference: Reference, new_groups: str, share: float
) -> tuple[Points, np.ndarray, list[np.ndarray]]:
    """Try a table at its nodes and at some share of the way between them, in every combination.

    Returns
    -------
    points : Points
    errors : ndarray
        The largest at each point.
    blames : list of ndarray
        For each axis and then for z, each interval's own error; or 0 if all in it meets the aim.
    """
    layout = reference.layout
    lattice = replace(layout, axes=tuple(_interleaved(axis, share) for axis in layout.axes))
    points, at_nodes = lattice.points, [slice(None), *[slice(None, None, 2)] * len(layout.axes)]
    is_node = np.zeros(lattice.shape, bool)
    is_node[*at_nodes] = True
    errors, (own, total) = np.empty(is_node.size), np.zeros((2, len(layout.scores) - 1))
    count = max(_CHUNK_SIZE // (2 * len(layout.scores)), 1)
    for rows in (slice(start, start + count) for start in range(0, len(errors), count)):
        found, intervals = trials.errors(
            posterior, reference, new_groups, points.taken(rows), (0, share)
        )
        errors[rows], nodes = found.max(axis=1), is_node.ravel()[rows]
        np.maximum.at(total, intervals, found)
        np.maximum.at(own, intervals[nodes], found[nodes])
    blames = [_blame(errors.reshape(lattice.shape), i + 1) for i in range(len(layout.axes))]
    return points, errors, [*blames, np.where(total > _AIM, own, 0)]


def _blame(errors: np.ndarray, axis: int) -> np.ndarray:
    """Return how much worse each interval of one axis is inside than at its two nodes."""
    along = np.moveaxis(errors, axis, 0).reshape(errors.shape[axis], -1)
    inside, nodes = along[1::2], (along[:-1:2] + along[2::2]) / 2
    return np.where(inside > _AIM, inside - nodes, 0).max(axis=1)


def _between(nodes: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    return nodes[:-1] + share * np.diff(nodes)


def _interleaved(axis: Axis, share: float) -> Axis:
    """Return it with one more node in each interval, even if that repeats a whole number."""
    inner = _between(axis.nodes, share)
    inner = inner.round() if axis.is_whole else inner
    return axis._replace(nodes=np.insert(axis.nodes, np.arange(1, len(axis.nodes)), inner))


def _halved(axis: Axis, is_wanted: np.ndarray) -> Axis:
    """Return it with a round number near the middle of some intervals."""
    middles, gaps = _between(axis.nodes, 0.5)[is_wanted], np.diff(axis.nodes)[is_wanted]
    # A unit of at most a third of the gap moves a middle by at most a sixth.
    digits = np.zeros(len(gaps)) if axis.is_whole else np.ceil(-np.log10(gaps / 3))
    added = [round(x, int(count)) for x, count in zip(middles.tolist(), digits, strict=True)]
    return axis._replace(nodes=np.union1d(axis.nodes, added))


def _divided(axis: Axis, count: int) -> Axis:
    """Return a range in about ``count`` intervals, which is a power of two."""
    for _ in range(int(math.log2(count))):
        axis = _halved(axis, np.ones(len(axis.nodes) - 1, bool))
    return axis


def _scattered(layout: Layout, rng: np.random.Generator) -> Points:
    """Return random points, as many in a short interval as in a long one."""
    count = max(int(math.prod(layout.shape) * _RANDOM_SHARE), _WORST_POINTS * len(_SHARES))
    numbers = np.empty((count, len(layout.axes)))
    for i, (_, nodes, is_whole) in enumerate(layout.axes):
        # Some fall on the ends, where a few draws are least like all of them.
        x = np.interp(rng.uniform(-0.1, 1.1, count), np.linspace(0, 1, len(nodes)), nodes)
        numbers[:, i] = x.round() if is_whole else x
    return Points(rng.integers(len(layout.cells), size=count), numbers)


def _united(parts: list[Points]) -> Points:
    places = np.unique(np.vstack([np.column_stack(part) for part in parts]), axis=0)
    return Points(places[:, 0].astype(int), places[:, 1:])


def _refusal(cause: str) -> ValueError:
    return ValueError(
        f"No table of this grid comes within {MOST_ERROR} of the z-scores: {cause}. Narrow the "
        "grid's ranges, hold a covariate at one value, or export parts of it to separate files."
    )
