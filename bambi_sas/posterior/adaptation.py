"""Learn groups from new rows while the rest of the model stays at its posterior.

This is a cut model (Plummer 2015): each draw gets effects from their conditional posterior given
the new rows, and those rows don't move the draw itself. `gibbs` does the sampling.
"""

import functools
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.design.weighting import Weighting
from bambi_sas.posterior import gibbs, plausibility, small
from bambi_sas.posterior.batch import RowBatch, Rows
from bambi_sas.posterior.gibbs import Factor, Problem
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.predictors import Chunk, Effects

# Rows times draws in one job, so that its arrays stay in the processor's cache.
_JOB_SIZE = 2**17
# A job's draws are also the ensemble that shapes its proposals, so it needs this many.
_LEAST_DRAWS = 250


@dataclass
class _Prior:
    """What is known of one factor's groups before the new rows.

    A known group's draws are taken as normal about a linear function of the rest of the model.

    Attributes
    ----------
    fitted, residuals : ndarray, shape (known groups of the fit, effects, draws)
    parents : list
        For each coarser factor: it, each group's parent among its groups in the rows, and the
        slopes on that parent's residuals.
    """

    effects: Effects
    fitted: Any = None
    residuals: Any = None
    parents: list[tuple["_Prior", np.ndarray, np.ndarray]] = field(default_factory=list)

    @functools.cached_property
    def is_known(self) -> np.ndarray:
        return self.effects.positions >= 0

    @functools.cached_property
    def known(self) -> np.ndarray:
        return self.effects.positions[self.is_known]

    @functools.cached_property
    def loadings(self) -> dict[str, np.ndarray]:
        return self.effects.loadings.by_parameter()

    def factor(
        self, rows: Any, draws: Any, loadings: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, Factor]:
        """Return the groups of some rows, and their prior under some draws."""
        groups, codes = np.unique(self.effects.codes[rows], return_inverse=True)
        is_known, positions = self.is_known[groups], self.effects.positions[groups]
        if not is_known.all():
            mean, root = (x[None, ..., draws] for x in self.effects.prior)
        if is_known.any():
            own = self.residuals[positions]
            held = small.cholesky((own @ own.swapaxes(1, 2) / own.shape[2])[..., None])
            fitted = self.fitted[positions][..., draws]
            mean = fitted if is_known.all() else np.where(is_known[:, None, None], fitted, mean)
            root = held if is_known.all() else np.where(is_known[:, None, None, None], held, root)
        mean = np.broadcast_to(mean, (len(groups), *mean.shape[1:]))
        return groups, Factor(
            codes, {p: x[rows] for p, x in loadings.items()}, mean, small.inverse(root)
        )


def _priors(posterior: Posterior, chunk_effects: list[Effects]) -> list[_Prior]:
    """Return each factor's prior, coarsest first."""
    priors = [
        _Prior(e)
        for e in sorted(chunk_effects, key=lambda e: len(e.grouping.levels) + len(e.levels))
    ]
    for index, prior in enumerate(priors):
        coarser = [other for other in priors[:index] if other.is_known.any()]
        if not prior.effects.grouping.levels or not (coarser or prior.is_known.any()):
            continue
        draws, rest = prior.effects.known(slice(None)), _rest_of_model(posterior)
        prior.fitted = draws @ rest @ rest.T
        # What the regression has taken by chance goes back into the spread.
        prior.residuals = (draws - prior.fitted) / np.sqrt(1 - rest.shape[1] / len(rest))
        for other in coarser:
            theirs = other.residuals[other.known]
            units = [
                x[:, 0] / np.linalg.norm(x[:, 0], axis=1, keepdims=True)
                for x in (prior.residuals, theirs)
            ]
            closeness = np.abs(units[0] @ units[1].T)
            parent = closeness.argmax(axis=1)
            theirs = theirs[parent]
            slopes = prior.residuals @ np.linalg.pinv(theirs)
            # Only a correlation of 6 standard errors is more than chance among so many pairs.
            slopes *= (closeness.max(axis=1) > 6 / np.sqrt(posterior.size))[:, None, None]
            parent = np.flatnonzero(other.is_known)[parent]
            # A group whose rows lie in other groups too is crossed with them, and has no parent.
            positions = prior.effects.positions[prior.effects.codes]
            slopes[positions[(positions >= 0) & (parent[positions] != other.effects.codes)]] = 0
            prior.residuals -= slopes @ theirs
            prior.parents.append((other, parent, slopes))
    return priors


def _rest_of_model(posterior: Posterior) -> np.ndarray:
    """Return an orthonormal basis, over the draws, of the variables that are not group effects."""
    groups = {term.label for term in posterior.design.groups}
    names = [n for n in posterior.design.variables if n in posterior.draws and n not in groups]
    values = np.vstack(
        [np.ones((1, posterior.size)), *sorted((posterior.draws[n] for n in names), key=len)]
    )
    return np.linalg.qr(values[: max(posterior.size // 10, 1)].T)[0]


def adapt(posterior: Posterior, frame: pd.DataFrame, seed: Any, show: bool) -> Posterior:
    """Return the posterior with the groups in ``frame`` learnt from it."""
    design = posterior.design
    if not design.groups:
        raise ValueError("adapt() needs a group effect, such as (1|site), and this fit has none.")
    observed = design.response.observe(frame)
    scope = design.scope(frame)
    if design.response.survey:
        finest = max((g.groups(scope)[0] for g in design.groupings.values()), key=np.max)
        observed = replace(observed, weights=Weighting.split(observed.weights, finest).within)
    everyone = np.arange(len(frame))
    priors = _priors(
        posterior, [Effects.of(posterior, g, scope) for g in design.groupings.values()]
    )
    chunk = Chunk(posterior, Rows(design, frame), everyone, "typical", design.groupings)
    # A known group moves with its parent, so the parent's effects also reach the rows through it.
    loadings, carried = {id(prior): dict(prior.loadings) for prior in priors}, []
    for prior in priors:
        positions = prior.effects.positions[prior.effects.codes]
        for other, _, slopes in prior.parents if prior.is_known.any() else ():
            own = slopes[positions] * (positions >= 0)[:, None, None]
            extra = {p: np.einsum("ri,rij->rj", x, own) for p, x in prior.loadings.items()}
            theirs = loadings[id(other)]
            theirs |= {p: theirs.get(p, 0) + x for p, x in extra.items()}
            carried.append((other, extra))

    def pieces(rows: np.ndarray, draws: slice) -> Any:
        parts = np.array_split(rows, -(-len(rows) // 64))
        block = RowBatch.joined([chunk.block(part).part(draws=draws) for part in parts])
        for other, extra in carried:
            fitted = other.fitted[other.effects.positions[other.effects.codes[rows]]][..., draws]
            block = block.moved(
                {p: -np.einsum("rj,rjs->rs", x[rows], fitted) for p, x in extra.items()}
            )
        groups, factors = zip(
            *(prior.factor(rows, draws, loadings[id(prior)]) for prior in priors), strict=True
        )
        return block, list(factors), groups

    def work(job: tuple[np.ndarray, slice, np.random.Generator]) -> Any:
        rows, draws, rng = job
        with np.errstate(all="ignore"):
            block, factors, groups = pieces(rows, draws)
            parts = (
                {p: x[rows] for p, x in each.items()} for each in (whole.weights, whole.centres)
            )
            chains = gibbs.Chains(Problem(block, observed[rows], factors, *parts), rng)
            return chains.run(), groups, chains.effects

    jobs = _jobs(priors, posterior.size)
    found = [
        np.empty((len(p.effects.levels), len(p.effects.loadings.parameters), posterior.size))
        for p in priors
    ]
    has_converged = True
    with (
        _threads.serial_blas(),
        np.errstate(all="ignore"),
        progress("Adapting", len(jobs), show, 1.0) as advance,
    ):
        block, factors, _ = pieces(everyone, slice(None, None, max(posterior.size // 32, 1)))
        mean = functools.partial(np.mean, axis=-1, keepdims=True)
        at_mean = {name: mean(x) for name, x in block.predictors.items()}
        block = replace(block, shape=(len(frame), 1), predictors=at_mean)
        middle = functools.partial(np.median, axis=-1, keepdims=True)
        averaged = [replace(f, mean=mean(f.mean), whitener=middle(f.whitener)) for f in factors]
        whole = gibbs.approximated(block, observed, averaged)
        streams = _generator(seed, observed.values, priors).spawn(len(jobs))
        seeded = [(*job, rng) for job, rng in zip(jobs, streams, strict=True)]
        for (_, draws), (is_done, groups, effects) in zip(
            jobs, _threads.each(work, seeded, _threads.cores_here()), strict=True
        ):
            for table, own, values in zip(found, groups, effects, strict=True):
                table[own, :, draws] = values
            has_converged &= is_done
            advance(1)
    adapted = _extended(posterior, priors, found)
    step = slice(None, None, max(posterior.size // 200, 1))
    log_priors = [
        prior.factor(slice(None), step, {})[1].log_prior(values[..., step])
        for prior, values in zip(priors, found, strict=True)
    ]
    plausibility.require(adapted, frame, [prior.effects for prior in priors], log_priors)
    if not has_converged:
        _messages.warn(
            "adapt() did not converge, so the new effects may not be reliable. The likely cause is "
            "a group whose rows contradict each other. Check them, or fit again with all the rows."
        )
    return adapted


def _generator(seed: Any, values: np.ndarray, priors: list[_Prior]) -> np.random.Generator:
    """Return random numbers for these rows alone, or groups adapted in turn would move in step."""
    levels = [level for prior in priors for level in prior.effects.levels]
    own = zlib.crc32(np.sort(values).tobytes() + repr(sorted(levels)).encode())
    return np.random.default_rng([int(np.random.default_rng(seed).integers(2**63)), own])


def _jobs(priors: list[_Prior], size: int) -> list[tuple[np.ndarray, slice]]:
    """Split the work by groups where they share no rows with others, and then by draws."""
    codes = priors[0].effects.codes
    batches = [np.arange(len(codes))]
    if len(priors) == 1:
        batch = (np.bincount(codes).cumsum() * size // _JOB_SIZE)[codes]
        order = np.argsort(batch, kind="stable")
        batches = np.split(order, np.flatnonzero(np.diff(batch[order])) + 1)
    jobs = []
    for rows in batches:
        count = max(min(len(rows) * size // _JOB_SIZE, size // _LEAST_DRAWS), 1)
        jobs += [(rows, slice(size * i // count, size * (i + 1) // count)) for i in range(count)]
    return jobs


def _extended(posterior: Posterior, priors: list[_Prior], found: list[np.ndarray]) -> Posterior:
    design, learnt = posterior.design, dict(zip(map(id, priors), found, strict=True))
    # Only the priors' own variables can be extended to new groups.
    ungrouped = {n for n in posterior.draws if not design.group_dims.keys() & posterior.coords(n)}
    draws = {n: x for n, x in posterior.draws.items() if n in design.variables or n in ungrouped}
    for prior, values in zip(priors, found, strict=True):
        effects, grouping = prior.effects, prior.effects.grouping
        levels = tuple(dict.fromkeys([*grouping.levels, *effects.levels]))
        places = pd.Index(levels).get_indexer(pd.Index(effects.levels))
        table, old = np.empty((len(levels), *values.shape[1:])), len(grouping.levels)
        table[:old] = effects.known(slice(None))
        table[places] = values
        is_redrawn = np.isin(np.arange(old), prior.known)[:, None, None]
        for other, parent, slopes in prior.parents:
            at = other.effects.positions[parent]
            change = (
                learnt[id(other)][parent] - other.fitted[at] - ~is_redrawn * other.residuals[at]
            )
            table[:old] += slopes @ change * (grouping.sizes > 0)[:, None, None]
        edges = np.cumsum([term.width for term in effects.terms])[:-1]
        for term, own in zip(effects.terms, np.split(table, edges, axis=1), strict=True):
            draws[term.label] = np.ascontiguousarray(own).reshape(-1, posterior.size)
        sizes = np.pad(grouping.sizes, (0, len(levels) - old))
        sizes[places] += np.bincount(effects.codes)
        design = design.with_grouping(grouping.extended(levels, sizes, effects.levels))
    return Posterior(
        design, draws, posterior.samples, {n: c for n, c in posterior.extras.items() if n in draws}
    )
