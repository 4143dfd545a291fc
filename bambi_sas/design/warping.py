"""Let the data choose the scale of x on which each curve is smooth.

No one penalty suits both a curve that bends where a skewed x is crowded and one that bends evenly.
So each candidate scale is scored by the marginal likelihood of a quick normal fit.
"""

import math
from dataclasses import dataclass

import numpy as np

from bambi_sas.design import defaults, landmarks, scales, smooths
from bambi_sas.design.design import Design
from bambi_sas.design.scope import Scope
from bambi_sas.design.smooths import Smooth
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.splines import Spline, Warp
from bambi_sas.design.terms import Term
from bambi_sas.response.observations import Observations

_LEAST_ROWS, _MOST_ROWS = 40, 3000
# The evidence, in nats, that it takes to leave the favoured scale.
_MARGIN = 4.0
# A value this many SDs out would decide a straight line in the scale or the shape by itself.
_FAR_OUT, _NEAR = 3.5, 2.5
_PENALTIES = np.exp(np.arange(-14.0, 16.0, 0.5))[:, None]


@dataclass(frozen=True)
class _Curve:
    """A smooth's rows: x, and the columns of ``by``."""

    x: np.ndarray
    by: Sparse
    size: int

    def candidates(self) -> list[Warp | None]:
        distinct = np.unique(self.x)
        low, high = landmarks.ends(distinct)
        middle = landmarks.quantiles(distinct, np.array([0.5])).item()
        found: list[Warp | None] = [None]
        for anchor in (low, high, middle):
            distance = np.sort(np.abs(self.x - anchor))
            # A warp needs rows within its straight part, and a range far beyond that.
            least = distance[len(distance) // 2 if anchor == middle else len(distance) // 200 + 2]
            sizes = max(high - anchor, anchor - low) * 0.2 ** np.arange(1, 12)
            found += [Warp(float(anchor), float(size)) for size in sizes[sizes > 0.7 * least]]
        return found

    def leverage(self, warp: Warp | None) -> float:
        u = warp(self.x) if warp else self.x
        return float(np.abs(u - u.mean()).max() / u.std())

    def fit(
        self, warp: Warp | None, y: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the log marginal likelihood at the best penalty, and the fitted values."""
        spline = Spline.through(np.unique(self.x), self.size, warp)
        basis, curves = self.by.times(spline.columns(self.x)).dense(), self.by.size
        straight = np.column_stack([np.ones(spline.size), spline.line])
        root = np.sqrt(weights)[:, None]
        free = basis @ np.kron(np.eye(curves), straight) * root
        both = np.column_stack([basis @ np.kron(np.eye(curves), spline.wiggles()), y]) * root
        both -= free @ np.linalg.lstsq(free.T @ free, free.T @ both)[0]
        wiggles, rest = both[:, :-1], both[:, -1]
        strength, directions = np.linalg.eigh(wiggles.T @ wiggles)
        unit = strength.sum()
        strength = np.maximum(strength, 0) / unit
        along = directions.T @ (rest @ wiggles) / unit**0.5
        penalties = _PENALTIES / len(y)
        left = np.maximum(rest @ rest - (along**2 / (strength + penalties)).sum(axis=1), 1e-300)
        evidence = -0.5 * (len(y) * np.log(left) + np.log1p(strength / penalties).sum(axis=1))
        best = directions @ (along / (strength + penalties[evidence.argmax()])) / unit**0.5
        return evidence.max(), y - (rest - wiggles @ best) / root[:, 0]

    def best(
        self, y: np.ndarray, weights: np.ndarray, favoured: Warp | None
    ) -> tuple[Warp | None, np.ndarray]:
        fits = {warp: self.fit(warp, y, weights) for warp in self.candidates()}
        warp = max(fits, key=lambda warp: fits[warp][0] + _MARGIN * (warp == favoured))
        return warp, fits[warp][1]

    def even(self) -> Warp | None:
        """Return no warp or, if a value is far out, the mildest that brings it near."""
        if self.leverage(None) <= _FAR_OUT:
            return None
        return min(self.candidates(), key=lambda warp: max(self.leverage(warp), _NEAR))

    def steadying(self, residual: np.ndarray) -> np.ndarray:
        """Return weights that allow for noise that changes along x, and for outliers."""
        order = np.argsort(self.x)
        bands = np.array_split(order, np.clip(len(order) // 40, 1, 12))
        sizes = [np.median(np.abs(residual[band])) for band in bands]
        noise = np.interp(self.x, [np.median(self.x[band]) for band in bands], sizes)
        noise = 1.48 * np.maximum(noise, 0.1 * np.abs(residual).mean() + 1e-100)
        return 1 / (noise * np.maximum(noise, np.abs(residual) / 2))


def with_warps(design: Design, scope: Scope, observed: Observations) -> Design:
    """Return the design with each smooth learnt on the scale that suits it."""
    open_terms: list[Smooth] = [
        t for t in design.terms if isinstance(t, Smooth) and t.smoothed and len(t.pools) > 5
    ]
    y = defaults.linked_response(design, observed)
    rows = np.flatnonzero(np.isfinite(y) & (observed.weights > 0))
    if not open_terms or len(rows) < _LEAST_ROWS:
        return design
    rows = rows[scales.sample(len(rows), _MOST_ROWS)]
    few, counts, location = scope[rows], observed.weights[rows], design.terms_of("mu")
    columns = {term: term.columns(few) for term in location}
    y = y[rows] - defaults.offset_of(location, columns, len(rows))
    residual = defaults.residuals(location, columns, few, y, np.arange(len(rows)))
    chosen: dict[Smooth, list[Warp | None]] = {
        term: [None] * len(term.nodes) for term in open_terms
    }
    for term, axis in [(t, axis) for t in open_terms for axis in range(len(t.nodes))]:
        curve = _curve_of(term, axis, few)
        # One curve says little of a surface, so only a far-out value is reason to try.
        if term.nodes[1:] and curve.leverage(None) <= _FAR_OUT:
            continue
        if len(np.unique(curve.x)) < curve.size or curve.by.size * curve.size > 200:
            continue
        if term.parameter == "mu":
            others = [each for each in location if each is not term]
            partial = _partial_residual(others, term, columns, few, y)
            residual = partial - curve.best(partial, counts, None)[1]
            chosen[term][axis], fitted = curve.best(
                partial, counts * curve.steadying(residual), None
            )
            residual = partial - fitted
        elif design.roles[term.parameter].meaning == "scale" and residual.any():
            size = np.log(np.abs(residual) + 0.1 * np.median(np.abs(residual)) + 1e-100)
            chosen[term][axis] = curve.best(size, counts, curve.even())[0]
        else:
            chosen[term][axis] = curve.even()
    relearnt: dict[Term, Term] = {
        t: type(t).learn(t.parameter, t.plan, scope, observed.weights, (*warps,))
        for t, warps in chosen.items()
        if any(warps)
    }
    return design.with_terms(relearnt.get(term, term) for term in design.terms)


def _curve_of(term: Smooth, axis: int, scope: Scope) -> _Curve:
    columns, size = term.columns(scope), math.prod(spline.size for spline in term.splines)
    totals = columns.values.sum(axis=1, keepdims=True)
    by = Sparse(totals, columns.index[:, :1] // size, columns.size // size)
    return _Curve(smooths.argument(term.plan, term.nodes[axis], scope), by, term.splines[axis].size)


def _partial_residual(
    others: list[Term], term: Term, columns: dict[Term, Sparse], scope: Scope, y: np.ndarray
) -> np.ndarray:
    """Return the response less what the other terms explain of it beside this one."""
    own = defaults.dense_columns(term, columns[term])
    rows, partial = np.arange(len(y)), y
    if all(not each.plan.parts and not each.plan.grouping for each in others):
        return y
    for _ in range(3):
        fitted = own @ np.linalg.lstsq(own.T @ own, own.T @ partial)[0]
        partial = fitted + defaults.residuals(others, columns, scope, y - fitted, rows)
    return partial
