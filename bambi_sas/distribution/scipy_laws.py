"""Laws that SciPy computes, in whole or in part."""

import math
from typing import Any

import numpy as np
import scipy
from scipy import special

from bambi_sas.distribution import roots, tail_kernels
from bambi_sas.distribution.laws import Law, score_by_tail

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


class GammaLaw(SciPyLaw):
    """Parameters ``log_mu, log_alpha``."""

    def __init__(self, log_mu: Any, log_alpha: Any) -> None:
        super().__init__("gamma", 0.0, np.exp(log_mu - log_alpha), np.exp(log_alpha))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        _, scale, shape = self.parameters
        return score_by_tail(tail_kernels.gamma_tail, x, (np.log(scale * shape), np.log(shape)))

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


class BetaLaw(SciPyLaw):
    """Parameters ``logit_mu, log_kappa``."""

    def __init__(self, logit_mu: Any, log_kappa: Any) -> None:
        shapes = (special.expit(side * logit_mu) * np.exp(log_kappa) for side in (1, -1))
        super().__init__("beta", 0.0, 1.0, *shapes)

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        a, b = self.parameters[2:]
        return score_by_tail(tail_kernels.beta_tail, x, (np.log(a / b), np.log(a + b)))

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


class WaldLaw(SciPyLaw):
    """Parameters ``log_mu, log_lam``. SciPy's quantiles fail far out in its tails."""

    def __init__(self, log_mu: Any, log_lam: Any) -> None:
        super().__init__("invgauss", 0.0, np.exp(log_lam), np.exp(log_mu - log_lam))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        _, scale, mean = self.parameters
        return score_by_tail(tail_kernels.wald_tail, x, (np.log(scale * mean), np.log(scale)))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        _, scale, mean = self.parameters
        standard, half = WaldLaw(np.log(mean), 0.0), np.arcsinh(z * np.sqrt(mean) / 2)
        # The first of the two normal terms in its CDF gives the guess.
        guess, reach = np.log(mean) + 2 * half, np.sqrt(mean) / np.cosh(half)
        return scale * np.exp(roots.invert(lambda x: standard.score(np.exp(x)), z, guess, reach))


class ExGaussianLaw(SciPyLaw):
    """Parameters ``mu, sigma, nu``. SciPy would find its quantiles one element at a time."""

    def __init__(self, mu: Any, sigma: Any, nu: Any) -> None:
        super().__init__("exponnorm", mu, sigma, nu / sigma)

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        mu, sigma, ratio = self.parameters
        logs = np.log(sigma), np.log(sigma * ratio)
        return score_by_tail(tail_kernels.exgaussian_tail, x, (mu, *logs))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        mu, sigma, ratio = self.parameters
        standard, reach = ExGaussianLaw(0.0, 1.0, ratio), np.hypot(1, ratio)
        guess = z - ratio * special.log_ndtr(-z)
        return mu + sigma * roots.invert(standard.score, z, guess, reach)
