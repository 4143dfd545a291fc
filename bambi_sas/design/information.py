"""What the rows tell of pooled coefficients, as far as is known before fitting.

It only chooses the coordinates in which they are sampled, so an error costs time, never accuracy.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from bambi_sas.design import defaults
from bambi_sas.design.blocks import Correlated, PriorBlock, shape_of
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group
from bambi_sas.design.loadings import Loadings
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Term
from bambi_sas.response.observations import Observations

# Correlated effects follow so many of the location's coefficients, each at a cost for every group.
_MOST_FOLLOWED = 64


def of_terms(
    design: Design, columns: dict[Term, Sparse], observed: Observations
) -> dict[str, np.ndarray]:
    """Return the information of each pooled term, by label."""
    found, each = {}, by_row(design, observed)
    for term in (term for terms in design.blocks.values() for term in terms if term.is_bulky):
        x, weights = columns[term], each[term.parameter]
        found[term.label] = of_columns(x, weights, term.linearised)
    return found


def of_columns(x: Sparse, weights: np.ndarray, combinations: np.ndarray | None) -> np.ndarray:
    """Return the weighted sums of squares of some columns, or of combinations of them."""
    if combinations is None:
        return x.sums(weights, 2)
    return np.sum(combinations * (x.products(weights) @ combinations), 0)


def of_joints(
    design: Design, columns: dict[Term, Sparse], observed: Observations, blocks: list[PriorBlock]
) -> dict[str, np.ndarray]:
    """Return what the packed form of each correlated one of some blocks needs, by label."""
    correlated = {b.label: design.blocks[b] for b in blocks if isinstance(b, Correlated)}
    return {label: _joint(terms, design, columns, observed) for label, terms in correlated.items()}


def by_row(design: Design, observed: Observations) -> dict[str, np.ndarray]:
    """Return what each row gives each parameter."""
    return {
        name: size * observed.weights * (observed.is_continuous | (name == design.response.zeros))
        for name, size in design.information.items()
    }


def followed(design: Design) -> list[Term]:
    """Return the terms whose changes correlated effects make up for: the location's narrowest."""
    shared = [t for t in design.terms_of("mu") if t.fixed is None and not isinstance(t, Group)]
    shared = [term for term in shared if term.is_linear]
    sizes = {term: math.prod(shape_of(term.coords)) for term in shared}
    shared.sort(key=sizes.__getitem__)
    return shared[: np.sum(np.cumsum([sizes[term] for term in shared]) <= _MOST_FOLLOWED)]


def _joint(
    terms: Any, design: Design, columns: dict[Term, Sparse], observed: Observations
) -> np.ndarray:
    """Return each group's weighted sums of products with the columns of its effects.

    They are of those same columns, of the response, and of each `followed` term's columns.
    """
    groups = len(terms[0].grouping.levels)
    codes, loadings = Loadings.of_spread(terms, columns)
    on = loadings.by_parameter()
    y, found = _response(design, columns, observed, groups), []
    each = by_row(design, observed)
    shared = {term: columns[term].matrix() for term in followed(design)}
    for column, name in zip(loadings.columns.T, loadings.parameters, strict=True):
        sums = Sparse((column * each[name])[:, None], codes[:, None], groups).matrix().T
        parts = [sums @ y[:, None]]
        ones = sums.sum(axis=1)[:, None]
        parts += [term.centred((sums @ matrix).toarray(), ones) for term, matrix in shared.items()]
        found.append(np.hstack([sums @ on[name], np.hstack(parts) * (name == "mu")]))
    return np.stack(found, axis=-1)


def _response(
    design: Design, columns: dict[Term, Sparse], observed: Observations, groups: int
) -> np.ndarray:
    """Return the response, less the terms that are neither followed nor as fine as the groups."""
    terms, y = design.terms_of("mu"), defaults.linked_response(design, observed)
    y = y - sum(t.fixed * columns[t].values.sum(axis=1) for t in terms if t.fixed is not None)
    rows, found = np.flatnonzero(np.isfinite(y)), np.zeros(len(y))

    def fitted(chosen: list[Term], values: np.ndarray) -> np.ndarray:
        parts = [sparse.csr_array((len(rows), 1)), *(columns[t].matrix()[rows] for t in chosen)]
        x = sparse.hstack(parts, "csr")
        x = x * (1 / (linalg.norm(x, axis=0) + 1e-100))
        return x @ linalg.lsqr(x, values, atol=1e-10, btol=1e-10, iter_lim=200)[0]

    shared = followed(design)
    free = [term for term in terms if term.fixed is None and term not in shared]
    others = [t for t in free if not isinstance(t, Group) or len(t.grouping.levels) < groups]
    line = fitted(shared, y[rows])
    left = y[rows] - line - fitted(others, y[rows] - line)
    # Outliers say little of their groups.
    middle = np.median(left)
    reach = 8 * np.median(np.abs(left - middle))
    found[rows] = line + np.clip(left, middle - reach, middle + reach)
    return found
