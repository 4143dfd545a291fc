"""Kernels of the Box-Cox normal and t, whose parameters are ``log_mu, log_sigma, nu, log_tau``.

``z = ((y / mu)**nu - 1) / (nu * sigma)`` is standard, but is cut off on one side at a depth of
``1 / (sigma * |nu|)``, where ``y`` reaches zero or infinity.
"""

import math
from typing import Any

import numpy as np

from bambi_sas.distribution import student_kernel
from bambi_sas.distribution.student_kernel import D_Z, Z
from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.lanes import OUT, SIDE, SLOPE, Y
from bambi_sas.native.tails import D_NU, DEPTH, HALF_LOG_2PI, LOG_TAIL, RATE, TAIL

_LOG_MU, _LOG_SIGMA, _POWER, _LOG_TAU = lanes.parameters(4)
_D_LOG_MU, _D_LOG_SIGMA, _D_POWER, _D_LOG_TAU = (lane + SLOPE for lane in lanes.parameters(4))
# The log of y and of y / mu; z's slopes in that and in nu; the cut's log tail and its slopes.
_LOG_Y, _RATIO, _BY_RATIO, _BY_POWER, _LOG_CUT, _CUT_BY_SIGMA, _CUT_BY_TAU = lanes.SCRATCH[:7]
# The log of the probability that the cut leaves, and the odds of what it takes.
_LOG_KEPT, _ODDS = lanes.SCRATCH[7:9]


@simd.strict
def _standard_normal(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        z = work[Z + i]
        work[OUT + i], work[D_Z + i], work[D_NU + i] = -0.5 * z * z - HALF_LOG_2PI, -z, 0.0


@simd.strict
def _transform(work: np.ndarray, rows: int) -> None:
    """Find ``Z`` and its slopes, and the ``DEPTH`` of the cut."""
    for i in range(rows):
        work[_LOG_Y + i] = simd.whole_log(work[Y + i])
    for i in range(rows):
        work[_RATIO + i] = ratio = work[_LOG_Y + i] - work[_LOG_MU + i]
        work[DEPTH + i] = simd.exp(-work[_LOG_SIGMA + i])
        work[_BY_RATIO + i] = simd.exp(work[_POWER + i] * ratio)
    for i in range(rows):
        ratio, precision, grown = work[_RATIO + i], work[DEPTH + i], work[_BY_RATIO + i]
        q = work[_POWER + i] * ratio
        # (exp(q) - 1) / q and its slope, by their series where the division would lose them.
        bend = 1 / 2 + q * (1 / 3 + q * (1 / 8 + q * (1 / 30 + q * (1 / 144 + q * (1 / 840)))))
        inverse = 1.0 / q
        mean = grown - q * bend if abs(q) < 0.02 else (grown - 1.0) * inverse
        bend = bend if abs(q) < 0.02 else (grown - mean) * inverse
        work[Z + i], work[_BY_RATIO + i] = ratio * mean * precision, grown * precision
        work[_BY_POWER + i] = ratio * ratio * bend * precision
        work[DEPTH + i] = min(precision / abs(work[_POWER + i]), 1e100)


@simd.strict
def _keep_cut(work: np.ndarray, rows: int) -> None:
    for i in range(rows):
        work[TAIL + i] = cut = simd.whole_exp(work[LOG_TAIL + i])
        work[_LOG_CUT + i], work[_CUT_BY_TAU + i] = work[LOG_TAIL + i], work[D_NU + i]
        work[_CUT_BY_SIGMA + i] = work[RATE + i] * work[DEPTH + i]
        work[_ODDS + i] = cut / (1.0 - cut)


def _kernels(standard: Any, standard_tail: Any, rough_tail: Any, has_tau: bool) -> tuple[Any, Any]:
    """Return the density and tail kernels for one standard distribution."""

    @simd.strict
    def prepare(work: np.ndarray, rows: int, gradients: bool, is_tail: bool) -> None:
        if has_tau:
            tails.degrees(work, rows, _LOG_TAU)
        _transform(work, rows)
        if gradients or is_tail:
            standard_tail(work, rows, gradients)
            _keep_cut(work, rows)
        else:
            # A density needs only what the cut leaves, however small the cut.
            rough_tail(work, rows)
        for i in range(rows):
            # The square of a far smaller cut would underflow, which is slow.
            cut = 0.0 if work[TAIL + i] < 1e-50 else work[TAIL + i]
            work[_LOG_KEPT + i] = simd.log(1.0 - cut, -cut)

    @simd.inlined
    def slopes(work: np.ndarray, i: int, by_z: float, by_cut: float, by_tau: float) -> None:
        by_sigma = by_cut * work[_CUT_BY_SIGMA + i] if by_cut != 0.0 else 0.0
        by_power = by_sigma / work[_POWER + i] if work[_POWER + i] != 0.0 else 0.0
        work[_D_LOG_MU + i] = -by_z * work[_BY_RATIO + i]
        work[_D_LOG_SIGMA + i] = by_sigma - by_z * work[Z + i]
        work[_D_POWER + i] = by_power + by_z * work[_BY_POWER + i]
        if has_tau:
            work[_D_LOG_TAU + i] = by_tau + by_cut * work[_CUT_BY_TAU + i]

    @simd.strict
    def density(work: np.ndarray, rows: int, gradients: bool) -> None:
        prepare(work, rows, gradients, False)
        standard(work, rows, gradients)
        for i in range(rows):
            stretch = work[_POWER + i] * work[_RATIO + i] - work[_LOG_Y + i] - work[_LOG_SIGMA + i]
            log_p = work[OUT + i] + stretch - work[_LOG_KEPT + i]
            work[OUT + i] = log_p if abs(work[_LOG_Y + i]) < math.inf else -math.inf
        for i in range(rows * gradients):
            slopes(work, i, work[D_Z + i], work[_ODDS + i], work[D_NU + i])
            work[_D_LOG_MU + i] -= work[_POWER + i]
            work[_D_LOG_SIGMA + i] -= 1.0
            work[_D_POWER + i] += work[_RATIO + i]

    @simd.strict
    def tail(work: np.ndarray, rows: int, gradients: bool) -> None:
        prepare(work, rows, gradients, True)
        for i in range(rows):
            work[DEPTH + i] = abs(work[Z + i])
            work[SIDE + i] = math.copysign(1.0, work[_RATIO + i])
        standard_tail(work, rows, gradients)
        for i in range(rows):
            # Close to the cut, the distance to it is known better than either depth.
            near = work[RATE + i] * work[_BY_RATIO + i] / abs(work[_POWER + i])
            gap = near if near < 1e-7 else work[LOG_TAIL + i] - work[_LOG_CUT + i]
            share = -simd.expm1(-gap) if work[SIDE + i] * work[_POWER + i] < 0.0 else 1.0
            log_p = work[LOG_TAIL + i] + simd.whole_log(share) - work[_LOG_KEPT + i]
            work[OUT + i] = log_p if abs(work[_LOG_Y + i]) < math.inf else -math.inf
            if gradients:
                by_z, by_cut = -work[RATE + i] * work[SIDE + i] / share, (share - 1.0) / share
                slopes(work, i, by_z, by_cut + work[_ODDS + i], work[D_NU + i] / share)

    # Compiled code is cached by name.
    density.__name__, tail.__name__ = f"density_{has_tau}", f"tail_{has_tau}"
    return density, tail


box_cox_normal, box_cox_normal_tail = _kernels(
    _standard_normal, tails.normal, tails.normal_rough, has_tau=False
)
box_cox_t, box_cox_t_tail = _kernels(
    student_kernel.standard, tails.student, tails.student_rough, has_tau=True
)
