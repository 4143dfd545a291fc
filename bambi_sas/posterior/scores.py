"""Each cluster's score and curvature in the shared coefficients, for `sandwich`.

The effects of groups that lie within a cluster are part of that cluster. They are integrated out by
Laplace's method, so each column of the design loses what those effects can make up for.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse import linalg

from bambi_sas import _threads
from bambi_sas.design import defaults
from bambi_sas.design.groups import Group
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Term
from bambi_sas.design.training import Training, columns_of
from bambi_sas.design.weighting import Weighting
from bambi_sas.posterior import small
from bambi_sas.posterior.batch import RowBatch, Rows
from bambi_sas.posterior.posterior import Posterior, moved_intercepts
from bambi_sas.posterior.predictors import Effects
from bambi_sas.response.observations import Observations
from bambi_sas.response.survey import Clusters

# The rows that are worked on together, and the draws that show how uncertain each predictor is.
_BATCH_ROWS, _DRAWS = 8192, 8
_SPREAD_DRAWS = 500


class Derivatives(NamedTuple):
    """Those of the pseudo-likelihood of a few whole clusters, in ``p`` shared coefficients.

    Attributes
    ----------
    clusters : ndarray, shape (clusters,)
    scores : ndarray, shape (clusters, p)
    curvature, information : ndarray, shape (p, p)
        The second has only each predictor's own curvature, where that is positive. It is smooth
        enough to say what share of a coefficient rests on each cluster.
    effects, follows : ndarray, shapes (effects,) and (effects, p)
        The group effects within these clusters, and how they move with each coefficient.
    changes : callable
        From steps of shape (p, steps) to how the scores would fall along them under that
        ``information``, as (steps, clusters, p).
    """

    clusters: np.ndarray
    scores: np.ndarray
    curvature: np.ndarray
    information: np.ndarray
    effects: np.ndarray
    follows: np.ndarray
    changes: Callable[[np.ndarray], np.ndarray]


def _totals(edges: np.ndarray, columns: list[np.ndarray], slopes: np.ndarray) -> np.ndarray:
    """Turn slopes, of shape (parameters, sets, rows), into scores, of shape (sets, clusters, p)."""
    _, sets, rows = slopes.shape
    starts = np.append((edges[:-1] + rows * np.arange(sets)[:, None]).ravel(), sets * rows)
    pattern = np.tile(np.arange(rows), sets), starts
    sums = [
        sparse.csr_array((s.ravel(), *pattern)) @ x for s, x in zip(slopes, columns, strict=True)
    ]
    return np.hstack(sums).reshape(sets, len(edges) - 1, -1)


@dataclass(frozen=True, eq=False)
class PseudoLikelihood:
    """A survey's rows, around the mean of some draws."""

    posterior: Posterior
    training: Training
    weighting: Weighting

    @functools.cached_property
    def clusters(self) -> Clusters:
        """The rows'."""
        return self.posterior.design.response.clusters(self.training.frame)

    @functools.cached_property
    def _factors(self) -> list[Effects]:
        design = self.posterior.design
        assert design.response.survey is not None
        scope, names = design.scope(self.training.frame), design.response.survey.factors
        return [Effects.of(self.posterior, design.groupings[name], scope) for name in names]

    @functools.cached_property
    def local(self) -> list[Group]:
        """The group effects that lie within clusters."""
        return [term for factor in self._factors for term in factor.terms]

    @functools.cached_property
    def shared(self) -> dict[Term, np.ndarray]:
        """The other terms' coefficients by draws, with intercepts at the predictors' means."""
        design = self.posterior.design
        draws = moved_intercepts(design, self.posterior.draws, 1)
        terms = (t for name in design.roles for t in design.terms_of(name) if t not in self.local)
        return {t: t.unbounded(draws[t.variable]) for t in terms if t.fixed is None}

    @functools.cached_property
    def _effects(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The local effects' means, and their prior precision times their groups' weights."""
        means = [self.posterior.draws[term.label].mean(axis=1) for term in self.local]
        blocks: list[sparse.csr_array] = []
        priors = []
        for factor in self._factors:
            centre, root = factor.prior
            precision = np.linalg.inv(np.einsum("iks,jks->ij", root, root) / root.shape[-1])
            groups, edges = len(factor.levels), np.cumsum([0, *(t.width for t in factor.terms)])
            # Coarser factors are allowed only where no group is weighted.
            weights = self.weighting.groups if not blocks else np.ones(groups)
            places = np.arange(groups * edges[-1]).reshape(groups, -1)
            order = np.concatenate([places[:, a:b].ravel() for a, b in itertools.pairwise(edges)])
            blocks.append(
                sparse.kron(sparse.diags_array(weights), precision, "csr")[order][:, order]
            )
            priors.append(np.tile(centre.mean(axis=1), groups)[order])
        return np.concatenate(means) - np.concatenate(priors), sparse.block_diag(blocks, "csr")

    @functools.cached_property
    def spreads(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The local effects' SDs: their variables, and the scores and information of their logs.

        The scores, as clusters by SDs, are posterior means of the prior's, by Fisher's identity.
        """
        few, count = self.posterior.thinned(_SPREAD_DRAWS), len(self.clusters.strata)
        scores, information = [np.empty((count, 0))], [np.empty(0)]
        for index, factor in enumerate(replace(each, posterior=few) for each in self._factors):
            centre, root = factor.prior
            effects, inverse = factor.known(slice(None)) - centre, small.inverse(root[None])[0]
            pulls = np.einsum("kis,kjs,gjs->gis", inverse, inverse, effects, optimize=True)
            slopes = np.mean(effects * pulls, axis=2) - 1
            weighted = slopes if index else slopes * self.weighting.groups[:, None]
            owners = self.clusters.codes[np.unique(factor.codes, return_index=True)[1]]
            scores.append(np.column_stack([np.bincount(owners, x, count) for x in weighted.T]))
            information.append(np.sum(weighted * slopes, axis=0))
        blocks: list[Any] = [term.block() for term in self.local]
        return [block.sd.label for block in blocks], np.hstack(scores), np.hstack(information)

    def batches(self) -> Iterator[Derivatives]:
        """Yield the derivatives, a few clusters at a time."""
        codes = self.clusters.codes
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        cuts = np.flatnonzero(np.diff(((sizes.cumsum() - sizes) // _BATCH_ROWS)[codes[order]])) + 1
        columns = columns_of(self.posterior.design, self.training.frame)
        source = Rows(self.posterior.design, self.training.frame)
        step = max(self.posterior.size // _DRAWS, 1)
        tables = {
            term: np.column_stack([x.mean(axis=1), x[:, ::step]])
            for term, x in self.posterior.tables.items()
        }

        def of_rows(rows: np.ndarray) -> Derivatives:
            own = {term: x[rows] for term, x in columns.items()}
            predictors: dict[str, Any] = {
                name: sum(own[t].matrix() @ tables[t] for t in own if t.parameter == name)
                for name in self.posterior.design.roles
            }
            with np.errstate(all="ignore"):
                return self._derivatives(RowBatch(source, rows, (len(rows), 1), predictors), own)

        return _threads.each(of_rows, np.split(order, cuts), _threads.cores_here())

    def _derivatives(self, batch: RowBatch, columns: dict[Term, Sparse]) -> Derivatives:
        rows, terms = batch.rows, [*self.shared, *self.local]
        names = [name for name in batch.predictors if any(t.parameter == name for t in terms)]
        slopes, curvatures = _by_differences(batch, names, self.training.observed[rows])
        slopes, curvatures = (x * self.weighting.total[rows] for x in (slopes, curvatures))
        dense = [
            np.hstack(
                [np.empty((len(rows), 0))]
                + [self._centred(t, columns[t]) for t in self.shared if t.parameter == name]
            )
            for name in names
        ]
        clusters, starts = np.unique(self.clusters.codes[rows], return_index=True)
        edges = np.append(starts, len(rows))
        own = np.maximum(np.einsum("jjr->jr", curvatures), 0)
        # Each group's curvature must be positive, however odd its rows are.
        is_local = np.isin(names, [term.parameter for term in self.local])
        curvatures[np.outer(is_local, is_local)] = 0
        curvatures[is_local, is_local] = own[is_local]
        curvature = np.block(
            [
                [x.T * h @ y for h, y in zip(row, dense, strict=True)]
                for row, x in zip(curvatures, dense, strict=True)
            ]
        )
        information = block_diag(*(x.T * h @ x for h, x in zip(own, dense, strict=True)))
        scores = _totals(edges, dense, slopes[:, None])[0]
        parameters = np.repeat(np.arange(len(names)), [x.shape[1] for x in dense])
        effects, z = np.empty(0, int), sparse.csr_array((own.size, 0))
        follows = np.empty((0, len(parameters)))
        if self.local:
            effects, z, owners = self._loadings(columns, names, edges)
            deviations, prior = self._effects[0][effects], self._effects[1][effects][:, effects]
            pulls = np.hstack(
                [z.T @ np.vstack(h[..., None] * x) for h, x in zip(curvatures, dense, strict=True)]
            )
            precision = z.T @ (z * own.reshape(-1, 1)) + prior
            follows = -linalg.splu(precision.tocsc()).solve(pulls)
            curvature += pulls.T @ follows
            information += pulls.T @ follows * np.outer(*[is_local[parameters]] * 2)
            # One Newton step takes out the Monte Carlo error of the effects' means.
            imbalance = z.T @ slopes.ravel() - prior @ deviations
            np.add.at(scores, owners, imbalance[:, None] * follows)

        def changes(steps: np.ndarray) -> np.ndarray:
            moves = np.array([x @ steps[parameters == j] for j, x in enumerate(dense)])
            if self.local:
                moves += (z @ (follows * is_local[parameters] @ steps)).reshape(moves.shape)
            return _totals(edges, dense, moves.swapaxes(1, 2) * own[:, None])

        return Derivatives(clusters, scores, curvature, information, effects, follows, changes)

    def _centred(self, term: Term, columns: Sparse) -> np.ndarray:
        """Return the columns that a shared term's variable multiplies."""
        x = defaults.dense_columns(term, columns)
        if not term.is_linear:
            return x @ self._jacobians[term]
        return x if term.means is None else x - term.means

    @functools.cached_property
    def _jacobians(self) -> dict[Term, np.ndarray]:
        """For each term that is not linear, the regression of its coefficients on its variable."""
        found = {}
        for term, values in ((t, x) for t, x in self.shared.items() if not t.is_linear):
            x, y = (a.T - a.mean(axis=1) for a in (values, term.coefficients(values)))
            found[term] = np.linalg.lstsq(x, y)[0].T
        return found

    def _loadings(
        self, columns: dict[Term, Sparse], names: list[str], edges: np.ndarray
    ) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        """Return some rows' effects; ``Z``, a predictor at a time; and each effect's cluster."""
        firsts = np.cumsum([0, *(columns[term].size for term in self.local)])
        # Every effect of a group, even one that none of its rows has a column for.
        by_term = [
            first + columns[t].index[:, :1] // t.width * t.width + np.arange(t.width)
            for t, first in zip(self.local, firsts, strict=False)
        ]
        by_row = np.hstack(by_term)
        effects, places = np.unique(by_row, return_index=True)
        z = sparse.block_array(
            [[columns[t].matrix() * (t.parameter == name) for t in self.local] for name in names]
        )
        owners = np.searchsorted(edges, places // by_row.shape[1], "right") - 1
        return effects, z.tocsr()[:, effects], owners


def _by_differences(
    batch: RowBatch, names: list[str], observed: Observations
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's slopes, (parameters, rows), and curvatures, (parameters, parameters, rows).

    The batch has the predictors' means and then some draws. Steps of one posterior SD, to the faces
    and the corners of a cube, give means over the posterior, even where a density has a kink.
    """
    count = len(names)
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=count))).T
    points = np.hstack([corners, np.eye(count), -np.eye(count), np.zeros((count, 1))])
    steps = np.array([batch.predictors[name][:, 1:].std(axis=1) for name in names]) + 1e-100
    shifts = {name: np.outer(*pair) for name, *pair in zip(names, steps, points, strict=True)}
    log_p = batch.part(draws=slice(1)).moved(shifts).predictive.log_prob(observed)
    log_p = np.nan_to_num(log_p - log_p[:, -1:], posinf=0, neginf=0).T
    at_corners, up, down = np.split(log_p[:-1], [2**count, 2**count + count])
    curvatures = -(corners[:, None] * corners) @ at_corners / 2**count
    curvatures[np.diag_indices(count)] = -up - down
    # A predictor that no coefficient moves has only rounding error.
    inverse = np.where(steps > 1e-99, 1 / steps, 0.0)
    return corners @ at_corners / 2**count * inverse, curvatures * inverse * inverse[:, None]
