"""The sinh-arcsinh formulas, and the tails of the normal and the t, as PyTensor graphs."""

import math
from typing import Any

import pytensor.tensor as pt

from bambi_sas.distribution.kernel import MAX_ANGLE
from bambi_sas.native.tails import HALF_LOG_2PI

type Array = Any


def angle(y: Array, mu: Array, sigma: Array, eps: Array, delta: Array) -> Array:
    """Return ``w`` such that ``sinh(w)`` is the standard normal score of ``y``."""
    return eps + delta * pt.arcsinh((y - mu) / (sigma * delta))


def from_score(z: Array, mu: Array, sigma: Array, eps: Array, delta: Array) -> Array:
    """Return the value whose standard normal score is ``z``."""
    return mu + sigma * delta * pt.sinh((pt.arcsinh(z) - eps) / delta)


def log_density(y: Array, mu: Array, sigma: Array, eps: Array, delta: Array) -> Array:
    """Return the log density, which is ``-inf`` where it overflows."""
    stretched = pt.arcsinh((y - mu) / (sigma * delta))
    w = eps + delta * stretched
    # cosh(arcsinh(u)) is sqrt(1 + u ** 2), without the overflow of the square.
    log_slope = pt.log(pt.cosh(w) / pt.cosh(stretched)) - pt.log(sigma)
    density = log_slope - 0.5 * pt.sinh(w) ** 2 - HALF_LOG_2PI
    return pt.where(pt.abs(w) > MAX_ANGLE, -math.inf, density)


def log_normal_tail(z: Array) -> Array:
    """Return the log of the standard normal probability above a finite ``z``."""
    # Each branch sees only arguments that it can take: an unused NaN would still spoil gradients.
    near, far = pt.minimum(z, 30.0), pt.where(z > 30.0, z, 30.0)
    small = 0.5 * pt.erfc(pt.where(near < 0, -near, near) / math.sqrt(2))
    by_erfc = pt.where(near < 0, pt.log1p(-small), pt.log(pt.where(near < 0, 0.5, small)))
    # Mills' ratio, because JAX has no erfcx. The next term is below 1e-15.
    s = far**-2.0
    series = pt.log1p(s * (-1 + s * (3 + s * (-15 + s * (105 + s * (-945 + s * 10395))))))
    return pt.where(z > 30.0, series - 0.5 * far**2 - pt.log(far) - HALF_LOG_2PI, by_erfc)


def log_student_tail(t: Array, nu: Array) -> Array:
    """Return the log probability above a finite ``t``, for Student's t."""
    # Each of the two incomplete beta functions is ill-conditioned where the other serves.
    is_far = pt.abs(t) > 1
    far, near = pt.where(is_far, t, 1.0), pt.where(is_far | (pt.abs(t) < 1e-5), 1.0, t)
    outer = 0.5 * pt.betainc(nu / 2, 0.5, nu / (nu + far**2))
    inner = 0.5 * pt.sign(near) * pt.betainc(0.5, nu / 2, near**2 / (nu + near**2))
    peak = pt.exp(pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2)) / pt.sqrt(math.pi * nu)
    inner = pt.where(pt.abs(t) < 1e-5, peak * t, inner)
    by_outer = pt.where(t > 0, pt.log(pt.where(t > 0, outer, 0.5)), pt.log1p(-outer))
    return pt.where(is_far, by_outer, pt.log(0.5 - inner))
