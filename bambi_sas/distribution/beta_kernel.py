"""Tail kernels of the beta, in ``logit_mu, log_kappa``, and the gamma, in ``log_mu, log_alpha``.

Both are the incomplete beta function: a gamma is a beta whose second shape is infinite. Its
gradients in the shapes have no closed form, and are differences.
"""

import math
from typing import Any

import numpy as np

from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.lanes import OUT, SIDE, SLOPE, Y
from bambi_sas.native.tails import HALF_LOG_2PI, NUDGE

_MU, _PRECISION = lanes.parameters(2)
# The log of the factor before the continued fraction; and a parameter before its nudge.
_LOG_FACTOR, _BEFORE = lanes.SCRATCH[:2]
_INFINITE_SHAPE = 1e20


@simd.inlined
def _log_peak(a: float) -> float:
    """Return ``log(a**a * exp(-a) / gamma(a))``, by Stirling's series at ``a + 8``."""
    r, product = 1.0 / (a + 8.0), 1.0
    for step in range(8):
        product *= (a + step) * r
    s = r * r
    series = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s / 521))))
    shift = 8.0 - a * simd.log(1.0 + 8.0 / a, 8.0 / a)
    return shift + simd.whole_log(product / math.sqrt(r)) - HALF_LOG_2PI - r * series


@simd.strict
def _gamma_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        a, ratio = simd.exp(work[_PRECISION + i]), work[Y + i] * simd.exp(-work[_MU + i])
        ratio = min(max(ratio, 0.0), 1e100)
        work[_LOG_FACTOR + i] = a * (simd.whole_log(ratio) + (1.0 - ratio)) + _log_peak(a)
        gap = a * (1.0 - ratio)
        if chooses_side:
            work[SIDE + i] = 1.0 if gap < -1.0 else -1.0
        tails.pose(
            work, i, a, _INFINITE_SHAPE, a * ratio / _INFINITE_SHAPE, gap, work[SIDE + i] > 0
        )


@simd.strict
def _beta_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        odds, kappa = simd.exp(work[_MU + i]), simd.exp(work[_PRECISION + i])
        y, rest = min(max(work[Y + i], 0.0), 1.0), 1.0 / (1.0 + odds)
        a, b = kappa * odds * rest, kappa * rest
        powers = a * simd.whole_log(y / (odds * rest)) + b * simd.whole_log((1.0 - y) / rest)
        work[_LOG_FACTOR + i] = powers + _log_peak(a) + _log_peak(b) - _log_peak(kappa)
        gap = a * (1.0 - y) - b * y
        if chooses_side:
            work[SIDE + i] = 1.0 if gap < 2.0 * y - 1.0 else -1.0
        tails.pose(work, i, a, b, y, gap, work[SIDE + i] > 0)


def _kernel(pose_fraction: Any) -> Any:
    """Return the kernel that gives the log of the tail whose fraction converges faster."""

    @simd.strict
    def log_tail(work: np.ndarray, rows: int, lane: int) -> None:
        pose_fraction(work, rows, lane == OUT)
        tails.continue_fraction(work, rows)
        for i in range(rows):
            found = work[_LOG_FACTOR + i] + simd.whole_log(work[tails.FRACTION + i])
            work[np.uint64(lane + i)] = found if work[Y + i] < math.inf else -work[Y + i]

    @simd.strict
    def tail(work: np.ndarray, rows: int, gradients: bool) -> None:
        log_tail(work, rows, np.int64(OUT))
        for lane in (_MU, _PRECISION):
            if gradients:
                lanes.copy(work, _BEFORE, work, lane, rows)
                work[lane : lane + rows] += NUDGE
                log_tail(work, rows, lane + SLOPE)
                lanes.copy(work, lane, work, _BEFORE, rows)
                for i in range(rows):
                    work[lane + SLOPE + i] = (work[lane + SLOPE + i] - work[OUT + i]) / NUDGE

    # Compiled code is cached by name.
    tail.__name__ = f"tail{pose_fraction.__name__}"
    return tail


gamma_tail, beta_tail = _kernel(_gamma_fraction), _kernel(_beta_fraction)
