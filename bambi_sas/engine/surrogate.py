"""A stand-in for the likelihood: a few of its terms, and a quadratic. See docs/sampling.md.

With many rows the log-likelihood is nearly quadratic in the coefficients (Le Cam's local asymptotic
normality); only the priors are not. NUTS then runs at a cost that ignores the rows, which
`importance` reads once a draw instead of once a step.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import linalg

from bambi_sas.engine import cubic
from bambi_sas.engine.copula import Copula
from bambi_sas.engine.density import Density
from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.engine.marginal import Marginal
from bambi_sas.engine.rows import RowLikelihood
from bambi_sas.engine.subsets import Bends
from bambi_sas.native import simd

# With fewer rows the exact sampler takes under a second, and the quadratic is seldom close.
_LEAST_ROWS, _ROWS_A_COEFFICIENT = 500, 5
# Beyond this the curvature no longer fits in the processor's cache.
_MOST_COEFFICIENTS = 700
# Where the stand-in puts a coefficient this many SDs out, the truth may be so many nats likelier.
_DEPTH, MOST_EXCESS = 3.0, 2.0
# The log weights' variance and the excess that, in a pilot, leave little to gain.
_GOOD_VARIANCE, _GOOD_EXCESS = 0.16, 1.3
# A unit whose own cubic term has this variance gives the weights a heavy tail.
_ODD_VARIANCE = 0.03
# Weights that can move no estimate by so many SDs are left out.
NEGLIGIBLE = 0.06
# The draws on which stand-ins are judged.
_JUDGES = 80


def may_pay(rows: int, coefficients: int) -> bool:
    """Say whether a stand-in is worth trying: whether it is much cheaper than the rows."""
    is_large = rows >= max(_LEAST_ROWS, _ROWS_A_COEFFICIENT * coefficients)
    return is_large and coefficients <= _MOST_COEFFICIENTS and coefficients**2 <= 16 * rows


class Quadratic(NamedTuple):
    """``slope @ d - d @ curvature @ d / 2``, where ``d`` is the inputs less ``centre``."""

    centre: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


@simd.summing
def add_quadratic(inputs: np.ndarray, results: np.ndarray, form: Quadratic) -> None:
    """Add a quadratic, as `likelihood.part` describes."""
    work = np.empty((2, len(form.centre)))
    back, gradient = work[0], work[1]
    for draw in range(len(inputs)):
        for j in range(len(back)):
            back[j], gradient[j] = form.centre[j] - inputs[draw, j], form.slope[j]
        simd.add_product(gradient, back, form.curvature)
        results[draw, 0] -= 0.5 * (simd.dot(back, gradient) + simd.dot(back, form.slope))
        for j in range(results.shape[1] - 1):
            results[draw, 1 + j] += gradient[j]


class Stencil(NamedTuple):
    """A ``centre``, triangular ``steps`` each way from it, and the exact gradients there."""

    centre: np.ndarray
    steps: np.ndarray
    gradients: np.ndarray

    @classmethod
    def of(cls, exact: Likelihood, centre: np.ndarray, steps: np.ndarray, cores: int) -> "Stencil":
        """Take the steps, each shortened if it ends where there is no likelihood."""
        steps, results = steps.copy(), np.empty((2, len(steps), 1 + len(centre)))
        is_open = np.ones(len(steps), bool)
        for turn in range(6):
            steps[is_open] /= 3 if turn else 1
            ends = np.vstack([centre + steps[is_open], centre - steps[is_open]])
            results[:, is_open] = np.split(exact(ends, True, cores), 2)
            if not (is_open := ~np.isfinite(results).all(axis=(0, 2))).any():
                return cls(centre, steps, np.vstack([exact(centre[None], True), *results])[:, 1:])
        raise np.linalg.LinAlgError("The posterior has collapsed, and has no curvature to match.")

    def quadratic(self, kept: Likelihood, is_concave: bool = True) -> Quadratic:
        """Match the gradient and the mean curvature of all but the ``kept`` terms."""
        centre, steps, gradients = self
        gradients = gradients - kept(centre + np.vstack([0 * centre, steps, -steps]), True)[:, 1:]
        here, (up, down) = gradients[0], np.split(gradients[1:], 2)
        curvature = (down - up) @ steps.T / 2
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        axes = linalg.solve_triangular(steps, vectors, check_finite=False)
        values = np.maximum(values, 0) if is_concave else values
        # The mean over a normal posterior, to the second order.
        slope = here + ((up + down) / 2 - here).sum(axis=0)
        return Quadratic(centre, slope, axes * values @ axes.T)


class Tails(NamedTuple):
    """The mean of some draws and, for each input, the likeliest ways for it to be far from there.

    Weights can't show a tail that the draws never reach, such as that of a rare level.
    """

    centre: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Tails":
        """Find them by regression on each input."""
        covariance = np.atleast_2d(np.cov(points.T))
        steps = _DEPTH * covariance / np.sqrt(np.diag(covariance) + 1e-300)[:, None]
        return cls(points.mean(axis=0), np.vstack([steps, -steps]))

    def rises(self, likelihood: Likelihood, cores: int = 1) -> np.ndarray:
        """Return a log-likelihood's height above its tangent plane at the end of each step."""
        here = likelihood(self.centre[None], True)[0]
        ends = likelihood(self.centre + self.steps, cores=cores)[:, 0]
        return ends - here[0] - self.steps @ here[1:]

    def excess(self, exact_rises: np.ndarray, stand_in: Likelihood) -> float:
        """Return how many nats likelier the truth is than a stand-in says, at worst."""
        return float(np.fmax.reduce(exact_rises - self.rises(stand_in)))


@dataclass(frozen=True)
class Surrogate:
    """A stand-in for a likelihood.

    Attributes
    ----------
    exact : RowLikelihood, Marginal or Copula
    form : Quadratic or None
        None if ``kept`` is all of it.
    steps : ndarray, shape (inputs, inputs)
        Of one posterior SD, in every direction.
    cores : int
    kept : Likelihood
        The terms that are computed at every step.
    bend : Likelihood
        Any `cubic` term.
    variance, excess : float
        As a pilot showed them: that of the log weights, and the `Tails.excess`.
    """

    # The settings of NUTS that it needs, at the least.
    options: ClassVar[dict[str, Any]] = {}

    exact: RowLikelihood | Marginal | Copula
    form: Quadratic | None
    steps: np.ndarray
    cores: int
    kept: Likelihood = Likelihood(())  # noqa: RUF009
    bend: Likelihood = Likelihood(())  # noqa: RUF009
    variance: float = 0.0
    excess: float = 0.0

    @classmethod
    def at_mode(cls, density: Density, cores: int, rough: Likelihood | None = None) -> "Surrogate":
        """Expand the likelihood of a density whose axes make it near a standard normal.

        ``rough`` is the likelihood of some of the rows, from which a subclass may take curvatures.
        """
        exact, steps = density.target.likelihood, cls.steps_of(density)
        assert isinstance(exact, RowLikelihood | Marginal | Copula)
        stencil = Stencil.of(exact, density.inputs(np.zeros((1, density.size)))[0], steps, cores)
        return cls(exact, stencil.quadratic(Likelihood(())), steps, cores)

    @staticmethod
    def steps_of(density: Density) -> np.ndarray:
        """Return triangular steps in the inputs, of one unit of a density's axes."""
        small = 1e-3 * np.eye(density.size)
        steps = (density.inputs(small) - density.inputs(-small)) / 2e-3
        if (least := density.target.least_steps) is not None:
            steps = np.vstack([steps, np.diag(least)])
        return np.linalg.qr(steps, mode="r")

    def tails(self, points: np.ndarray) -> Tails:
        """Return the steps by which to check it far from some draws of the inputs."""
        return Tails.of(points)

    @cached_property
    def function(self) -> Likelihood:
        """The compiled stand-in."""
        quadratic = (part(add_quadratic, self.form),) if self.form else ()
        return self.kept + self.bend + Likelihood(quadratic)

    @property
    def kept_rows(self) -> int:
        """What the kept terms cost, in rows."""
        return self.kept.cost if isinstance(self.kept, RowLikelihood | Marginal | Copula) else 0

    def refitted(self, points: np.ndarray, is_cautious: bool = False) -> "Surrogate":
        """Return the stand-in that will be quickest, given some draws of the inputs."""
        pilot = Pilot.of(self, points)
        # A pilot lacks the tails that one very odd unit gives, so look for such units too.
        bends = Bends.of(self.exact, points)
        best = pilot.keeping(self, Likelihood(()))
        unseen = bends.variances[bends.variances > _ODD_VARIANCE].sum()
        best = replace(best, variance=best.variance + unseen)
        if best.is_good:
            return best
        least = self._draw_cost(0) * best.waste
        for weights in bends.subsets(is_cautious):
            kept = self.exact.weighted(weights)
            if (cost := self._draw_cost(kept.cost)) < least:
                new = pilot.keeping(self, kept, is_concave=weights.max() <= 1)
                if cost * new.waste < least:
                    best, least, unseen = new, cost * new.waste, 0.0
        if best.is_good:
            return best
        gaps = best.gaps(points, gradients=True)
        is_finite = np.isfinite(gaps).all(axis=1)
        bend = cubic.fitted(points[is_finite], gaps[is_finite, 1:], self.steps)
        bent = pilot.judged(replace(best, bend=bend))
        return min(best, replace(bent, variance=bent.variance + unseen), key=lambda x: x.waste)

    @property
    def is_good(self) -> bool:
        """Whether there is too little left to gain by trying for a closer one."""
        return self.variance < _GOOD_VARIANCE and self.excess < _GOOD_EXCESS

    def _draw_cost(self, kept_rows: int) -> float:
        """Return the densities that a draw costs as much as: all once, and some at 16 steps."""
        return self.exact.work + 16 * (kept_rows + len(self.steps) ** 2 / 8)

    @property
    def waste(self) -> float:
        """About how many draws it will take to get one that counts."""
        # Pilots see half of the variance. A refusal costs a run, and often the exact sampler.
        risk = np.clip(self.excess - _GOOD_EXCESS, 0, 1)
        return float(np.exp(min(2 * self.variance, 100)) * (1 + 5 * risk))

    @staticmethod
    def worst_shift(points: np.ndarray, slopes: np.ndarray) -> float:
        """Bound how far weights move anything that depends on one linear combination, in its SDs.

        The bound is the SD of the part of the log weights that follows that combination. The slopes
        of the `gaps` give it: it is the mean slope, and a third of the rest's variance, since what
        a quadratic leaves is mostly cubic.
        """
        deviations = (points - points.mean(axis=0)) / np.sqrt(len(points))
        mean = slopes.mean(axis=0)
        rest = np.linalg.norm((slopes - mean) @ deviations.T, 2) ** 2 / len(points)
        return float(np.sqrt(np.sum((deviations @ mean) ** 2) + rest / 3))

    def all_gaps(self, points: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Return each point's gap, given the `gaps` and their gradients at the ``first`` few."""
        return np.append(first[:, 0], self.gaps(points[len(first) :]))

    def gaps(self, points: np.ndarray, gradients: bool = False) -> np.ndarray:
        """Return the exact log-likelihood less the stand-in's, as `likelihood.part` describes."""
        arguments = points, gradients, self.cores
        return self.exact(*arguments) - self.function(*arguments)


class Pilot(NamedTuple):
    """What is known of the exact likelihood around some draws: all that fits and judges stand-ins.

    Attributes
    ----------
    stencil : Stencil
    points, at_points : ndarray
        A few of the draws, and the likelihood and its gradient at each.
    tails : Tails
    in_tails : ndarray
        The likelihood's `Tails.rises`.
    """

    stencil: Stencil
    points: np.ndarray
    at_points: np.ndarray
    tails: Tails
    in_tails: np.ndarray

    @classmethod
    def of(cls, stand_in: Surrogate, points: np.ndarray) -> "Pilot":
        """Read the rows."""
        exact, cores, tails, few = (
            stand_in.exact,
            stand_in.cores,
            Tails.of(points),
            points[:_JUDGES],
        )
        stencil = Stencil.of(exact, tails.centre, stand_in.steps, cores)
        return cls(stencil, few, exact(few, True, cores), tails, tails.rises(exact, cores))

    def keeping(self, stand_in: Surrogate, kept: Likelihood, is_concave: bool = True) -> Surrogate:
        """Return the stand-in that has some terms exactly, and a quadratic for the rest."""
        form = self.stencil.quadratic(kept, is_concave)
        new = replace(stand_in, form=form, kept=kept, bend=Likelihood(()))
        slope = (self.at_points - new.function(self.points, True))[:, 1:].mean(axis=0)
        return self.judged(replace(new, form=form._replace(slope=form.slope + slope)))

    def judged(self, stand_in: Surrogate) -> Surrogate:
        """Return a stand-in with its ``variance`` and ``excess``."""
        variance = np.var(self.at_points[:, 0] - stand_in.function(self.points)[:, 0])
        excess = self.tails.excess(self.in_tails, stand_in.function)
        return replace(stand_in, variance=np.nan_to_num(variance, nan=np.inf), excess=excess)
