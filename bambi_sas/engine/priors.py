"""The priors of single elements, and of pooled ones, as transforms.

A pooled coefficient, whose prior is ``Normal(mean, tau)``, is sampled in units of its approximate
posterior SD, ``tau / sqrt(1 + information * tau**2)``. That is the partially non-centred form of
Papaspiliopoulos, Roberts and Sköld (2007): it has no funnel whether the data say much or little.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_sas.design.packed import GAMMA, HALF_STUDENT, LAPLACE, NORMAL, PARTIAL, STUDENT
from bambi_sas.engine.transforms import Transform
from bambi_sas.native import simd


class Singles(NamedTuple):
    """The elements whose priors depend on no other.

    Attributes
    ----------
    elements, forms, a, b, c : ndarray, shape (singles,)
        Where each lies; and its prior, as ``design.packed`` gives it.
    exponentiated : ndarray
        The coefficients that are positive, and so are sampled by their logarithms.
    """

    elements: np.ndarray
    forms: np.ndarray
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    exponentiated: np.ndarray

    @property
    def transform(self) -> Transform:
        """It, as a step."""
        return Transform.of(_exponentiate, _add_priors, self)


@simd.strict
def _exponentiate(before: np.ndarray, after: np.ndarray, singles: Singles) -> None:
    for j in singles.exponentiated:
        after[j] = math.exp(before[j])


@simd.strict
def _add_priors(
    before: np.ndarray, after: np.ndarray, gradient: np.ndarray, singles: Singles
) -> float:
    for j in singles.exponentiated:
        gradient[j] *= after[j]
    total = 0.0
    for k, j in enumerate(singles.elements):
        log_p, slope = _log_prior(
            singles.forms[k], before[j], singles.a[k], singles.b[k], singles.c[k]
        )
        total += log_p
        gradient[j] += slope
    return total


@simd.inlined
def _log_prior(form: int, p: float, a: float, b: float, c: float) -> tuple[float, float]:
    """Return a log density at the position ``p``, up to a constant, and its slope."""
    if form == NORMAL:
        return -0.5 * ((p - a) / b) ** 2, -(p - a) / b / b
    if form in (STUDENT, HALF_STUDENT):
        value = p if form == STUDENT else math.exp(p)
        z = (value - a) / b
        log_p, slope = -0.5 * (c + 1.0) * math.log1p(z * z / c), -(c + 1.0) * z / ((c + z * z) * b)
        return (log_p, slope) if form == STUDENT else (log_p + p, slope * value + 1.0)
    if form == GAMMA:
        term = b * math.exp(c * p)
        return a * p - term, a - c * term
    if form == LAPLACE:
        return -abs(p - a) / b, -math.copysign(1.0 / b, p - a)
    if form == PARTIAL:
        return -2.0 * a * math.log(math.cosh(p)), -2.0 * a * math.tanh(p)
    return math.nan, math.nan


class Pools(NamedTuple):
    """The elements whose SD is learnt.

    Attributes
    ----------
    runs : ndarray, shape (pools, 4)
        Where each pool's log SD lies; and the start, stop and step of its elements.
    means, information : ndarray, shape (size,)
        By element of the position.
    """

    runs: np.ndarray
    means: np.ndarray
    information: np.ndarray

    @property
    def transform(self) -> Transform:
        """It, as a step."""
        return Transform.of(_scale, _back_through_scale, self)


@simd.inlined
def shrinkage(tau: float, information: float) -> float:
    """Return the posterior variance as a share of the prior's."""
    return 1.0 / (1.0 + information * tau * tau)


@simd.strict
def _scale(before: np.ndarray, after: np.ndarray, pools: Pools) -> None:
    for log_sd, start, stop, step in pools.runs:
        tau = math.exp(before[log_sd])
        for n in range(len(range(start, stop, step))):
            j = np.uint64(start + n * step)
            unit = tau * math.sqrt(shrinkage(tau, pools.information[j]))
            after[j] = pools.means[j] + before[j] * unit


@simd.summing
def _back_through_scale(
    before: np.ndarray, _: np.ndarray, gradient: np.ndarray, pools: Pools
) -> float:
    total = 0.0
    for log_sd, start, stop, step in pools.runs:
        tau, grad_log_sd = math.exp(before[log_sd]), 0.0
        # Unsigned positions let it vectorise.
        for n in range(len(range(start, stop, step))):
            j = np.uint64(start + n * step)
            # The prior of z is normal, with this precision.
            z, precision = before[j], shrinkage(tau, pools.information[j])
            slope, square = gradient[j] * tau * math.sqrt(precision), z * z * precision
            total += 0.5 * (simd.whole_log(precision) - square)
            gradient[j] = slope - z * precision
            grad_log_sd += slope * z * precision + (1.0 - precision) * (square - 1.0)
        gradient[log_sd] += grad_log_sd
    return total
