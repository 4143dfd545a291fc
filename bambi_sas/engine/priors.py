"""The packed priors: from the sampler's position to the model's variables, and back to a gradient.

A pooled coefficient is in units of its approximate posterior SD, as in `Shrinkage`.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_sas.design.packed import GAMMA, HALF_STUDENT, LAPLACE, NORMAL, PARTIAL, POOLED, STUDENT
from bambi_sas.native import simd


class Priors(NamedTuple):
    """Each element's form and numbers, as in ``design.packed``.

    Attributes
    ----------
    source : ndarray
        A pooled element's log SD.
    exponentiated : ndarray
        The elements whose value is the exponential of their position.
    """

    form: np.ndarray
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    source: np.ndarray
    exponentiated: np.ndarray


@simd.strict
def forward(position: np.ndarray, values: np.ndarray, priors: Priors) -> None:
    """Fill in the values, but for those of correlated effects."""
    source, tau = -1, 1.0
    for j in range(len(position)):
        values[j] = position[j]
        if priors.form[j] == POOLED:
            if priors.source[j] != source:
                source = priors.source[j]
                tau = math.exp(position[source])
            values[j] = priors.a[j] + position[j] * tau / math.sqrt(1.0 + priors.c[j] * tau * tau)
    for j in priors.exponentiated:
        values[j] = math.exp(position[j])


@simd.strict
def linearise(
    position: np.ndarray, origin: np.ndarray, unit: np.ndarray, stretch: np.ndarray, priors: Priors
) -> None:
    """Write each value as ``origin + unit * position``; ``stretch`` is a unit's slope in log SD."""
    source, tau = -1, 1.0
    for j in range(len(position)):
        origin[j], unit[j], stretch[j] = 0.0, 1.0, 0.0
        if priors.form[j] == POOLED:
            if priors.source[j] != source:
                source = priors.source[j]
                tau = math.exp(position[source])
            precision = 1.0 / (1.0 + priors.c[j] * tau * tau)
            origin[j], unit[j] = priors.a[j], tau * math.sqrt(precision)
            stretch[j] = unit[j] * precision


@simd.strict
def backward(position: np.ndarray, gradient: np.ndarray, priors: Priors) -> float:
    """Turn a gradient in the values into the whole gradient, and return the log prior density."""
    for j in priors.exponentiated:
        gradient[j] *= math.exp(position[j])
    total, product, source, tau, by_source = 0.0, 1.0, 0, math.exp(position[0]), 0.0
    for j in range(len(position)):
        form, p, a, b, c = priors.form[j], position[j], priors.a[j], priors.b[j], priors.c[j]
        if form == POOLED:
            if priors.source[j] != source:
                gradient[source] += by_source
                source, by_source = priors.source[j], 0.0
                tau = math.exp(position[source])
            precision = 1.0 / (1.0 + c * tau * tau)
            slope = gradient[j] * tau * math.sqrt(precision)
            total -= 0.5 * p * p * precision
            gradient[j] = slope - p * precision
            by_source += slope * p * precision + (1.0 - precision) * (p * p * precision - 1.0)
            # One logarithm serves many elements.
            product *= precision
            if product < 1e-150:
                total, product = total + 0.5 * math.log(product), 1.0
        elif form == NORMAL:
            total -= 0.5 * ((p - a) / b) ** 2
            gradient[j] -= (p - a) / b / b
        elif form in (STUDENT, HALF_STUDENT):
            value = p if form == STUDENT else math.exp(p)
            z = (value - a) / b
            slope = -(c + 1.0) * z / ((c + z * z) * b)
            total += (0.0 if form == STUDENT else p) - 0.5 * (c + 1.0) * math.log1p(z * z / c)
            gradient[j] += slope if form == STUDENT else 1.0 + slope * value
        elif form == GAMMA:
            term = b * math.exp(c * p)
            total += a * p - term
            gradient[j] += a - c * term
        elif form == LAPLACE:
            total -= abs(p - a) / b
            gradient[j] -= math.copysign(1.0 / b, p - a)
        elif form == PARTIAL:
            total -= 2.0 * a * math.log(math.cosh(p))
            gradient[j] -= 2.0 * a * math.tanh(p)
    gradient[source] += by_source
    return total + 0.5 * math.log(product)
