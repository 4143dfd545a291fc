"""Special functions of whole arrays, several times faster than SciPy's."""

import math
from typing import Any

import numpy as np

from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.lanes import FIRST, OUT, SIDE, Y
from bambi_sas.native.tails import DEPTH, LOG_TAIL, RATE

_RATIO, (_, _BELOW, _ABOVE) = lanes.SCRATCH[0], lanes.parameters(3)


@simd.strict
def _exp(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        work[OUT + i] = simd.whole_exp(work[Y + i] - work[FIRST + i])


@simd.strict
def _log1p(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        x = work[Y + i] * work[FIRST + i]
        work[OUT + i] = simd.log(1.0 + x, x) if x > -1.0 else math.nan


@simd.strict
def _log_difference(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        work[OUT + i] = -simd.expm1(work[FIRST + i] - work[Y + i])
    # Scores that differ in their last bit may have their probabilities the wrong way round.
    for i in range(rows):
        work[OUT + i] = work[Y + i] + simd.whole_log(work[OUT + i])


@simd.strict
def _both_tails(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        work[OUT + i] = tails.mills(min(abs(work[Y + i]), 1e100))
    for i in range(rows):
        z = work[Y + i]
        small = work[OUT + i] * simd.whole_exp(-0.5 * z * z)
        work[OUT + i] = small if z < 0.0 else 1.0 - small
        work[SIDE + i] = 1.0 - small if z < 0.0 else small


@simd.strict
def _cdf_of_tail(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        tail = simd.whole_exp(work[Y + i])
        work[OUT + i] = 1.0 - tail if work[FIRST + i] > 0.0 else tail


@simd.strict
def _log_cdf(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        work[DEPTH + i] = abs(work[Y + i])
    tails.normal(work, rows, gradients)
    for i in range(rows):
        small = simd.whole_exp(work[LOG_TAIL + i])
        work[OUT + i] = simd.log(1.0 - small, -small) if work[Y + i] > 0.0 else work[LOG_TAIL + i]


@simd.strict
def score_kernel(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the normal score below which lies the probability ``exp(Y)``."""
    for i in range(rows):
        rest = simd.whole_log(-simd.expm1(work[Y + i]))
        work[OUT + i] = rest if work[Y + i] > -math.log(2) else work[Y + i]
    # Abramowitz and Stegun's 26.2.23, then one step of Householder's method of the third order.
    for i in range(rows):
        r = math.sqrt(-2.0 * work[OUT + i])
        above = 2.515517 + r * (0.802853 + r * 0.010328)
        depth = r - above / (1.0 + r * (1.432788 + r * (0.189269 + r * 0.001308)))
        work[DEPTH + i] = max(depth, 0.0) if r < 1e8 else r
    tails.normal(work, rows, gradients)
    for i in range(rows):
        z, rate = work[DEPTH + i], work[RATE + i]
        step, bend = (work[LOG_TAIL + i] - work[OUT + i]) / rate, rate - z
        twist = bend * bend + rate * bend - 1.0
        step *= (1.0 + 0.5 * bend * step) / (1.0 + step * (bend + twist * step / 6.0))
        depth = z + step if z < 1e8 else z
        work[OUT + i] = depth if work[Y + i] > -math.log(2) else -depth


@simd.strict
def _rescaled(work: np.ndarray, rows: int, gradients: bool) -> None:
    for i in range(rows):
        work[_RATIO + i] = tails.mills(min(abs(work[Y + i]), 1e100)) * work[FIRST + i]
    for i in range(rows):
        z, own = work[Y + i], work[_RATIO + i]
        small = own * simd.whole_exp(-0.5 * z * z)
        below = work[_BELOW + i] + (small if z < 0.0 else work[FIRST + i] - small)
        above = work[_ABOVE + i] + (work[FIRST + i] - small if z < 0.0 else small)
        least, added = (below, work[_BELOW + i]) if below < above else (above, work[_ABOVE + i])
        # A tail with nothing added may underflow; one with all taken away leaves rounding error.
        is_own = (added == 0.0) & ((below < above) == (z < 0.0))
        work[_RATIO + i] = own if is_own else 0.0 if least < -1e-14 * added else least
        work[Y + i], work[SIDE + i] = (
            -0.5 * z * z if is_own else 0.0,
            1.0 if below < above else -1.0,
        )
    for i in range(rows):
        work[Y + i] += simd.whole_log(work[_RATIO + i])
    score_kernel(work, rows, gradients)
    for i in range(rows):
        work[OUT + i] *= work[SIDE + i]


def rescaled(z: Any, factor: Any, below: Any, above: Any) -> np.ndarray:
    """Return the normal score whose tails are ``factor`` times those of ``z``, plus so much."""
    return lanes.apply(_rescaled, (z, factor, below, above))


def exp(x: Any, less: Any = 0.0) -> np.ndarray:
    """Return ``exp(x - less)``."""
    return lanes.apply(_exp, (x, less))


def log1p_product(x: Any, factor: Any) -> np.ndarray:
    """Return ``log(1 + x * factor)``."""
    return lanes.apply(_log1p, (x, factor))


def both_tails(z: Any) -> np.ndarray:
    """Return the standard normal probabilities below and above ``z``, stacked."""
    return lanes.apply(_both_tails, (z,), outputs=2)


def cdf(z: Any) -> np.ndarray:
    """Return the standard normal probability below ``z``."""
    return lanes.apply(_both_tails, (z,))


def cdf_of_tail(log_tail: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return the probability below a point, from the log of its lower or upper tail."""
    return lanes.apply(_cdf_of_tail, (log_tail, side))


def log_cdf(z: Any) -> np.ndarray:
    """Return the log of the standard normal probability below ``z``."""
    return lanes.apply(_log_cdf, (z,))


def score_of_log(log_below: Any) -> np.ndarray:
    """Invert `log_cdf`."""
    return lanes.apply(score_kernel, (log_below,))


def score_of_tails(log_below: np.ndarray, log_above: np.ndarray) -> np.ndarray:
    """Return the normal score for two tails' log probabilities, trusting the smaller."""
    depth = score_of_log(np.minimum(log_below, log_above))
    return np.where(log_below < log_above, depth, -depth)


def log_mass(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the log of the standard normal probability between two scores."""
    # Most laws are cut at only one end.
    for near, far in ((-low, high), (high, -low)):
        if np.size(far) < np.size(near) and np.all(far == math.inf):
            return log_cdf(near)
    flip = low > 0
    outer, inner = log_cdf(np.where(flip, -low, high)), log_cdf(np.where(flip, -high, low))
    return np.where(low >= high, -math.inf, lanes.apply(_log_difference, (outer, inner)))


def log_add(a: Any, b: Any) -> np.ndarray:
    """Return ``log(exp(a) + exp(b))``."""
    larger = np.maximum(a, b)
    return np.where(np.isinf(larger), larger, larger + log1p_product(exp(-np.abs(a - b)), 1.0))


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Reduce the last axis."""
    peak = np.nan_to_num(values.max(axis=-1, keepdims=True), neginf=0.0)
    return np.log(exp(values, peak).mean(axis=-1)) + peak[..., 0]
