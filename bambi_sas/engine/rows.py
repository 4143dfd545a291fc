"""The exact log-likelihood of a design's rows, as a function of its coefficients."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bambi_sas.design.blocks import shape_of
from bambi_sas.design.design import Design
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Term
from bambi_sas.engine import recorded, regression
from bambi_sas.engine.layout import Effect, Kind, Layout, lay_out
from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.native import lanes
from bambi_sas.native.routines import Routine
from bambi_sas.posterior.posterior import moved_intercepts
from bambi_sas.response.observations import Observations


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """A design's rows as numbers. Intercepts are at the means of the centred terms.

    Attributes
    ----------
    design : Design
    columns : dict of Term to Sparse
        With one for each coefficient, or for each spline of a smooth.
    observed : Observations
    """

    design: Design
    columns: dict[Term, Sparse]
    observed: Observations

    def __getitem__(self, rows: np.ndarray) -> "TrainingRows":
        columns = {term: x[rows] for term, x in self.columns.items()}
        return TrainingRows(self.design, columns, self.observed[rows])

    @cached_property
    def slices(self) -> dict[Term, slice]:
        """Where each term's coefficients lie among all."""
        learnt = [term for term in self.columns if term.fixed is None]
        edges = np.cumsum([0, *(math.prod(shape_of(term.coords)) for term in learnt)]).tolist()
        return {term: slice(*edges[i : i + 2]) for i, term in enumerate(learnt)}

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return max((where.stop for where in self.slices.values()), default=0)

    def matrix(self, parameter: str) -> np.ndarray:
        """Return a parameter's design matrix, as rows by coefficients."""
        matrix = np.zeros((len(self.observed), self.size))
        for term, where in self.slices.items():
            if term.parameter == parameter:
                matrix[:, where] = term.centred(self.columns[term].dense())
        return matrix

    def sparse_matrix(self, term: Term, size: int) -> sparse.csr_array:
        """Return a term's columns in their places among ``size``."""
        own = self.columns[term]
        return Sparse(own.values, own.index + self.slices[term].start, size).matrix()

    def likelihood(self) -> "RowLikelihood":
        """Return the compiled log-likelihood."""
        extension, effects = self.extension()
        records = extension, lay_out(effects, self.kinds(), self.known, self.size)
        whole = part(regression.log_likelihood, *records, regression.ByRow(np.empty((0, 0))))
        return RowLikelihood((whole,), self, records)

    @property
    def known(self) -> list[np.ndarray]:
        """The rows' weights, then the lanes that a kernel reads of them, from ``lanes.Y`` on."""
        rows = self.observed
        return [rows.weights, rows.lower, rows.upper, rows.floor, rows.ceiling]

    def extension(self) -> tuple[regression.Extension, list[Effect]]:
        """Return what multiplies the columns that have no coefficient of their own; and all terms.

        Those are a smooth's splines, an offset, and an intercept's column of ones. The first is 0.
        """
        design, size, effects = self.design, self.size, []
        identity = sparse.eye_array(size, format="csr")
        as_sampled = {term.label: identity[where] for term, where in self.slices.items()}
        at_zero = moved_intercepts(design, as_sampled, -1)
        runs: list[tuple[int, np.ndarray, float]] = [(0, np.empty(0), 0.0)]
        for term, columns in self.columns.items():
            first = size + len(runs)
            if term.fixed is not None:
                runs.append((0, np.empty(0), term.fixed))
            elif term.weights is not None:
                runs += [_trimmed(row, self.slices[term].start) for row in term.weights]
            elif term is design.intercept(term.parameter):
                runs.append(_trimmed(np.ones(1) @ at_zero[term.label], 0))
            else:
                first = self.slices[term].start
            effects.append(Effect(list(design.roles).index(term.parameter), columns, first))
        starts, weights, constants = zip(*runs, strict=True)
        lengths = np.array([len(each) for each in weights])
        table = np.column_stack([starts, lengths, lengths.cumsum() - lengths])
        extension = regression.Extension(
            table, np.concatenate(weights), np.array(constants), size, len(design.roles)
        )
        return extension, effects

    def kinds(self) -> list[Kind]:
        """Sort the rows by what their kernel must do; compile no more than they need."""
        response, rows = self.design.response, self.observed
        folds = response.folds and response.fits_fold
        # Rows with one open end are kept together, so that their blocks need only the other tail.
        traits = [rows.has_density, rows.is_continuous, rows.is_truncated]
        traits += [(rows.zero_side == 0) & response.has_hurdle]
        traits += [np.isinf(limit) & ~rows.is_point for limit in (rows.lower, rows.upper)]
        codes = np.where(rows.weights > 0, 2 ** np.arange(len(traits)) @ traits, -1)
        kinds = []
        for code in np.unique(codes[codes >= 0]):
            own = np.flatnonzero(codes == code)
            is_exact, is_continuous, truncated, has_zero = (bool(x[own[0]]) for x in traits[:4])
            density = kernel_of(self.design, is_tail=False) if is_exact else 0
            if isinstance(density, Routine) and not (truncated or folds or response.has_hurdle):
                kinds.append(Kind(own, 1, density))
                continue
            needs_tail = truncated or (is_continuous and not is_exact)
            record = recorded.Recorded(
                density,
                kernel_of(self.design, is_tail=True) if needs_tail else 0,
                len(self.design.family.roles),
                is_continuous,
                folds,
                truncated,
                response.has_hurdle,
                has_zero,
            )
            kernel = Routine(recorded.log_probability, lanes.KERNEL, record)
            kinds.append(Kind(own, recorded.KNOWN_LANES, kernel))
        if response.adds_sigma:
            place = list(self.design.roles).index("se")
            return [kind._replace(kernel=recorded.with_error(kind.kernel, place)) for kind in kinds]
        return kinds


@dataclass(frozen=True)
class RowLikelihood(Likelihood):
    """The sum over some ``rows``, given the ``records`` that `regression.log_likelihood` reads."""

    rows: TrainingRows
    records: tuple[regression.Extension, Layout]

    @property
    def work(self) -> int:
        """How many times it computes the family's density."""
        return len(self.rows.observed)

    @property
    def cost(self) -> int:
        """What a step that reads it costs, in rows."""
        return self.work

    def by_unit(self, inputs: np.ndarray) -> np.ndarray:
        """Return each row's term, as draws by rows."""
        by_row = regression.ByRow(np.zeros((len(inputs), len(self.rows.observed))))
        part(regression.log_likelihood, *self.records, by_row)(inputs, np.zeros((len(inputs), 1)))
        return by_row.values

    def weighted(self, weights: np.ndarray) -> "RowLikelihood":
        """Return the sum of the rows' terms times some weights."""
        rows = self.rows[np.flatnonzero(weights)]
        observed = replace(rows.observed, weights=rows.observed.weights * weights[weights > 0])
        return replace(rows, observed=observed).likelihood()


def _trimmed(row: np.ndarray, start: int) -> tuple[int, np.ndarray, float]:
    used = np.flatnonzero(row)
    return (start + used[0], row[used[0] : used[-1] + 1], 0.0) if len(used) else (0, row[:0], 0.0)


def kernel_of(design: Design, is_tail: bool) -> Routine:
    """Return the family's own kernel or, without one for these links, compile one from PyMC."""
    family, links = design.family, [design.link(name) for name in design.family.roles]
    if family.kernels[is_tail] and design.has_usual_links:
        return lanes.routine_of(family.kernels[is_tail])
    from bambi_sas.graphs import kernels

    return kernels.kernel(design.response.family, tuple(links), is_tail)
