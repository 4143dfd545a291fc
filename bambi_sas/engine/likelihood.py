"""A design's log-likelihood as a function of its coefficients."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bambi_sas.design.blocks import shape_of
from bambi_sas.design.design import Design
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Term
from bambi_sas.engine import recorded, regression
from bambi_sas.engine.functions import Function, LazyGraph
from bambi_sas.engine.layout import Effect, Kind, lay_out
from bambi_sas.native import compiler, lanes
from bambi_sas.response import graphs
from bambi_sas.response.links import LINKS
from bambi_sas.response.observations import Observations


def coefficient_slices(design: Design) -> dict[Term, slice]:
    """Return where each term's coefficients lie among all."""
    learnt = [term for term in design.terms if term.fixed is None]
    edges = np.cumsum([0, *(math.prod(shape_of(term.coords)) for term in learnt)]).tolist()
    return {term: slice(*edges[i : i + 2]) for i, term in enumerate(learnt)}


def likelihood_of(design: Design, columns: dict[Term, Sparse], seen: Observations) -> Function:
    """Return the compiled log-likelihood. Intercepts are at the means of the centred terms."""
    slices, parameters = coefficient_slices(design), list(design.roles)
    size = max((where.stop for where in slices.values()), default=0)
    further: list[tuple[int, np.ndarray, float]] = [(0, np.empty(0), 0.0)]
    effects = []
    for term in design.terms:
        first = size + len(further)
        if term.fixed is not None:
            further.append((0, np.empty(0), term.fixed))
        elif term.weights is not None:
            further += [_trimmed(row, slices[term].start) for row in term.weights]
        elif term is design.intercept(term.parameter):
            row = np.zeros(size)
            for other in design.terms_of(term.parameter):
                if other is term or other.means is not None:
                    row[slices[other]] = 1.0 if other.means is None else -other.means
            further.append(_trimmed(row, 0))
        else:
            first = slices[term].start
        effects.append(Effect(parameters.index(term.parameter), columns[term], first))
    starts, weights, constants = zip(*further, strict=True)
    lengths = np.array([len(each) for each in weights])
    extension = regression.Extension(
        np.column_stack([starts, lengths, lengths.cumsum() - lengths]),
        np.concatenate(weights),
        np.array(constants),
        np.array([size, len(parameters)]),
    )
    known = [seen.weights, seen.lower, seen.upper, seen.floor, seen.ceiling, seen.zero_side == 0]
    kinds, kernels = _kinds(design, seen)
    layout = lay_out(effects, kinds, known, size)
    return Function(regression.log_likelihood, extension, layout, callees=kernels)


def _trimmed(row: np.ndarray, start: int) -> tuple[int, np.ndarray, float]:
    used = np.flatnonzero(row)
    return (start + used[0], row[used[0] : used[-1] + 1], 0.0) if len(used) else (0, row[:0], 0.0)


def _kinds(design: Design, seen: Observations) -> tuple[list[Kind], list[Any]]:
    """Sort the rows by what their kernel must do; compile no more than they need."""
    response, kernels = design.response, {}
    folds = response.folds and response.fits_fold
    is_truncated = seen.is_continuous & (np.isfinite(seen.floor) | np.isfinite(seen.ceiling))
    # Rows with one open end are kept together, so that their blocks need only the other tail.
    codes = np.where(seen.is_exact, 0, 1 + np.isinf(seen.lower) + 2 * np.isinf(seen.upper))
    codes = 2 * np.where(seen.is_continuous, codes, -1) + is_truncated

    def address(is_tail: bool) -> int:
        if is_tail not in kernels:
            kernels[is_tail] = _kernel(design, is_tail)
        return kernels[is_tail].address

    kinds = []
    for code in np.unique(codes[seen.weights > 0]):
        rows = np.flatnonzero((codes == code) & (seen.weights > 0))
        (kind, truncated) = divmod(code, 2)
        density = address(False) if kind == 0 else min(kind, 0)
        tail = address(True) if kind > 0 or truncated else 0
        context = [density, tail, len(design.family.roles), folds, truncated, response.has_hurdle]
        if code == 0 and not (folds or response.has_hurdle):
            kinds.append(Kind(rows, 1, [density, *context]))
        else:
            kernel = lanes.compiled(recorded.recorded, "recorded", takes_context=True).address
            kinds.append(Kind(rows, recorded.KNOWN_LANES, [kernel, *context]))
    return kinds, list(kernels.values())


def _kernel(design: Design, is_tail: bool) -> Any:
    """Return the family's own kernel or, without one for these links, compile one from PyMC."""
    family, links = design.family, [design.link(name) for name in design.family.roles]
    if family.kernels and links == [LINKS[role.link] for role in family.roles.values()]:
        return lanes.compiled(family.kernels[is_tail], lanes.name_of(family.kernels[is_tail]))

    def build() -> Any:
        y, *etas = inputs = [pt.dvector() for _ in range(1 + len(links))]
        values = [link.inverse_graph(eta) for link, eta in zip(links, etas, strict=True)]
        found = (
            graphs.log_tail(family, y, values)
            if is_tail
            else [graphs.log_density(family, y, values)]
        )
        return inputs, [*found, *pt.grad(found[0].sum(), etas)]

    inputs = [lanes.Y, *lanes.parameters(len(links))]
    outputs = [lanes.OUT, *[lanes.SIDE] * is_tail, *(lane + lanes.SLOPE for lane in inputs[1:])]
    lines = [
        "def entry(address, rows, gradients, context):",
        "work = carray(at(address), 2**30, np.float64)",
        f"found = graph({', '.join(f'work[{lane}:{lane} + rows]' for lane in inputs)})",
        *(f"copy(work, {lane}, found[{i}], 0, rows)" for i, lane in enumerate(outputs)),
    ]
    is_stock = all(link is LINKS.get(link.name) for link in links)
    versions = pm.__version__, pytensor.__version__, pytensor.config.numba__fastmath
    described = design.response.family, [link.name for link in links], is_tail, versions
    key = repr(described) if is_stock else None
    return compiler.c_function(lanes.SIGNATURE, lines, key, graph=LazyGraph(build), copy=lanes.copy)
