"""Kernels of the Poisson, the negative binomial and the beta-binomial.

A count ``k`` stands for the stretch from ``k - 1/2`` to ``k + 1/2``, over which its probability is
spread evenly. So it is a rounded value, and has a continuous tail. A *mass* kernel takes the count
or its lower end, and leaves out of the log probability what depends on no parameter.
"""

from typing import Any

import numpy as np

from bambi_sas.distribution import tail_kernels
from bambi_sas.distribution.tail_kernels import INFINITE_SHAPE, LOG_FACTOR
from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.gamma import log_rising
from bambi_sas.native.lanes import OUT, SIDE, SLOPE, Y
from bambi_sas.native.tails import FRACTION

_MU, _PRECISION, _TRIALS = lanes.parameters(3)
_COUNT, _MEAN, _ALPHA, _TERM, _LEFT = lanes.SCRATCH[2:7]
# A beta's two shapes.
A, B = _MEAN, _ALPHA
# Beyond this log of a mean or a shape, products of six of them overflow.
_MOST_LOG = 100.0


@simd.inlined
def _tame(log_value: float) -> float:
    return simd.exp(min(max(log_value, -_MOST_LOG), _MOST_LOG))


@simd.inlined
def _count(work: np.ndarray, i: int) -> float:
    return max(np.ceil(work[Y + i]), 0.0)


@simd.strict
def poisson(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log mass, from ``log(mu)``."""
    for i in range(rows):
        count, mean = _count(work, i), simd.exp(work[_MU + i])
        work[OUT + i], work[_MU + SLOPE + i] = count * work[_MU + i] - mean, count - mean


@simd.inlined
def _negative_binomial(count: float, mean: float, alpha: float) -> tuple[float, float]:
    """Return the log mass but for ``count * log(mean)``, and its slope in ``log(alpha)``."""
    rising, slope, _ = log_rising(alpha, count)
    ratio = mean / alpha
    log_ratio, total = simd.log(1.0 + ratio, ratio), alpha + mean
    log_p = rising - count * simd.log(total, total - 1.0) - alpha * log_ratio
    return log_p, alpha * (slope - log_ratio + (mean - count) / total)


@simd.strict
def negative_binomial(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log mass, from ``log(mu)`` and ``log(alpha)``."""
    for i in range(rows):
        work[_MEAN + i], work[_ALPHA + i] = _tame(work[_MU + i]), _tame(work[_PRECISION + i])
    for i in range(rows):
        count, mean, alpha = _count(work, i), work[_MEAN + i], work[_ALPHA + i]
        log_p, work[_PRECISION + SLOPE + i] = _negative_binomial(count, mean, alpha)
        work[OUT + i] = log_p + count * min(work[_MU + i], _MOST_LOG)
        work[_MU + SLOPE + i] = alpha * (count - mean) / (alpha + mean)


@simd.strict
def beta_shapes(work: np.ndarray, rows: int) -> None:
    """Fill ``A`` and ``B`` with a beta's shapes, from ``logit(mu)`` and ``log(kappa)``."""
    for i in range(rows):
        odds = _tame(work[_MU + i])
        work[B + i] = _tame(work[_PRECISION + i]) / (1.0 + odds)
        work[A + i] = work[B + i] * odds


@simd.strict
def beta_binomial(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log mass, from ``logit(mu)``, ``log(kappa)`` and the trials."""
    beta_shapes(work, rows)
    for i in range(rows):
        work[OUT + i], work[_TERM + i], _ = log_rising(work[A + i], _count(work, i))
    for i in range(rows):
        rising, work[_LEFT + i], _ = log_rising(work[B + i], work[_TRIALS + i] - _count(work, i))
        work[OUT + i] += rising
    for i in range(rows):
        a, b, by_a, by_b = work[A + i], work[B + i], work[_TERM + i], work[_LEFT + i]
        rising, by_both, _ = log_rising(a + b, work[_TRIALS + i])
        work[OUT + i] -= rising
        work[_MU + SLOPE + i] = a * b / (a + b) * (by_a - by_b)
        work[_PRECISION + SLOPE + i] = a * (by_a - by_both) + b * (by_b - by_both)


@simd.inlined
def _own_part(work: np.ndarray, i: int) -> float:
    """Return the share of a row's count that lies on its ``SIDE`` of ``Y``."""
    return min(max(0.5 + work[SIDE + i] * (work[_COUNT + i] - work[Y + i]), 0.0), 1.0)


@simd.strict
def _unbounded(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    """Give a tail as a multiple of its count's mass: an incomplete beta function."""
    for i in range(rows):
        count, mean, alpha = work[_COUNT + i], work[_MEAN + i], work[_ALPHA + i]
        x = mean / (alpha + mean)
        if chooses_side:
            is_above = alpha * (count + 1.0 - mean) > mean - alpha
            work[SIDE + i] = 1.0 if is_above and work[Y + i] > 0.0 else -1.0
        # Nothing lies below zero, so any shape will do that settles at once.
        is_above, is_empty = work[SIDE + i] > 0.0, count == 0.0
        a = count + 1.0 if is_above or is_empty else count
        tails.pose(work, i, a, alpha, x, alpha * (a - mean) / (alpha + mean), not is_above)
        work[_TERM + i] = x * (count + alpha) if is_above else count
        work[LOG_FACTOR + i] -= log_rising(1.0, count)[0]
    tails.continue_fraction(work, rows)
    for i in range(rows):
        beyond = work[_TERM + i] * work[FRACTION + i] if work[_TERM + i] > 0.0 else 0.0
        work[FRACTION + i] = _own_part(work, i) + beyond


@simd.inlined
def _nearest(y: float) -> float:
    return min(max(np.ceil(y - 0.5), 0.0), 1e15)


@simd.strict
def _poisson_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        work[_COUNT + i], work[_MEAN + i] = _nearest(work[Y + i]), _tame(work[_MU + i])
        work[LOG_FACTOR + i] = work[_COUNT + i] * min(work[_MU + i], _MOST_LOG) - work[_MEAN + i]
        work[_ALPHA + i] = INFINITE_SHAPE
    _unbounded(work, rows, chooses_side)


@simd.strict
def _negative_binomial_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    for i in range(rows):
        work[_MEAN + i], work[_ALPHA + i] = _tame(work[_MU + i]), _tame(work[_PRECISION + i])
    for i in range(rows):
        work[_COUNT + i] = count = _nearest(work[Y + i])
        log_p = _negative_binomial(count, work[_MEAN + i], work[_ALPHA + i])[0]
        work[LOG_FACTOR + i] = log_p + count * min(work[_MU + i], _MOST_LOG)
    _unbounded(work, rows, chooses_side)


@simd.strict
def _beta_binomial_fraction(work: np.ndarray, rows: int, chooses_side: bool) -> None:
    """Give a tail as a multiple of its count's mass, by adding up the ratios of neighbours."""
    beta_shapes(work, rows)
    for i in range(rows):
        trials, a, b = work[_TRIALS + i], work[A + i], work[B + i]
        work[_COUNT + i] = count = min(_nearest(work[Y + i]), trials)
        if chooses_side:
            work[SIDE + i] = 1.0 if work[Y + i] * (a + b) > trials * a else -1.0
        work[FRACTION + i], work[_TERM + i] = _own_part(work, i), 1.0
        # An upper tail is the lower one of the failures.
        is_above = work[SIDE + i] > 0.0
        work[A + i], work[B + i] = (b, a) if is_above else (a, b)
        work[_COUNT + i] = trials - count if is_above else count
        work[_LEFT + i], work[LOG_FACTOR + i] = trials - work[_COUNT + i], 0.0
    for shape, count_lane in ((A, _COUNT), (B, _LEFT)):
        for i in range(rows):
            own = work[np.uint64(count_lane + i)]
            rising = log_rising(work[np.uint64(shape + i)], own)[0]
            work[LOG_FACTOR + i] += rising - log_rising(1.0, own)[0]
    for i in range(rows):
        trials, kappa = work[_TRIALS + i], work[A + i] + work[B + i]
        work[LOG_FACTOR + i] -= log_rising(kappa, trials)[0] - log_rising(1.0, trials)[0]
    unsettled = 1
    while unsettled:
        unsettled = 0
        for i in range(rows):
            count, left, term = work[_COUNT + i], work[_LEFT + i], work[_TERM + i]
            ratio = count * (left + work[B + i]) / ((left + 1.0) * (count - 1.0 + work[A + i]))
            term = term * ratio if (count > 0.0) & (term > 1e-100) else 0.0
            work[FRACTION + i] += term
            work[_COUNT + i], work[_LEFT + i], work[_TERM + i] = count - 1.0, left + 1.0, term
            unsettled += term > 1e-16 * work[FRACTION + i]


_AT, _MASS, _CENTRE, _LINEAR, _SQUARE, _MOST = lanes.parameters(6)
_MOST_STEPS = 400


@simd.strict
def walk(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the value that has ``Y`` more probability below it than a count's upper end has.

    It takes that count and its mass, the three numbers of Ord's system, and the greatest count.
    The result is NaN if it lies too many counts away.
    """
    for _ in range(_MOST_STEPS):
        unsettled = 0
        for i in range(rows):
            need, count, mass = work[Y + i], work[_AT + i], work[_MASS + i]
            goes_up = (need > 0.0) & (count < work[_MOST + i])
            goes_down = (need + mass < 0.0) & (count > 0.0)
            k, b, c = count - 1.0 if goes_down else count, work[_LINEAR + i], work[_SQUARE + i]
            later, earlier = (
                k * (b - 1.0 + c * k) + work[_CENTRE + i],
                (k + 1.0) * (b + c * (k + 1.0)),
            )
            new = mass * (later if goes_up else earlier) / (earlier if goes_up else later)
            work[Y + i] = need - new if goes_up else need + mass if goes_down else need
            work[_MASS + i], work[_AT + i] = new if goes_up | goes_down else mass, k + goes_up
            unsettled += goes_up | goes_down
        if not unsettled:
            break
    for i in range(rows):
        share = work[Y + i] / work[_MASS + i]
        work[OUT + i] = work[_AT + i] + 0.5 + share if -1.0 <= share < 0.0 else np.nan


def _tail(mass: Any, fraction: Any, count: int) -> Any:
    """Return the tail kernel of a family with ``count`` parameters to learn."""
    general = tail_kernels.by_differences(fraction, count)

    @simd.strict
    def tail(work: np.ndarray, rows: int, gradients: bool) -> None:
        others = 0
        for i in range(rows):
            others += work[Y + i] != 0.5
        if others or not gradients:
            general(work, rows, gradients)
            return
        # A hurdle cuts every row above zero, where the lower tail is one mass.
        for i in range(rows):
            work[Y + i], work[SIDE + i] = 0.0, -1.0
        mass(work, rows, gradients)
        for i in range(rows):
            work[Y + i] = 0.5

    # Compiled code is cached by name.
    tail.__name__ = f"{mass.__name__}_tail"
    return tail


poisson_tail = _tail(poisson, _poisson_fraction, 1)
negative_binomial_tail = _tail(negative_binomial, _negative_binomial_fraction, 2)
beta_binomial_tail = _tail(beta_binomial, _beta_binomial_fraction, 2)
