"""Each visit's z-score, given the same individual's earlier visits. See docs/groups.md.

An assumed-density filter (Opper 1998) runs over one person's visits: after each, the posterior of
their effects is replaced by the normal with its mean and covariance. For the gaussian family that
is the Kalman filter, and exact. For any other, importance sampling against the exact likelihood of
the latest visits corrects for the posterior's shape.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy import special

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.design.design import Design
from bambi_sas.design.loadings import Loadings
from bambi_sas.distribution.composed import Average
from bambi_sas.posterior import population, predictors, quantities, small
from bambi_sas.posterior.batch import RowBatch, Rows
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.predictors import Chunk, Effects
from bambi_sas.response.observations import Observations
from bambi_sas.response.predictive import middle_score

# Each draw costs a quadrature, and this many leave a Monte Carlo error of about 0.01 in z.
_DRAWS = 200
# The correction's draws, its points for each, and the visits whose likelihood it takes exactly.
_CORRECTING_DRAWS, _POINTS, _WINDOW = 50, 128, 8
# A quarter of the points are this much wider, which bounds the importance weights.
_WIDE = 2.5
# Individuals times draws in one job, so that its arrays stay in the processor's cache.
_JOB_SIZE = 2**15


@dataclass(frozen=True)
class _Belief:
    """A normal distribution of each individual's effects, under each draw.

    Attributes
    ----------
    mean : ndarray, shape (individuals, effects, draws)
    root : ndarray, shape (individuals, effects, effects, draws)
        The Cholesky factor of the covariance.
    """

    mean: np.ndarray
    root: np.ndarray

    def __getitem__(self, key: Any) -> "_Belief":
        return _Belief(self.mean[key], self.root[key])


@dataclass(frozen=True)
class _Visits:
    """All the rows, with the loadings and the prior of the individuals' effects."""

    chunk: Chunk
    observed: Observations
    loadings: Loadings
    prior: _Belief
    is_normal: bool

    def block(self, rows: np.ndarray, belief: _Belief) -> RowBatch:
        block, loadings = self.chunk.block(rows), self.loadings[rows]
        moved = block.moved(loadings.shifts(belief.mean))
        return replace(moved, covariance=loadings.covariance(belief.root))

    def step(self, rows: np.ndarray, belief: _Belief) -> tuple[np.ndarray, _Belief]:
        """Return the scores of one visit's limits for each individual, and the belief after it."""
        block, observed = self.block(rows, belief), self.observed[rows]
        names, size = population.varying(block), block.shape[1]
        lower = population.roots(block, names)
        unit = small.inverse(lower)
        # The posterior moments of the standard normals behind the visit's predictors.
        scores, mean = np.empty((2, *block.shape)), np.empty((len(rows), len(names), size))
        variance = np.empty(lower.shape)
        if self.is_normal:
            wide = population.widened(block)
            scores[:] = z = wide.predictive.law.score(observed.lower[:, None])
            share = lower[:, 0, 0] * np.exp(-wide.predictors["sigma"])
            mean[:, 0], variance[:, 0, 0] = share * z, 1 - share**2
        for own, part in () if self.is_normal else population.mixtures(block, may_swap=False):
            assert (
                part.weights is not None
                and part.nodes is not None
                and part.predictive.parts is not None
            )
            scores[:, own] = part.predictive.limit_scores(observed[own])
            log_p = np.fmax(part.predictive.parts[0].log_prob(observed[own]), -1e300)
            weights = part.weights[:, None, None] * np.exp(log_p - log_p.max(axis=0))
            weights /= weights.sum(axis=0)
            mean[own] = first = np.einsum("kgs,ki->gis", weights, part.nodes, optimize=True)
            products = part.nodes[:, :, None] * part.nodes[:, None]
            second = np.einsum("kgs,kij->gijs", weights, products, optimize=True)
            # A belief can't be known to be narrower than the nodes are close.
            least = np.diag([np.diff(np.unique(nodes)).min() ** 2 / 50 for nodes in part.nodes.T])[
                ..., None
            ]
            variance[own] = second - first[:, :, None] * first[:, None] + least
        by_parameter = self.loadings[rows].by_parameter()
        loadings = np.stack([by_parameter[name] for name in names], 1)[..., None]
        gain = small.transposed(small.product(unit, small.product(loadings, belief.root)))
        counts = (observed.weights > 0)[:, None, None]
        change = (variance - np.eye(len(names))[..., None]) * counts[..., None]
        inner = np.eye(belief.mean.shape[1])[..., None] + small.product(
            small.product(gain, change), small.transposed(gain)
        )
        moved = belief.mean + small.times(belief.root, small.times(gain, mean * counts))
        return scores, _Belief(moved, small.product(belief.root, small.cholesky(inner)))

    def correction(
        self, rows: np.ndarray, history: np.ndarray, anchor: _Belief, belief: _Belief
    ) -> np.ndarray:
        """Return how far the exact likelihood of the visits since ``anchor`` moves each score."""
        draws = slice(None, None, max(belief.mean.shape[-1] // _CORRECTING_DRAWS, 1))
        anchor, belief = anchor[..., draws], belief[..., draws]
        points, log_normal, log_proposal = _points(*belief.mean.shape[1:])
        effects = belief.mean + np.einsum("gijs,kjs->kgis", belief.root, points)
        whitened = np.einsum("gijs,kgjs->kgis", small.inverse(anchor.root), effects - anchor.mean)
        log_p = -0.5 * np.einsum("kgis,kgis->kgs", whitened, whitened)

        def at(own: np.ndarray) -> Any:
            shifts = self.loadings[own].shifts(effects)
            return self.chunk.block(own).part(draws=draws).moved(shifts).predictive

        for own in history.T:
            counts = (own >= 0) & (self.observed.weights[own] > 0)
            log_p += np.where(
                counts[:, None], np.fmax(at(own).log_prob(self.observed[own]), -1e300), 0.0
            )
        low, high = at(rows).limit_scores(self.observed[rows])
        z = middle_score(low, high, self.observed.status[rows])
        importance = (special.softmax(log - log_proposal, axis=0) for log in (log_p, log_normal))
        exact, normal = (
            quantities.pooled_score(Average(z.shape, 0, w).of_scores(z)) for w in importance
        )
        return np.nan_to_num(exact - normal, posinf=0.0, neginf=0.0)


@functools.cache
def _points(width: int, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return evenly spread normal points, a quarter of them wider; and both log densities."""
    uniform = scipy.stats.qmc.Sobol(width, rng=0).random_base2(
        int(np.ceil(np.log2(_POINTS * draws)))
    )
    points = special.ndtri(uniform[: _POINTS * draws] + 2**-32)
    points = points.reshape(draws, _POINTS, width).transpose(1, 2, 0)
    points[: _POINTS // 4] *= _WIDE
    log_normal = -0.5 * np.sum(points**2, axis=1, keepdims=True)
    log_wide = log_normal / _WIDE**2 - width * np.log(_WIDE)
    return points, log_normal, np.logaddexp(np.log(3) + log_normal, log_wide)


def factors_of(design: Design, group: str) -> list[str]:
    """Return the factors whose groups belong to individuals, whom a column names."""
    if not (
        own := [name for name, grouping in design.groupings.items() if group in grouping.variables]
    ):
        known = [name for name, column in design.columns.items() if column.is_group]
        raise _messages.unknown(
            "group",
            group,
            known,
            f"zgain() needs a model with track(time, gr={group}), or with group effects for it, "
            f"such as (age|{group}).",
        )
    return own


def zgain(
    posterior: Posterior,
    frame: pd.DataFrame,
    group: str,
    times: pd.Series,
    new_groups: str,
    probs: np.ndarray | None,
) -> np.ndarray:
    """Return each row's conditional z-score and its interval; with no ``probs``, its limits'."""
    design = posterior.design
    observed, people = design.response.observe(frame), pd.factorize(frame[group])[0]
    own = factors_of(design, group)
    if times.isna().any() or not (
        times.dtype.kind in "iufmM"
        or getattr(times.dtype, "ordered", False)
        or pd.api.types.infer_dtype(times) in ("date", "period")
    ):
        raise ValueError(
            f"Column {times.name!r} must order the visits: give it numbers or dates, with no "
            "gaps. For dates as text, use pandas.to_datetime."
        )
    ranks = pd.factorize(times, sort=True)[0]
    order = np.lexsort((ranks, people))
    counts = np.bincount(people)
    starts = counts.cumsum() - counts
    # Visits at one time don't see each other.
    keys = people.astype(np.int64) * len(frame) + ranks
    earlier = np.searchsorted(keys[order], keys) - starts[people]
    found, first = np.empty((len(frame), 2 if probs is None else 3)), np.flatnonzero(earlier == 0)
    strangers = posterior.without_levels(own)
    quantity = quantities.scoring(observed[first], probs)
    choices = dict.fromkeys(
        design.groupings, "typical" if new_groups == "typical" else "population"
    )
    found[first] = predictors.by_row(
        strangers, frame.iloc[first], quantity, choices | dict.fromkeys(own, "population")
    )
    visits = _visits(posterior, frame, observed, own, people, new_groups)
    if not visits.is_normal:
        visits = _visits(
            posterior.thinned(_DRAWS), frame, observed, own, people, new_groups, is_normal=False
        )

    def work(batch: np.ndarray) -> None:
        steps = np.arange(counts[batch[0]])
        table = np.where(steps < counts[batch, None], starts[batch, None] + steps, -1)
        table, beliefs = np.where(table >= 0, order[table], -1), [visits.prior[[0] * len(batch)]]
        for visit, column in enumerate(table.T):
            _threads.check_stop()
            rows = column[column >= 0]
            with np.errstate(all="ignore"):
                scores, after = visits.step(rows, beliefs[-1][: len(rows)])
                for known in np.unique(earlier[rows][earlier[rows] > 0]):
                    chosen = np.flatnonzero(earlier[rows] == known)
                    belief = beliefs[known][chosen]
                    is_current = known == visit
                    limits = (
                        scores[:, chosen] if is_current else visits.step(rows[chosen], belief)[0]
                    )
                    if not visits.is_normal:
                        since = max(known - _WINDOW, 0)
                        limits = limits + visits.correction(
                            rows[chosen], table[chosen, since:known], beliefs[since][chosen], belief
                        )
                    low = limits[0]
                    high = low if observed.is_exact[rows[chosen]].all() else limits[1]
                    status = observed.status[rows[chosen]]
                    found[rows[chosen]] = (
                        np.hstack([*map(quantities.pooled_score, (low, high))])
                        if probs is None
                        else quantities.score_summary(low, high, status, probs)
                    )
            beliefs.append(after)

    # Those with most visits first, so that each visit is made by a batch's first few.
    returning = np.argsort(-counts, kind="stable")[: np.sum(counts > 1)]
    step = max(_JOB_SIZE // max(visits.prior.mean.shape[-1], 2000), 1)
    batches = [returning[start : start + step] for start in range(0, len(returning), step)]
    with _threads.serial_blas(), progress("Computing", len(batches), delay=1.0) as advance:
        for _ in _threads.each(work, batches, _threads.cores_here()):
            advance(1)
    return found


def _visits(
    posterior: Posterior,
    frame: pd.DataFrame,
    observed: Observations,
    own: list[str],
    people: np.ndarray,
    new_groups: str,
    is_normal: bool = True,
) -> _Visits:
    """Gather the effects that each individual carries: their own, and those of unseen groups."""
    design, everyone = posterior.design, np.arange(len(frame))
    chunk = Chunk(posterior, Rows(design, frame), everyone, "typical", own)
    carried = [
        (e, np.ones(len(frame), bool))
        for e in (Effects.of(posterior, design.groupings[n], design.scope(frame)) for n in own)
    ]
    if new_groups != "typical":
        carried += [
            (e, is_new) for e in chunk.effects if (is_new := e.positions[e.codes] < 0).any()
        ]
    for effects, is_new in carried:
        if pd.Series(effects.codes[is_new]).groupby(people[is_new]).nunique().max() > 1:
            raise ValueError(
                f"One individual's visits lie in several groups of {effects.grouping.name!r} whose "
                f"effects the fit doesn't know, such as {_messages.listing(effects.levels[:2])}. "
                "Learn those with fit.adapt() first, or fit a model without that term."
            )
    loadings = Loadings.joined([effects.loadings.only(is_new) for effects, is_new in carried])
    prior = predictors.stacked([effects.prior for effects, _ in carried])
    visits = _Visits(chunk, observed, loadings, _Belief(prior[0][None], prior[1][None]), False)
    is_plain = observed.is_exact.all() and not (design.response.folds or design.response.has_hurdle)
    if is_normal and is_plain and np.isinf(chunk.source.bounds[:2]).all():
        first = visits.block(everyone[:1], visits.prior)
        return replace(visits, is_normal=population.is_normal(first))
    return visits
