"""The distribution of what would be recorded, on the user's own scale, for a block of rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bambi_sas.distribution.composed import (
    Average,
    ConditionalLaw,
    FoldedLaw,
    MixtureLaw,
    TruncatedLaw,
)
from bambi_sas.distribution.laws import Law
from bambi_sas.native import special
from bambi_sas.response import moments, transforms
from bambi_sas.response.observations import Observations
from bambi_sas.response.response import Response


@dataclass(frozen=True)
class Predictive:
    """A law on the model's scale, seen through the hurdle, the transform and the recording.

    Arrays are rows by draws, behind any leading axes.

    Attributes
    ----------
    response : Response
    law : Law
        Of all but a hurdle's zeros.
    scored : Law
        The law of the likelihood.
    zero : ndarray or None
        A hurdle's chance of zero.
    arguments : list of ndarray
        The transform's.
    shape : tuple of int
    ends : tuple of ndarray, optional
        The least and the greatest value that truncation allows, on the user's scale.
    parts : tuple, optional
        If it is a mixture, the `Predictive` of its components and the `Average` over them.
    """

    response: Response
    law: Law
    scored: Law
    zero: np.ndarray | None
    arguments: list[np.ndarray]
    shape: tuple[int, ...]
    ends: Any = None
    parts: tuple["Predictive", Average] | None = None

    @classmethod
    def of(
        cls, response: Response, law: Law, zero: Any, arguments: Any, bounds: Any, shape: Any
    ) -> "Predictive":
        """Fold and truncate a family's law as the response calls for.

        ``bounds`` are the two of truncation on the model's scale, and then on the user's.
        """
        laws = [FoldedLaw(law) if response.folds else law, *[law] * (not response.fits_fold)]
        if np.isfinite(bounds[:2]).any():
            laws = [TruncatedLaw(each, *bounds[:2]) for each in laws]
        # In a group with only zeros, the chance may round to 1 and leave nothing to divide by.
        zero = None if zero is None else np.minimum(zero, 1 - 1e-14)
        return cls(response, laws[0], laws[-1], zero, arguments, shape, bounds[2:])

    def given(self, mean: np.ndarray, log_sd: np.ndarray) -> "Predictive":
        """Return it, given that its normal score has this distribution."""
        law, scored = (ConditionalLaw(each, mean, log_sd) for each in (self.law, self.scored))
        return replace(self, law=law, scored=scored)

    def mixed(self, axis: int, weights: np.ndarray | None = None) -> "Predictive":
        """Return the mixture along a leading axis of nodes, or along the draws."""
        average = cleared = Average(self.shape, axis, weights)
        zero = None if self.zero is None else average(self.zero)
        if self.zero is not None:
            cleared = average.tilted(1 - self.zero + 1e-300)
        law, scored = MixtureLaw(self.law, cleared), MixtureLaw(self.scored, cleared)
        shape = self.shape[1:] if axis == 0 else (*self.shape[:-1], 1)
        return replace(self, law=law, scored=scored, zero=zero, shape=shape, parts=(self, average))

    @property
    def is_conditional(self) -> bool:
        """Whether it is given a person's other rows."""
        return self.parts[0].is_conditional if self.parts else isinstance(self.law, ConditionalLaw)

    @property
    def has_inner_zeros(self) -> bool:
        """Whether a hurdle's zeros may have other values below them."""
        return self.zero is not None and self.response.recording.floor != 0

    def to_user(self, x: Any) -> np.ndarray:
        """Return true values on the user's scale."""
        x = np.maximum(x, 0) if self.response.transform is transforms.SQRT else x
        return self.response.transform.inverse(x, *self.arguments)

    def record(self, values: Any) -> np.ndarray:
        """Return true values as they would be recorded."""
        values = self.response.recording.record(values)
        if self.response.truncation is None or not self.response.recording.fine_step:
            return values
        # The cut lies half a step outside the bound, to which what lies between them is rounded.
        return np.where((values == 0) & (self.zero is not None), 0.0, np.clip(values, *self.ends))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw responses."""
        values = self.to_user(self.law.draw(rng, self.shape))
        if self.zero is not None:
            values = np.where(rng.uniform(size=self.shape) < self.zero, 0.0, values)
        return np.broadcast_to(self.record(values), self.shape)

    def true_quantile(self, z: Any) -> np.ndarray:
        """Return the true value whose normal score is ``z``."""
        if self.zero is None:
            return np.broadcast_to(self.to_user(self.law.quantile(z)), self.shape)
        found, factor = np.zeros(self.shape), 1 / (1 - self.zero)
        for side in (1, -1) if self.has_inner_zeros else (1,):
            # The score among what clears the hurdle, with the zeros on one side of it.
            own = special.rescaled(z, factor, *(-self.zero * factor, 0.0)[::side])
            if (is_clear := side * own > -math.inf).any():
                values = self.to_user(self.law.quantile(np.where(is_clear, own, 0.0)))
                found = np.where(is_clear & (side * values > 0), values, found)
        return found

    def quantile(self, z: Any) -> np.ndarray:
        """Return the response whose normal score is ``z``."""
        return self.record(self.true_quantile(z))

    def mid_quantile(self, z: Any) -> np.ndarray:
        """Return `quantile`; on a grid, on the line through the scores of the mid-probabilities."""
        nearest, recording = self.quantile(z), self.response.recording
        if not recording.step:
            return nearest

        def middle(values: np.ndarray) -> np.ndarray:
            ends = [self.true_score(limit) for limit in recording.limits(values)]
            return Average((2, *self.shape), 0).of_scores(np.stack(ends))

        own = middle(nearest)
        other = np.clip(
            nearest + np.sign(z - own) * recording.step, recording.floor, recording.ceiling
        )
        share = np.nan_to_num((z - own) / (middle(other) - own), posinf=0, neginf=0)
        return nearest + np.clip(share, 0, 1) * (other - nearest)

    def _score(self, x: np.ndarray, zero_is_below: Any) -> np.ndarray:
        """Return the normal score of a limit on the model's scale."""
        z = self.law.score(x)
        if self.zero is not None:
            below = self.zero * zero_is_below
            z = special.rescaled(z, 1 - self.zero, below, self.zero - below)
        return np.broadcast_to(z, self.shape)

    def true_score(self, values: np.ndarray) -> np.ndarray:
        """Return the normal score of the chance of a true value of at most ``values``."""
        return self._score(self.response.modelled(values, self.arguments), values >= 0)

    def limit_scores(self, observed: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal scores of each row's two limits; one array twice if all are exact."""
        side = observed.zero_side[:, None]
        low = self._score(observed.lower[:, None], side < 0)
        return low, low if observed.is_exact.all() else self._score(
            observed.upper[:, None], side <= 0
        )

    def log_prob(self, observed: Observations) -> np.ndarray:
        """Return each row's log density on the user's scale or, unless exact, log probability."""
        lower, upper = observed.lower[:, None], observed.upper[:, None]
        # Given a person's other rows, a mass is no longer spread evenly.
        is_point = observed.is_point & (not self.is_conditional)
        is_exact = (observed.is_exact | is_point)[:, None]
        log_p: Any = -math.inf
        if (observed.is_continuous & ~is_exact[:, 0]).any():
            log_p = special.log_mass(self.scored.score(lower), self.scored.score(upper))
        if is_exact.any():
            density = self.scored.log_density(
                np.where(is_point[:, None], observed.values[:, None], lower)
            )
            density = (
                density + observed.log_jacobian[:, None] if observed.log_jacobian.any() else density
            )
            log_p = density if is_exact.all() else np.where(is_exact, density, log_p)
        if self.zero is not None:
            zero = np.where(observed.zero_side[:, None] == 0, np.log(self.zero), -math.inf)
            log_p = special.log_add(log_p + special.log1p_product(self.zero, -1.0), zero)
        return np.broadcast_to(log_p, self.shape)

    def moments(self, orders: tuple[int, ...], about: float = 0.0) -> list[np.ndarray]:
        """Return the first or second moments about a point, infinite where there are none."""
        if self.parts is not None:
            components, average = self.parts
            return [average(x) for x in components.moments(orders, about)]
        found = moments.recorded(self.response, self.law, self.arguments, self.shape, orders, about)
        if self.zero is None:
            return list(found)
        pairs = zip(orders, found, strict=True)
        return [(1 - self.zero) * x + self.zero * (-about) ** order for order, x in pairs]


def middle_score(low: np.ndarray, high: np.ndarray, status: np.ndarray) -> np.ndarray:
    """Return the score of each row's mid-probability or, if it is censored, of its limit."""
    if low is high:
        return low
    low, high = (
        np.where(status[:, None] == -1, high, low),
        np.where(status[:, None] == 1, low, high),
    )
    return np.where(low == high, low, Average((2, *low.shape), 0).of_scores(np.stack([low, high])))
