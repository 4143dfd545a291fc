"""The sinh-arcsinh as a PyMC distribution."""

import math
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.tensor import TensorVariable

from bambi_sas.graphs import fused_op, maths
from bambi_sas.graphs.bent_normal import BentNormalRV

_CONSTRAINTS = "sigma > 0, delta > 0"


class SinhArcsinhRV(BentNormalRV):
    """A standard normal draw, bent by the sinh-arcsinh map."""

    name = "sinh_arcsinh"
    extended_signature = "[rng],[size],(),(),(),()->[rng],()"
    _print_name = ("SinhArcsinh", "\\operatorname{SinhArcsinh}")
    from_score = staticmethod(maths.from_score)


class SinhArcsinh(pm.Continuous):
    """The sinh-arcsinh distribution of Jones and Pewsey (2009), on the whole real line.

    With ``z`` standard normal, ``y = mu + sigma * delta * sinh((asinh(z) - eps) / delta)``.
    ``eps = 0, delta = 1`` gives ``Normal(mu, sigma)``.

    Parameters
    ----------
    mu : tensor_like of float, default 0
        Location. It is the mean and the median only when ``eps = 0``.
    sigma : tensor_like of float, default 1
        Scale, above 0. It is the standard deviation only in the normal case.
    eps : tensor_like of float, default 0
        Skew. Positive values skew to the left.
    delta : tensor_like of float, default 1
        Tail weight, above 0. Values below 1 give tails heavier than the normal's.

    Examples
    --------
    >>> with pm.Model():
    ...     y = SinhArcsinh("y", mu=0, sigma=1, eps=-0.5, delta=0.8)
    """

    rv_type = SinhArcsinhRV
    rv_op = SinhArcsinhRV.rv_op

    @classmethod
    def dist(
        cls, mu: Any = 0.0, sigma: Any = 1.0, eps: Any = 0.0, delta: Any = 1.0, **kwargs: Any
    ) -> TensorVariable:
        """Create the distribution outside a model."""
        return super().dist([mu, sigma, eps, delta], **kwargs)

    # PyMC registers the methods below as plain functions, with no `self`.

    def support_point(rv: Any, size: Any, *parameters: Any) -> TensorVariable:
        """Return the median."""
        median = maths.from_score(0.0, *parameters)
        return median if rv_size_is_none(size) else pt.full(size, median)

    def logp(value: Any, mu: Any, sigma: Any, eps: Any, delta: Any) -> TensorVariable:
        """Return the log density, from the fused kernel."""
        # Checking the logs lets PyTensor cancel them against log links altogether.
        log_sigma, log_delta = pt.log(sigma), pt.log(delta)
        density = fused_op.log_density(value, mu, log_sigma, eps, log_delta)
        return check_parameters(
            density, log_sigma > -math.inf, log_delta > -math.inf, msg=_CONSTRAINTS
        )

    def logcdf(value: Any, mu: Any, sigma: Any, eps: Any, delta: Any) -> TensorVariable:
        """Return the log of the probability below ``value``."""
        return _log_upper_tail(-pt.cast(value, "float64"), -mu, sigma, -eps, delta)

    def logccdf(value: Any, mu: Any, sigma: Any, eps: Any, delta: Any) -> TensorVariable:
        """Return the log of the probability above ``value``."""
        return _log_upper_tail(value, mu, sigma, eps, delta)

    def icdf(value: Any, mu: Any, sigma: Any, eps: Any, delta: Any) -> TensorVariable:
        """Return the quantile at probability ``value``."""
        z = -math.sqrt(2) * pt.erfcinv(2 * pt.cast(value, "float64"))
        quantile = check_icdf_value(maths.from_score(z, mu, sigma, eps, delta), value)
        return check_icdf_parameters(quantile, sigma > 0, delta > 0, msg=_CONSTRAINTS)


def _log_upper_tail(value: Any, mu: Any, sigma: Any, eps: Any, delta: Any) -> TensorVariable:
    infinite = pt.isinf(value)
    w = maths.angle(pt.where(infinite, mu, value), mu, sigma, eps, delta)
    w = pt.where(infinite, value, w)
    tail = maths.log_normal_tail(pt.sinh(pt.clip(w, -5.0, maths.MAX_ANGLE)))
    tail = pt.where(w > maths.MAX_ANGLE, -math.inf, tail)
    return check_parameters(tail, sigma > 0, delta > 0, msg=_CONSTRAINTS)
