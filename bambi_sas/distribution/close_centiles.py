"""Predictive centiles of a sinh-arcsinh whose draws lie close together, with their intervals.

Each draw's CDF is a Taylor series about that draw's own centile, so the mean CDF costs no more
logarithms or exponentials, and Newton's method inverts it. It works through one row at a time, in
the processor's cache: three times as fast as `MixtureLaw.quantile`, which takes the other cases.

Truncation and a hurdle make each draw's CDF a linear function of the plain one. That weights the
mean, and moves each draw's own centile, which a second series follows.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.distribution.composed import TruncatedLaw
from bambi_sas.distribution.laws import Law, SinhArcsinhLaw
from bambi_sas.native import compiler, lanes, order, simd
from bambi_sas.native.compiler import READ
from bambi_sas.native.tails import HALF_LOG_2PI

# The error allowed in a centile's normal score.
_TOLERANCE = 1e-6
# And in that of a limit that has been moved.
_LIMIT_TOLERANCE = 3e-5
# With a larger posterior SD of log(sigma), few rows would meet it.
_MOST_SPREAD = 0.045


@simd.inlined
def _angle_change(e: float, t: float) -> float:
    """Return the change in an asinh whose tanh is ``t``, given ``e``, the change to first order."""
    return e * (1.0 + e * (e * (t * t / 2 - 1 / 6 + e * t * (3 / 8 - t * t * (5 / 8))) - t / 2))


@simd.summing
def _newton_step(x: float, z: float, work: np.ndarray) -> tuple[float, float, float]:
    """Return the mean CDF at ``x`` less that at ``z``, its slope, and a bound on the first's error.

    All are in units of the normal density at ``z``.
    """
    own, narrowness, tanh, delta = work[0], work[1], work[2], work[3]
    weights = work[6]
    root, excess, slope, sixth = math.sqrt(1.0 + z * z), 0.0, 0.0, 0.0
    third, fourth = (z * z - 1.0) / 6.0, z * (3.0 - z * z) / 24.0
    for i in range(len(own)):
        e, t = (x - own[i]) * narrowness[i], tanh[i]
        # The changes in the angle, in the normal score that is its sinh, and in the probability.
        w = delta[i] * _angle_change(e, t)
        d = w * (root + w * (z / 2 + w * (root / 6 + w * (z / 24))))
        excess += weights[i] * d * (1.0 + d * (d * (third + d * fourth) - z / 2))
        steepness = weights[i] * delta[i] * narrowness[i]
        slope += steepness * (1.0 - t * e) * (root + z * w) * (1.0 - z * d)
        sixth += max(e * e, d * d) ** 3
    return excess / len(own), slope / len(own), (1.0 + z**4) / 30 * (sixth / len(own)) ** (5 / 6)


@simd.summing
def _move(z: float, wanted: float, base: np.ndarray, work: np.ndarray, reach: float) -> bool:
    """Give each draw's value whose probability is ``wanted``; say whether the series is sound.

    That probability is ``base`` plus the draw's weight times the plain law's. The series must hold
    to ``reach`` SDs.
    """
    own, narrowness, tanh, power, weights = work[0], work[1], work[2], work[4], work[6]
    moved, below = work[7], 0.5 * math.erfc(-z / math.sqrt(2))
    rate, root = math.exp(0.5 * z * z + HALF_LOG_2PI), 1.0 / math.sqrt(1.0 + z * z)
    third, fourth = (1.0 + 2.0 * z * z) / 6, z * (7.0 + 6.0 * z * z) / 24
    squares, wild = 0.0, 0
    for i in range(len(own)):
        shared = 1.0 / (weights[i] * narrowness[i])
        # The changes in the probability, over the density; and in the angle that gives the value.
        u = ((wanted - base[i]) * shared * narrowness[i] - below) * rate
        w = u * (1.0 + u * (z / 2 + u * (third + u * fourth)))
        w = power[i] * _angle_change(w * root, z * root)
        step = w * (1.0 + w * w / 6 + tanh[i] * w * (0.5 + w * w / 24))
        moved[i] = own[i] + step * shared * weights[i]
        squares += u * u + w * w / 4
        wild += not (abs(u) * (1.0 + abs(z)) < 0.7) & (abs(w) < 0.7)
    error = (1.0 + z * z) ** 2 / 5 * (reach * math.sqrt(squares / len(own))) ** 5
    return not wild and error < _LIMIT_TOLERANCE


@compiler.callable_from_python(
    f"void({', '.join([READ] * 7)}, f8[::1], int64[::1], f8[::1], f8[:, :, :, ::1])"
)
@simd.strict
def _centiles(
    mu: np.ndarray,
    log_sigma: np.ndarray,
    eps: np.ndarray,
    log_delta: np.ndarray,
    base: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    shares: np.ndarray,
    ranks: np.ndarray,
    rank_scores: np.ndarray,
    out: np.ndarray,
) -> None:
    size = mu.shape[1]
    work, kept = np.ones((8, size)), np.empty(size + 1)
    reach = np.abs(rank_scores).max()
    own, narrowness, tanh, delta, power, width = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
    )
    for row in range(len(out)):
        # A parameter with no formula has one row.
        centre, skew = mu[row % len(mu)], eps[row % len(eps)]
        scale, tails = log_sigma[row % len(log_sigma)], log_delta[row % len(log_delta)]
        for i in range(size if row < len(log_delta) else 0):
            delta[i] = simd.exp(tails[i])
            power[i] = 1.0 / delta[i]
        for i in range(size):
            width[i] = simd.exp(scale[i]) * delta[i]
        if len(base):
            lanes.copy(work[6], 0, weights[row], 0, size)
        for j, z in enumerate(scores[row]):
            out[row, j] = math.nan
            if not math.isfinite(z):
                continue
            angle = math.asinh(z)
            for i in range(size):
                tanh[i] = simd.exp((angle - skew[i]) * power[i])
            for i in range(size):
                rising, square = tanh[i], tanh[i] * tanh[i]
                shared = 1.0 / (rising * (square + 1.0) * width[i])
                tanh[i] = (square - 1.0) * rising * width[i] * shared
                own[i] = centre[i] + 0.5 * (square * square - 1.0) * width[i] ** 2 * shared
                narrowness[i] = 2.0 * square * shared
            if len(base) and not _move(z, shares[j], base[row], work, reach):
                continue
            values = work[7] if len(base) else own
            x = order.find_neighbours(values, ranks, rank_scores, kept, out[row, j, 1:])
            for _ in range(3):
                excess, slope, error = _newton_step(x, z, work)
                x -= excess / slope
                if not error < 30 * _TOLERANCE:
                    break
                if abs(excess) * error**0.4 < _TOLERANCE:
                    out[row, j, 0] = x
                    break


def may_suit(law: Law) -> bool:
    """Say whether it is a sinh-arcsinh of rows by draws, and a glance finds those close."""
    if isinstance(law, TruncatedLaw):
        return law.shares is not None and may_suit(law.parameters[0])
    if not isinstance(law, SinhArcsinhLaw):
        return False
    is_whole = all(np.ndim(x) == 2 and np.shape(x)[1] > 32 for x in law.parameters)
    return is_whole and bool(law.parameters[1][:, :32].std(axis=1).mean() < _MOST_SPREAD)


def centiles(
    law: Law, shape: Any, scores: np.ndarray, ranks: np.ndarray, zero: Any = None
) -> np.ndarray:
    """Return, as (rows, centiles, 1 + ranks, 2), each centile and then its `order.neighbours`.

    ``zero`` is the chance of a value below all of the law's. A centile is NaN where the draws are
    too far apart, or where some draw makes it that value.
    """
    shares, plain = special.ndtr(scores), np.tile(scores, (shape[0], 1))
    base = weights = np.empty((0, 0))
    if zero is not None or isinstance(law, TruncatedLaw):
        between, below, zero = 1.0, 0.0, np.zeros((1, 1)) if zero is None else zero
        if isinstance(law, TruncatedLaw) and law.shares:
            law, (between, below, _) = law.parameters[0], law.shares
        weights = np.broadcast_to((1 - zero) / between, shape)
        base = zero - weights * below
        plain = special.ndtri((shares - base.mean(1)[:, None]) / weights.mean(1)[:, None])
        plain = np.where((zero.max(1)[:, None] < shares) & (np.abs(scores) < 5), plain, np.nan)
    out = np.empty((shape[0], len(scores), 1 + len(ranks), 2))
    arrays = (np.ascontiguousarray(x, float) for x in (*law.parameters, base, weights, plain))
    _centiles(*arrays, shares, ranks, special.ndtri((ranks + 1) / (shape[1] + 1)), out)
    return out
