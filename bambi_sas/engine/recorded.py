"""The kernel for rows that are more than one density: intervals, truncation, folds and hurdles.

It combines any family's density and tail kernels. A *result* is an array of a log probability and
then its gradient in each parameter, by rows.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_sas.native import lanes, simd
from bambi_sas.native.lanes import BLOCK, FIRST, OUT, SIDE, SLOPE, STEP, Y
from bambi_sas.native.routines import Routine, call

KNOWN_LANES = 4
_LOGIT, _SHARE = lanes.SCRATCH[-2:]


class Recorded(NamedTuple):
    """What one kind of row needs.

    Attributes
    ----------
    density, tail : Routine or 0
        The family's kernels. A row with no ``density`` is an interval.
    parameters : int
        The family's. A hurdle's logit follows them.
    is_continuous : bool
        Whether the row may come from the family, and not only from a hurdle.
    folds, is_truncated, has_hurdle : bool
    has_zero : bool
        Whether the row may be one of the hurdle's zeros.
    """

    density: Routine | int
    tail: Routine | int
    parameters: int
    is_continuous: bool
    folds: bool
    is_truncated: bool
    has_hurdle: bool
    has_zero: bool


@simd.strict
def _run(kernel: int, work: np.ndarray, rows: int, result: np.ndarray) -> None:
    call(kernel, work, rows, len(result) > 1)
    for j in range(len(result)):
        lanes.copy(result[j], 0, work, FIRST + STEP * (j - 1) + SLOPE if j else OUT, rows)


@simd.strict
def _add(result: np.ndarray, other: np.ndarray, signs: np.ndarray, rows: int) -> None:
    """Make a result the log of its and the other's probabilities, and 1, times three ``signs``.

    It overwrites the other's log probability, and ``signs``, whose fourth row is scratch.
    """
    # Short loops over few arrays, which is what LLVM will vectorise.
    for i in range(rows):
        peak = 0.0 if signs[2, i] else max(max(result[0, i], other[0, i]), -1e300)
        result[0, i], other[0, i], signs[3, i] = result[0, i] - peak, other[0, i] - peak, peak
    for j, logs in enumerate((result[0], other[0])):
        for i in range(rows):
            signs[j, i] *= simd.whole_exp(logs[i])
    for i in range(rows):
        signs[2, i] += signs[0, i] + signs[1, i]
    for i in range(rows):
        result[0, i] = signs[3, i] + simd.whole_log(signs[2, i])
    for j in range(2 if len(result) > 1 else 0):
        for i in range(rows):
            signs[j, i] = signs[j, i] / signs[2, i] if signs[2, i] > 0.0 else 0.0
    for j in range(1, len(result)):
        for i in range(rows):
            first = signs[0, i] * result[j, i] if signs[0, i] else 0.0
            result[j, i] = first + (signs[1, i] * other[j, i] if signs[1, i] else 0.0)


@simd.strict
def _mass(
    kind: Recorded,
    density: int,
    work: np.ndarray,
    rows: int,
    limits: np.ndarray,
    results: np.ndarray,
) -> None:
    """Put in the first of three results the density at the lower limit, or the mass between two."""
    signs = np.empty((4, BLOCK))
    for turn in range(1 + kind.folds):
        least, mirror = 0.0 if kind.folds else -math.inf, 1.0 - 2.0 * turn
        if density:
            for i in range(rows):
                work[Y + i] = mirror * limits[0, i]
            _run(density, work, rows, results[turn])
            continue
        for end in range(2):
            finite, source, outward = 0, limits[end ^ turn], 2.0 * end - 1.0
            result, ends = results[turn + end], signs[3]
            for i in range(rows):
                ends[i] = mirror * max(source[i], least)
            for i in range(rows):
                finite += abs(ends[i]) < math.inf
                work[Y + i] = ends[i] if abs(ends[i]) < math.inf else 0.5
            if finite:
                _run(kind.tail, work, rows, result)
            for i in range(rows):
                result[0, i] = work[OUT + i] if abs(ends[i]) < math.inf else -math.inf
            for i in range(rows):
                signs[end, i] = -outward * work[SIDE + i] if abs(ends[i]) < math.inf else -1.0
        for i in range(rows):
            signs[2, i] = 1.0 if signs[0, i] + signs[1, i] == -2.0 else 0.0
        _add(results[turn], results[turn + 1], signs, rows)
    if kind.folds:
        for i in range(rows):
            signs[0, i], signs[1, i], signs[2, i] = 1.0, 1.0, 0.0
        _add(results[0], results[1], signs, rows)


@simd.strict
def _continuous(kind: Recorded, work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log probability under the family, as if there were no hurdle."""
    results = np.empty((4, 1 + kind.parameters * gradients, BLOCK))
    known = np.empty((KNOWN_LANES, BLOCK))
    for j in range(KNOWN_LANES):
        lanes.copy(known[j], 0, work, Y + j * BLOCK, rows)
    result = results[0]
    if not kind.is_continuous:
        for j in range(len(result)):
            for i in range(rows):
                result[j, i] = 0.0 if j else -math.inf
    else:
        _mass(kind, kind.density, work, rows, known[:2], results[:3])
    if kind.is_truncated:
        _mass(kind, np.int64(0), work, rows, known[2:], results[1:])
        for j in range(len(result)):
            for i in range(rows):
                result[j, i] -= results[1, j, i]
    lanes.copy(work, Y, known[0], 0, rows)
    for j in range(len(result)):
        lanes.copy(work, FIRST + STEP * (j - 1) + SLOPE if j else OUT, result[j], 0, rows)


@simd.strict
def log_probability(work: np.ndarray, rows: int, gradients: int, kind: Recorded) -> None:
    """Give the log probability of what was recorded."""
    if kind.density and not (kind.folds or kind.is_truncated):
        call(kind.density, work, rows, gradients)
    else:
        _continuous(kind, work, rows, gradients)
    if not kind.has_hurdle:
        return
    hurdle = FIRST + STEP * kind.parameters
    lanes.copy(work, _LOGIT, work, hurdle, rows)
    for i in range(rows):
        work[_SHARE + i] = 1.0
    # Weigh the odds of a zero against the family.
    for i in range(rows if kind.has_zero else 0):
        work[OUT + i], work[_SHARE + i] = simd.log_add(work[OUT + i], work[_LOGIT + i])
    for j in range(kind.parameters if gradients and kind.has_zero else 0):
        for i in range(rows):
            work[np.uint64(FIRST + STEP * j + SLOPE + i)] *= work[_SHARE + i]
    for i in range(rows):
        log_total, chance = simd.log_add(work[_LOGIT + i], 0.0)
        work[OUT + i] -= log_total
        work[_LOGIT + i] = 1.0 - work[_SHARE + i] - chance
    lanes.copy(work, hurdle + SLOPE, work, _LOGIT, rows)


class KnownError(NamedTuple):
    """A ``kernel`` whose second parameter is ``log(sigma)``, and the lane of each ``log(se)``."""

    kernel: Routine
    lane: int


def with_error(kernel: Routine, place: int) -> Routine:
    """Return a kernel whose variance has a known part too, which is the parameter at ``place``."""
    return Routine(_with_error, lanes.KERNEL, KnownError(kernel, FIRST + STEP * place))


@simd.strict
def _with_error(work: np.ndarray, rows: int, gradients: int, known: KnownError) -> None:
    scale, own = FIRST + STEP, np.empty(BLOCK)
    lanes.copy(own, 0, work, scale, rows)
    for i in range(rows):
        log_error = work[np.uint64(known.lane + i)]
        work[scale + i] = 0.5 * simd.log_add(2.0 * own[i], 2.0 * log_error)[0]
    call(known.kernel, work, rows, gradients)
    for i in range(rows):
        work[scale + SLOPE + i] *= simd.whole_exp(2.0 * (own[i] - work[scale + i]))
        work[np.uint64(known.lane + SLOPE + i)] = 0.0
    lanes.copy(work, scale, own, 0, rows)
