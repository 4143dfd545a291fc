"""Kernels of the sinh-arcsinh and the normal. ``native.lanes`` says what a kernel is.

A *density* kernel gives the log density. A *tail* kernel gives the log probability beyond ``Y``,
on the ``SIDE`` where that is small: 1 above and -1 below. A *score* kernel gives its normal score.
"""

import math

import numba
import numpy as np

from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.lanes import BLOCK, OUT, SAME_SHAPE, SIDE, SLOPE, Y
from bambi_sas.native.tails import DEPTH, HALF_LOG_2PI, LOG_TAIL, RATE

MU, LOG_SIGMA, EPS, LOG_DELTA = lanes.parameters(4)
D_MU, D_LOG_SIGMA, D_EPS, D_LOG_DELTA = (lane + SLOPE for lane in lanes.parameters(4))
# Scores and quantiles are asked for many times over, so their caller takes the exponentials once.
NARROWNESS, DELTA = LOG_SIGMA, LOG_DELTA
_PRECISION, _DELTA, _U, _ROOT, _STRETCHED, _EXP_W = lanes.SCRATCH[:6]

# Beyond this angle sinh(angle) ** 2 overflows.
MAX_ANGLE = 355.0
# The trapezoid rule in asinh(z), which suits the expectation of most functions of a normal z.
_SPACING = 0.2
ANGLES = np.arange(-14, 16) * _SPACING
ANGLE_WEIGHTS = _SPACING * np.cosh(ANGLES) * np.exp(-0.5 * np.sinh(ANGLES) ** 2 - HALF_LOG_2PI)
# Between bounds it takes Gauss and Legendre's.
_LEGENDRE, _HIGH = np.polynomial.legendre.leggauss(32), lanes.parameters(5)[4]


@simd.inlined
def _root(u: float) -> float:
    return abs(u) if abs(u) > 1e150 else math.sqrt(1.0 + u * u)


@simd.inlined
def _arcsinh(u: float, root: float) -> float:
    excess = abs(u) + abs(u) * (abs(u) / (1.0 + root))
    return math.copysign(simd.log(1.0 + excess, excess), u)


@simd.strict
def _angle(work: np.ndarray, rows: int) -> None:
    """Find ``exp(w)``, where ``sinh(w)`` is the normal score, and the steps on the way to it."""
    # Short loops, so that the processor can overlap the long chains of neighbouring rows.
    for i in range(0 if work[SAME_SHAPE] else rows):
        work[_PRECISION + i] = simd.exp(-work[LOG_SIGMA + i] - work[LOG_DELTA + i])
        work[_DELTA + i] = simd.exp(work[LOG_DELTA + i])
    for i in range(rows):
        work[_U + i] = (work[Y + i] - work[MU + i]) * work[_PRECISION + i]
        work[_ROOT + i] = _root(work[_U + i])
    for i in range(rows):
        work[_STRETCHED + i] = _arcsinh(work[_U + i], work[_ROOT + i])
    for i in range(rows):
        work[_EXP_W + i] = simd.exp(work[EPS + i] + work[_DELTA + i] * work[_STRETCHED + i])


@simd.strict
def sinh_arcsinh(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log density. A row that overflows gets ``-inf`` and zero gradients."""
    _angle(work, rows)
    for i in range(rows):
        u, delta, exp_w = work[_U + i], work[_DELTA + i], work[_EXP_W + i]
        turn = delta * work[_STRETCHED + i]
        reciprocal, flatness = 1.0 / exp_w, 1.0 / work[_ROOT + i]
        z, cosh_w = 0.5 * (exp_w - reciprocal), 0.5 * (exp_w + reciprocal)
        slope = cosh_w * flatness
        log_p = simd.log(slope, slope - 1.0) - 0.5 * z * z - work[LOG_SIGMA + i] - HALF_LOG_2PI
        # Each comparison is false for NaN too.
        in_range = (
            (abs(u) < 1e300)
            & (abs(work[EPS + i] + turn) <= MAX_ANGLE)
            & (abs(work[LOG_SIGMA + i] + work[LOG_DELTA + i]) < simd.MAX_EXPONENT)
            & (abs(work[LOG_DELTA + i]) < 600.0)
        )
        work[OUT + i] = log_p if in_range else -math.inf
        if gradients:
            d_w = -z * z * (z / cosh_w)
            d_u = (d_w * delta - u * flatness) * flatness
            work[D_MU + i] = -d_u * work[_PRECISION + i] if in_range else 0.0
            work[D_LOG_SIGMA + i] = -d_u * u - 1.0 if in_range else 0.0
            work[D_EPS + i] = d_w if in_range else 0.0
            work[D_LOG_DELTA + i] = d_w * turn - d_u * u if in_range else 0.0


@simd.strict
def sinh_arcsinh_score(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the normal score, from ``mu``, ``1 / (sigma * delta)``, ``eps`` and ``delta``."""
    for i in range(rows):
        work[_U + i] = u = (work[Y + i] - work[MU + i]) * work[NARROWNESS + i]
        # A score needs no relative precision near zero, which would cost a division.
        work[_ROOT + i] = abs(u) + _root(u)
    for i in range(rows):
        grown = work[_ROOT + i]
        work[_STRETCHED + i] = math.copysign(simd.log(grown, grown - 1.0), work[_U + i])
    for i in range(rows):
        u, z = work[_U + i], simd.sinh(work[EPS + i] + work[DELTA + i] * work[_STRETCHED + i])
        work[OUT + i] = z if abs(u) < 1e300 else u * math.inf


@simd.strict
def sinh_arcsinh_lone_score(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the normal score, from ``mu``, ``log(sigma)``, ``eps`` and ``delta``."""
    for i in range(rows):
        work[NARROWNESS + i] = simd.whole_exp(-work[LOG_SIGMA + i]) / work[DELTA + i]
    sinh_arcsinh_score(work, rows, gradients)


@simd.inlined
def _score_slopes(work: np.ndarray, i: int, d_w: float) -> None:
    """Fill in a row's gradients, given that in the ``w`` of `_angle`."""
    u, delta, d_stretched = work[_U + i], work[_DELTA + i], d_w / work[_ROOT + i]
    work[D_MU + i] = -d_stretched * work[_PRECISION + i] * delta
    work[D_LOG_SIGMA + i] = -d_stretched * delta * u
    work[D_EPS + i] = d_w
    work[D_LOG_DELTA + i] = delta * (d_w * work[_STRETCHED + i] - d_stretched * u)


@simd.strict
def sinh_arcsinh_sloped_score(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the normal score, from the parameters that the density takes."""
    _angle(work, rows)
    for i in range(rows):
        exp_w = work[_EXP_W + i]
        work[OUT + i] = 0.5 * (exp_w - 1.0 / exp_w)
        if gradients:
            _score_slopes(work, i, exp_w - work[OUT + i])


@simd.strict
def sinh_arcsinh_tail(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log of the smaller tail."""
    _angle(work, rows)
    for i in range(rows):
        u, exp_w = work[_U + i], work[_EXP_W + i]
        z = 0.5 * (exp_w - 1.0 / exp_w) if abs(u) < 1e300 else u * math.inf
        work[DEPTH + i], work[SIDE + i] = abs(z), math.copysign(1.0, z)
    tails.normal(work, rows, gradients)
    for i in range(rows):
        work[OUT + i] = work[LOG_TAIL + i]
        if gradients:
            _score_slopes(work, i, -work[SIDE + i] * work[RATE + i] * _root(work[DEPTH + i]))


@simd.strict
def sinh_arcsinh_quantile(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the value whose normal score is ``sinh(Y)``, from what `sinh_arcsinh_score` takes."""
    for i in range(rows):
        turn = (work[Y + i] - work[EPS + i]) / work[DELTA + i]
        sinh = simd.sinh(turn) if abs(turn) < simd.MAX_EXPONENT else turn * math.inf
        work[OUT + i] = work[MU + i] + sinh / work[NARROWNESS + i]


@simd.strict
def sinh_arcsinh_growth(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give ``log E[exp(Y * x)]``, or infinity where the rule's nodes end too soon."""
    for i in range(rows):
        reciprocal = simd.exp(-work[LOG_DELTA + i])
        work[_PRECISION + i] = 0.5 * work[Y + i] * simd.exp(work[LOG_SIGMA + i]) / reciprocal
        # The nodes are evenly spaced, so both halves of each sinh follow by multiplying.
        work[_U + i] = simd.exp((ANGLES[0] - work[EPS + i]) * reciprocal)
        work[_DELTA + i] = simd.exp(_SPACING * reciprocal)
        work[_ROOT + i], work[_STRETCHED + i] = 1.0 / work[_U + i], 1.0 / work[_DELTA + i]
        work[OUT + i] = 0.0
    for weight in ANGLE_WEIGHTS:
        for i in range(rows):
            rising, falling = work[_U + i], work[_ROOT + i]
            work[_EXP_W + i] = weight * simd.exp(work[_PRECISION + i] * (rising - falling))
            work[OUT + i] += work[_EXP_W + i]
            work[_U + i] = rising * work[_DELTA + i]
            work[_ROOT + i] = falling * work[_STRETCHED + i]
    for i in range(rows):
        found = work[Y + i] * work[MU + i] + simd.whole_log(work[OUT + i])
        work[OUT + i] = found if work[_EXP_W + i] <= 1e-6 * work[OUT + i] else math.inf


@simd.strict
def sinh_arcsinh_between(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the mean and, as ``SIDE``, the mean square between two angles: ``Y`` and a fifth."""
    for i in range(rows):
        work[_DELTA + i], work[_ROOT + i] = simd.exp(-work[LOG_DELTA + i]), 0.0
        work[OUT + i] = work[SIDE + i] = 0.0
    for node in range(len(_LEGENDRE[0])):
        for i in range(rows):
            angle = work[Y + i] + (work[_HIGH + i] - work[Y + i]) * (0.5 + 0.5 * _LEGENDRE[0][node])
            work[_U + i], work[_EXP_W + i] = (
                (angle - work[EPS + i]) * work[_DELTA + i],
                simd.exp(angle),
            )
        for i in range(rows):
            cosh = 0.5 * (work[_EXP_W + i] + 1.0 / work[_EXP_W + i])
            work[_EXP_W + i] = _LEGENDRE[1][node] * cosh * simd.exp(-0.5 * cosh * cosh)
        for i in range(rows):
            u, weight = simd.sinh(work[_U + i]), work[_EXP_W + i]
            work[_ROOT + i] += weight
            work[OUT + i] += weight * u
            work[SIDE + i] += weight * u * u
    for i in range(rows):
        mu, scale = work[MU + i], simd.exp(work[LOG_SIGMA + i] + work[LOG_DELTA + i])
        shift = scale * work[OUT + i] / work[_ROOT + i]
        work[SIDE + i] = mu * (mu + 2.0 * shift) + scale * scale * work[SIDE + i] / work[_ROOT + i]
        work[OUT + i] = mu + shift


@simd.strict
def normal(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log density for ``eps = 0, delta = 1``, which needs a fifth of the arithmetic."""
    for i in range(rows):
        precision = simd.exp(-work[LOG_SIGMA + i])
        z = (work[Y + i] - work[MU + i]) * precision
        in_range = abs(work[LOG_SIGMA + i]) < simd.MAX_EXPONENT
        work[OUT + i] = -0.5 * z * z - work[LOG_SIGMA + i] - HALF_LOG_2PI if in_range else -math.inf
        work[D_MU + i] = z * precision
        work[D_LOG_SIGMA + i] = z * z - 1.0


@simd.strict
def normal_score(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the normal score."""
    for i in range(rows):
        precision = simd.exp(-work[LOG_SIGMA + i])
        work[OUT + i] = z = (work[Y + i] - work[MU + i]) * precision
        work[D_MU + i], work[D_LOG_SIGMA + i] = -precision, -z


@simd.strict
def standardise(work: np.ndarray, rows: int) -> None:
    """Give ``Y``'s ``SIDE`` of ``mu``, and its ``DEPTH`` in units of ``sigma``."""
    for i in range(rows):
        work[_PRECISION + i] = simd.exp(-work[LOG_SIGMA + i])
        z = (work[Y + i] - work[MU + i]) * work[_PRECISION + i]
        work[DEPTH + i], work[SIDE + i] = abs(z), math.copysign(1.0, z)


@simd.strict
def unstandardise(work: np.ndarray, rows: int) -> None:
    """Give the standard tail as ``OUT``, with its gradients in ``mu`` and ``log(sigma)``."""
    for i in range(rows):
        work[OUT + i] = work[LOG_TAIL + i]
        work[D_MU + i] = work[RATE + i] * work[SIDE + i] * work[_PRECISION + i]
        work[D_LOG_SIGMA + i] = work[RATE + i] * work[DEPTH + i]


@simd.strict
def normal_tail(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log of the smaller tail."""
    standardise(work, rows)
    tails.normal(work, rows, gradients)
    unstandardise(work, rows)


@numba.njit(error_model="numpy", no_cfunc_wrapper=True)
def density_and_gradients(
    y: np.ndarray, mu: np.ndarray, log_sigma: np.ndarray, eps: np.ndarray, log_delta: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the log density and its gradient in each parameter, for vectors of one length."""
    size = len(y)
    work = lanes.buffer(4)
    out = (np.empty(size), np.empty(size), np.empty(size), np.empty(size), np.empty(size))
    for start in range(0, size, BLOCK):
        rows = min(BLOCK, size - start)
        lanes.copy(work, Y, y, start, rows)
        lanes.copy(work, MU, mu, start, rows)
        lanes.copy(work, LOG_SIGMA, log_sigma, start, rows)
        lanes.copy(work, EPS, eps, start, rows)
        lanes.copy(work, LOG_DELTA, log_delta, start, rows)
        sinh_arcsinh(work, rows, size > 0)
        for index, lane in enumerate((OUT, D_MU, D_LOG_SIGMA, D_EPS, D_LOG_DELTA)):
            lanes.copy(out[index], start, work, lane, rows)
    return out
