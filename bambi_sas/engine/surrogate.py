"""A quadratic stand-in for the likelihood, and the weights that correct it. See docs/sampling.md.

With many rows the log-likelihood is nearly quadratic in the coefficients; only the priors are not.
NUTS then runs at a cost that ignores the rows, which are read once a draw instead of once a step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bambi_sas.engine.density import Density
from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.engine.nuts import Run
from bambi_sas.native import pareto, simd

_LEAST_ROWS = 500
_ROWS_A_COEFFICIENT = 5
_MOST_COEFFICIENTS = 700
# Weights are poor below this effective share of the draws, or with a tail heavier than this.
LEAST_SHARE, _MOST_K = 0.3, 0.7
_EVEN_SHARE = 0.85
# Weights are left out if their logs' SD is mild, and if so many draws show that they can move no
# estimate by so many SDs. Fewer draws must show it by a wider margin.
_MILD, _TRIALS = 0.25, ((64, 0.03), (256, 0.06))
# Where the stand-in puts a coefficient this many SDs out, the truth may be so many nats likelier.
_DEPTH, _MOST_EXCESS = 3.0, 1.5


def may_pay(rows: int, coefficients: int) -> bool:
    """Say whether a stand-in is worth trying: whether it is much cheaper than the rows."""
    is_large = rows >= max(_LEAST_ROWS, _ROWS_A_COEFFICIENT * coefficients)
    return is_large and coefficients <= _MOST_COEFFICIENTS and coefficients**2 <= 16 * rows


class Quadratic(NamedTuple):
    """``slope @ d - d @ curvature @ d / 2``, where ``d`` is the coefficients less ``centre``."""

    centre: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


@simd.summing
def _quadratic(inputs: np.ndarray, results: np.ndarray, form: Quadratic) -> None:
    work = np.empty((2, len(form.centre)))
    back, gradient = work[0], work[1]
    for draw in range(len(inputs)):
        for j in range(len(back)):
            back[j], gradient[j] = form.centre[j] - inputs[draw, j], form.slope[j]
        simd.add_product(gradient, back, form.curvature)
        results[draw, 0] -= 0.5 * (simd.dot(back, gradient) + simd.dot(back, form.slope))
        for j in range(results.shape[1] - 1):
            results[draw, 1 + j] += gradient[j]


@dataclass(frozen=True)
class Surrogate:
    """A stand-in for an ``exact`` likelihood, and steps of one posterior SD in every direction."""

    exact: Likelihood
    form: Quadratic
    steps: np.ndarray
    cores: int

    @classmethod
    def at_mode(cls, density: Density, cores: int) -> "Surrogate":
        """Expand the likelihood of a density whose axes make it near a standard normal."""
        small = 1e-3 * np.eye(density.size)
        steps = (density.inputs(small) - density.inputs(-small)) / 2e-3
        centre = density.inputs(small[:1] * 0)[0]
        return cls.around(density.target.likelihood, centre, np.linalg.qr(steps, mode="r"), cores)

    @classmethod
    def around(
        cls, exact: Likelihood, centre: np.ndarray, steps: np.ndarray, cores: int
    ) -> "Surrogate":
        """Match the gradient and the curvature, as averaged over one step each way."""
        slopes = exact(centre + np.vstack([0 * centre, steps, -steps]), True, cores)[:, 1:]
        here, (up, down) = slopes[0], np.split(np.nan_to_num(slopes[1:]), 2)
        curvature = (down - up) @ steps.T / 2
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        root = linalg.solve_triangular(
            steps, vectors * np.sqrt(np.maximum(values, 0)), check_finite=False
        )
        slope = here + ((up + down) / 2 - here).sum(axis=0)
        return cls(exact, Quadratic(centre, slope, root @ root.T), steps, cores)

    @property
    def function(self) -> Likelihood:
        """The compiled stand-in."""
        return Likelihood((part(_quadratic, self.form),))

    def refitted(self, points: np.ndarray) -> tuple["Surrogate", float]:
        """Expand it again around draws of the coefficients; also return the share to expect."""
        new = self.around(self.exact, points.mean(axis=0), self.steps, self.cores)
        gaps = self.exact(points, True, self.cores) - new.function(points, True)
        slope = gaps[:, 1:].mean(axis=0)
        log_weights = gaps[:, 0] - (points - new.form.centre) @ slope
        form = new.form._replace(slope=new.form.slope + slope)
        return Surrogate(self.exact, form, self.steps, self.cores), float(
            np.exp(-log_weights.var())
        )

    def log_weights(self, points: np.ndarray) -> np.ndarray:
        """Return the exact log-likelihood less the stand-in's, at each row of coefficients."""
        gaps = self.exact(points, cores=self.cores)[:, 0] - self.function(points)[:, 0]
        return np.where(np.isnan(gaps), -np.inf, gaps)

    def excess(self, points: np.ndarray) -> float:
        """Return how much likelier the truth is, at worst, where one coefficient is far out.

        Weights can't show a tail that the draws never reach, such as that of a rare level.
        """
        centre, covariance = points.mean(axis=0), np.atleast_2d(np.cov(points.T))
        steps = _DEPTH * covariance / np.sqrt(np.diag(covariance))[:, None]
        gaps = self.log_weights(centre + np.vstack([0 * centre, steps, -steps]))
        return float(gaps.max() - gaps[0])

    def _trial(self, points: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the log weights of the first few draws, and whether all can be left out."""
        gaps = np.empty((0, 1 + points.shape[1]))
        for count, negligible in _TRIALS:
            new = points[len(gaps) : count]
            gaps = np.vstack([gaps, self.exact(new, True, self.cores) - self.function(new, True)])
            if gaps[:, 0].std() < _MILD and _worst_shift(points[:count], gaps[:, 1:]) < negligible:
                return gaps[:, 0], True
        return gaps[:, 0], False

    def corrected(
        self, run: Run, density: Density, draws: int, rng: np.random.Generator
    ) -> tuple[Run | None, float]:
        """Return ``draws`` a chain from the exact posterior, or None; and the weights' share."""
        points = density.inputs(np.vstack(run.draws))
        if not self.excess(points) < _MOST_EXCESS:
            return None, 0.0
        step = len(run.draws[0]) // draws
        kept = points[step - 1 :: step]
        order = rng.permutation(len(kept))
        gaps, is_negligible = self._trial(kept[order])
        if is_negligible:
            return run.thinned(step), float(np.exp(-gaps.var()))
        if gaps.std() < _MILD:
            rest = self.log_weights(kept[order[len(gaps) :]])
            run, log_weights = run.thinned(step), np.append(gaps, rest)[order.argsort()]
        else:
            log_weights = self.log_weights(points)
        weights = np.exp(log_weights - log_weights.max())
        share = float(weights.mean() ** 2 / np.mean(weights**2))
        # The tail's shape matters only once a few weights stand out.
        is_tame = share > _EVEN_SHARE or pareto.smooth(-log_weights[None])[1][0] < _MOST_K
        if not (share >= LEAST_SHARE and is_tame):
            return None, share
        # Resampling keeps each chain's order, so repeats count against its effective size.
        running = weights.reshape(len(run.draws), -1).cumsum(axis=1)
        marks = (np.arange(draws) + rng.uniform(size=(len(running), 1))) / draws * running[:, -1:]
        return run.taken(np.array(list(map(np.searchsorted, running, marks)))), share


def _worst_shift(points: np.ndarray, slopes: np.ndarray) -> float:
    """Bound how far weights move anything that depends on one linear combination, in its SDs.

    The bound is the SD of the part of the log weights that follows that combination. Their
    ``slopes`` give it: it is the mean slope, and a third of the rest's variance, since what a
    quadratic leaves is mostly cubic.
    """
    deviations = (points - points.mean(axis=0)) / np.sqrt(len(points))
    mean = slopes.mean(axis=0)
    rest = np.linalg.norm((slopes - mean) @ deviations.T, 2) ** 2 / len(points)
    return float(np.sqrt(np.sum((deviations @ mean) ** 2) + rest / 3))
