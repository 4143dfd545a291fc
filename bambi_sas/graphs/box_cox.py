"""The Box-Cox normal and t as PyMC distributions. The normal is the case with no ``tau``."""

import math
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.tensor import TensorVariable

from bambi_sas.graphs import maths
from bambi_sas.graphs.bent_normal import BentNormalRV

_CONSTRAINTS = "mu > 0, sigma > 0, tau > 0"


def _log_tail(z: Any, *tau: Any) -> TensorVariable:
    return maths.log_student_tail(z, *tau) if tau else maths.log_normal_tail(z)


def _log_cut(sigma: Any, nu: Any, *tau: Any) -> TensorVariable:
    """Return the log of the standard probability that lies beyond ``y = 0`` or infinity."""
    is_cut = sigma * pt.abs(nu) > 1e-12
    return pt.where(is_cut, _log_tail(1 / pt.where(is_cut, sigma * pt.abs(nu), 1.0), *tau), -1e300)


def _over_argument(function: Any, x: Any, series: Any) -> TensorVariable:
    """Return ``function(x) / x``, which is ``series`` near zero."""
    safe = pt.where(pt.abs(x) < 1e-4, 0.5, x)
    return pt.where(pt.abs(x) < 1e-4, series, function(safe) / safe)


def _standardise(value: Any, mu: Any, sigma: Any, nu: Any) -> tuple[Any, Any]:
    """Return ``z`` and ``log(y / mu)``; those of ``mu`` for a value outside the support."""
    ratio = pt.log(pt.where((value > 0) & (value < math.inf), value, mu) / mu)
    q = nu * ratio
    return ratio * _over_argument(
        pt.expm1, q, 1 + q * (1 / 2 + q * (1 / 6 + q / 24))
    ) / sigma, ratio


def _checked(result: Any, mu: Any, sigma: Any, *tau: Any) -> TensorVariable:
    return check_parameters(result, *(x > 0 for x in (mu, sigma, *tau)), msg=_CONSTRAINTS)


def _log_beyond(side: int, value: Any, mu: Any, sigma: Any, nu: Any, *tau: Any) -> TensorVariable:
    """Return the log probability above ``value`` if ``side`` is 1, or below it if that is -1."""
    z, cut = _standardise(value, mu, sigma, nu)[0], _log_cut(sigma, nu, *tau)
    tail = _log_tail(side * z, *tau)
    tail += pt.log1mexp(pt.where(side * nu < 0, pt.minimum(cut - tail, -1e-300), -1e300))
    at_zero, at_infinity = (0.0, -math.inf)[::side]
    tail = pt.where(value < math.inf, tail - pt.log1mexp(cut), at_infinity)
    return _checked(pt.where(value > 0, tail, at_zero), mu, sigma, *tau)


def _quantile(below: Any, above: Any, mu: Any, sigma: Any, nu: Any, *tau: Any) -> TensorVariable:
    cut = pt.exp(_log_cut(sigma, nu, *tau))
    below, above = below * (1 - cut) + cut * (nu > 0), above * (1 - cut) + cut * (nu < 0)
    twice = 2 * pt.minimum(below, above)
    if tau:
        depth = pt.sqrt(tau[0] * (1 / pt.betaincinv(tau[0] / 2, 0.5, twice) - 1))
    else:
        depth = math.sqrt(2) * pt.erfcinv(twice)
    ratio = sigma * pt.where(below < above, -depth, depth)
    q = pt.maximum(nu * ratio, -1.0)
    return mu * pt.exp(ratio * _over_argument(pt.log1p, q, 1 - q * (1 / 2 - q * (1 / 3 - q / 4))))


def _from_score(z: Any, *parameters: Any) -> TensorVariable:
    return _quantile(*(0.5 * pt.erfc(side * z / math.sqrt(2)) for side in (-1, 1)), *parameters)


class BCCGRV(BentNormalRV):
    """A Box-Cox normal draw."""

    name = "bccg"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    _print_name = ("BCCG", "\\operatorname{BCCG}")
    from_score = staticmethod(_from_score)


class BCTRV(BentNormalRV):
    """A Box-Cox t draw."""

    name = "bct"
    extended_signature = "[rng],[size],(),(),(),()->[rng],()"
    _print_name = ("BCT", "\\operatorname{BCT}")
    from_score = staticmethod(_from_score)


def _support_point(rv: Any, size: Any, mu: Any, *others: Any) -> TensorVariable:
    mu = pt.broadcast_arrays(mu, *others)[0]
    return mu if rv_size_is_none(size) else pt.full(size, mu)


def _logp(value: Any, mu: Any, sigma: Any, nu: Any, *tau: Any) -> TensorVariable:
    z, ratio = _standardise(value, mu, sigma, nu)
    log_p = pm.logp(pm.StudentT.dist(*tau) if tau else pm.Normal.dist(), z)
    log_p += (nu - 1) * ratio - pt.log(mu * sigma) - pt.log1mexp(_log_cut(sigma, nu, *tau))
    return _checked(pt.where((value > 0) & (value < math.inf), log_p, -math.inf), mu, sigma, *tau)


def _logcdf(value: Any, *parameters: Any) -> TensorVariable:
    return _log_beyond(-1, value, *parameters)


def _logccdf(value: Any, *parameters: Any) -> TensorVariable:
    return _log_beyond(1, value, *parameters)


def _icdf(value: Any, mu: Any, sigma: Any, nu: Any, *tau: Any) -> TensorVariable:
    below = pt.cast(value, "float64")
    quantile = check_icdf_value(_quantile(below, 1 - below, mu, sigma, nu, *tau), value)
    return check_icdf_parameters(quantile, *(x > 0 for x in (mu, sigma, *tau)), msg=_CONSTRAINTS)


class BCCG(PositiveContinuous):
    """The Box-Cox normal distribution of Cole and Green (1992), behind the LMS method.

    ``z = ((y / mu)**nu - 1) / (nu * sigma)`` is standard normal, truncated to ``y > 0``.
    ``nu = 0`` gives the lognormal.

    Parameters
    ----------
    mu : tensor_like of float, default 1
        M: the median, but for the truncation. Above 0.
    sigma : tensor_like of float, default 0.1
        S: about the coefficient of variation. Above 0.
    nu : tensor_like of float, default 1
        L: the power. Values below 1 skew to the right.
    """

    rv_type = BCCGRV
    rv_op = BCCGRV.rv_op
    support_point, logp, logcdf, logccdf, icdf = _support_point, _logp, _logcdf, _logccdf, _icdf

    @classmethod
    def dist(cls, mu: Any = 1.0, sigma: Any = 0.1, nu: Any = 1.0, **kwargs: Any) -> TensorVariable:
        """Create the distribution outside a model."""
        return super().dist([mu, sigma, nu], **kwargs)


class BCT(PositiveContinuous):
    """The Box-Cox t distribution of Rigby and Stasinopoulos (2006).

    It is `BCCG` with Student's t in place of the normal.

    Parameters
    ----------
    mu, sigma, nu : tensor_like of float
        As for `BCCG`.
    tau : tensor_like of float, default 10
        The degrees of freedom, above 0.
    """

    rv_type = BCTRV
    rv_op = BCTRV.rv_op
    support_point, logp, logcdf, logccdf, icdf = _support_point, _logp, _logcdf, _logccdf, _icdf

    @classmethod
    def dist(
        cls, mu: Any = 1.0, sigma: Any = 0.1, nu: Any = 1.0, tau: Any = 10.0, **kwargs: Any
    ) -> TensorVariable:
        """Create the distribution outside a model."""
        return super().dist([mu, sigma, nu, tau], **kwargs)
