"""Draw group effects given new rows, separately under each posterior draw.

That is thousands of small posteriors, so they are sampled side by side, by Metropolis-within-Gibbs
over the factors. Each row has a working response and weight, as in iteratively reweighted least
squares (Gamerman 1997), which give each group a normal approximation. The ensemble of draws
corrects its mean and covariance, and Student's t about those is an independence proposal (Tierney
1994). Every third sweep is a random walk instead, and exact draws along the ridges between nested
factors keep those from mixing slowly.
"""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bambi_sas import _threads
from bambi_sas.design import defaults
from bambi_sas.posterior import small
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.response.observations import Observations

# Usual groups need 4 to 16 sweeps, so these many mean that something is wrong.
_MOST_SWEEPS = 256
# Of the proposal's t: heavier tails than the posterior's, at a small cost in acceptance.
_DEGREES = 8


@dataclass(frozen=True)
class Factor:
    """One factor's groups among the new rows. Arrays that end in draws may have only one.

    Attributes
    ----------
    codes : ndarray
        Each row's group.
    loadings : dict of str to ndarray
        By parameter, rows by effects.
    mean : ndarray, shape (groups, effects, draws)
    whitener : ndarray, shape (groups, effects, effects, draws)
        The inverse of a root of the prior covariance.
    """

    codes: np.ndarray
    loadings: dict[str, np.ndarray]
    mean: np.ndarray
    whitener: np.ndarray

    @functools.cached_property
    def sums(self) -> sparse.csr_array:
        """The matrix that adds up each group's rows."""
        rows = np.arange(len(self.codes))
        return sparse.csr_array(
            (np.ones(len(rows)), (self.codes, rows)), (len(self.mean), len(rows))
        )

    @functools.cached_property
    def precision(self) -> np.ndarray:
        """The prior's precision, of shape (groups, effects, effects, draws)."""
        return small.product(small.transposed(self.whitener), self.whitener)

    @functools.cached_property
    def _matrices(self) -> dict[str, sparse.csr_array]:
        groups, width = self.mean.shape[:2]
        rows = np.repeat(np.arange(len(self.codes)), width)
        columns = (self.codes[:, None] * width + np.arange(width)).ravel()
        found = {
            p: sparse.csr_array((x.ravel(), (rows, columns)), (len(self.codes), groups * width))
            for p, x in self.loadings.items()
        }
        for matrix in found.values():
            matrix.eliminate_zeros()
        return found

    def shifts(self, effects: np.ndarray) -> dict[str, np.ndarray]:
        """Return what some effects add to the rows' predictors."""
        return {
            p: matrix @ effects.reshape(matrix.shape[1], -1) for p, matrix in self._matrices.items()
        }

    def gathered(self, by_row: dict[str, np.ndarray]) -> np.ndarray:
        """Carry a gradient in the rows' predictors back to the effects."""
        total = sum(matrix.T @ by_row[p] for p, matrix in self._matrices.items())
        return np.reshape(total, (*self.mean.shape[:2], -1))

    def log_prior(self, effects: np.ndarray) -> np.ndarray:
        """Return the log prior density up to a constant, as groups by draws."""
        return -0.5 * small.squares(small.times(self.whitener, effects - self.mean))

    def spread(self, weights: dict[str, np.ndarray]) -> np.ndarray:
        """Return ``R`` such that ``R' R`` is the covariance, given rows with these precisions."""
        outer = sum(
            x[:, :, None] * x[:, None] * weights[p][..., None] for p, x in self.loadings.items()
        )
        information = (self.sums @ np.reshape(outer, (len(self.codes), -1))).reshape(
            -1, *np.shape(outer)[1:], 1
        )
        return small.inverse(small.cholesky(self.precision + information))


@dataclass(frozen=True)
class Problem:
    """The new rows, with no group effects in their predictors yet.

    Attributes
    ----------
    block, observed, factors
    weights, centres : dict of str to ndarray, shape (rows, 1)
        By parameter: each row's working weight and working response.
    """

    block: RowBatch
    observed: Observations
    factors: list[Factor]
    weights: dict[str, np.ndarray]
    centres: dict[str, np.ndarray]

    def log_likelihood(self, block: RowBatch) -> np.ndarray:
        """Return the weighted log-likelihood, as rows by draws."""
        log_p = block.predictive.log_prob(self.observed)
        log_p = (
            log_p if np.all(self.observed.weights == 1) else self.observed.weights[:, None] * log_p
        )
        return np.fmax(log_p, -1e300)

    def centre(self, factor: Factor, spread: np.ndarray, others: RowBatch) -> np.ndarray:
        """Return the approximate mean of a factor's effects, given predictors without them."""
        pulls = {
            p: self.weights[p] * (self.centres[p] - others.predictors[p]) for p in factor.loadings
        }
        pull = factor.gathered(pulls) + small.times(factor.precision, factor.mean)
        return small.times(small.transposed(spread), small.times(spread, pull))


def _quasi_information(batch: RowBatch) -> np.ndarray:
    """Return the weight that a generalised linear model would give each row's location."""
    moments: list[Any] = [
        batch.law.moment(1),
        batch.law.moment(2),
        batch.moved({"mu": 1e-4}).law.moment(1),
    ]
    mean, square, nudged = moments
    return np.fmax(1e8 * (nudged - mean) ** 2 / (square - mean**2), 1e-6)


def approximated(block: RowBatch, observed: Observations, factors: list[Factor]) -> Problem:
    """Find the working weights and responses by damped Fisher scoring, under one typical draw."""
    design = block.source.design
    names, link = list(dict.fromkeys(p for f in factors for p in f.loadings)), design.link("mu")
    problem, current = Problem(block, observed, factors, {}, {}), block
    effects = [0 * factor.mean for factor in factors]
    counts = (observed.weights * observed.is_continuous)[:, None]
    is_open = (np.isinf(observed.lower) | np.isinf(observed.upper))[:, None]
    for turn in range(15):
        weights, centres = {}, {}
        for name in names:
            eta = current.predictors[name]
            information: Any = design.information[name]
            if name == "mu" and design.family.recording:
                middle, information = eta, _quasi_information(current)
            elif name == "mu":
                low, middle, high = (
                    link.forward(design.family.located(current.predictive.law.quantile(z)))
                    for z in (-0.5, 0.0, 0.5)
                )
                information = np.nan_to_num((high - low) ** -2, nan=information)
            step = 0.05 * information**-0.5
            up, down = (
                problem.log_likelihood(current.moved({name: sign * step})) for sign in (1, -1)
            )
            copies = (
                observed.weights[:, None]
                if name == design.response.zeros
                else counts * (1 - 0.5 * is_open)
            )
            weights[name] = information * copies + 1e-300
            pull = np.nan_to_num((up - down) / (2 * step) / weights[name], posinf=0, neginf=0)
            # The first step goes straight to the responses, however unlikely they seem.
            if name == "mu" and turn == 0:
                linked = defaults.linked_response(design, observed)[:, None]
                pull = np.nan_to_num(linked - middle, posinf=0, neginf=0)
            elif name == "mu":
                pull = 0.7 * np.clip(pull, -400 * step, 400 * step)
            else:
                pull = 0.5 * np.clip(pull, -60 * step, 60 * step) * (turn > 0)
            centres[name] = eta + pull
        problem = replace(problem, weights=weights, centres=centres)
        for index, factor in enumerate(factors):
            others = current.moved(factor.shifts(-effects[index]))
            effects[index] = problem.centre(factor, factor.spread(weights), others)
            current = others.moved(factor.shifts(effects[index]))
    return problem


class Chains:
    """A Markov chain for each posterior draw.

    Attributes
    ----------
    effects : list of ndarray, shape (groups, effects, draws)
        The state, for each factor.
    spreads, roots : list of ndarray, shape (groups, effects, effects, draws)
        The `Factor.spread` of the normal approximation, and its inverse.
    renewals : list of ndarray, shape (groups, draws)
        How many independence proposals have been taken.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.block = problem, rng, problem.block
        size, factors = problem.block.shape[1], problem.factors
        self.spreads = [factor.spread(problem.weights) for factor in factors]
        self.roots = [small.inverse(spread) for spread in self.spreads]
        self.effects = [np.zeros((*factor.mean.shape[:2], size)) for factor in factors]
        self.renewals = [np.zeros((len(factor.mean), size)) for factor in factors]
        pairs = itertools.combinations(range(len(factors)), 2)
        self.ridges = [ridge for pair in pairs for ridge in _ridges(factors, *pair)]
        # Draws from the normal approximation are the start.
        for _ in range(1 if len(factors) == 1 else 6):
            for index, factor in enumerate(factors):
                others = self.block.moved(factor.shifts(-self.effects[index]))
                noise = small.times(
                    small.transposed(self.spreads[index]),
                    rng.standard_normal(self.effects[index].shape),
                )
                self.effects[index] = problem.centre(factor, self.spreads[index], others) + noise
                self.block = others.moved(factor.shifts(self.effects[index]))
            self._slide()
        self.log_p = problem.log_likelihood(self.block)
        self.centres: dict[int, np.ndarray] = {}

    def run(self) -> bool:
        """Sweep until the chains have forgotten their start; say whether they have."""
        marks, jumps = [x.copy() for x in self.effects], None
        for sweep in range(1, _MOST_SWEEPS + 1):
            _threads.check_stop()
            for index in range(len(self.effects)):
                self._step(index, is_walk=sweep % 3 == 0)
            self._slide()
            if sweep & (sweep - 1) == 0:
                # Once a chain has forgotten, twice as many sweeps take it no further.
                last = jumps
                jumps = [
                    np.mean(small.squares(small.times(small.transposed(r), x - m)))
                    for r, x, m in zip(self.roots, self.effects, marks, strict=True)
                ]
                marks = [x.copy() for x in self.effects]
                is_level = sweep >= 4 and np.all(np.array(jumps) < 1.2 * np.array(last))
            if (
                sweep >= 4
                and (is_level or len(marks) == 1)
                and all(self._is_renewed(x) for x in self.renewals)
            ):
                return True
        return False

    @staticmethod
    def _is_renewed(renewals: np.ndarray) -> bool:
        """Say whether nearly all of every group's chains have taken fresh proposals."""
        return bool(
            renewals.mean(axis=1).min() >= 3 and np.mean(renewals == 0, axis=1).max() <= 0.02
        )

    def _step(self, index: int, is_walk: bool) -> None:
        """Make one Metropolis-Hastings step for every group of one factor, in every chain."""
        problem, rng, effects = self.problem, self.rng, self.effects[index]
        factor, spread = problem.factors[index], self.spreads[index]
        if len(self.effects) > 1 or index not in self.centres:
            self.centres[index] = problem.centre(
                factor, spread, self.block.moved(factor.shifts(-effects))
            )
        z = small.times(small.transposed(self.roots[index]), effects - self.centres[index])
        groups, width, size = z.shape
        z -= z.mean(axis=2, keepdims=True) * (size >= 50)
        shape = (
            z @ z.swapaxes(1, 2) / size if size >= 50 else np.tile(np.eye(width), (groups, 1, 1))
        )
        root = np.linalg.cholesky(shape + 1e-4 * np.eye(width))
        noise = rng.standard_normal(z.shape)
        if is_walk:
            # A little under the best scale for a normal target, 2.4 (Roberts et al. 1997).
            step, gain = root @ noise * (1.7 / np.sqrt(width)), 0.0
        else:
            noise *= np.sqrt(
                (_DEGREES - 1) / 2 / rng.standard_gamma(_DEGREES / 2, (groups, 1, size))
            )
            here, there = (
                _DEGREES - 1 + small.squares(x) for x in (np.linalg.inv(root) @ z, noise)
            )
            step, gain = root @ noise - z, 0.5 * (_DEGREES + width) * np.log(there / here)
        step = small.times(small.transposed(spread), step)
        proposed = problem.log_likelihood(self.block.moved(factor.shifts(step)))
        gain = gain + factor.sums @ (proposed - self.log_p)
        gain = gain + factor.log_prior(effects + step) - factor.log_prior(effects)
        is_taken = gain > -rng.standard_exponential((groups, size))
        step *= is_taken[:, None]
        effects += step
        self.block = self.block.moved(factor.shifts(step))
        np.copyto(self.log_p, proposed, where=is_taken[factor.codes])
        self.renewals[index] += is_taken * (not is_walk)

    def _slide(self) -> None:
        """Draw exactly along directions that rows can't see, such as a site less its people."""
        for ridge in self.ridges:
            precision = pull = np.zeros(1)
            for index, members, direction in ridge:
                factor = self.problem.factors[index]
                along = small.times(factor.precision, direction)
                precision = precision + members @ np.sum(along * direction, axis=1)
                pull = pull - members @ np.sum(along * (self.effects[index] - factor.mean), axis=1)
            precision = np.where(precision > 0, precision, np.inf)
            amount = pull / precision + self.rng.standard_normal(np.shape(pull)) / np.sqrt(
                precision
            )
            for index, members, direction in ridge:
                self.effects[index] += direction * (members.T @ amount)[:, None]


def _ridges(factors: list[Factor], first: int, second: int) -> Any:
    """Yield each way to move one effect of linked groups so that another factor's undo it."""
    one, other = factors[first], factors[second]
    links = one.sums @ other.sums.T
    count, labels = sparse.csgraph.connected_components(
        sparse.block_array([[None, links], [links.T, None]])
    )
    own = np.split(labels, [len(one.mean)])
    members = [
        sparse.csr_array((np.ones(len(x)), (x, np.arange(len(x)))), (count, len(x))) for x in own
    ]
    names = list(one.loadings | other.loadings)
    x, y = (
        np.stack(
            [f.loadings.get(p, np.zeros((len(f.codes), f.mean.shape[1]))) for p in names], axis=1
        )
        for f in (one, other)
    )

    def summed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        products = np.einsum("rpi,rpj->rij", a, b)
        return (other.sums @ products.reshape(len(a), -1)).reshape(-1, *products.shape[1:])

    undoing = np.linalg.pinv(summed(y, y), rcond=1e-13, hermitian=True) @ summed(y, x)
    misses = np.abs(x - np.einsum("rpi,rij->rpj", y, undoing[other.codes])).sum(axis=1)
    for j in range(x.shape[2]):
        is_null = (
            np.bincount(own[0][one.codes], misses[:, j] > 1e-9 * np.abs(x[..., j]).max(), count)
            == 0
        )
        if is_null.any():
            moved = (
                np.eye(x.shape[2])[j] * is_null[own[0], None],
                -undoing[..., j] * is_null[own[1], None],
            )
            yield [
                (index, m, d[..., None])
                for index, m, d in zip((first, second), members, moved, strict=True)
            ]
