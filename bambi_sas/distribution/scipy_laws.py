"""Laws that SciPy computes."""

import math
from typing import Any

import numpy as np
import scipy
from scipy import special

from bambi_sas.distribution import roots
from bambi_sas.distribution.laws import Law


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

    def pearson(self) -> tuple[Any, Any, Any, Any] | None:
        """Return the centre and coefficients in Pearson's system of a gamma or a beta."""
        loc, scale, *shapes = self.parameters
        if self.name == "gamma":
            return loc + scale * shapes[0], scale**2 * shapes[0], scale, 0.0
        if self.name != "beta":
            return None
        size = sum(shapes)
        low, high = (scale * shape / size for shape in shapes)
        return loc + low, low * high / size, (high - low) / size, -1 / size


class ExGaussianLaw(SciPyLaw):
    """Parameters ``mu, sigma, nu``. SciPy would find its quantiles one element at a time."""

    def __init__(self, mu: Any, sigma: Any, nu: Any) -> None:
        super().__init__("exponnorm", mu, sigma, nu / sigma)

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        mu, sigma, ratio = self.parameters
        standard, reach = SciPyLaw(self.name, 0.0, 1.0, ratio), np.hypot(1, ratio)
        guess = z - ratio * special.log_ndtr(-z)
        return mu + sigma * roots.invert(standard.score, z, guess, reach)
