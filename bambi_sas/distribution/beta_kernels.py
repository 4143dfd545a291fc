"""Kernels of the beta's density, and of the beta with zeros and ones (Ospina and Ferrari 2012).

The second has the logits of ``zoi``, the chance of either, and ``coi``, the ones' share of that.
"""

import math

import numpy as np

from bambi_sas.distribution.count_kernels import A, B, beta_shapes
from bambi_sas.distribution.tail_kernels import beta_tail
from bambi_sas.native import lanes, simd
from bambi_sas.native.gamma import log_rising
from bambi_sas.native.lanes import OUT, SIDE, SLOPE, Y

_MU, _KAPPA, _ZOI, _COI = lanes.parameters(4)
_BY_A, _BY_B, _END = lanes.SCRATCH[5:8]


@simd.inlined
def _log_gamma(x: float) -> tuple[float, float]:
    value, _, slope = log_rising(1.0, x)
    return value - simd.log(x, x - 1.0), slope - 1.0 / x


@simd.strict
def beta(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log density, from ``logit(mu)`` and ``log(kappa)``."""
    beta_shapes(work, rows)
    for i in range(rows):
        work[OUT + i] = 0.0
    for shape, slope_lane, side in ((A, _BY_A, 1.0), (B, _BY_B, -1.0)):
        for i in range(rows):
            own, y = work[np.uint64(shape + i)], work[Y + i] if side > 0 else 1.0 - work[Y + i]
            log_y, (value, slope) = simd.whole_log(y), _log_gamma(own)
            work[OUT + i] += (own - 1.0) * log_y - value
            work[np.uint64(slope_lane + i)] = log_y - slope
    for i in range(rows):
        a, b, by_a, by_b = work[A + i], work[B + i], work[_BY_A + i], work[_BY_B + i]
        value, slope = _log_gamma(a + b)
        work[OUT + i] += value
        work[_MU + SLOPE + i] = a * b / (a + b) * (by_a - by_b)
        work[_KAPPA + SLOPE + i] = a * (by_a + slope) + b * (by_b + slope)


@simd.inlined
def _log_expit(x: float) -> tuple[float, float]:
    """Return the log of the inverse logit, and its slope."""
    log_total, slope = simd.log_add(-x, 0.0)
    return -log_total, slope


@simd.strict
def _add_end(work: np.ndarray, rows: int) -> None:
    """Weight the beta's result, and add the mass at the end that ``SIDE`` names, if any."""
    for i in range(rows):
        log_end, by_zoi = _log_expit(work[_ZOI + i])
        log_side, by_coi = _log_expit(work[SIDE + i] * work[_COI + i])
        work[_END + i] = log_end + log_side if work[SIDE + i] else -math.inf
        work[OUT + i] += log_end - work[_ZOI + i]
        work[_ZOI + SLOPE + i], work[_COI + SLOPE + i] = by_zoi, work[SIDE + i] * by_coi
    for i in range(rows):
        work[OUT + i], share = simd.log_add(work[OUT + i], work[_END + i])
        work[_ZOI + SLOPE + i] -= share
        work[_COI + SLOPE + i] *= 1.0 - share
        work[_MU + SLOPE + i] = share * work[_MU + SLOPE + i] if share > 0.0 else 0.0
        work[_KAPPA + SLOPE + i] = share * work[_KAPPA + SLOPE + i] if share > 0.0 else 0.0


@simd.strict
def inflated_beta(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log density or, at or beyond 0 and 1, the log mass."""
    beta(work, rows, gradients)
    for i in range(rows):
        work[SIDE + i] = -1.0 if work[Y + i] <= 0.0 else 1.0 if work[Y + i] >= 1.0 else 0.0
        work[OUT + i] = -math.inf if work[SIDE + i] else work[OUT + i]
    _add_end(work, rows)


@simd.strict
def inflated_beta_tail(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log of a tail, with the mass at its end, for a ``Y`` from 0 to 1."""
    beta_tail(work, rows, gradients)
    _add_end(work, rows)
