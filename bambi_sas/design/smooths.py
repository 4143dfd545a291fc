"""Penalised smooths: the curves of ``s()`` and the surfaces of ``t2()``."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy

from bambi_sas.design import terms
from bambi_sas.design.blocks import Coords, Draws, Independent, Pooled, PriorBlock
from bambi_sas.design.prior import Prior
from bambi_sas.design.scales import Sizing
from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.splines import DEGREE, Spline, Warp
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import Node
from bambi_sas.formula.plans import FACTOR_CALLS, Plan

MAX_K = {"s": 200, "t2": 20}
_DEFAULT_K = {"s": 20, "t2": 8}

# One for each variable.
type Warps = tuple[Warp | None, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(terms.Term):
    """Splines combined into unpenalised columns, then wiggles, for each level of ``by``.

    Independent standard normal coefficients on one pool's wiggles give its penalty, and a curve of
    unit variance over the training rows. Over those rows, all the columns are uncorrelated.

    Attributes
    ----------
    nodes, splines : tuple
        One of each for each variable.
    by : Node, optional
    levels : tuple
        Of ``by``, if it is a factor.
    combinations : ndarray, shape (curves, splines, columns)
    pools : ndarray, shape (columns,)
        Which SD each column has; -1 if it is unpenalised.
    variances : ndarray, shape (curves, columns)
    trends : ndarray, shape (curves, columns)
        Each column's least-squares slope on x.
    spreads : ndarray, shape (curves,)
        The SD of x.
    """

    is_bulky = True

    nodes: tuple[Node, ...]
    splines: tuple[Spline, ...]
    by: Node | None = None
    levels: tuple[Any, ...] = ()
    combinations: np.ndarray
    pools: np.ndarray
    variances: np.ndarray = field(default_factory=lambda: np.empty(0))
    trends: np.ndarray = field(default_factory=lambda: np.empty(0))
    spreads: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def learn(
        cls,
        parameter: str,
        plan: Plan,
        scope: Scope,
        weights: np.ndarray,
        warps: Warps = (None, None),
    ) -> Self:
        """Make it from the training rows."""
        call, count = plan.call, 1 if plan.function == "s" else 2
        nodes, by = tuple(map(scope.learnt, call.args[:count])), call.keyword("by")
        values = [argument(plan, node, scope) for node in nodes]
        k, period = _options(plan, scope, count)
        distinct = [np.unique(x % period if period else x) for x in values]
        if min(map(len, distinct)) < 2:
            raise ValueError("its argument is constant")
        splines, free, wiggles = _margins(distinct, k, period, warps)
        levels = scope.levels(by) if by and expressions.function_of(by) in FACTOR_CALLS else ()
        pools = np.repeat(np.arange(-1, len(wiggles)), [x.shape[1] for x in (free, *wiggles)])
        term = cls(
            parameter=parameter,
            plan=plan,
            nodes=nodes,
            splines=splines,
            by=by and scope.learnt(by),
            levels=tuple(levels),
            combinations=np.empty(0),
            pools=pools,
        )
        grams = term.grams(scope, weights)
        return replace(term, combinations=combine(grams, free, wiggles)).measured(
            scope, weights, grams
        )

    def basis(self, values: list[np.ndarray]) -> Sparse:
        """Return one curve's splines at some values of its variables."""
        margins = (spline.columns(x) for spline, x in zip(self.splines, values, strict=True))
        return functools.reduce(Sparse.times, margins)

    def _columns(self, scope: Scope) -> Sparse:
        basis = self.basis([argument(self.plan, node, scope) for node in self.nodes])
        if self.by is None:
            return basis
        if self.levels:
            return Sparse.indicators(scope.codes(self.by, self.levels), len(self.levels)).times(
                basis
            )
        return Sparse.of(scope.numbers(self.by)).times(basis)

    def grams(self, scope: Scope, weights: np.ndarray) -> np.ndarray:
        """Return each curve's weighted sums of products of splines."""
        columns, curves = self.columns(scope), len(self.levels) or 1
        size = columns.size // curves
        own = Sparse(columns.values, columns.index % size, size)
        if curves == 1:
            return own.products(weights)[None]
        rows = (columns.index[:, 0] // size == curve for curve in range(curves))
        return np.stack([own[chosen].products(weights[chosen]) for chosen in rows])

    def measured(self, scope: Scope, weights: np.ndarray, grams: np.ndarray) -> Self:
        """Return it with the moments of its columns over the training rows."""
        totals = np.maximum(grams.sum(axis=(1, 2)), 1e-300)[:, None]
        variances = (
            np.einsum("lsc,lst,ltc->lc", self.combinations, grams, self.combinations, optimize=True)
            / totals
        )
        if len(self.nodes) > 1 or self.splines[0].period:
            return replace(self, variances=variances)
        x, columns = argument(self.plan, self.nodes[0], scope), self.columns(scope)
        curve = columns.index[:, 0] // grams.shape[1]
        share = weights * columns.values.sum(axis=1) / totals[curve, 0]
        own = share * columns.values.sum(axis=1)
        x = x - np.bincount(curve, own * x)[curve]
        spreads = np.sqrt(np.bincount(curve, own * x * x))
        along = np.einsum(
            "ls,lsc->lc", columns.sums(share * x).reshape(len(grams), -1), self.combinations
        )
        trends = along / np.where(spreads > 0, spreads**2, np.inf)[:, None]
        return replace(self, variances=variances, trends=trends, spreads=spreads)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The map from coefficients to those of the splines."""
        return scipy.linalg.block_diag(*self.combinations)

    @property
    def coords(self) -> Coords:
        """Its variable's dimensions."""
        size = len(self.combinations) * len(self.pools)
        return {f"{self.label}_dim": np.arange(size)} if size > 1 else {}

    @property
    def smoothed(self) -> list[str]:
        """The variables along which it continues as a straight line beyond their range."""
        return [] if self.splines[0].period else expressions.variables(*self.nodes)

    @property
    def _curve_coords(self) -> Coords:
        return {f"{self.label}_by": np.array(self.levels).astype(str)} if self.levels[1:] else {}

    def default_prior(self, sizing: Sizing) -> Prior:
        """Return the prior that follows the data's units."""
        columns, unit = sizing.columns[self], 1.0
        if self.by is not None and not self.levels:
            by = columns.values.sum(axis=1)
            unit = float(by.std() if sizing.scales.is_location else np.sqrt(np.mean(by**2)))
        lines = scipy.linalg.block_diag(*self.combinations[:, :, self.pools < 0])
        leverage = (
            np.abs(columns.matrix() @ lines).max(initial=0) / unit if sizing.scales.is_shape else 0
        )
        linear_sd = float(sizing.slope_sd(leverage)) / unit
        if self.pools.max() < 0:
            return Prior.of("Normal", mu=0.0, sigma=linear_sd)
        tau = terms.sd_prior(sizing, sizing.scales.tau / unit, may_be_large=True)
        return Prior.of("Normal", mu=0.0, sigma=tau, linear_sigma=linear_sd)

    def checked(self, prior: Any) -> Prior:
        """Return one of the user's priors, if it suits this term."""
        above = terms.require_prior(self.label, prior).hyperpriors
        return (
            prior if self.has_sd and prior.is_pooled and len(above) == 1 else super().checked(prior)
        )

    @property
    def prior(self) -> Prior:
        """The prior in force, with the default for its straight line unless it has its own."""
        if self.given is None or not self.given.is_pooled:
            return self.given or self.default
        line = self.given.args.get("linear_sigma", self.default.args["linear_sigma"])
        return Prior.of("Normal", **self.given.args | {"linear_sigma": line})

    def block(self) -> PriorBlock | None:
        """Return the prior of its coefficients."""
        if not self.prior.is_pooled:
            return super().block()
        arguments, count = self.prior.args, self.pools.max() + 1
        coords = self._curve_coords
        if count > 1:
            names = [
                part.removesuffix(")") for part in self.name.removeprefix("t2(").split(", ")[:2]
            ]
            parts = np.array(
                [*names, "both"][:count] if count == 3 else list(map(str, range(count)))
            )
            coords = coords | {f"{self.label}_along": parts}
        hint = terms.hint_of(self.default.args["sigma"])
        sd = Independent(f"{self.label}_sigma", coords, arguments["sigma"], hint)
        pool = np.where(
            self.pools < 0, -1, self.pools + count * np.arange(len(self.combinations))[:, None]
        )
        mean, linear_sd = arguments.get("mu", 0.0), arguments["linear_sigma"]
        return Pooled(self.label, self.coords, sd, mean, pool.ravel(), linear_sd)

    def _as_free(self, values: np.ndarray) -> np.ndarray:
        """Return what multiplies the `combinations`, as (curves, columns, draws)."""
        return values.reshape(*self.variances.shape, -1)

    def summaries(self, draws: Draws) -> dict[str, tuple[Coords, np.ndarray]]:
        """Return draws of each curve's trend, its SD about that, and its degrees of freedom."""
        if not isinstance(block := self.block(), Pooled):
            return {}
        b = self._as_free(draws[self.label])
        variance, found = np.einsum("lc,lcs->ls", self.variances, b * b), {}
        if self.trends.size:
            found["trend"] = np.einsum("lc,lcs->ls", self.trends, b)
            variance = variance - (found["trend"] * self.spreads[:, None]) ** 2
        found["sd"] = np.sqrt(np.abs(variance))
        b, is_wiggle = draws[self.label].reshape(b.shape), self.pools >= 0
        tau = draws[block.sd.label][block.pool].reshape(b.shape)[:, is_wiggle]
        found["edf"] = np.sum(~is_wiggle) + _kept(b[:, is_wiggle], tau).sum(axis=1)
        return {f"{self.label}_{name}": (self._curve_coords, x) for name, x in found.items()}


def _kept(b: np.ndarray, tau: np.ndarray) -> np.ndarray:
    """Return the share of each coefficient's estimate that its prior SD ``tau`` leaves.

    Given ``tau``, a coefficient has precision ``information + 1 / tau**2`` about that share of its
    estimate, so the draws themselves show the information.
    """
    kept = np.ones_like(b)
    for _ in range(5):
        estimate = (kept * b).sum(-1, keepdims=True) / ((kept**2).sum(-1, keepdims=True) + 1e-300)
        squares = (b - kept * estimate) ** 2
        spare = 1 - (squares / tau**2).mean(-1, keepdims=True)
        information = np.maximum(spare, 1e-4) / (squares.mean(-1, keepdims=True) + 1e-300)
        kept = 1 - 1 / (1 + information * tau**2)
    return kept


def argument(plan: Plan, node: Node, scope: Scope) -> np.ndarray:
    """Return the values of one of a smooth's variables."""
    if (
        isinstance(node, expressions.Name)
        and node.name in scope.columns
        and scope.columns[node.name].is_category
    ):
        raise ValueError(
            f"{plan.name} needs numbers, but {node.name!r} is a factor. For a curve for each of "
            f"its levels, write s(x, by={node.name}); for an effect of each, (1|{node.name})"
        )
    x = scope.numbers(node)
    if bad := np.sum(~np.isfinite(x)):
        raise terms.not_finite(plan.name, bad)
    return x


def _options(plan: Plan, scope: Scope, count: int) -> tuple[np.ndarray, float]:
    given = plan.call.keyword("k") or next(iter(plan.call.args[count:]), None)
    period = plan.call.keyword("period")
    k = np.asarray(_DEFAULT_K[plan.function] if given is None else scope.value(given))
    most = MAX_K[plan.function]
    if (
        k.dtype.kind not in "iu"
        or k.size not in (1, count)
        or np.any((k <= DEGREE - count + 1) | (k > most))
    ):
        raise ValueError(
            f"k in {plan.name} must be a whole number from {DEGREE + 2 - count} to {most}. s() "
            "takes one variable: for a surface, write t2(x, z); for a curve for each level, use by="
        )
    length = 0.0 if period is None else scope.value(period)
    if period is not None and not (np.ndim(length) == 0 and 0 < length < np.inf):
        raise ValueError(f"period in {plan.name} must be a number above 0, such as 365")
    return np.broadcast_to(k, count), float(length)


def _margins(distinct: list[np.ndarray], k: np.ndarray, period: float, warps: Warps) -> Any:
    """Return the splines, their unpenalised combinations, and each pool's wiggles."""
    sizes = [min(int(most), len(values)) for most, values in zip(k, distinct, strict=True)]
    if period:
        spline = Spline.around(period, max(sizes[0], DEGREE + 1))
        return (spline,), np.empty((spline.size, 0)), [spline.wiggles()]
    if len(distinct) == 1:
        spline = Spline.through(distinct[0], max(sizes[0], DEGREE + 1), warps[0])
        return (spline,), spline.line[:, None], [spline.wiggles()] * (len(distinct[0]) > 2)
    # As in mgcv: natural splines with k knots, and each product of lines and wiggles its own SD.
    splines = tuple(map(Spline.through, distinct, [size + 2 for size in sizes], warps))
    straight = [np.column_stack([np.ones(s.size), s.line]) for s in splines]
    bent = [spline.wiggles(is_natural=True) for spline in splines]
    pools = [np.kron(bent[0], straight[1]), np.kron(straight[0], bent[1]), np.kron(*bent)]
    return splines, np.kron(*straight)[:, 1:], [pool for pool in pools if pool.size]


def combine(grams: np.ndarray, free: np.ndarray, wiggles: list[np.ndarray]) -> np.ndarray:
    """Return each curve's columns: centred, with no line in the wiggles, and scaled over all."""

    def straightened(gram: np.ndarray) -> list[np.ndarray]:
        gram, done = gram / max(gram.sum(), 1e-300), np.ones((len(gram), 1))
        found: list[np.ndarray] = []
        for part in (*free.T[:, :, None], *wiggles):
            overlap = np.linalg.lstsq(done.T @ gram @ done, done.T @ gram @ part)[0]
            part = part - done @ overlap
            if len(found) < free.shape[1]:
                done = np.column_stack([done, part])
            else:
                part = part @ np.linalg.eigh(part.T @ gram @ part)[1][:, ::-1]
                # LAPACK's signs are arbitrary.
                part *= np.where(part[-1] < 0, -1, 1)
            found.append(part)
        return found

    whole = grams.sum(axis=0)
    overall = straightened(whole)
    sizes = [np.sqrt(max(np.trace(part.T @ whole @ part) / whole.sum(), 1e-12)) for part in overall]
    curves = map(straightened, grams) if len(grams) > 1 else [overall]
    return np.stack(
        [np.hstack([p / s for p, s in zip(parts, sizes, strict=True)]) for parts in curves]
    )
