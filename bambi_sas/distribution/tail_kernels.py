"""Tail kernels of the gamma, beta, Laplace, Wald and ex-Gaussian, and the last one's density.

The first two are the incomplete beta function: a gamma is a beta whose second shape is infinite.
The last two are two normal tails. Parameters are on their links, and gradients are differences.
"""

import math
from typing import Any

import numpy as np

from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.lanes import OUT, SIDE, SLOPE, Y
from bambi_sas.native.tails import FRACTION, HALF_LOG_2PI, NUDGE

_MU, _PRECISION, _LOG_NU = lanes.parameters(3)
_LOG_SIGMA = _PRECISION
# A tail is exp(LOG_FACTOR) * FRACTION. The last lane holds a parameter before its nudge.
LOG_FACTOR, _BEFORE = lanes.SCRATCH[:2]
INFINITE_SHAPE = 1e20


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
        work[LOG_FACTOR + i] = a * (simd.whole_log(ratio) + (1.0 - ratio)) + _log_peak(a)
        gap = a * (1.0 - ratio)
        if chooses_side:
            work[SIDE + i] = 1.0 if gap < -1.0 else -1.0
        tails.pose(work, i, a, INFINITE_SHAPE, a * ratio / INFINITE_SHAPE, gap, work[SIDE + i] > 0)
    tails.continue_fraction(work, rows)


@simd.strict
def _beta_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        odds, kappa = simd.exp(work[_MU + i]), simd.exp(work[_PRECISION + i])
        y, rest = min(max(work[Y + i], 0.0), 1.0), 1.0 / (1.0 + odds)
        a, b = kappa * odds * rest, kappa * rest
        powers = a * simd.whole_log(y / (odds * rest)) + b * simd.whole_log((1.0 - y) / rest)
        work[LOG_FACTOR + i] = powers + _log_peak(a) + _log_peak(b) - _log_peak(kappa)
        gap = a * (1.0 - y) - b * y
        if chooses_side:
            work[SIDE + i] = 1.0 if gap < 2.0 * y - 1.0 else -1.0
        tails.pose(work, i, a, b, y, gap, work[SIDE + i] > 0)
    tails.continue_fraction(work, rows)


@simd.strict
def _wald_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        y = min(max(work[Y + i], 1e-200), 1e100)
        ratio, root = y * simd.exp(-work[_MU + i]), math.sqrt(simd.exp(work[_PRECISION + i]) / y)
        side = (1.0 if ratio > 1.0 else -1.0) if chooses_side else work[SIDE + i]
        near, far = min(side * root * (ratio - 1.0), 1e120), min(root * (ratio + 1.0), 1e120)
        first = tails.mills(near)
        work[FRACTION + i] = max(first - side * tails.mills(far), 1e-15 * first)
        work[SIDE + i], work[LOG_FACTOR + i] = (
            side,
            -0.5 * near * near if work[Y + i] > 0.0 else -math.inf,
        )


@simd.strict
def _exgaussian_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        z = min(max((work[Y + i] - work[_MU + i]) * simd.exp(-work[_LOG_SIGMA + i]), -1e100), 1e100)
        ratio = simd.exp(work[_LOG_SIGMA + i] - work[_LOG_NU + i])
        side = (1.0 if z > 0.0 else -1.0) if chooses_side else work[SIDE + i]
        first, gap = tails.mills(side * z), min(abs(ratio - z), 1e120)
        second, small = tails.mills(gap), simd.whole_exp(-0.5 * gap * gap)
        # Beyond `ratio`, the exponential's tail is the larger, and so is the one to factor out.
        is_beyond = z > ratio
        within = max(first + side * second, 1e-15 * first)
        work[FRACTION + i] = 1.0 + (first - second) * small if is_beyond else within
        work[LOG_FACTOR + i] = ratio * (0.5 * ratio - z) if is_beyond else -0.5 * z * z
        work[SIDE + i] = side


@simd.strict
def exgaussian(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the ex-Gaussian's log density."""
    for i in range(rows):
        precision = simd.exp(-work[_LOG_SIGMA + i])
        z = (work[Y + i] - work[_MU + i]) * precision
        ratio = simd.exp(work[_LOG_SIGMA + i] - work[_LOG_NU + i])
        gap = ratio - z
        mills, small = tails.mills(min(abs(gap), 1e120)), simd.whole_exp(-0.5 * gap * gap)
        work[FRACTION + i] = tail = mills if gap > 0.0 else 1.0 - mills * small
        work[OUT + i] = -0.5 * z * z if gap > 0.0 else ratio * (0.5 * ratio - z)
        hazard = math.exp(-HALF_LOG_2PI) * (1.0 if gap > 0.0 else small) / tail
        work[_MU + SLOPE + i] = (ratio - hazard) * precision
        work[_LOG_SIGMA + SLOPE + i] = z * (ratio - hazard) + ratio * (gap - hazard)
        work[_LOG_NU + SLOPE + i] = -1.0 - ratio * (gap - hazard)
    for i in range(rows):
        work[OUT + i] += simd.whole_log(work[FRACTION + i]) - work[_LOG_NU + i]


@simd.strict
def laplace_tail(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give an asymmetric Laplace's tail, from its plain mode, scale and kappa. It has no slopes."""
    for i in range(rows):
        u, kappa = (work[Y + i] - work[_MU + i]) / work[_PRECISION + i], work[_LOG_NU + i]
        # The mode's other side is the same with kappa turned over.
        ratio = kappa if u > 0.0 else 1.0 / kappa
        work[SIDE + i] = 1.0 if u > 0.0 else -1.0
        work[OUT + i] = -abs(u) * ratio - simd.log(1.0 + ratio * ratio, ratio * ratio)


def by_differences(fraction: Any, count: int) -> Any:
    """Return the tail kernel of a family with ``count`` parameters, given its ``fraction``."""
    parameters = lanes.parameters(count)

    @simd.strict
    def log_tail(work: np.ndarray, rows: int, lane: int) -> None:
        fraction(work, rows, lane == OUT)
        for i in range(rows):
            y, found = work[Y + i], work[LOG_FACTOR + i] + simd.whole_log(work[FRACTION + i])
            work[np.uint64(lane + i)] = found if abs(y) < math.inf else -abs(y)

    @simd.strict
    def tail(work: np.ndarray, rows: int, gradients: bool) -> None:
        log_tail(work, rows, np.int64(OUT))
        for lane in parameters:
            if gradients:
                lanes.copy(work, _BEFORE, work, lane, rows)
                # A location on the data's own scale moves in units of its sigma.
                for i in range(rows):
                    unit = simd.exp(work[_LOG_SIGMA + i]) if count == 3 and lane == _MU else 1.0
                    work[lane + i] += NUDGE * unit
                log_tail(work, rows, lane + SLOPE)
                for i in range(rows):
                    step = work[lane + i] - work[_BEFORE + i]
                    work[lane + SLOPE + i] = (work[lane + SLOPE + i] - work[OUT + i]) / step
                lanes.copy(work, lane, work, _BEFORE, rows)

    # Compiled code is cached by name.
    tail.__name__ = f"tail{fraction.__name__}"
    return tail


gamma_tail, beta_tail = by_differences(_gamma_fraction, 2), by_differences(_beta_fraction, 2)
wald_tail, exgaussian_tail = (
    by_differences(_wald_fraction, 2),
    by_differences(_exgaussian_fraction, 3),
)
