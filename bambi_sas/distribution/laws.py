"""Distributions in NumPy, for everything that happens after sampling.

They speak in normal scores, ``z = ndtri(cdf(x))``, which keep their precision in both tails.
Those with kernels take each positive parameter by its logarithm, as the linear predictors give it.
"""

import copy
import functools
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import scipy
from scipy.special import kv

from bambi_sas.distribution import kernel, roots, student_kernel
from bambi_sas.native import lanes, special


class Law(ABC):
    """A distribution whose parameters are arrays that broadcast together."""

    is_positive = False

    def __init__(self, *parameters: Any) -> None:
        self.parameters = parameters

    def select(self, mask: np.ndarray) -> Self:
        """Return the distributions at the true elements of ``mask``."""
        chosen = copy.copy(self)
        # What was worked out from the parameters no longer holds.
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                delattr(chosen, name)
        chosen.parameters = tuple(
            value.select(mask)
            if isinstance(value, Law)
            else np.broadcast_to(value, mask.shape)[mask]
            for value in self.parameters
        )
        return chosen

    @abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""

    @abstractmethod
    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""

    @abstractmethod
    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability below ``x``, to within a small absolute error."""
        return special.cdf(self.score(x))

    def printed_score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x`` by the formula that goes with a printed table."""
        return self.score(x)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return self.quantile(rng.standard_normal(shape))

    def moment(self, order: int) -> np.ndarray | None:
        """Return the first or second moment about zero, if it has a closed form."""
        return None

    def pearson(self) -> tuple[Any, Any, Any, Any] | None:
        """Return ``m, a, b, c``, from which moments between any bounds follow, if there are such.

        With ``d = x - m``, the slope of ``(a + b d + c d**2) * density`` is ``-d * density``.
        """
        return None

    def moments_between(self, low: Any, high: Any) -> np.ndarray | None:
        """Return the first two moments between two normal scores, if that is quick."""
        return None

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray] | None:
        """Return what values above ``x``, whose score is ``z``, add to the first two moments."""
        return None

    def log_growth(self, rate: float) -> np.ndarray | None:
        """Return ``log E[exp(rate * x)]`` if there is a quick way; infinite where that fails."""
        return None

    def lacks_moment(self, order: float) -> Any:
        """Say where a moment is infinite. An infinite ``order`` means that of ``exp(x)``."""
        return False


class NormalLaw(Law):
    """Parameters ``mu, log_sigma``."""

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        return lanes.apply(kernel.normal, (x, *self.parameters))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        return (x - self.parameters[0]) / special.exp(self.parameters[1])

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        return self.parameters[0] + special.exp(self.parameters[1]) * z

    def moment(self, order: int) -> np.ndarray:
        """Return the first or second moment about zero."""
        mu, log_sigma = self.parameters
        return mu if order == 1 else mu**2 + special.exp(2 * log_sigma)

    def pearson(self) -> tuple[Any, Any, Any, Any]:
        """Return its centre and coefficients in Pearson's system."""
        return self.parameters[0], special.exp(2 * self.parameters[1]), 0.0, 0.0

    def log_growth(self, rate: float) -> np.ndarray:
        """Return ``log E[exp(rate * x)]``."""
        return rate * self.parameters[0] + 0.5 * rate**2 * special.exp(2 * self.parameters[1])


class SinhArcsinhLaw(Law):
    """Parameters ``mu, log_sigma, eps, log_delta``."""

    @functools.cached_property
    def _exponentiated(self) -> tuple[Any, ...]:
        mu, log_sigma, eps, log_delta = self.parameters
        return mu, special.exp(np.negative(log_delta), log_sigma), eps, special.exp(log_delta)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        return lanes.apply(kernel.sinh_arcsinh, (x, *self.parameters))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        # Quantiles come with many scores, which share their exponentials. A z-score comes alone.
        if "_exponentiated" in vars(self):
            return lanes.apply(kernel.sinh_arcsinh_score, (x, *self._exponentiated))
        *others, log_delta = self.parameters
        return lanes.apply(kernel.sinh_arcsinh_lone_score, (x, *others, special.exp(log_delta)))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        return lanes.apply(kernel.sinh_arcsinh_quantile, (np.arcsinh(z), *self._exponentiated))

    def moment(self, order: int) -> np.ndarray:
        """Return the first or second moment about zero (Jones and Pewsey 2009)."""
        mu, log_sigma, eps, log_delta = self.parameters
        scale, power = special.exp(log_sigma + log_delta), special.exp(-log_delta)
        shift = -scale * np.sinh(eps * power) * _mean_cosh(power)
        if order == 1:
            return mu + shift
        square = 0.5 * (np.cosh(2 * eps * power) * _mean_cosh(2 * power) - 1)
        return mu**2 + 2 * mu * shift + scale**2 * square

    def moments_between(self, low: Any, high: Any) -> np.ndarray | None:
        """Return the first two moments between two scores, unless its tails outrun the rule."""
        if np.min(self.parameters[3]) < math.log(0.2):
            return None
        low, high = (np.arcsinh(np.clip(z, -8.5, 8.5)) for z in (low, high))
        return lanes.apply(kernel.sinh_arcsinh_between, (low, *self.parameters, high), 2)

    def log_growth(self, rate: float) -> np.ndarray:
        """Return ``log E[exp(rate * x)]``, or infinity where a short rule can't tell."""
        return lanes.apply(kernel.sinh_arcsinh_growth, (rate, *self.parameters))

    def lacks_moment(self, order: float) -> Any:
        """Say where a moment is infinite: only that of ``exp(x)``, for ``delta < 0.5``."""
        return order == math.inf and np.asarray(self.parameters[3]) < -math.log(2)


def _mean_cosh(power: Any) -> np.ndarray:
    """Return ``E[cosh(power * asinh(z))]`` for standard normal ``z``."""

    def exact(q: Any) -> np.ndarray:
        bessels = kv((q + 1) / 2, 0.25) + kv((q - 1) / 2, 0.25)
        return math.exp(0.25) / math.sqrt(8 * math.pi) * bessels

    if np.size(power) < 1000 or not np.max(power) < 50:
        return exact(power)
    # Bessel functions are slow, and this one is smooth enough to interpolate to 1e-11.
    grid = np.arange(np.min(power) - 0.05, np.max(power) + 0.05, 0.01)
    return np.exp(scipy.interpolate.CubicSpline(grid, np.log(exact(grid)))(power))


def score_by_tail(tail_kernel: Any, x: np.ndarray, parameters: tuple[Any, ...]) -> np.ndarray:
    """Return the normal score of ``x`` from a kernel that gives its smaller tail."""
    log_tail, side = lanes.apply(tail_kernel, (x, *parameters), outputs=2)
    return -side * special.score_of_log(log_tail)


class TailLaw(Law):
    """A law with a kernel for its smaller tail."""

    @property
    @abstractmethod
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel, and its parameters."""

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        tail, parameters = self.tail
        return score_by_tail(tail, x, parameters)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability below ``x``, to within a small absolute error."""
        tail, parameters = self.tail
        return special.cdf_of_tail(*lanes.apply(tail, (x, *parameters), outputs=2))


class StudentLaw(TailLaw):
    """Parameters ``mu, log_sigma, log_nu``."""

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        return lanes.apply(student_kernel.student, (x, *self.parameters))

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its smaller tail, and that kernel's parameters."""
        return student_kernel.student_tail, self.parameters

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        # Standard quantiles first: a constant nu then costs one search a draw, not one a row.
        mu, log_sigma, log_nu = self.parameters
        standard, nu = StudentLaw(0.0, 0.0, log_nu), special.exp(log_nu)
        # The score is nearly proportional to sqrt(log(1 + t**2 / nu)), so search along that.
        reach = np.sqrt(1 / nu + 1 / (2 * nu**2 + nu))

        def value(root: np.ndarray) -> np.ndarray:
            return np.copysign(np.sqrt(nu * np.expm1(root**2)), root)

        root = roots.invert(lambda root: standard.score(value(root)), z, z * reach, reach)
        return mu + special.exp(log_sigma) * value(root)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        mu, log_sigma, log_nu = self.parameters
        return mu + np.exp(log_sigma) * rng.standard_t(np.exp(log_nu), shape)

    def moment(self, order: int) -> np.ndarray:
        """Return the first or second moment about zero."""
        mu, log_sigma, log_nu = self.parameters
        return mu if order == 1 else mu**2 + np.exp(2 * log_sigma) / (1 - 2 * np.exp(-log_nu))

    def pearson(self) -> tuple[Any, Any, Any, Any]:
        """Return its centre and coefficients in Pearson's system."""
        mu, log_sigma, log_nu = self.parameters
        return mu, -special.exp(2 * log_sigma) / np.expm1(-log_nu), 0.0, 1 / np.expm1(log_nu)

    def lacks_moment(self, order: float) -> Any:
        """Say where a moment is infinite: from the degrees of freedom on."""
        return np.exp(self.parameters[2]) <= order
