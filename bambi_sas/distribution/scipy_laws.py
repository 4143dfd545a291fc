"""Laws that SciPy computes, in whole or in part."""

import math
from typing import Any

import numpy as np
import scipy
from scipy import special

from bambi_sas.distribution import roots, tail_kernels
from bambi_sas.distribution.laws import Law, TailLaw, score_by_tail
from bambi_sas.native.special import cdf, exp
from bambi_sas.native.tails import HALF_LOG_2PI

# The log of nearly the least positive double.
_LEAST_LOG = -700.0


class SciPyLaw(Law):
    """One of ``scipy.stats``, by name, with parameters ``loc, scale`` and then its shapes."""

    def __init__(self, name: str, loc: Any, scale: Any, *shapes: Any) -> None:
        super().__init__(loc, scale, *shapes)
        self.name, self.distribution = name, getattr(scipy.stats, name)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        loc, scale, *shapes = self.parameters
        function = getattr(self.distribution, method)
        return function(*arguments, *shapes, loc=loc, scale=scale, **options)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        return self._call("logpdf", x)

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        z = np.array(special.ndtri(self._call("cdf", x)))
        x = np.broadcast_to(x, z.shape)
        if (upper := z > 3).any():
            z[upper] = -special.ndtri(self.select(upper)._call("sf", x[upper]))
        if (far := np.abs(z) > 37).any():
            z[far] = self.select(far)._far_score(x[far], np.sign(z[far]))
        return z

    def _far_score(self, x: np.ndarray, side: np.ndarray) -> np.ndarray:
        """Get a tail probability that underflows from the density and its rate of decay."""
        end = np.where(side < 0, *self._call("support"))
        anchor = np.where(np.isfinite(end), end, self._call("median"))
        here = self.log_density(x)
        decay = 1 + (self.log_density(x + 1e-4 * (x - anchor)) - here) / math.log1p(1e-4)
        z = -side * special.ndtri_exp(here + np.log(np.abs((x - anchor) / decay)))
        return np.where(side * x >= side * end, side * math.inf, z)

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        # Standard quantiles first: constant shapes then cost one call a draw, not one a row.
        loc, scale, *shapes = self.parameters
        tail, lower, upper = special.ndtr(-np.abs(z)), self.distribution.ppf, self.distribution.isf
        if np.ndim(z) == 0:
            return loc + scale * (lower if z < 0 else upper)(tail, *shapes)
        return loc + scale * np.where(z < 0, lower(tail, *shapes), upper(tail, *shapes))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return self._call("rvs", size=shape, random_state=rng)

    def moment(self, order: int) -> np.ndarray:
        """Return the first or second moment about zero."""
        mean = self._call("mean")
        return mean if order == 1 else mean**2 + self._call("var")


class GammaLaw(TailLaw, SciPyLaw):
    """Parameters ``log_mu, log_alpha``."""

    def __init__(self, log_mu: Any, log_alpha: Any) -> None:
        super().__init__("gamma", 0.0, np.exp(log_mu - log_alpha), np.exp(log_alpha))

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its smaller tail, and that kernel's parameters."""
        _, scale, shape = self.parameters
        return tail_kernels.gamma_tail, (np.log(scale * shape), np.log(shape))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``, from Wilson and Hilferty's (1931) guess."""
        _, scale, shape = self.parameters
        log_shape, root = np.log(shape), 1 - 1 / (9 * shape) + z / (3 * np.sqrt(shape))
        least = (special.log_ndtr(z) + special.gammaln(shape + 1)) / shape - log_shape

        def score(log_ratio: np.ndarray) -> np.ndarray:
            return score_by_tail(tail_kernels.gamma_tail, np.exp(log_ratio), (0.0, log_shape))

        guess, reach = (
            np.fmax(3 * np.log(root), least),
            1 / (np.sqrt(shape) * np.maximum(root, 0.2)),
        )
        return scale * shape * np.exp(roots.invert(score, z, guess, reach, _LEAST_LOG))

    def pearson(self) -> tuple[Any, Any, Any, Any]:
        """Return its centre and coefficients in Pearson's system."""
        _, scale, shape = self.parameters
        return scale * shape, scale**2 * shape, scale, 0.0


class BetaLaw(TailLaw, SciPyLaw):
    """Parameters ``logit_mu, log_kappa``."""

    def __init__(self, logit_mu: Any, log_kappa: Any) -> None:
        shapes = (special.expit(side * logit_mu) * np.exp(log_kappa) for side in (1, -1))
        super().__init__("beta", 0.0, 1.0, *shapes)

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its smaller tail, and that kernel's parameters."""
        a, b = self.parameters[2:]
        return tail_kernels.beta_tail, (np.log(a / b), np.log(a + b))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``, by a search along its logit."""
        a, b = self.parameters[2:]
        centre, log_kappa, reach = np.log(a / b), np.log(a + b), np.sqrt(1 / a + 1 / b)

        def score(logit: np.ndarray) -> np.ndarray:
            # Mirrored, a value near 1 keeps its precision.
            side = np.copysign(1.0, -logit)
            near = 1 / (1 + np.exp(np.abs(logit)))
            return side * score_by_tail(tail_kernels.beta_tail, near, (side * centre, log_kappa))

        guess = centre + z * reach + (1 / b - 1 / a) * (np.square(z) + 2) / 6
        return special.expit(roots.invert(score, z, guess, reach, _LEAST_LOG, -_LEAST_LOG))

    def pearson(self) -> tuple[Any, Any, Any, Any]:
        """Return its centre and coefficients in Pearson's system."""
        a, b = self.parameters[2:]
        return a / (a + b), a * b / (a + b) ** 3, (b - a) / (a + b) ** 2, -1 / (a + b)


class WaldLaw(TailLaw, SciPyLaw):
    """Parameters ``log_mu, log_lam``. SciPy's quantiles fail far out in its tails."""

    def __init__(self, log_mu: Any, log_lam: Any) -> None:
        super().__init__("invgauss", 0.0, np.exp(log_lam), np.exp(log_mu - log_lam))

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its smaller tail, and that kernel's parameters."""
        _, scale, mean = self.parameters
        return tail_kernels.wald_tail, (np.log(scale * mean), np.log(scale))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        _, scale, mean = self.parameters
        standard, half = WaldLaw(np.log(mean), 0.0), np.arcsinh(z * np.sqrt(mean) / 2)
        # The first of the two normal terms in its CDF gives the guess.
        guess, reach = np.log(mean) + 2 * half, np.sqrt(mean) / np.cosh(half)
        return scale * np.exp(roots.invert(lambda x: standard.score(np.exp(x)), z, guess, reach))

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray]:
        """Return what values above ``x``, whose score is ``z``, add to the first two moments."""
        _, lam, ratio = self.parameters
        mu, above = lam * ratio, cdf(-z)
        near = np.sqrt(lam / x) * (x / mu - 1)
        first = mu * (2 * cdf(-near) - above)
        edge = np.sqrt(lam * x) * exp(-0.5 * near**2, HALF_LOG_2PI)
        return [first, mu**2 * (above + (first + 2 * edge) / lam)]


class ExGaussianLaw(TailLaw, SciPyLaw):
    """Parameters ``mu, sigma, nu``. SciPy would find its quantiles one element at a time."""

    def __init__(self, mu: Any, sigma: Any, nu: Any) -> None:
        super().__init__("exponnorm", mu, sigma, nu / sigma)

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its smaller tail, and that kernel's parameters."""
        mu, sigma, ratio = self.parameters
        return tail_kernels.exgaussian_tail, (mu, np.log(sigma), np.log(sigma * ratio))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        mu, sigma, ratio = self.parameters
        standard, reach = ExGaussianLaw(0.0, 1.0, ratio), np.hypot(1, ratio)
        guess = z - ratio * special.log_ndtr(-z)
        return mu + sigma * roots.invert(standard.score, z, guess, reach)

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray]:
        """Return what values above ``x``, whose score is ``z``, add to the first two moments."""
        # By parts: its density, plus nu times that density's slope, is the normal density.
        mu, sigma, ratio = self.parameters
        nu, u = sigma * ratio, (x - mu) / sigma
        above, normal, edge = cdf(-z), cdf(-u), sigma * exp(-0.5 * u**2, HALF_LOG_2PI)
        first = mu * normal + edge + x * (above - normal) + nu * above
        square = (mu**2 + sigma**2) * normal + (mu + x) * edge
        return [first, square + x**2 * (above - normal) + 2 * nu * first]


class LognormalLaw(SciPyLaw):
    """Parameters ``mu, log_sigma``, of its logarithm."""

    def __init__(self, mu: Any, log_sigma: Any) -> None:
        super().__init__("lognorm", 0.0, np.exp(mu), np.exp(log_sigma))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        _, median, sigma = self.parameters
        return np.log(np.maximum(x, 0) / median) / sigma

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray]:
        """Return what values above ``x``, whose score is ``z``, add to the first two moments."""
        _, median, sigma = self.parameters
        return [median**k * exp(0.5 * (k * sigma) ** 2) * cdf(k * sigma - z) for k in (1, 2)]


class LaplaceLaw(TailLaw, SciPyLaw):
    """Parameters ``mu, scale, kappa``: an exponential on each side of ``mu``."""

    def __init__(self, mu: Any, scale: Any, kappa: Any = 1.0) -> None:
        super().__init__("laplace_asymmetric", mu, scale, kappa)

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its tail away from ``mu``, and that kernel's parameters."""
        return tail_kernels.laplace_tail, self.parameters

    def moment(self, order: int) -> np.ndarray:
        """Return the first or second moment about zero."""
        mu, scale, kappa = self.parameters
        left, right = scale * kappa, scale / kappa
        return mu + right - left if order == 1 else (mu + right - left) ** 2 + left**2 + right**2

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray]:
        """Return what values above ``x``, whose score is ``z``, add to the first two moments."""
        mu, scale, kappa = self.parameters
        # Beyond any point in either tail, it is that point plus an exponential.
        side = np.where(x > mu, 1.0, -1.0)
        mean, tail = side * scale * kappa**-side, side * cdf(-side * z)
        return [
            (side < 0) * self.moment(1) + tail * (x + mean),
            (side < 0) * self.moment(2) + tail * ((x + mean) ** 2 + mean**2),
        ]
