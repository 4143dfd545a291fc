"""The kernel for rows that are more than one density: intervals, truncation, folds and hurdles.

It combines any family's density and tail kernels. A *result* is an array of a log probability and
then its gradient in each parameter, by rows.
"""

import math

import numba
import numpy as np

from bambi_sas.engine.layout import CONTEXT
from bambi_sas.native import lanes, simd
from bambi_sas.native.lanes import BLOCK, FIRST, OUT, SIDE, SLOPE, STEP, Y

# The rest of a block's header. A density's address is 0 for intervals, and -1 for a hurdle's zeros.
DENSITY, TAIL, PARAMETERS, FOLDS, IS_TRUNCATED, HAS_HURDLE = range(CONTEXT, CONTEXT + 6)
KNOWN_LANES = 5
_LOGIT, _SHARE = lanes.SCRATCH[:2]


@simd.strict
def _run(kernel: int, work: np.ndarray, rows: int, result: np.ndarray) -> None:
    simd.call(kernel, simd.address(work), rows, np.int64(len(result) > 1), 0)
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
    header: np.ndarray,
    density: int,
    work: np.ndarray,
    rows: int,
    limits: np.ndarray,
    results: np.ndarray,
) -> None:
    """Put in the first of three results the density at the lower limit, or the mass between two."""
    signs = np.empty((4, BLOCK))
    for turn in range(1 + header[FOLDS]):
        least, mirror = 0.0 if header[FOLDS] else -math.inf, 1.0 - 2.0 * turn
        if density:
            for i in range(rows):
                work[Y + i] = mirror * limits[0, i]
            _run(density, work, rows, results[turn])
            continue
        for end in range(2):
            finite, source, outward = 0, limits[end ^ turn], 2.0 * end - 1.0
            found, ends = results[turn + end], signs[3]
            for i in range(rows):
                ends[i] = mirror * max(source[i], least)
            for i in range(rows):
                finite += abs(ends[i]) < math.inf
                work[Y + i] = ends[i] if abs(ends[i]) < math.inf else 0.5
            if finite:
                _run(header[TAIL], work, rows, found)
            for i in range(rows):
                found[0, i] = work[OUT + i] if abs(ends[i]) < math.inf else -math.inf
            for i in range(rows):
                signs[end, i] = -outward * work[SIDE + i] if abs(ends[i]) < math.inf else -1.0
        for i in range(rows):
            signs[2, i] = 1.0 if signs[0, i] + signs[1, i] == -2.0 else 0.0
        _add(results[turn], results[turn + 1], signs, rows)
    if header[FOLDS]:
        for i in range(rows):
            signs[0, i], signs[1, i], signs[2, i] = 1.0, 1.0, 0.0
        _add(results[0], results[1], signs, rows)


@simd.strict
def _continuous(header: np.ndarray, work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log probability under the family, as if there were no hurdle."""
    results, known = np.empty((4, 1 + header[PARAMETERS] * gradients, BLOCK)), np.empty((4, BLOCK))
    for j in range(4):
        lanes.copy(known[j], 0, work, Y + j * BLOCK, rows)
    found = results[0]
    if header[DENSITY] < 0:
        for j in range(len(found)):
            for i in range(rows):
                found[j, i] = 0.0 if j else -math.inf
    else:
        _mass(header, header[DENSITY], work, rows, known[:2], results[:3])
    if header[IS_TRUNCATED]:
        _mass(header, header[DENSITY] * 0, work, rows, known[2:], results[1:])
        for j in range(len(found)):
            for i in range(rows):
                found[j, i] -= results[1, j, i]
    lanes.copy(work, Y, known[0], 0, rows)
    for j in range(len(found)):
        lanes.copy(work, FIRST + STEP * (j - 1) + SLOPE if j else OUT, found[j], 0, rows)


@simd.strict
def recorded(work: np.ndarray, rows: int, gradients: bool, context: int) -> None:
    """Give the log probability of what was recorded."""
    header = numba.carray(simd.at(context), HAS_HURDLE + 1, np.int64)
    if header[DENSITY] > 0 and not (header[FOLDS] or header[IS_TRUNCATED]):
        simd.call(header[DENSITY], simd.address(work), rows, np.int64(gradients), 0)
    else:
        _continuous(header, work, rows, gradients)
    if not header[HAS_HURDLE]:
        return
    hurdle = FIRST + STEP * header[PARAMETERS]
    lanes.copy(work, _LOGIT, work, hurdle, rows)
    for i in range(rows):
        work[_SHARE + i] = 1.0
    # A row with a density can't be a zero. For another, weigh the odds of one against the family.
    for i in range(rows if header[DENSITY] <= 0 else 0):
        zero, own = work[_LOGIT + i] if work[lanes.HAS_ZERO + i] else -math.inf, work[OUT + i]
        small = simd.whole_exp(-abs(own - zero))
        work[_SHARE + i] = (1.0 if own > zero else small) / (1.0 + small)
        work[OUT + i] = max(own, zero) + simd.log(1.0 + small, small)
    for j in range(header[PARAMETERS] if gradients and header[DENSITY] <= 0 else 0):
        for i in range(rows):
            work[np.uint64(FIRST + STEP * j + SLOPE + i)] *= work[_SHARE + i]
    for i in range(rows):
        logit = work[_LOGIT + i]
        small = simd.exp(-abs(logit))
        work[OUT + i] -= max(logit, 0.0) + simd.log(1.0 + small, small)
        work[_LOGIT + i] = 1.0 - work[_SHARE + i] - (1.0 if logit > 0.0 else small) / (1.0 + small)
    lanes.copy(work, hurdle + SLOPE, work, _LOGIT, rows)
