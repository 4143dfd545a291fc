"""Laws with masses at single values: counts, and the beta with zeros and ones.

Each is the law of a continuous value that is then recorded: a mass is spread evenly over a stretch
of length 1, so the density there is that mass. Their moments are those of what is recorded.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.distribution import beta_kernels, count_kernels, roots
from bambi_sas.distribution.composed import TruncatedLaw
from bambi_sas.distribution.laws import Law, TailLaw
from bambi_sas.distribution.scipy_laws import BetaLaw
from bambi_sas.native import lanes
from bambi_sas.native.special import both_tails, cdf, exp, rescaled

_FURTHEST = 4.5


class CountLaw(TailLaw):
    """A count ``k``, spread from ``k - 1/2`` to ``k + 1/2``."""

    is_positive = True

    @property
    def most(self) -> Any:
        """The greatest count."""
        return math.inf

    @abstractmethod
    def _log_mass(self, counts: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _ord(self) -> tuple[Any, Any, Any]:
        """Return the mean, ``b`` and ``c`` of Ord's (1967) system, from which moments follow.

        ``k (b + c k)`` times the mass falls from each count to the next by ``k - mean`` masses.
        """

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log mass of the nearest count."""
        counts = np.floor(x + 0.5)
        inside = np.clip(counts, 0, np.minimum(self.most, 1e15))
        log_p = self._log_mass(inside)
        return log_p if np.all(counts == inside) else np.where(counts == inside, log_p, -math.inf)

    def moment(self, order: int) -> np.ndarray:
        """Return the count's first or second moment about zero."""
        mean, b, c = self._ord()
        return mean if order == 1 else mean * (mean + b) / (1 - c)

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray]:
        """Return what the counts above an end ``x``, whose score is ``z``, add to two moments."""
        (mean, b, c), least = self._ord(), np.clip(np.ceil(x), 0, 1e15)
        edge = least * (b + c * least) * exp(self.log_density(least))
        first = mean * cdf(-z) + edge
        return [first, ((mean + b) * first + (least - 1) * edge) / (1 - c)]

    def _root_guess(self, z: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return roughly the square root of a quantile plus a half; its SD; and its limit."""
        mean, b, c = self._ord()
        variance, top = mean * (b + c * mean) / (1 - c), np.sqrt(self.most + 1)
        reach = np.sqrt(variance / (4 * mean + 2)) + 0.05
        centre = np.sqrt(np.maximum(mean + 0.5 - reach**2, 0.2))
        return np.clip(centre + z * reach, 0.3, top - 1e-3), reach, top

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``, by stepping from count to count."""
        start = np.floor(self._root_guess(z)[0] ** 2)
        need = cdf(z) - self.cdf(start + 0.5)
        given = need, start, exp(self._log_mass(start)), *self._ord(), self.most
        found = lanes.apply(count_kernels.walk, given)
        # Further out, a difference of probabilities has too few digits.
        if (is_far := np.isnan(found) | (np.abs(z) > _FURTHEST)).any():
            found[is_far] = self.select(is_far)._searched(np.broadcast_to(z, found.shape)[is_far])
        return found

    def _searched(self, z: np.ndarray) -> np.ndarray:
        guess, reach, top = self._root_guess(z)
        found = roots.invert(lambda r: self.score(r * r - 0.5), z, guess, reach, 0.0, top)
        # A search may end on the last digit of either end, which would round past it.
        return np.clip(found**2 - 0.5, -0.5, self.most + 0.5 - 1e-9)


class PoissonLaw(CountLaw):
    """Parameter ``log_mu``."""

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of a tail, and that kernel's parameters."""
        return count_kernels.poisson_tail, self.parameters

    def _log_mass(self, counts: np.ndarray) -> np.ndarray:
        log_p = lanes.apply(count_kernels.poisson, (counts, *self.parameters))
        return log_p - special.gammaln(counts + 1)

    def _ord(self) -> tuple[Any, Any, Any]:
        return exp(self.parameters[0]), 1.0, 0.0

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw counts."""
        return _poisson(rng, exp(self.parameters[0]), shape)


def _poisson(rng: np.random.Generator, mean: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # A wide prior can have means that NumPy refuses, where the noise is beyond a double's digits.
    return np.where(mean < 1e18, rng.poisson(np.fmin(mean, 1e18), shape), mean)


class NegativeBinomialLaw(CountLaw):
    """Parameters ``log_mu, log_alpha``."""

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of a tail, and that kernel's parameters."""
        return count_kernels.negative_binomial_tail, self.parameters

    def _log_mass(self, counts: np.ndarray) -> np.ndarray:
        log_p = lanes.apply(count_kernels.negative_binomial, (counts, *self.parameters))
        return log_p - special.gammaln(counts + 1)

    def _ord(self) -> tuple[Any, Any, Any]:
        return exp(self.parameters[0]), 1 + exp(*self.parameters), 0.0

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw counts."""
        return _poisson(
            rng, rng.gamma(exp(self.parameters[1]), exp(*self.parameters), shape), shape
        )


class BetaBinomialLaw(CountLaw):
    """Parameters ``logit_mu, log_kappa, trials``."""

    def __init__(self, logit_mu: Any, log_kappa: Any, trials: Any) -> None:
        # Every draw has the same trials, and gamma functions of them are costly.
        is_by_row = np.ndim(trials) > 1 and np.all(np.ptp(trials, axis=-1) < 0.5)
        super().__init__(logit_mu, log_kappa, np.rint(trials[..., :1] if is_by_row else trials))

    @property
    def most(self) -> Any:
        """The trials."""
        return self.parameters[2]

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of a tail, and that kernel's parameters."""
        return count_kernels.beta_binomial_tail, self.parameters

    @property
    def _shapes(self) -> list[np.ndarray]:
        return [
            special.expit(side * self.parameters[0]) * exp(self.parameters[1]) for side in (1, -1)
        ]

    def _log_mass(self, counts: np.ndarray) -> np.ndarray:
        log_p = lanes.apply(count_kernels.beta_binomial, (counts, *self.parameters))
        return log_p - np.log(self.most + 1) - special.betaln(counts + 1, self.most - counts + 1)

    def _ord(self) -> tuple[Any, Any, Any]:
        a, b = self._shapes
        return self.most * a / (a + b), (self.most + b) / (a + b), -1 / (a + b)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw counts."""
        a, b = (np.fmax(x, 1e-100) for x in self._shapes)
        chances = rng.beta(a, b, shape)
        return rng.binomial(self.most.astype(np.int64), chances).astype(float)


class InflatedBetaLaw(Law):
    """Parameters ``logit_mu, log_kappa, logit_zoi, logit_coi``.

    Its zeros are spread from -1 to 0, and its ones from 1 to 2.
    """

    @property
    def _beta(self) -> BetaLaw:
        return BetaLaw(*self.parameters[:2])

    @property
    def _masses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chances of zero, of a value between, and of one."""
        _, _, zoi, coi = self.parameters
        either = special.expit(zoi)
        return either * special.expit(-coi), special.expit(-zoi), either * special.expit(coi)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        return lanes.apply(beta_kernels.inflated_beta, (x, *self.parameters))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        zero, between, one = self._masses
        zeros, ones = np.clip(x + 1, 0, 1), np.clip(x - 1, 0, 1)
        below, above = zero * zeros + one * ones, zero * (1 - zeros) + one * (1 - ones)
        return rescaled(self._beta.score(np.clip(x, 0, 1)), between, below, above)

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        (zero, between, one), (below, above) = self._masses, both_tails(z)
        own = rescaled(z, 1 / between, -zero / between, -one / between)
        inner = self._beta.quantile(np.where(np.isfinite(own), own, 0.0))
        ends = [np.minimum(below / zero - 1, 0), np.maximum(2 - above / one, 1)]
        return np.select([own == -math.inf, own == math.inf], ends, inner)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        (zero, _, one), share = self._masses, rng.uniform(size=shape)
        return np.select([share < zero, share > 1 - one], [-0.5, 1.5], self._beta.draw(rng, shape))

    def moment(self, order: int) -> np.ndarray:
        """Return the first or second moment about zero."""
        _, between, one = self._masses
        mean, variance, *_ = self._beta.pearson()
        return one + between * (mean if order == 1 else mean**2 + variance)

    def moments_above(self, x: Any, z: Any) -> list[np.ndarray]:
        """Return what values above an ``x`` from 0 to 1 add to the first two moments."""
        (_, between, one), part = self._masses, TruncatedLaw(self._beta, x, np.array(math.inf))
        moments: list[Any] = [part.moment(order) for order in (1, 2)]
        return [one + between * np.nan_to_num(exp(part.log_mass) * each) for each in moments]
