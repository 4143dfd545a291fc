"""One calibrated z-score from many: a Mahalanobis distance, set against held-out people's.

Scores are arrays of shape (rows, outcomes), with NaN where one is missing.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from bambi_sas import _threads
from bambi_sas.posterior.factors import MOST_COMPONENTS, Factors, components

# Fewer rows say too little of how far from the rest a healthy person may lie.
LEAST_ROWS = 20
_FOLDS = 10
_RANKS = (0, 1, 2, 4, 8, 16, MOST_COMPONENTS)
_SHRINKAGES = (0.01, 0.05, 0.15, 0.3, 0.6)
# Those are chosen by the held-out likelihood of a multivariate t, which one outlier can't sway.
_T_DEGREES = 10
# A discrete outcome's z-scores vary by less than 1. One that hardly varies must not be blown up.
_LEAST_VARIANCE = 0.25
# Distances are calibrated for all outcomes, a third of them, a ninth and so on: each from about
# so many random subsets.
_THINNING, _SUBSETS = 3, 2000
# The shortest distances count only as short: a discrete outcome's may be zero.
_CENSORED_SHARE = 0.25
_LEAST_TAIL = 1e-300


@dataclass(frozen=True, eq=False)
class JointReference:
    """How the z-scores of many outcomes go together in the training population.

    A new person's squared distance over ``m`` outcomes is ``m * scale * F(m, degrees)``. That is so
    in a multivariate t, and for Hotelling's statistic.

    Attributes
    ----------
    outcomes : tuple of str
    new_factors : tuple of str
        Those whose groups were taken as unseen.
    loadings, uniqueness : ndarray
        The scores' covariance, as `Factors`.
    counts, scales, degrees, sizes : ndarray, shape (levels,)
        Some rising numbers of outcomes; and for each, the F distribution, and the effective
        number of people that it was fitted to.
    """

    outcomes: tuple[str, ...]
    new_factors: tuple[str, ...]
    loadings: np.ndarray
    uniqueness: np.ndarray
    counts: np.ndarray
    scales: np.ndarray
    degrees: np.ndarray
    sizes: np.ndarray

    @_threads.serial_blas()
    def scores(self, z: np.ndarray) -> np.ndarray:
        """Return each row's joint z-score. Each must have at least one outcome."""
        distance = Factors(self.loadings, self.uniqueness).solved(z)[0]
        count = np.sum(~np.isnan(z), axis=1)
        scale, spread, size = (
            np.interp(np.log(count), np.log(self.counts), values)
            for values in (self.scales, 1 / self.degrees, self.sizes)
        )
        plain = _f_scores(distance / (count * scale), count, 1 / spread)
        # The F was fitted to a sample, so widen it as a normal sample's prediction interval is.
        tail = special.stdtr(size - 1, -np.abs(plain) / np.sqrt(1 + 1 / size))
        return -np.sign(plain) * special.ndtri(np.maximum(tail, _LEAST_TAIL))


@dataclass(frozen=True)
class People:
    """Who the training rows are.

    Attributes
    ----------
    weights : ndarray, shape (rows,)
    clusters : ndarray, shape (rows,)
        The codes of the rows that are held out together.
    groupings : list of ndarray, shape (rows,)
        The codes of each factor whose groups must not show in the components.
    """

    weights: np.ndarray
    clusters: np.ndarray
    groupings: list[np.ndarray]


@_threads.serial_blas()
def learn(
    z: np.ndarray,
    people: People,
    most_share: float,
    outcomes: tuple[str, ...],
    new_factors: tuple[str, ...],
) -> JointReference:
    """Learn the covariance of leave-one-out scores, and cross-validate their distances.

    No row or group makes up more than ``most_share`` of any combination of the loadings.
    """
    sd = np.sqrt(np.clip(np.nanmean(z**2, axis=0), _LEAST_VARIANCE, 1))
    z = z / sd
    loadings, shares = components(z, people.groupings)
    folds = _folds(people.clusters)
    held_out = [
        (rows, components(z[~rows], [codes[~rows] for codes in people.groupings])[0])
        for rows in (folds == fold for fold in np.unique(folds))
    ]

    def cross_validated(z: np.ndarray, rank: int, shrinkage: float) -> np.ndarray:
        found = np.empty((2, len(z)))
        for rows, own in held_out:
            found[:, rows] = Factors.shrunk(own[:, :rank], shrinkage).solved(z[rows])[:2]
        return found

    def loss(choice: tuple[int, float]) -> float:
        distance, log_det = cross_validated(z, *choice)
        return np.sum(log_det + (_T_DEGREES + counts) * np.log1p(distance / _T_DEGREES))

    counts, ranks = np.sum(~np.isnan(z), axis=1), np.minimum(_RANKS, np.sum(shares <= most_share))
    rank, shrinkage = min(itertools.product(np.unique(ranks), _SHRINKAGES), key=loss)
    rng, levels = np.random.default_rng(0), []
    for level in _levels(counts):
        # A row with far fewer outcomes belongs to a lower level.
        kept = np.where(2 * counts > level, np.minimum(counts, level), 0)
        repeats = 1 if level >= counts.max() else max(_SUBSETS // len(z), 1)
        subsets = (_thinned(z, level, rng) for _ in range(repeats))
        distances = np.array([cross_validated(each, rank, shrinkage)[0] for each in subsets])
        rows = kept > 0
        own = people.weights[rows], people.clusters[rows]
        levels.append((kept[rows].mean(), *_fitted_f(distances[:, rows], kept[rows], *own)))
    model = Factors.shrunk(loadings[:, :rank], shrinkage)
    covariance = model.loadings * sd[:, None], model.uniqueness * sd**2
    return JointReference(outcomes, new_factors, *covariance, *np.array(levels).T)


def _folds(clusters: np.ndarray) -> np.ndarray:
    """Deal whole clusters, the largest first, to folds of about one size."""
    sizes, totals = np.bincount(clusters), np.zeros(_FOLDS)
    folds = np.empty(len(sizes), int)
    for cluster in np.argsort(-sizes, kind="stable"):
        folds[cluster] = totals.argmin()
        totals[folds[cluster]] += sizes[cluster]
    return folds[clusters]


def _levels(counts: np.ndarray) -> list[int]:
    """Return numbers of outcomes, from 1 to the most that enough rows have."""
    levels = [int(np.sort(counts)[-LEAST_ROWS])]
    while levels[0] > 1:
        levels.insert(0, max(levels[0] // _THINNING, 1))
    return levels


def _thinned(z: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return each row with at most so many of its outcomes, chosen at random."""
    lots = np.where(np.isnan(z), np.inf, rng.random(z.shape))
    return np.where(lots <= np.partition(lots, most - 1)[:, most - 1 : most], z, np.nan)


def _f_scores(ratio: np.ndarray, count: np.ndarray, degrees: np.ndarray | float) -> np.ndarray:
    """Return the normal scores of F statistics."""
    ratio = np.maximum(ratio, 0)
    below, above = special.fdtr(count, degrees, ratio), special.fdtrc(count, degrees, ratio)
    return np.sign(above - below) * special.ndtri(np.maximum(np.minimum(below, above), _LEAST_TAIL))


def _fitted_f(
    distances: np.ndarray, counts: np.ndarray, weights: np.ndarray, clusters: np.ndarray
) -> tuple[float, float, float]:
    """Return the most probable scale and degrees of freedom, and the effective number of people.

    ``distances`` has shape (subsets, rows), and the others (rows,).
    """
    ratios, weights = distances / counts, weights / weights.sum()
    limit = max(np.quantile(ratios, _CENSORED_SHARE), 1e-3)
    is_short, ratios = ratios <= limit, np.maximum(ratios, limit)
    distinct, copies = np.unique(counts, return_inverse=True)

    def loss(logs: np.ndarray) -> float:
        scale, degrees = np.exp(logs)
        odds = counts * ratios / (scale * degrees)
        log_density = counts / 2 * np.log(odds) - (counts + degrees) / 2 * np.log1p(odds)
        log_density -= special.betaln(distinct / 2, degrees / 2)[copies]
        log_short = np.log(special.fdtr(distinct, degrees, limit / scale) + _LEAST_TAIL)[copies]
        # A few people often look lighter-tailed than their population. A prior in proportion to
        # 1 / degrees keeps the estimate off that boundary (Chung et al. 2013).
        log_prior = -logs[1] * (weights @ weights)
        return -np.mean(np.where(is_short, log_short, log_density) @ weights) - log_prior

    # Beyond this many degrees of freedom it is a chi-square.
    bounds = np.log([[1e-3, 1e3], [1, 100 * counts.max()]])
    start = np.log([np.median(ratios), _T_DEGREES])
    found = scipy.optimize.minimize(loss, start, method="Nelder-Mead", bounds=bounds)
    scale, degrees = np.exp(found.x)
    # Kish's effective size, over the design effect of the clusters.
    z = _f_scores(distances / (counts * scale), counts, degrees)
    terms = weights * (z - z @ weights[:, None]).mean(axis=0)
    effect = np.sum(np.bincount(clusters, terms) ** 2) / (terms @ terms + _LEAST_TAIL)
    return scale, degrees, max(1 / (weights @ weights) / max(effect, 1), 2)
