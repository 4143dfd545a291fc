"""The mean normal probability of each row's scores, as a score, without a tail for each of them.

Posterior draws of a score lie close together, so the mean of their normal CDF is a Taylor series
in their central moments: a Gram-Charlier expansion.
"""

import math
from typing import Any

import numpy as np

from bambi_sas.native import compiler, simd, tails

_ORDER = 12
# The last terms of the series must be below this share of the probability.
_TOLERANCE = 1e-10


@simd.summing
def _moments(z: np.ndarray, out: np.ndarray) -> float:
    """Return the mean, and fill in the moments about it from the second to the twelfth."""
    mean = 0.0
    for i in range(len(z)):
        mean += z[i]
    mean /= len(z)
    m2 = m3 = m4 = m5 = m6 = m7 = m8 = m9 = m10 = m11 = m12 = 0.0
    for i in range(len(z)):
        d = z[i] - mean
        d2 = d * d
        d3, d4 = d2 * d, d2 * d2
        d6 = d3 * d3
        m2, m3, m4, m5, m6, m7 = m2 + d2, m3 + d3, m4 + d4, m5 + d4 * d, m6 + d6, m7 + d6 * d
        m8, m9, m10 = m8 + d4 * d4, m9 + d6 * d3, m10 + d6 * d4
        m11, m12 = m11 + d6 * d4 * d, m12 + d6 * d6
    for k, total in enumerate((m2, m3, m4, m5, m6, m7, m8, m9, m10, m11, m12)):
        out[2 + k] = total / len(z)
    return mean


@simd.summing
def _mean_tail(z: np.ndarray, side: float) -> float:
    total = 0.0
    for i in range(len(z)):
        small = tails.mills(min(abs(z[i]), 1e100)) * simd.whole_exp(-0.5 * z[i] * z[i])
        total += small if side * z[i] > 0.0 else 1.0 - small
    return total / len(z)


@compiler.callable_from_python(f"void({compiler.READ}, f8[:, ::1])")
@simd.inlined
def _log_tails(z: np.ndarray, out: np.ndarray) -> None:
    """Give the log of each row's mean tail away from zero, and that tail's side."""
    moments = np.empty(_ORDER + 1)
    for row in range(len(z)):
        mean = _moments(z[row], moments)
        side, depth = math.copysign(1.0, mean), abs(mean)
        # Scores that lie close together follow Taylor's series, in Hermite polynomials.
        ratio, last, hermite, factor = tails.mills(min(depth, 1e100)), 1.0, mean, -side * 0.5
        change = 0.0
        for k in range(2, _ORDER + 1):
            change -= factor * hermite * moments[k]
            last, hermite, factor = hermite, mean * hermite - (k - 1) * last, -factor / (k + 1)
        ratio += change * math.exp(-tails.HALF_LOG_2PI)
        if moments[_ORDER] * (depth + 2.5) ** _ORDER * abs(factor) < _TOLERANCE:
            out[0, row] = math.log(ratio) - 0.5 * depth * depth
        else:
            tail = _mean_tail(z[row], side)
            out[0, row] = math.log(tail) if 1e-280 < tail < 0.99 else math.nan
        out[1, row] = side


def log_tails(z: np.ndarray) -> np.ndarray:
    """Return the log of one mean tail over the last axis, and its side; NaN where it is extreme."""
    rows = np.ascontiguousarray(z, float).reshape(-1, z.shape[-1])
    out = np.empty((2, len(rows)))
    _log_tails(rows, out)
    return out.reshape(2, *z.shape[:-1], 1)


@compiler.callable_from_python(f"void({compiler.READ}, {compiler.READ}, f8[:, ::1], f8[:, ::1])")
@simd.summing
def _slopes(own: np.ndarray, scores: np.ndarray, given: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(own)):
        z, x, pooled = given[0, row], given[1, row], given[2, row]
        total = squares = 0.0
        for i in range(own.shape[1]):
            score = scores[row, i]
            chord = (score - z) / (x - own[row, i])
            weight = simd.exp(0.5 * (pooled - score) * (pooled + score))
            total += chord * weight if 0.0 < chord < math.inf else 0.0
            squares += (score - z) * (score - z)
        out[0, row], out[1, row] = total / own.shape[1], squares / own.shape[1]


def slopes(
    z: Any, own: np.ndarray, x: np.ndarray, scores: np.ndarray, pooled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope at ``x`` of the ``pooled`` score, and its typical relative error.

    Each draw's score is ``z`` at its ``own`` value and ``scores`` at ``x``, which gives a chord.
    """
    size, out = own.shape[-1], np.empty((2, pooled.size))
    rows = (np.ascontiguousarray(values, float).reshape(-1, size) for values in (own, scores))
    _slopes(*rows, np.array([0 * pooled + z, x, pooled]).reshape(3, -1), out)
    # Chords are too steep as often as too flat, so the error is of the second order.
    return out[0].reshape(pooled.shape), out[1].reshape(pooled.shape) / 25
