"""The one accessor of draws by row: any rows, a block at a time, in bounded memory."""

import functools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.design.groups import Group, Grouping
from bambi_sas.design.loadings import Loadings, added
from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula import frames
from bambi_sas.posterior import population
from bambi_sas.posterior.batch import RowBatch, Rows
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.products import Products

NEW_GROUPS = ("error", "population", "typical", "sample")
MAX_RESULT_BYTES = 4e9
# Few enough values for the processor's last cache, and enough to keep threads off Python's lock.
_BLOCK_SIZE = 2**18
# Terms are evaluated for so many rows at once.
_CHUNK_ROWS = 8192
_CHOICES = (
    "Pass new_groups='population' for a member of any group, 'typical' for a group with no effect "
    "or 'sample' for one random group"
)


def require_choice(new_groups: str) -> None:
    """Refuse a ``new_groups`` that is not one of the choices."""
    if new_groups not in NEW_GROUPS:
        raise _messages.unknown("new_groups", new_groups, NEW_GROUPS)


def predictive_choice(new_groups: str) -> str:
    """Return the choice for a predictive estimate: one random group's is the population's."""
    return "population" if new_groups == "sample" else new_groups


def read(
    posterior: Posterior, data: Any, new_groups: str, need: str, free: Any = ()
) -> pd.DataFrame:
    """Return new rows checked and in plain form.

    ``need`` says what they must be enough for: the "parameters", predicting the "response", the
    same with any weights ("weighted"), or scoring an "observed" one. The ``free`` factors may have
    any groups.
    """
    design, data = posterior.design, frames.as_pandas(data)
    names = design.predictors if need == "parameters" else list(design.columns)
    required = [name for name in names if not design.columns[name].is_only_group]
    observed = [design.response.column] * (need == "observed")
    for name in (name for name in names if name not in required and name not in data.columns):
        if new_groups == "error" and name not in design.columns_only_of(free):
            raise _messages.unknown(
                "column", name, data.columns, f"Without its groups: {_CHOICES}."
            )
    optional = [
        *design.columns,
        *design.serial_columns,
        *design.response.annotations * len(observed),
    ]
    optional += [design.response.weights or ""] * (need == "weighted")
    frame = design.read(data, required + observed, optional)
    if need != "parameters":
        design.response.check_covariates(frame)
    scope = design.scope(frame)
    for grouping in (
        grouping
        for grouping in design.groupings.values()
        if grouping.is_in(scope) and grouping.name not in free
    ):
        levels = grouping.groups(scope)[1]
        if unseen := [
            level for level, at in zip(levels, grouping.positions(levels), strict=True) if at < 0
        ]:
            frames.require_distinct_spellings(grouping.name, [*grouping.levels, *unseen])
            if new_groups == "error":
                raise _unseen(grouping, unseen)
    design.warn_of_extrapolation(frame)
    return frame


def _unseen(grouping: Grouping, levels: list[str]) -> ValueError:
    name = grouping.name
    if not grouping.is_withheld:
        why, saving = "has not seen", ""
    elif any(level not in grouping.adapted for level in grouping.levels):
        why = "does not hold"
        saving = " Groups of under 10 rows were not saved; save(path, data=True) keeps them."
    else:
        why = "does not hold, since it was saved without them"
        saving = f" If they may be shared, save it next time with save(path, groups=[{name!r}])."
    return ValueError(
        f"Column {name!r} has groups that the fit {why}: {_messages.listing(levels)}. {_CHOICES}; "
        f"or learn them with fit.adapt().{saving}"
    )


@dataclass(frozen=True)
class Effects:
    """All of one factor's group effects, for some rows.

    Attributes
    ----------
    grouping : Grouping
    terms : list of Group
    codes, levels
        Each row's group; one with no name if the rows lack its column.
    loadings : Loadings
    """

    posterior: Posterior
    grouping: Grouping
    terms: list[Group]
    codes: np.ndarray
    levels: list[str]
    loadings: Loadings

    @classmethod
    def of(cls, posterior: Posterior, grouping: Grouping, scope: Scope) -> "Effects":
        """Evaluate them."""
        blocks = posterior.design.blocks.values()
        terms = [term for own in blocks for term in own if isinstance(term, Group)]
        terms = [term for term in terms if term.grouping.name == grouping.name]
        groups = (
            grouping.groups(scope) if grouping.is_in(scope) else (np.zeros(len(scope), int), [""])
        )
        loadings = Loadings.of(terms, (term.columns(scope).dense() for term in terms))
        return cls(posterior, grouping, terms, *groups, loadings)

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Where each level's effects are in the draws, or -1."""
        return self.grouping.positions(self.levels)

    @functools.cached_property
    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """A new group's mean effects, and a triangular root of their covariance, by draws."""
        blocks = [b for b, own in self.posterior.design.blocks.items() if own[0] in self.terms]
        return stacked([block.new_level(self.posterior.draws) for block in blocks])

    def known(self, positions: Any) -> np.ndarray:
        """Return the draws of some known groups, as groups by effects by draws."""
        draws, size = self.posterior.draws, self.posterior.size
        return np.hstack([draws[t.label].reshape(-1, t.width, size)[positions] for t in self.terms])

    def sampled(self, level: str) -> np.ndarray:
        """Return a new group's effects. They are seeded by name, so are the same in every call."""
        rng = np.random.default_rng(zlib.crc32(f"{self.grouping.name}\0{level}".encode()))
        mean, root = self.prior
        return mean + np.einsum("ijs,js->is", root, rng.standard_normal(mean.shape))


def stacked(normals: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Join the means and the roots of independent normal vectors."""
    mean = np.concatenate([mean for mean, _ in normals])
    root, at = np.zeros((len(mean), *mean.shape)), 0
    for _, own in normals:
        root[at : at + len(own), at : at + len(own)] = own
        at += len(own)
    return mean, root


class Chunk:
    """The terms' columns for some rows, from which `block` makes linear predictors.

    ``new_groups`` is one of ``NEW_GROUPS``, or one for each factor. The factors that are
    ``left_out`` have no effect at all.
    """

    def __init__(
        self,
        posterior: Posterior,
        source: Rows,
        rows: np.ndarray,
        new_groups: Any,
        left_out: Any = (),
    ) -> None:
        design = posterior.design
        self.posterior, self.source, self.rows = posterior, source, rows
        self.choices = (
            dict.fromkeys(design.groupings, new_groups)
            if isinstance(new_groups, str)
            else new_groups
        )
        scope = design.scope(
            source.frame.iloc[rows] if len(rows) < len(source.frame) else source.frame
        )
        factors = [g for g in design.groupings.values() if g.name not in left_out]
        self.effects = [Effects.of(posterior, grouping, scope) for grouping in factors]
        common = {
            p: [t for t in design.terms_of(p) if not isinstance(t, Group)] for p in design.varying
        }
        parts = {p: [(t.columns(scope), posterior.tables[t]) for t in common[p]] for p in common}
        for effects in self.effects:
            positions, at = effects.positions[effects.codes], 0
            for term in effects.terms if np.any(positions >= 0) else ():
                x = effects.loadings.only(positions >= 0).columns[:, at : (at := at + term.width)]
                index = np.maximum(positions, 0)[:, None] * term.width + np.arange(term.width)
                table = posterior.tables[term]
                parts[term.parameter].append((Sparse(x, index, len(table)), table))
        self.products = {n: Products(own, len(rows), posterior.size) for n, own in parts.items()}

    def block(self, rows: np.ndarray) -> RowBatch:
        """Return some of its rows."""
        posterior, predictors = self.posterior, {}
        covariance: dict[tuple[str, str], np.ndarray] = {}
        design, shape = posterior.design, (len(rows), posterior.size)
        for name in design.roles:
            if name in design.constants:
                predictors[name] = posterior.tables[design.constants[name]]
            else:
                predictors[name] = self.products[name].total(rows)
        for effects in self.effects:
            codes, choice = effects.codes[rows], self.choices[effects.grouping.name]
            if (is_new := effects.positions[codes] < 0).any():
                x = effects.loadings[rows].only(is_new)
                if choice == "sample":
                    distinct, copies = np.unique(codes, return_inverse=True)
                    drawn = np.array([effects.sampled(effects.levels[code]) for code in distinct])
                    predictors = added(predictors, x.shifts(drawn[copies]))
                elif effects.prior[0].any():
                    predictors = added(predictors, x.shifts(effects.prior[0]))
                if choice not in ("sample", "typical"):
                    covariance = added(covariance, x.covariance(effects.prior[1]))
        return RowBatch(self.source, self.rows[rows], shape, predictors, covariance or None)

    def batches(self) -> list[np.ndarray]:
        """Split its rows into blocks, in each of which the same factors have unseen groups."""
        kinds = sum(
            ((e.positions[e.codes] < 0) * 2**i for i, e in enumerate(self.effects)), 0 * self.rows
        )
        step = max(1, _BLOCK_SIZE // self.posterior.size)
        # Neighbours then use the same splines and levels, whose draws stay in the first cache.
        keys = [products.keys for products in self.products.values()]
        order = np.lexsort([self.rows, *keys[::-1]])
        parts = [order[kinds[order] == kind] for kind in np.unique(kinds)]
        return [rows[start : start + step] for rows in parts for start in range(0, len(rows), step)]


def each_block[T](
    posterior: Posterior,
    frame: pd.DataFrame,
    compute: Callable[[RowBatch], T],
    new_groups: Any,
    left_out: Any = (),
) -> Iterator[tuple[np.ndarray, T]]:
    """Yield the positions of each block's rows, and what ``compute`` gives for it."""
    source = Rows(posterior.design, frame)
    # Until it has freed one this large, glibc hands each block's arrays back to the system.
    np.empty(15 * _BLOCK_SIZE)

    def jobs() -> Iterator[tuple[Chunk, np.ndarray]]:
        for start in range(0, len(frame), _CHUNK_ROWS):
            rows = np.arange(start, min(start + _CHUNK_ROWS, len(frame)))
            chunk = Chunk(posterior, source, rows, new_groups, left_out)
            yield from ((chunk, batch) for batch in chunk.batches())

    def work(job: tuple[Chunk, np.ndarray]) -> tuple[np.ndarray, T]:
        with np.errstate(all="ignore"):
            block = job[0].block(job[1])
            return block.rows, compute(block)

    with _threads.serial_blas(), progress("Computing", len(frame), delay=1.0) as advance:
        for rows, result in _threads.each(work, jobs(), _threads.cores_here()):
            yield rows, result
            advance(len(rows))


def by_row(
    posterior: Posterior,
    frame: pd.DataFrame,
    compute: Callable[[RowBatch], Any],
    new_groups: Any = "error",
    left_out: Any = (),
) -> np.ndarray:
    """Join, along the rows, what ``compute`` returns for each block."""
    return joined(each_block(posterior, frame, compute, new_groups, left_out), len(frame))


def joined(results: Iterator[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Put each block's result at the positions of its rows, among so many."""
    out = np.empty(0)
    for rows, result in results:
        out = out if len(out) else allocate(count, *result.shape[1:])
        out[rows] = result
    return out


def has_mixtures(posterior: Posterior, frame: pd.DataFrame) -> bool:
    """Say whether the population of any of some rows needs nodes."""
    chunk = Chunk(
        posterior.thinned(4), Rows(posterior.design, frame), np.arange(len(frame)), "population"
    )
    blocks = (chunk.block(rows[:1]) for rows in chunk.batches())
    return any(block.covariance and not population.is_normal(block) for block in blocks)


def over_groups(
    compute: Callable[[RowBatch], Any], is_summary: bool, for_moments: bool = False
) -> Callable[[RowBatch], np.ndarray]:
    """Return a computation that first integrates out any groups that are not known."""

    def integrated(block: RowBatch) -> np.ndarray:
        if not block.covariance:
            return compute(block)
        parts = population.integrated(block, population.DRAWS if is_summary else None, for_moments)
        rows, results = zip(*((rows, compute(part)) for rows, part in parts), strict=True)
        return np.concatenate(results)[np.argsort(np.concatenate(rows))]

    return integrated


def allocate(*shape: int) -> np.ndarray:
    """Return an empty array with rows first, unless it would be too large for memory."""
    if (size := 8 * np.prod(shape, dtype=float)) > MAX_RESULT_BYTES:
        raise ValueError(
            f"The result for {_messages.rows(shape[0])} would take {size / 1e9:,.0f} GB of "
            f"memory; the limit is {MAX_RESULT_BYTES / 1e9:g} GB. Ask for less: pass fewer rows "
            "at a time as data=, use a summary such as centiles() or zscores(), or thin the draws "
            "with Fit(fit.model, fit.idata.isel(draw=slice(None, None, 10)))."
        )
    return np.empty(shape)
