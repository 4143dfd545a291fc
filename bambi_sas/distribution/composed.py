"""Laws made from other laws: truncated, conditional, folded and mixed."""

import functools
import math
from typing import Any

import numpy as np

from bambi_sas.distribution import roots
from bambi_sas.distribution.laws import Law, NormalLaw
from bambi_sas.native import pooling, special
from bambi_sas.native.tails import HALF_LOG_2PI

# Below this, differences of probabilities lose too many digits.
_LEAST_LOG_MASS = -9.0


class TruncatedLaw(Law):
    """Another law between two bounds, where its normal score is a truncated normal."""

    def __init__(self, law: Law, lower: Any, upper: Any) -> None:
        low, high = (
            bound if np.isinf(bound).all() else law.score(bound) for bound in (lower, upper)
        )
        super().__init__(law, low, high, special.log_mass(low, high), lower, upper)
        self.is_positive = law.is_positive

    @functools.cached_property
    def shares(self) -> tuple[np.ndarray, ...] | None:
        """The probabilities between, below and above the bounds, unless it takes their logs."""
        _, low, high, mass, *_ = self.parameters
        if not np.all(mass > _LEAST_LOG_MASS):
            return None
        return special.exp(mass), special.cdf(low), special.both_tails(high)[1]

    @property
    def log_mass(self) -> np.ndarray:
        """The other law's log probability between the bounds."""
        return self.parameters[3]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``, which must lie between the bounds."""
        return self.parameters[0].log_density(x) - self.log_mass

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        law, low, high, mass, *_ = self.parameters
        if self.shares:
            between, below, above = self.shares
            return special.rescaled(law.score(x), 1 / between, -below / between, -above / between)
        z = np.clip(law.score(x), low, high)
        below, above = special.log_mass(low, z) - mass, special.log_mass(z, high) - mass
        return special.score_of_tails(below, above)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability below ``x``, to within a small absolute error."""
        if not self.shares:
            return super().cdf(x)
        law, *_, lower, upper = self.parameters
        return np.abs(law.cdf(np.clip(x, lower, upper)) - self.shares[1]) / self.shares[0]

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        law, low, high, mass, lower, upper = self.parameters
        if self.shares:
            return np.clip(law.quantile(special.rescaled(z, *self.shares)), lower, upper)
        below, above = (
            special.log_add(special.log_cdf(side * end), special.log_cdf(side * z) + mass)
            for side, end in ((1, low), (-1, high))
        )
        return np.clip(law.quantile(special.score_of_tails(below, above)), lower, upper)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw the other law's values, which is quick, and invert only for those out of bounds."""
        law, *_, lower, upper = self.parameters
        values = np.array(np.broadcast_to(law.draw(rng, shape), shape))
        if (is_out := ~((values > lower) & (values < upper))).any():
            values[is_out] = self.select(is_out).quantile(rng.standard_normal(is_out.sum()))
        return values

    def moment(self, order: int) -> np.ndarray | None:
        """Return the first or second moment about zero, if the other law has a quick way."""
        return None if self._moments is None else self._moments[order - 1]

    @functools.cached_property
    def _moments(self) -> Any:
        law, low, high, mass, lower, upper = self.parameters
        if (form := law.pearson()) is not None:
            return self._by_parts(*form)
        # A difference of two upper parts loses digits.
        if np.all(mass > np.where(high == math.inf, -500, -20)):
            ends = [_moments_above(law, lower, low), _moments_above(law, upper, high)]
            if None not in ends:
                return [(a - b) * special.exp(-mass) for a, b in zip(*ends, strict=True)]
        return law.moments_between(low, high) if self.shares else None

    def _by_parts(self, centre: Any, a: Any, b: Any, c: Any) -> tuple[np.ndarray, np.ndarray]:
        law, low, high, mass, lower, upper = self.parameters
        first = second = np.zeros(())
        for side, z, bound in ((1, low, lower), (-1, high, upper)):
            if np.isfinite(z).any():
                d = bound - centre
                edge = side * (a + d * (b + d * c)) * special.exp(law.log_density(bound) - mass)
                first = first + np.where(np.isfinite(z), edge, 0.0)
                second = second + np.where(np.isfinite(z), edge * d, 0.0)
        return centre + first, centre * (centre + 2 * first) + (a + b * first + second) / (1 - c)

    def lacks_moment(self, order: float) -> Any:
        """Say where a moment is infinite, which takes an open end."""
        law, *_, lower, upper = self.parameters
        has_lower_tail = order < math.inf and not law.is_positive
        return law.lacks_moment(order) & (np.isinf(upper) | (np.isinf(lower) & has_lower_tail))


def _moments_above(law: Law, x: Any, z: Any) -> Any:
    """Return `Law.moments_above`, even where ``x`` is outside the support."""
    if np.all(z == math.inf):
        return [0.0, 0.0]
    if (found := law.moments_above(x, z)) is None or np.isfinite(z).all():
        return found
    moments: Any = law.moment(1), law.moment(2)
    whole = (np.where(z < 0, x, 0.0) for x in moments)
    return [np.where(np.isinf(z), *pair) for pair in zip(whole, found, strict=True)]


class ConditionalLaw(Law):
    """Another law, given that its normal score has some ``mean`` and ``log_sd``."""

    def __init__(self, law: Law, mean: Any, log_sd: Any) -> None:
        super().__init__(law, NormalLaw(mean, log_sd))
        self.is_positive = law.is_positive

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        law, normal = self.parameters
        z = law.score(x)
        log_p = law.log_density(x) + 0.5 * z**2 + HALF_LOG_2PI + normal.log_density(z)
        return np.where(np.isinf(z), -math.inf, log_p)

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        return self.parameters[1].score(self.parameters[0].score(x))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        return self.parameters[0].quantile(self.parameters[1].quantile(z))

    def lacks_moment(self, order: float) -> Any:
        """Say where the other law's moment is infinite."""
        return self.parameters[0].lacks_moment(order)


class FoldedLaw(Law):
    """The absolute value of another law's draws."""

    is_positive = True

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x >= 0``."""
        return special.log_add(*(self.parameters[0].log_density(side * x) for side in (1, -1)))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        low, high = (self.parameters[0].score(side * np.maximum(x, 0)) for side in (-1, 1))
        # Where nothing lies beyond the mirror image, folding changes nothing.
        if np.all(low < -np.sqrt(high**2 + 75)):
            return high
        outside = special.log_add(special.log_cdf(low), special.log_cdf(-high))
        return special.score_of_tails(special.log_mass(low, high), outside)

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        law = self.parameters[0]
        low = np.maximum(np.maximum(law.quantile(z), -law.quantile(-z)), 0.0)
        if np.all(law.score(-low) < -np.sqrt(np.square(z) + 75)):
            return low
        half = -special.score_of_log(special.log_cdf(-z) - math.log(2))
        high = np.maximum(law.quantile(half), -law.quantile(-half))
        guess = np.log(np.maximum(low, high * special.cdf(z) * 0.5))
        # Near zero the score is straighter in the logarithm.
        reach = np.minimum((high - low) / (high * (half - z)), 1.0) + 1e-12
        return np.exp(
            roots.invert(lambda x: self.score(np.exp(x)), z, guess, reach, high=np.log(high))
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return np.abs(self.parameters[0].draw(rng, shape))

    def moment(self, order: int) -> np.ndarray | None:
        """Return the second moment about zero; the first has no closed form."""
        return self.parameters[0].moment(2) if order == 2 else None

    def lacks_moment(self, order: float) -> Any:
        """Say where a moment is infinite."""
        return self.parameters[0].lacks_moment(order)


class Average:
    """A weighted mean along one axis of arrays of some shape.

    A leading axis, which is 0, goes. Any other is counted from the end, and stays with length 1.
    """

    def __init__(
        self, shape: tuple[int, ...], axis: int, weights: np.ndarray | None = None
    ) -> None:
        self.shape, self.axis, self.weights = shape, axis, weights
        self.along: dict[str, Any] = {"axis": axis, "keepdims": axis != 0}
        self.is_plain = axis == -1 and weights is None

    def __call__(self, values: Any) -> np.ndarray:
        """Return the mean."""
        values = np.broadcast_to(values, self.shape)
        if self.weights is None:
            return values.mean(**self.along)
        axes = list(range(len(self.shape)))
        kept = [axis for axis in axes if axis != axes[self.axis]]
        mean = np.einsum(values, axes, np.broadcast_to(self.weights, self.shape), axes, kept)
        return np.expand_dims(mean, self.axis) if self.axis else mean

    def tilted(self, factor: np.ndarray) -> "Average":
        """Return the average whose weights are multiplied by ``factor``."""
        weights = 1 / self.shape[self.axis] if self.weights is None else self.weights
        return Average(self.shape, self.axis, weights * factor / self(factor))

    def of_logs(self, logs: Any) -> np.ndarray:
        """Return the log of the mean of ``exp(logs)``."""
        peak = np.broadcast_to(logs, self.shape).max(**self.along)
        peak = np.nan_to_num(peak, neginf=0.0)
        return np.log(self(special.exp(logs, peak))) + peak

    def of_scores(self, z: np.ndarray) -> np.ndarray:
        """Return the normal score of the mean of the probabilities below ``z``."""
        if self.is_plain and np.shape(z) == self.shape:
            log_tail, side = pooling.log_tails(z)
            if not np.isnan(log_tail).any():
                return -side * special.score_of_log(log_tail)
        below, above = map(self, special.both_tails(z))
        if np.all(np.minimum(below, above) > 1e-280):
            return special.score_of_tails(np.log(below), np.log(above))
        return special.score_of_tails(*(self.of_logs(special.log_cdf(s * z)) for s in (1, -1)))


class MixtureLaw(Law):
    """The average of another law's distributions along one axis of its parameters."""

    def __init__(self, law: Law, average: Average) -> None:
        super().__init__(law)
        self.law, self.average = law, average

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        return self.average.of_logs(self.law.log_density(x))

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score of ``x``."""
        return self.average.of_scores(self.law.score(x))

    def quantile(self, z: Any, own: np.ndarray | None = None) -> np.ndarray:
        """Return the value whose normal score is ``z``; ``own`` are the components' values."""
        average = self.average
        own = np.broadcast_to(self.law.quantile(z) if own is None else own, average.shape)
        low, high, centre = own.min(**average.along), own.max(**average.along), average(own)
        centre = np.where(np.isfinite(centre), centre, low)
        # The components' scores at their mean quantile show how wide they are.
        scores = np.broadcast_to(self.law.score(centre), average.shape)
        first, doubt = average.of_scores(scores), np.ones(())
        if average.is_plain:
            slope, doubt = pooling.slopes(z, own, centre, scores, first)
            reach = np.where(slope > 1e-300, 1 / slope, 1.0)
        else:
            spread, miss = (
                np.sqrt(average(x**2)) for x in (own - centre, np.clip(scores - z, -40, 40))
            )
            reach = np.hypot(np.nan_to_num(spread / miss, nan=1), np.nan_to_num(spread, posinf=0))
        return roots.invert(
            self.score, z, centre, reach, low, high, first=first, doubt=doubt, tolerance=3e-7
        )
