"""Predictive centiles of a sinh-arcsinh whose draws lie close together, with their intervals.

Each draw's CDF is a Taylor series about that draw's own centile, so the mean CDF costs no more
logarithms or exponentials, and Newton's method inverts it. It works through one row at a time, in
the processor's cache: three times as fast as `MixtureLaw.quantile`, which takes the other cases.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.distribution.laws import Law, SinhArcsinhLaw
from bambi_sas.native import compiler, order, simd
from bambi_sas.native.compiler import READ

# The error allowed in a centile's normal score.
_TOLERANCE = 1e-6
# With a larger posterior SD of log(sigma), few rows would meet it.
_MOST_SPREAD = 0.045


@simd.summing
def _newton_step(x: float, z: float, work: np.ndarray) -> tuple[float, float, float]:
    """Return the mean CDF at ``x`` less that at ``z``, its slope, and a bound on the first's error.

    All are in units of the normal density at ``z``.
    """
    own, narrowness, tanh, delta = work[0], work[1], work[2], work[3]
    root, excess, slope, sixth = math.sqrt(1.0 + z * z), 0.0, 0.0, 0.0
    third, fourth = (z * z - 1.0) / 6.0, z * (3.0 - z * z) / 24.0
    for i in range(len(own)):
        e, t = (x - own[i]) * narrowness[i], tanh[i]
        # The changes in the angle, in the normal score that is its sinh, and in the probability.
        w = e * (t * t / 2 - 1 / 6 + e * t * (3 / 8 - t * t * (5 / 8)))
        w = delta[i] * e * (1.0 + e * (w - t / 2))
        d = w * (root + w * (z / 2 + w * (root / 6 + w * (z / 24))))
        excess += d * (1.0 + d * (d * (third + d * fourth) - z / 2))
        slope += delta[i] * narrowness[i] * (1.0 - t * e) * (root + z * w) * (1.0 - z * d)
        sixth += max(e * e, d * d) ** 3
    return excess / len(own), slope / len(own), (1.0 + z**4) / 30 * (sixth / len(own)) ** (5 / 6)


@compiler.callable_from_python(
    f"void({READ}, {READ}, {READ}, {READ}, f8[::1], int64[::1], f8[::1], f8[:, :, :, ::1])"
)
@simd.strict
def _centiles(
    mu: np.ndarray,
    log_sigma: np.ndarray,
    eps: np.ndarray,
    log_delta: np.ndarray,
    scores: np.ndarray,
    ranks: np.ndarray,
    rank_scores: np.ndarray,
    out: np.ndarray,
) -> None:
    size = mu.shape[1]
    work, kept = np.empty((6, size)), np.empty(size + 1)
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
        for j, z in enumerate(scores):
            angle = math.asinh(z)
            for i in range(size):
                tanh[i] = simd.exp((angle - skew[i]) * power[i])
            for i in range(size):
                rising, square = tanh[i], tanh[i] * tanh[i]
                shared = 1.0 / (rising * (square + 1.0) * width[i])
                tanh[i] = (square - 1.0) * rising * width[i] * shared
                own[i] = centre[i] + 0.5 * (square * square - 1.0) * width[i] ** 2 * shared
                narrowness[i] = 2.0 * square * shared
            x = order.find_neighbours(own, ranks, rank_scores, kept, out[row, j, 1:])
            out[row, j, 0] = math.nan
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
    if not isinstance(law, SinhArcsinhLaw):
        return False
    is_whole = all(np.ndim(x) == 2 and np.shape(x)[1] > 32 for x in law.parameters)
    return is_whole and bool(law.parameters[1][:, :32].std(axis=1).mean() < _MOST_SPREAD)


def centiles(law: Law, shape: Any, scores: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return, as (rows, centiles, 1 + ranks, 2), each centile and then its `order.neighbours`.

    A centile is NaN where the draws are too far apart.
    """
    out = np.empty((shape[0], len(scores), 1 + len(ranks), 2))
    arrays = (np.ascontiguousarray(values, float) for values in law.parameters)
    _centiles(*arrays, np.array(scores), ranks, special.ndtri((ranks + 1) / (shape[1] + 1)), out)
    return out
