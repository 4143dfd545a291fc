"""Graphs of the log probability above a value (``side`` 1) or below it (-1), inside the support.

PyMC takes most upper tails as one less the lower, which loses all below 1e-16.
"""

from typing import Any

import pytensor.tensor as pt

from bambi_sas.graphs.maths import log_normal_tail, log_student_tail


def normal(side: int, y: Any, mu: Any, sigma: Any) -> Any:
    """Return the normal's."""
    return log_normal_tail(side * (y - mu) / sigma)


def student(side: int, y: Any, mu: Any, sigma: Any, nu: Any) -> Any:
    """Return that of Student's t."""
    return log_student_tail(side * (y - mu) / sigma, nu)


def gamma(side: int, y: Any, mu: Any, alpha: Any) -> Any:
    """Return the gamma's."""
    return pt.log((pt.gammaincc if side > 0 else pt.gammainc)(alpha, y * alpha / mu))


def beta(side: int, y: Any, mu: Any, kappa: Any) -> Any:
    """Return the beta's."""
    shapes = (mu * kappa, (1 - mu) * kappa)[::-side]
    return pt.log(pt.betainc(*shapes, 1 - y if side > 0 else y))


def weibull(side: int, y: Any, mu: Any, alpha: Any) -> Any:
    """Return the Weibull's."""
    above = -((y * pt.gamma(1 + 1 / pt.as_tensor(alpha)) / mu) ** alpha)
    return above if side > 0 else pt.log(-pt.expm1(above))


def wald(side: int, y: Any, mu: Any, lam: Any) -> Any:
    """Return the inverse Gaussian's."""
    first = log_normal_tail(side * pt.sqrt(lam / y) * (y / mu - 1))
    second = 2 * lam / mu + log_normal_tail(pt.sqrt(lam / y) * (y / mu + 1))
    return first + (pt.log1mexp if side > 0 else pt.softplus)(second - first)


def laplace(side: int, y: Any, mu: Any, b: Any, kappa: Any) -> Any:
    """Return the asymmetric Laplace's."""
    distance, kappa = side * b * (y - mu), pt.as_tensor(kappa) ** side
    beyond = -kappa * pt.where(distance > 0, distance, 0.0) - pt.log1p(kappa**2)
    rest = pt.where(distance > 0, 0.0, distance) / kappa - pt.log1p(kappa**-2)
    return pt.where(distance > 0, beyond, pt.log1mexp(rest))


def exgaussian(side: int, y: Any, mu: Any, sigma: Any, nu: Any) -> Any:
    """Return that of a normal plus an exponential."""
    z, ratio = (y - mu) / sigma, sigma / nu
    first = log_normal_tail(side * z)
    second = ratio * (0.5 * ratio - z) + log_normal_tail(ratio - z)
    return first + (pt.softplus if side > 0 else pt.log1mexp)(second - first)
