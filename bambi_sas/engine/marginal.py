"""The marginal likelihood of all but one factor's effects. See docs/sampling.md.

`quadrature` computes it. This chooses the factor, and where its groups' nodes lie and how many.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bambi_sas import _threads
from bambi_sas.design.blocks import Correlated, Pooled, PriorBlock
from bambi_sas.design.groups import Group, Grouping
from bambi_sas.design.loadings import Loadings
from bambi_sas.engine import quadrature
from bambi_sas.engine.layout import ROWS, Kind, Layout, lay_out
from bambi_sas.engine.likelihood import BATCH, Likelihood, part
from bambi_sas.engine.regression import Extension
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.native.lanes import BLOCK
from bambi_sas.native.routines import Routine

# With fewer groups, the likelihood is far from quadratic in their variance.
_LEAST_GROUPS = 100
# With the smallest groups' rows kept exact, the others' inverse sizes may add up to this.
_FEW_ROWS, _MOST_SKEW = 512, 3.0
# By the number of effects: the nodes that do for seeking the mode, and those that find moments.
_ROUGH_NODES, _FINE_NODES = {1: 4, 2: 12, 3: 30}, {1: 30, 2: 120, 3: 480}
# In two dimensions most of these make near-hexagonal lattices, which are the best.
_COUNTS = (3, 4, 5, 6, 8, 12, 15, 23, 30, 41, 56, 80, 120, 209, 300, 480, 780)
# Nodes have settled once they move by less than this divergence: an SD's change by a half.
_SETTLED, _MOST_MATCHES = 0.35, 30
# The variance that all the rules may add to the log weights. It wastes that share of the draws.
_NOISE = 0.08


@dataclass(frozen=True, eq=False)
class Factor:
    """A factor whose effects can be integrated out.

    Attributes
    ----------
    blocks : dict of PriorBlock to list of Group
    rest : TrainingRows
        Without its terms.
    codes : ndarray, shape (rows,)
    loadings : Loadings
    weights : ndarray, shape (groups,)
        What multiplies each group's log marginal likelihood: 1, except in a survey.
    """

    blocks: dict[PriorBlock, list[Group]]
    rest: TrainingRows
    codes: np.ndarray
    loadings: Loadings
    weights: np.ndarray

    @classmethod
    def largest(cls, rows: TrainingRows) -> "Factor | None":
        """Return the factor with the most groups, if they are many and can be integrated out."""
        grouping = max(rows.design.groupings.values(), key=lambda x: len(x.levels), default=None)
        if grouping is None or len(grouping.levels) < _LEAST_GROUPS or rows.design.serial:
            return None
        return cls.of(rows, grouping)

    @classmethod
    def of(cls, rows: TrainingRows, grouping: Grouping) -> "Factor | None":
        """Return a factor, if its effects are few, normal and of mean 0."""
        design = rows.design
        own = [term for term in design.groups if term.grouping.name == grouping.name]
        blocks = {b: [t for t in own if t in terms] for b, terms in design.blocks.items()}
        blocks = {block: terms for block, terms in blocks.items() if terms}
        members = [m for b in blocks for m in (b.members if isinstance(b, Correlated) else [b])]
        if not all(isinstance(m, Pooled) and not np.any(m.mean) for m in members):
            return None
        terms = list(itertools.chain(*blocks.values()))
        places = [list(design.roles).index(term.parameter) for term in terms]
        if sum(term.width for term in terms) not in _FINE_NODES or places != sorted(places):
            return None
        rest = {term: x for term, x in rows.columns.items() if term not in terms}
        codes, loadings = Loadings.of_spread(terms, rows.columns)
        return cls(
            blocks, replace(rows, columns=rest), codes, loadings, np.ones(len(grouping.levels))
        )

    def only(self, is_kept: np.ndarray) -> "Factor":
        """Return it with only some groups, and their rows."""
        rows = np.flatnonzero(is_kept[self.codes])
        codes = (is_kept.cumsum() - 1)[self.codes[rows]]
        return Factor(
            self.blocks, self.rest[rows], codes, self.loadings[rows], self.weights[is_kept]
        )

    @property
    def size(self) -> int:
        """The number of groups."""
        return len(self.weights)

    @property
    def terms(self) -> list[Group]:
        """In the order of the effects."""
        return list(itertools.chain(*self.blocks.values()))

    @property
    def name(self) -> str:
        """As in the formula."""
        return self.terms[0].grouping.name

    @property
    def is_near_normal(self) -> bool:
        """Whether its groups are so large, but for a few rows, that a quadratic can hold them."""
        sizes = np.sort(np.bincount(self.codes))
        # A group's effect adds to the log weights' variance in inverse proportion to its rows.
        return self.k * float(np.sum(1 / sizes[sizes.cumsum() > _FEW_ROWS])) < _MOST_SKEW

    @property
    def k(self) -> int:
        """The number of effects that each group has."""
        return len(self.loadings.parameters)

    @cached_property
    def entries(self) -> np.ndarray:
        """`Bundles.entries`. After the coefficients come each block's variances and covariances."""
        entries, first, at = np.full((self.k, self.k), -1), 0, self.rest.size
        for block, terms in self.blocks.items():
            own = np.arange(sum(term.width for term in terms))
            pairs = block.pairs if isinstance(block, Correlated) else (own[:0], own[:0])
            i, j = (first + np.append(own, each) for each in pairs)
            entries[i, j] = at + np.arange(len(i))
            first, at = first + len(own), at + len(i)
        return entries

    def root(self, inputs: np.ndarray) -> np.ndarray:
        """Return the Cholesky factor of the effects' covariance."""
        return np.linalg.cholesky(np.where(self.entries >= 0, inputs[self.entries], 0.0))

    @cached_property
    def inverse_products(self) -> np.ndarray:
        """The pseudo-inverse of each group's ``Z' W Z``, within each predictor: (groups, k, k)."""
        z, names = self.loadings.columns, self.loadings.parameters
        products = np.zeros((self.size, self.k, self.k))
        for i, j in zip(*np.nonzero(names[:, None] == names), strict=True):
            each = self.rest.observed.weights * z[:, i] * z[:, j]
            products[:, i, j] = np.bincount(self.codes, each, self.size)
        units = np.sqrt(products.mean(axis=0).diagonal()) + 1e-100
        squares = np.outer(units, units)
        return np.linalg.pinv(products / squares, 1e-8, hermitian=True) / squares


class Arrangement(NamedTuple):
    """The records that `quadrature` reads; each lane's group; and each group's bundle and lane."""

    extension: Extension
    layout: Layout
    bundles: quadrature.Bundles
    groups: np.ndarray
    places: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, factor: Factor) -> "Arrangement":
        """Lay out a factor's groups."""
        rows, roles = factor.rest, list(factor.rest.design.roles)
        (extension, effects), kinds = rows.extension(), rows.kinds()
        groups, edges, order, block_kinds = _bundled(factor.codes, kinds, factor.size)
        layout = lay_out(effects, kinds, rows.known, rows.size, (order, block_kinds))
        loadings = (factor.loadings.columns[order] * (order >= 0)[..., None]).swapaxes(1, 2).copy()
        parameters = np.array([roles.index(name) for name in factor.loadings.parameters])
        sizes = np.sum(groups >= 0, axis=1)
        weights = factor.weights[groups]
        bundles = quadrature.Bundles(edges, sizes, loadings, parameters, factor.entries, weights)
        return cls(
            extension, layout, bundles, groups, np.divmod(groups[groups >= 0].argsort(), BLOCK)
        )

    def in_lanes(self, values: np.ndarray, padding: int = 0) -> np.ndarray:
        """Turn an array that starts with groups into one of bundles first and lanes last."""
        padded = np.concatenate([values, np.full_like(values[:1], padding)])
        return np.ascontiguousarray(np.moveaxis(padded[self.groups], 1, -1))


def _bundled(codes: np.ndarray, kinds: list[Kind], size: int) -> tuple[np.ndarray, ...]:
    """Return the group in each lane, each bundle's first block, and `lay_out`'s ``chosen``."""
    counts = np.stack([np.bincount(codes[kind.rows], None, size) for kind in kinds])
    # Groups with as many rows of each kind share a bundle, so that little of it is padding.
    groups = np.lexsort(-counts[counts.sum(axis=1).argsort()])
    places = groups.argsort()
    depths = np.maximum.reduceat(counts[:, groups], np.arange(0, len(groups), BLOCK), axis=1).T
    starts = (depths.cumsum() - depths.ravel()).reshape(depths.shape)
    order = np.full((depths.sum(), BLOCK), -1)
    for index, kind in enumerate(kinds):
        rows = kind.rows[codes[kind.rows].argsort(kind="stable")]
        ranks = np.arange(len(rows)) - np.searchsorted(codes[rows], codes[rows])
        bundles, lanes = np.divmod(places[codes[rows]], BLOCK)
        order[starts[bundles, index] + ranks, lanes] = rows
    padded = np.pad(groups, (0, -len(groups) % BLOCK), constant_values=-1).reshape(-1, BLOCK)
    block_kinds = np.tile(np.arange(len(kinds)), len(depths)).repeat(depths.ravel())
    return padded, np.append(starts[:, 0], len(order)), order, block_kinds


class Rules(NamedTuple):
    """`quadrature.Nodes`, with the groups as the first axis of each array."""

    counts: np.ndarray
    information: np.ndarray
    slopes: np.ndarray
    follows: np.ndarray

    @classmethod
    def of_prior(cls, factor: Factor) -> "Rules":
        """Return those that suit groups with no rows."""
        counts = np.full(factor.size, _ROUGH_NODES[factor.k])
        zeros = np.zeros((factor.size, factor.k, factor.k))
        return cls(counts, zeros, zeros[:, 0], zeros)

    def nodes(self, arrangement: Arrangement) -> quadrature.Nodes:
        """Return them by bundle. The groups of one all have the same count."""
        counts, k = self.counts[arrangement.groups[:, 0]], self.slopes.shape[1]
        information, slopes, follows = map(arrangement.in_lanes, self[1:])
        generators = np.array([quadrature.generator(max(n, 2), k) for n in counts.tolist()])
        return quadrature.Nodes(counts, generators, information, slopes, follows, np.empty(0))


@dataclass(frozen=True)
class Marginal(Likelihood):
    """The sum over a factor's groups. Its inputs end in the effects' covariance."""

    factor: Factor
    arrangement: Arrangement
    rules: Rules

    @classmethod
    def of(cls, factor: Factor, rules: Rules | None = None) -> "Marginal":
        """Return it with some rules; by default, with nodes that suit the prior."""
        rules = rules or Rules.of_prior(factor)
        return cls((), factor, Arrangement.of(factor), rules)._with(rules)

    def _with(self, rules: Rules) -> "Marginal":
        """Return it with other rules. The shifts are fixed, so that it is smooth in its inputs."""
        nowhere = quadrature.ByGroup(np.empty((0, 0)), 0, np.empty((0, 0, 0), np.int64))
        whole = self._part(rules.nodes(self.arrangement), nowhere, 1, 0)
        return replace(self, parts=(whole,), rules=rules)

    def _part(
        self, nodes: quadrature.Nodes, by_group: quadrature.ByGroup, draws: int, seed: int
    ) -> Routine:
        shape = (draws, len(nodes.counts), self.factor.k + 1, BLOCK)
        nodes = nodes._replace(uniforms=np.random.default_rng(seed).random(shape))
        return part(quadrature.integrate, *self.arrangement[:3], nodes, by_group)

    def _findings(self, rules: Rules, inputs: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
        """Return the first of `quadrature.ByGroup`'s findings, as (groups, findings, draws)."""
        values = np.zeros((self.factor.size * count, len(inputs)))
        places = self.arrangement.in_lanes(np.arange(len(values)).reshape(-1, count), -1)
        nodes, by_group = rules.nodes(self.arrangement), quadrature.ByGroup(values, 0, places)
        self._part(nodes, by_group, len(inputs), seed)(inputs.copy(), np.zeros((len(inputs), 1)))
        return values.reshape(-1, count, len(inputs))

    @property
    def work(self) -> int:
        """How many times it computes the family's density."""
        return int(self.rules.counts[self.factor.codes].sum())

    @property
    def cost(self) -> int:
        """What a step costs, in rows. It has padding, and a gradient takes two passes."""
        return 2 * int(self.arrangement.layout.blocks[:, ROWS].sum() * self.rules.counts.max())

    def by_unit(self, inputs: np.ndarray) -> np.ndarray:
        """Return each group's term, as draws by groups."""
        return self._findings(self.rules, inputs, 1 + self.factor.k)[:, -1].T

    def weighted(self, weights: np.ndarray) -> "Marginal":
        """Return the sum over the groups whose weight is 1, and not 0."""
        factor, rules = self.factor.only(weights > 0), Rules(*(x[weights > 0] for x in self.rules))
        return Marginal.of(factor, rules._replace(counts=np.full(factor.size, rules.counts.max())))

    def _moments(self, rules: Rules, inputs: np.ndarray) -> list[np.ndarray]:
        """Return each group's ``t`` and mean of ``w``, as row vectors, and its mean of ``w w'``."""
        k = self.factor.k
        found = self._findings(rules, inputs[None], 1 + (3 + k) * k)
        return np.split(found[:, 1 + k :].reshape(-1, 2 + k, k), [1, 2], axis=1)

    def near(self, inputs: np.ndarray) -> "Marginal":
        """Return it with each group's nodes moved to its posterior there."""
        return self._with(self._matched(self.rules, inputs, _FINE_NODES[self.factor.k]))

    def _matched(self, rules: Rules, inputs: np.ndarray, count: int) -> Rules:
        """Match the posteriors' moments, again and again (Naylor and Smith 1982).

        Vectors are rows, of shape (groups, 1, k), and are of ``w``.
        """
        k, root, bundles = self.factor.k, self.factor.root(inputs), self.arrangement.places[0]
        counts, is_open = rules.counts, np.ones(self.factor.size, bool)
        rules, inverse_root = Rules(*map(np.copy, rules)), np.linalg.inv(root)
        for _ in range(_MOST_MATCHES):
            trial = rules._replace(counts=count * np.isin(bundles, bundles[is_open]))
            t, mean, squares = (x[is_open] for x in self._moments(trial, inputs))
            _, information, slopes, follows = (x[is_open] for x in rules)
            old_precision = np.eye(k) + root.T @ information @ root
            old_covariance = np.linalg.inv(old_precision)
            move = mean - (slopes[:, None] - t @ follows.mT) @ root @ old_covariance
            # If one node had all the mass, the next ones lie a fifth as far apart; but further if
            # it was an outer one.
            covariance = squares - mean.mT * mean + old_covariance / 25 + move.mT * move / 4
            values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
            # Two modes may be wider than the prior. The rule's long tails then reach them.
            values = np.clip(values, 1e-14, 1.0)[:, None]
            precision, covariance = vectors / values @ vectors.mT, vectors * values @ vectors.mT
            information = inverse_root.T @ (precision - np.eye(k)) @ inverse_root
            follows = information @ self.factor.inverse_products[is_open]
            slopes = (mean @ precision @ inverse_root + t @ follows.mT)[:, 0]
            for whole, own in zip(rules[1:], (information, slopes, follows), strict=True):
                whole[is_open] = own
            # Jeffreys's divergence between the two normals.
            spread = precision * old_covariance + old_precision * (covariance + move.mT * move)
            is_open[is_open] = spread.sum(axis=(1, 2)) / 2 - k > _SETTLED
            if not is_open.any():
                break
        return rules._replace(counts=counts)

    def settled(self, points: np.ndarray) -> "Marginal":
        """Return it with enough nodes, given a few plausible inputs, the most plausible first."""
        k, (bundles, _) = self.factor.k, self.arrangement.places
        # Closing in from the prior finds any second mode that the climb has left behind.
        rules = self._matched(Rules.of_prior(self.factor), points[0], 2 * _FINE_NODES[k])
        rows = np.bincount(bundles[self.factor.codes], minlength=bundles.max() + 1)
        allowed = _NOISE * (rows + BLOCK) / np.sum(rows + BLOCK)
        counts, is_open = np.zeros(len(rows), np.int64), np.ones(len(rows), bool)
        for count in _COUNTS:
            counts[is_open] = count
            trial = rules._replace(counts=(counts * is_open)[bundles])
            one, other = (self._findings(trial, points, 1 + k, seed)[:, k] for seed in (0, 1))
            is_open &= ~(np.bincount(bundles, np.mean((one - other) ** 2, axis=1) / 2) < allowed)
            if not is_open.any():
                break
        return self._with(rules._replace(counts=counts[bundles]))

    def draw(
        self, points: np.ndarray, rng: np.random.Generator, cores: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the log of an unbiased likelihood at each point, and the effects that go with it.

        They are by variable, as elements by draws.
        """
        factor, nodes = self.factor, self.rules.nodes(self.arrangement)
        effects, log_p = np.empty((factor.size * factor.k, len(points))), np.zeros((len(points), 1))
        edges = factor.size * np.cumsum([term.width for term in factor.terms[:-1]], dtype=int)
        rows = [each.reshape(factor.size, -1) for each in np.split(np.arange(len(effects)), edges)]
        places, seed = self.arrangement.in_lanes(np.hstack(rows), -1), int(rng.integers(2**62))

        def fill(start: int) -> None:
            _threads.check_stop()
            batch, by_group = (
                slice(start, start + BATCH),
                quadrature.ByGroup(effects, start, places),
            )
            self._part(nodes, by_group, BATCH, seed + start)(points[batch], log_p[batch])

        list(_threads.each(fill, range(0, len(points), BATCH), cores))
        labels = (term.label for term in factor.terms)
        return log_p[:, 0], dict(zip(labels, np.split(effects, edges), strict=True))
