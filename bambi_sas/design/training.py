"""A model's training rows, which are kept apart from its `Design`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import linalg

from bambi_sas.design import defaults
from bambi_sas.design.blocks import Correlated
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Term
from bambi_sas.formula import frames
from bambi_sas.response.observations import Observations


@dataclass(frozen=True, eq=False)
class Training:
    """The columns that the model uses, in plain form; its responses; and all the user's columns."""

    frame: pd.DataFrame
    seen: Observations
    source: pd.DataFrame

    def __reduce__(self) -> Any:
        return Training, (self.frame, self.seen, self.frame)

    def column(self, name: str) -> pd.Series:
        """Return any column, used or not."""
        frame = self.frame if name in self.frame else self.source
        frames.require_columns(frame, [name])
        return frame[name]


def kept_rows(design: Design, data: pd.DataFrame, used: Iterable[str]) -> pd.DataFrame:
    """Return all the columns of the rows that ``dropna`` leaves, given those that were ``used``."""
    names = [name for name in used if name != design.response.high]
    return data[~frames.incomplete(data[names])] if design.options.dropna and names else data


def columns_of(design: Design, frame: pd.DataFrame) -> dict[Term, Sparse]:
    """Return every term's columns for the training rows, with one for each coefficient."""
    scope = design.scope(frame)
    return {term: term.spread_out(term.columns(scope), scope) for term in design.terms}


def information_of(
    design: Design, columns: dict[Term, Sparse], seen: Observations
) -> dict[str, np.ndarray]:
    """Return what the rows tell of pooled coefficients, as far as is known before fitting."""
    found, by_row = {}, usual_information(design, seen)
    for block, terms in design.blocks.items():
        for term in (term for term in terms if term.is_bulky):
            x, weights = columns[term], by_row[term.parameter]
            if term.weights is None:
                found[term.label] = x.sums(weights, 2)
            else:
                found[term.label] = np.sum(term.weights * (x.products(weights) @ term.weights), 0)
        if isinstance(block, Correlated):
            left = _left_for(terms[0], design, columns, seen)
            found[block.label] = _joint_information(terms, columns, by_row, left)
    return found


def _joint_information(
    terms: Any, columns: dict[Term, Sparse], by_row: Any, left: np.ndarray
) -> np.ndarray:
    """Return each group's information matrix, then a row for its log-likelihood's slope at zero."""
    first: Group = terms[0]
    codes, groups = columns[first].index[:, 0] // first.width, len(first.grouping.levels)
    x = np.hstack(
        [Sparse(columns[t].values, columns[t].index % t.width, t.width).dense() for t in terms]
    )
    parameters = [term.parameter for term in terms for _ in range(term.width)]
    found = np.zeros((groups, len(parameters) + 1, len(parameters)))
    for i, (name, column) in enumerate([*zip(parameters, x.T, strict=True), ("mu", left)]):
        for j in (j for j, other in enumerate(parameters) if other == name):
            found[:, i, j] = np.bincount(codes, column * x[:, j] * by_row[name], groups)
    return found


def _left_for(
    group: Any, design: Design, columns: dict[Term, Sparse], seen: Observations
) -> np.ndarray:
    """Return what least squares on the location's coarser terms leaves of each response."""
    terms, count = design.terms_of("mu"), len(group.grouping.levels)
    y = defaults.linked_response(design, seen) - defaults.offset_of(terms, columns, len(seen))
    rows, left = np.flatnonzero(np.isfinite(y)), np.zeros(len(y))
    coarser = [
        columns[term].matrix()[rows]
        for term in terms
        if term.fixed is None
        and not (isinstance(term, Group) and len(term.grouping.levels) >= count)
    ]
    x = sparse.hstack([sparse.csr_array((len(rows), 1)), *coarser], "csr")
    x = x * (1 / (linalg.norm(x, axis=0) + 1e-100))
    left[rows] = y[rows]
    for _ in range(2):
        left[rows] -= x @ linalg.lsqr(x, left[rows], atol=1e-10, btol=1e-10, iter_lim=200)[0]
        # Outliers say little of their groups.
        reach = 6 * np.median(np.abs(left[rows] - np.median(left[rows])))
        left[rows] = np.clip(left[rows], *np.median(left[rows]) + np.array([-reach, reach]))
    return left


def usual_information(design: Design, seen: Observations) -> dict[str, np.ndarray]:
    """Return what each row gives each parameter, as far as is known before fitting."""
    return {
        name: size * seen.weights * (seen.is_continuous | (name == "hu"))
        for name, size in design.information.items()
    }
