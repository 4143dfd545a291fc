"""Axes for many groups' effects, from the sparse Cholesky factor of their posterior precision.

Pupils' effects can rise while their teachers' fall, with little change in any row. Axes that each
move one effect must cross such ridges in many short steps. The precision is that of a mixed model's
normal equations, ``Z' W Z`` plus the prior's (Henderson 1975).
"""

import functools
import itertools
import operator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from bambi_sas.engine.density import Density
from bambi_sas.engine.likelihood import Likelihood
from bambi_sas.engine.rows import RowLikelihood
from bambi_sas.engine.transforms import Axes

# The factor may have this many entries for each row; it then costs a step as much as the rows do.
# Factors that cross at random would fill it, so their smallest entries are dropped.
_ENTRIES_A_ROW = 6


def with_sparse_axes(density: Density, points: np.ndarray) -> Density:
    """Return the density with those axes suited to its mean curvature at some coordinates."""
    likelihood, axes = density.target.likelihood, density.axes
    if not len(axes.elements) or not isinstance(likelihood, RowLikelihood):
        return density
    elements = np.sort(axes.elements)
    jacobian, prior = _own_blocks(density, likelihood)
    information = _information(likelihood, density.inputs(points), jacobian.diagonal())
    precision = (jacobian.T @ information @ jacobian + prior)[elements][:, elements].tocsc()
    # With a symmetric order and no pivoting, L U is L D L'.
    factors = linalg.spilu(
        precision,
        drop_tol=1e-4,
        fill_factor=1 + 2 * _ENTRIES_A_ROW * likelihood.work / precision.nnz,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True, "Equil": False},
    )
    units, order = np.abs(factors.U.diagonal()) ** -0.5, elements[factors.perm_c.argsort()]
    return density.along(Axes.of(axes.origin, axes.directions, order, units, factors.L))


def _columns(likelihood: RowLikelihood) -> dict[str, list[np.ndarray]]:
    """Return, for each factor, where each of its effects lies for all the groups."""
    rows = likelihood.rows
    columns: dict[str, list[np.ndarray]] = {}
    for term in rows.design.groups:
        own = np.r_[rows.slices[term]].reshape(-1, term.width).T
        columns[term.grouping.name] = [*columns.get(term.grouping.name, []), *own]
    return columns


def _own_blocks(density: Density, likelihood: RowLikelihood) -> list[sparse.csr_array]:
    """Return the Jacobian of the effects in their positions, and those positions' prior precision.

    Both have a block for each group, so one step in all the groups gives a column of every block.
    """
    size, target = density.size, replace(density.target, likelihood=Likelihood(()))
    identity = Axes.of(density.axes.origin, np.empty((0, size)), np.arange(size), np.ones(size))
    prior, entries = Density(target, identity), []
    for columns in _columns(likelihood).values():
        for column in columns:
            ends = np.outer([-0.5, 0.5], np.bincount(column, minlength=size))
            values, gradients = np.diff([prior.values(ends), prior.many(ends, 1)[1]], axis=1)[:, 0]
            entries += [(row, column, values[row], -gradients[row]) for row in columns]
    i, j, *both = map(np.concatenate, zip(*entries, strict=True))
    return [sparse.csr_array((values, (i, j)), (size, size)) for values in both]


def _information(
    likelihood: RowLikelihood, inputs: np.ndarray, sds: np.ndarray
) -> sparse.csr_array:
    """Return ``Z' W Z``, given some draws of the inputs and about each effect's posterior SD.

    ``W`` has each row's mean curvature in each predictor, or 0 where that is negative.
    """
    rows, total = likelihood.rows, sparse.csr_array((len(sds), len(sds)))
    for _, own in itertools.groupby(rows.design.groups, lambda term: term.parameter):
        z = functools.reduce(operator.add, (rows.sparse_matrix(term, len(sds)) for term in own))
        # Any step in the effects will do, since the rows' curvatures are divided by its square.
        step = 0.3 * sds * (z.count_nonzero(axis=0) > 0)
        ends = np.array([[-1], [0], [1]]) * step[: rows.size]
        second = sum(np.array([-1, 2, -1]) @ likelihood.by_unit(x + ends) for x in inputs)
        curvatures = np.nan_to_num(second / (len(inputs) * (z @ step) ** 2), posinf=0).clip(min=0)
        total += z.T @ (z * curvatures[:, None])
    return total
