"""Give draws of a pseudo-posterior the variance of a survey's design. See docs/surveys.md.

With the likelihood's curvature ``H``, the prior's ``P``, and the design's variance ``J`` of the
score, the draws are stretched about their mean from ``(H + P)^-1`` to
``(H + P)^-1 (J + P) (H + P)^-1``. Without ``P`` that is the adjustment of Williams and Savitsky
(2021). With it, what the rows say little of keeps the prior's uncertainty.

Fitting draws each cluster's score toward zero, the more so the fewer the clusters are. Each
cluster's leverage says by how much. Restoring that loss to ``J`` also gives it full rank.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from bambi_sas import _threads
from bambi_sas.design import packed
from bambi_sas.design.blocks import Independent, Pooled, shape_of
from bambi_sas.design.monotone import Steps
from bambi_sas.design.terms import Constant, Term
from bambi_sas.design.training import Training
from bambi_sas.design.weighting import Weighting
from bambi_sas.posterior.posterior import Posterior, moved_intercepts
from bambi_sas.posterior.scores import PseudoLikelihood
from bambi_sas.response.survey import Clusters

# The loss is first restored as the likelihood has it. With fewer clusters than so many for each
# coefficient it is large, and further rounds restore it as the design has it.
_FEW_CLUSTERS, _ROUNDS = 3, 4
# The most rows times coefficients to keep between rounds; and to read for each, times its steps.
_MOST_KEPT, _MOST_WORK = 2e7, 4e6
# A t with fewer has draws that are too wild for so rough an estimate of them.
_LEAST_DEGREES = 5


class Adjusted(NamedTuple):
    """The draws; and by what factor the weights overstated what is known of pooled terms."""

    posterior: Posterior
    design_effect: float


def adjusted(
    posterior: Posterior, training: Training, weighting: Weighting, rng: np.random.Generator
) -> Adjusted:
    """Return draws with the design's variance, given those under some weights."""
    likelihood = PseudoLikelihood(posterior, training, weighting)
    if not likelihood.shared:
        return Adjusted(posterior, 1.0)
    with _threads.serial_blas(), np.errstate(all="ignore"):
        return _adjusted(likelihood, rng)


def _adjusted(likelihood: PseudoLikelihood, rng: np.random.Generator) -> Adjusted:
    posterior, shared = likelihood.posterior, likelihood.shared
    spreads, _, of_spreads = likelihood.spreads
    log_sds = {name: np.log(posterior.draws[name]) for name in spreads}
    deviations = np.vstack([*shared.values(), *log_sds.values()])
    deviations = deviations - deviations.mean(axis=1, keepdims=True)
    prior, is_pooled = np.hstack([_prior_precision(term, posterior) for term in shared])
    units = deviations.std(axis=1) + 1e-100
    size = len(prior)
    curvature, meat, scores, follows = _sums(likelihood, np.diag(prior), units[:size], rng)
    # What the draws know of an SD is from the groups, as far as they go, and else from its prior.
    of_spreads = np.minimum(of_spreads, units[size:] ** -2)
    curvature = linalg.block_diag(curvature, np.diag(of_spreads))[: len(units), : len(units)]
    prior = np.append(prior, units[size:] ** -2 - of_spreads)
    is_pooled = np.append(is_pooled, 0 * of_spreads)

    # In these coordinates the pseudo-posterior is standard normal.
    whole = _at_least((curvature + np.diag(prior)) * np.outer(units, units), deviations)
    root, whitener = units[:, None] * _power(whole, -0.5), _power(whole, 0.5) / units
    of_prior = root.T * prior @ root
    of_rows = root.T @ meat @ root
    standard = whitener @ deviations
    stretched = _power(of_rows + of_prior, 0.5) @ standard
    # The rows' part of the variance is itself estimated, which makes the draws Student's t.
    degrees = _degrees(likelihood, scores @ root)
    shares = np.diag(of_rows) / np.diag(of_rows + of_prior + 1e-300)
    ranks = rng.permutation(np.arange(0.5, posterior.size)) / posterior.size
    distinct, places = np.unique(degrees, return_inverse=True)
    doubts = np.array([each / special.chdtri(each, ranks) for each in distinct])[places]
    moves = root @ (stretched * np.sqrt(1 + shares[:, None].clip(0, 1) * (doubts - 1)) - standard)

    names = [term.variable for term in shared]
    shifts = moved_intercepts(posterior.design, _by_variable(names + spreads, posterior, moves), -1)
    if likelihood.local:
        names = [term.variable for term in likelihood.local]
        shifts |= _by_variable(names, posterior, follows @ moves[:size])
    sds = {name: np.exp(values + shifts[name]) for name, values in log_sds.items()}
    posterior = replace(posterior, draws={**posterior.draws, **sds})
    # These are the two sides of the equation that estimates a pooled term's SD.
    pull = np.sqrt(prior * is_pooled)[:, None] * root @ root.T
    real, assumed = (np.sum(pull @ each * pull) for each in (meat, curvature))
    return Adjusted(posterior.moved(shifts), float(real / assumed) if assumed > 0 else 1.0)


def _sums(
    likelihood: PseudoLikelihood, prior: np.ndarray, units: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Return ``H``, ``J``, the scores if they are few, and `Derivatives.follows`.

    ``units`` are the posterior SDs.
    After the coefficients, ``J`` has the log SDs of any local effects.
    """
    clusters, size, squares = likelihood.clusters, len(units), np.outer(units, units)
    cells, effects, follows = size * len(clusters.codes), [], []
    kept = list(likelihood.batches()) if cells < _MOST_KEPT else []
    curvature, information = np.zeros((2, size, size))

    def scores() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in kept or likelihood.batches():
            curvature[:] += (batch.curvature + batch.curvature.T) / 2
            information[:] += batch.information
            effects.append(batch.effects)
            follows.append(batch.follows)
            yield (
                batch.clusters,
                np.hstack([batch.scores, likelihood.spreads[1][batch.clusters]])[None],
            )

    parts = list(scores()) if kept else []
    observed = _variance(clusters, parts or scores())
    each = np.vstack([np.empty((0, len(observed))), *(values[0] for _, values in parts)])
    count = int(np.clip(_MOST_WORK / (cells + size**2 * len(clusters.strata) / 4), 2, size))
    # Random signs stand in for every axis, where those would cost too much (Hutchinson 1989).
    probes = np.eye(size) if count == size else rng.choice([-1, 1], (size, count)) / count**0.5
    inverse, meat = units[:, None] * _power((information + prior) * squares, -1), curvature
    for _ in range(_ROUNDS if kept and len(clusters.strata) < _FEW_CLUSTERS * size else 1):
        steps = inverse @ _power(meat[:size, :size] * squares, 0.5) @ probes
        lost = ((batch.clusters, batch.changes(steps)) for batch in kept or likelihood.batches())
        meat = observed + np.pad(_variance(clusters, lost), (0, len(observed) - size))
    return curvature, meat, each, np.vstack(follows)[np.concatenate(effects).argsort()]


def _variance(clusters: Clusters, parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the covariance of a total, summed over sets.

    Each part has the codes of some clusters, and their values, of shape (sets, clusters, p).
    """
    of_cluster, of_stratum = clusters.factors
    squares: Any = 0.0
    by_stratum = np.empty(0)
    for codes, values in parts:
        _threads.check_stop()
        sets, _, size = values.shape
        scaled = (values * np.sqrt(of_cluster[codes])[:, None]).reshape(-1, size)
        squares += scaled.T @ scaled
        strata, places = np.unique(clusters.strata[codes], return_inverse=True)
        members = sparse.csr_array((np.ones(len(codes)), (places, np.arange(len(codes)))))
        by_stratum = by_stratum if by_stratum.size else np.zeros((len(of_stratum), sets * size))
        by_stratum[strata] += members @ values.swapaxes(0, 1).reshape(len(codes), -1)
    centres = (by_stratum * np.sqrt(of_stratum)[:, None]).reshape(-1, size)
    return squares - centres.T @ centres


def _degrees(likelihood: PseudoLikelihood, scores: np.ndarray) -> np.ndarray:
    """Return the degrees of freedom of each column's variance, given scores by cluster, if any.

    They are the clusters less the strata, or fewer where a few clusters hold most of the variance
    (Satterthwaite 1946).
    """
    usual = likelihood.clusters.degrees(likelihood.training.observed.weights > 0)
    found = np.full(scores.shape[1], float(usual))
    if len(scores):
        squares = (scores - scores.mean(axis=0)) ** 2
        own = 2 * len(scores) * squares.mean(axis=0) ** 2 / squares.var(axis=0, ddof=1)
        found = np.fmin(found, np.maximum(own, _LEAST_DEGREES))
    # In coarse steps, since each different value takes a table of quantiles.
    return np.maximum(
        np.where(found < 40, np.round(found), np.round(found / 40) * 40).clip(max=400), 3
    )


def _at_least(precision: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Raise a precision of standardised draws wherever it would give them more room than they take.

    A posterior's mean curvature is never less than its precision, but that at its mean can be.
    """
    size, draws = deviations.shape
    if 8 * size > draws:
        return precision
    correlations = np.atleast_2d(np.corrcoef(deviations))
    root, inverse = _power(correlations, 0.5), _power(correlations, -0.5)
    values, vectors = np.linalg.eigh(root @ precision @ root)
    # By chance, the variances of so many draws go down to this (Marchenko and Pastur 1967).
    least = (1 - np.sqrt(2 * size / draws)) ** 2
    return inverse @ (vectors * np.maximum(values, least) @ vectors.T) @ inverse


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    """Return a power of a symmetric matrix whose diagonal is about 1 or more."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix))
    return vectors * np.maximum(np.abs(values), 1e-9) ** power @ vectors.T


def _by_variable(
    names: list[str], posterior: Posterior, values: np.ndarray
) -> dict[str, np.ndarray]:
    sizes = {name: len(posterior.draws[name]) for name in names}
    return dict(zip(sizes, np.split(values, np.cumsum([*sizes.values()])[:-1]), strict=True))


def _prior_precision(term: Term, posterior: Posterior) -> np.ndarray:
    """Return roughly that of each coefficient, and whether it is learnt: (2, coefficients)."""
    block, values = term.block(), posterior.draws[term.variable]
    if isinstance(block, Pooled):
        learnt = np.mean(posterior.draws[block.sd.label] ** 2, axis=1)[block.pool]
        variances = np.where(block.pool < 0, np.square(block.free_sd), learnt).ravel()
        return np.array([1 / variances, block.pool.ravel() >= 0])
    if isinstance(block, Steps):
        # A step's prior is about as wide as the mean step is large.
        squares = np.mean(posterior.draws[term.label] ** 2, axis=1)
        return np.array(
            [np.repeat(1 / squares, len(values) // len(squares)), np.zeros(len(values))]
        )
    if not isinstance(block, Independent) or block.above or block.prior.name == "Horseshoe":
        # Any other hierarchy shrinks as this normal would, at the fixed point of EM.
        return np.array([1 / np.mean(values**2, axis=1), np.ones(len(values))])
    found = np.zeros((2, len(values)))
    try:
        (own,) = block.pack({}).elements
    except packed.Unpackable:
        return found
    is_on_its_scale = own.logged == (isinstance(term, Constant) and term.is_positive)
    if is_on_its_scale and own.form in (packed.NORMAL, packed.STUDENT, packed.LAPLACE):
        found[0] = np.broadcast_to(own.b, shape_of(term.coords)).ravel() ** -2.0
    return found
