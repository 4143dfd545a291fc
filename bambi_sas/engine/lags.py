"""A surrogate for a ``track``: quadratic in its correlations, and not in its own parameters.

Many values of the shares and time scales give nearly the same correlations, so the likelihood has
curved ridges in them. But it depends on them only through the correlation at each lag, in which it
is nearly quadratic; and more nearly in the inverse of the *variogram*, which is 1 less the
correlation. A change in that curve is interpolated from its values at a few lags, the *knots*.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import interpolate

from bambi_sas import _threads
from bambi_sas.engine.copula import Copula
from bambi_sas.engine.density import Density
from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.engine.surrogate import (
    NEGLIGIBLE,
    Quadratic,
    Stencil,
    Surrogate,
    Tails,
    add_quadratic,
)
from bambi_sas.native import compiler, simd

_KNOTS = 12
# It is set up with dense matrices, which with more visits than this would take too long.
_MOST_VISITS = 40
# With fewer pairs of visits, the correlations are too uncertain for a quadratic.
_LEAST_PAIRS = 2000
# The draws on which a stand-in is judged before it is used.
_JUDGES = 32
# Weights by regression: the outlying draws that are weighed exactly; the SD that it may leave in
# the log weights; and the rows from which it saves enough time to be worth that.
_OUTLYING, _MOST_RESIDUAL, _LEAST_ROWS = 64, 0.1, 10_000
# The principal components of the correlations that it takes.
_AXES = 4
# The inputs of a track, which follow the coefficients.
_OWN = 6


class Knots(NamedTuple):
    """Some lags, and the variogram at each about which the likelihood is expanded."""

    lags: np.ndarray
    variogram: np.ndarray


@simd.strict
def _correlations(logs: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return the correlation at each lag and then its slopes in a track's inputs: (7, lags)."""
    found, shares = np.zeros((1 + _OWN, len(lags))), np.exp(logs[:4]) / np.exp(logs[:4]).sum()
    for k, lag in enumerate(lags):
        x, y = math.sqrt(3.0) * lag * math.exp(-logs[4]), lag * math.exp(-logs[5])
        parts = 1.0, (1.0 + x) * math.exp(-x), math.exp(-y), 0.0
        found[0, k] = shares[0] + shares[1] * parts[1] + shares[2] * parts[2]
        for j in range(4):
            found[1 + j, k] = shares[j] * (parts[j] - found[0, k])
        found[5, k], found[6, k] = shares[1] * x * x * math.exp(-x), shares[2] * y * parts[2]
    return found


@simd.summing
def _in_correlations(
    inputs: np.ndarray, results: np.ndarray, form: Quadratic, knots: Knots
) -> None:
    """Add a quadratic in the coefficients and the inverse variogram, scaled as a correlation."""
    size = inputs.shape[1] - _OWN
    wide, own = np.empty((1, len(form.centre))), np.empty((1, 1 + len(form.centre)))
    for draw in range(len(inputs)):
        found = _correlations(inputs[draw, size:], knots.lags)
        for k in range(len(knots.lags)):
            ratio = knots.variogram[k] / (1.0 - found[0, k])
            found[0, k] = knots.variogram[k] * (ratio - 1.0)
            for j in range(1, len(found)):
                found[j, k] *= ratio**2
        for j in range(wide.shape[1]):
            wide[0, j] = inputs[draw, j] if j < size else found[0, j - size]
        own.fill(0.0)
        add_quadratic(wide, own, form)
        for j in range(min(results.shape[1], 1 + size)):
            results[draw, j] += own[0, j]
        for j in range(results.shape[1] - 1 - size):
            results[draw, 1 + size + j] += simd.dot(found[1 + j], own[0, 1 + size :])


@compiler.callable_from_python("f8[:, ::1](f8[::1], f8[::1])")
@simd.strict
def _of_inputs(inputs: np.ndarray, lags: np.ndarray) -> np.ndarray:
    return _correlations(inputs[-_OWN:], lags)


def kind_for(exact: Likelihood) -> type[Surrogate] | None:
    """Return the stand-in that suits a likelihood. A track's needs many short series."""
    if not (isinstance(exact, Copula) and exact.is_track):
        return Surrogate
    counts = np.bincount(exact.people)
    is_ample = counts.max() <= _MOST_VISITS and counts @ (counts - 1) >= 2 * _LEAST_PAIRS
    return TrackSurrogate if is_ample else None


@dataclass(frozen=True)
class TrackSurrogate(Surrogate):
    """A stand-in whose one part is `_in_correlations`.

    NUTS moves slowly along the ridges, but its steps cost next to nothing, so its paths are long.
    """

    exact: Copula

    options: ClassVar[dict[str, Any]] = {"target_accept": 0.97, "mindepth": 7, "maxdepth": 9}

    @classmethod
    def at_mode(
        cls, density: Density, cores: int, rough: Likelihood | None = None
    ) -> "TrackSurrogate":
        """Expand the likelihood of a density whose axes make it near a standard normal."""
        exact, steps = density.target.likelihood, cls.steps_of(density)
        assert isinstance(exact, Copula)
        centre = density.inputs(np.zeros((1, density.size)))[0]
        rough = rough if isinstance(rough, Copula) else exact
        return cls(exact, None, steps, cores)._around(centre[None], rough)

    def _around(self, points: np.ndarray, rough: Copula) -> "TrackSurrogate":
        """Return it about the first of some points, with curvature scaled up from ``rough``'s."""
        centre = points[0]
        exact, cores, size = self.exact, self.cores, len(centre) - _OWN
        whole = Stencil.of(
            rough, centre, self.steps[:size] * (np.arange(len(centre)) < size), cores
        )
        held = Stencil(centre[:size], whole.steps[:, :size], whole.gradients[:, :size])
        _, slope, curvature = held.quadratic(Likelihood(()))
        z, errors = exact.scores(np.vstack([centre, centre + whole.steps]))
        lags, own_slope, own_curvature, d_z = _expansion(exact, centre, z[0], errors[0], cores)
        across = -np.linalg.solve(held.steps, (z[1:] - z[0]) @ d_z)
        if rough is not exact:
            slope = exact(centre[None], True)[0, 1 : 1 + size]
            curvature *= exact.work / rough.work
        knots = Knots(lags, 1 - _of_inputs(centre, lags)[0])
        own_curvature += np.diag(2 * own_slope / knots.variogram)
        form = Quadratic(
            np.append(centre[:size], 0 * lags),
            np.append(slope, own_slope),
            np.block([[curvature, across], [across.T, own_curvature]]),
        )
        new = replace(self, kept=Likelihood((part(_in_correlations, form, knots),)))
        if exact.rows.observed.is_exact.all():
            return new
        tilt = _tilt(points, new.gaps(points, True)[:, -_OWN:], knots, own_curvature)
        form = form._replace(slope=np.append(slope, own_slope + tilt))
        return replace(self, kept=Likelihood((part(_in_correlations, form, knots),)))

    def refitted(self, points: np.ndarray, is_cautious: bool = False) -> "TrackSurrogate":
        """Return it expanded about the middle of some draws of the inputs."""
        new = self._around(np.vstack([self._middle(points), points[-_JUDGES:]]), self.exact)
        # A few of the draws may have strayed to where only the last stand-in would go.
        low, high = np.quantile(new.gaps(points[:_JUDGES]), [0.16, 0.84])
        return replace(new, variance=float(np.nan_to_num((high - low) ** 2 / 4, nan=np.inf)))

    def _middle(self, points: np.ndarray) -> np.ndarray:
        """Return the coefficients' mean, and the most typical track: the mean is off the ridge."""
        found = self._landmarks(points)
        distances = np.sum((found - found.mean(axis=0)) ** 2 / (found.var(axis=0) + 1e-20), axis=1)
        return np.append(points[:, :-_OWN].mean(axis=0), points[distances.argmin(), -_OWN:])

    def _landmarks(self, points: np.ndarray) -> np.ndarray:
        """Return each draw's correlations at some lags, from a very short gap to a typical span."""
        serial = self.exact.rows.design.serial
        assert serial is not None
        lags = np.r_[serial.gap / np.array([20, 5, 2, 1]), serial.span * np.array([0.6, 1.1])]
        return np.array([_of_inputs(np.array(point), lags)[0] for point in points])

    def all_gaps(self, points: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Return the `gaps`: if it leaves little, by their cubic regression on the correlations."""
        slopes = first[:, 1:-_OWN] - first[:, 1:-_OWN].mean(axis=0)
        is_mild = self.worst_shift(points[: len(first), :-_OWN], slopes) < NEGLIGIBLE
        if not (
            is_mild and len(self.exact.rows.observed) >= _LEAST_ROWS and len(first) > _OUTLYING
        ):
            return super().all_gaps(points, first)
        found = self._landmarks(points)
        axes = np.linalg.svd(found - found.mean(axis=0), full_matrices=False)[0].T[:_AXES]
        powers = (itertools.combinations_with_replacement(axes, n) for n in (1, 2, 3))
        x = np.array([np.prod(each, axis=0) for each in itertools.chain(*powers)])
        x = np.vstack([np.ones(len(points)), x / x.std(axis=1, keepdims=True)]).T
        leverages = np.sum(np.linalg.qr(x)[0] ** 2, axis=1)[len(first) :]
        far = len(first) + np.argsort(leverages)[-_OUTLYING:]
        known, gaps = np.r_[: len(first), far], np.append(first[:, 0], self.gaps(points[far]))
        # The coefficients' share follows from their mean slope.
        linear = points[:, :-_OWN] @ first[:, 1:-_OWN].mean(axis=0)
        fitted = linear + x @ np.linalg.lstsq(x[known], np.nan_to_num(gaps) - linear[known])[0]
        if not np.std(gaps - fitted[known], ddof=x.shape[1]) < _MOST_RESIDUAL:
            return super().all_gaps(points, first)
        fitted[known] = gaps
        return fitted

    def tails(self, points: np.ndarray) -> Tails:
        """Return those of the coefficients alone, since a straight step would leave the ridge."""
        steps = Tails.of(points[:, :-_OWN]).steps
        return Tails(self._middle(points), np.pad(steps, [(0, 0), (0, _OWN)]))


def _tilt(
    points: np.ndarray, errors: np.ndarray, knots: Knots, curvature: np.ndarray
) -> np.ndarray:
    """Return the change of slope that best mends the ``errors`` of a track's gradients.

    Intervals need it, since the expansion takes each for a noisy point. It is by least squares,
    with all in units of posterior SDs.
    """
    values, vectors = np.linalg.eigh(curvature)
    root, rows = vectors * np.sqrt(np.abs(values)), []
    for point, error in zip(points, np.nan_to_num(errors), strict=True):
        found = _of_inputs(np.array(point), knots.lags)
        slopes = found[1:] * (knots.variogram / (1 - found[0])) ** 2 @ root
        lower = np.linalg.cholesky(slopes @ slopes.T + np.eye(_OWN))
        rows.append(np.linalg.solve(lower, np.column_stack([slopes, error])))
    table = np.vstack(rows)
    return root @ np.linalg.lstsq(table[:, :-1], table[:, -1], rcond=1e-3)[0]


def _expansion(
    exact: Copula, centre: np.ndarray, z: np.ndarray, errors: np.ndarray, cores: int
) -> tuple[np.ndarray, ...]:
    """Return knots; the slope and curvature in the correlations there; and that slope's in ``z``.

    With ``R`` a person's correlations, ``a = R^-1 z`` and ``B`` the change in ``R`` for one knot,
    the slope is ``(a' B a - tr(R^-1 B)) / 2``.
    """
    order, edges, _ = exact.visits.in_order()
    counts = np.diff(edges)
    # For each number of visits, its people's rows and lags: (people, visits) and one more.
    tables = [order[edges[:-1][counts == n, None] + np.arange(n)] for n in set(counts) - {1}]
    lags = [np.abs(t[:, None] - t[..., None]) for t in (exact.visits.times[x] for x in tables)]
    pairs = np.concatenate([x[:, *np.triu_indices(x.shape[1], 1)].ravel() for x in lags])
    knots = np.unique(np.quantile(pairs, np.linspace(0, 1, _KNOTS) ** 2, method="nearest"))
    if len(distinct := np.unique(pairs)) <= _KNOTS:
        knots = distinct
    basis = interpolate.make_interp_spline(knots, np.eye(len(knots)), min(len(knots) - 1, 3))
    d_z = np.zeros((len(z), len(knots)))

    def of_people(job: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return the slope and then the curvature, for some people with as many visits."""
        (rows, own), (people, visits) = job, job[0].shape
        is_pair = ~np.eye(visits, dtype=bool)
        inverses = np.linalg.inv(
            np.where(
                is_pair,
                _of_inputs(centre, own.ravel())[0].reshape(own.shape),
                1 + errors[rows, None],
            )
        )
        # As (people, visits, visits, knots).
        changes, a = basis(own) * is_pair[..., None], (inverses @ z[rows, None]).mT
        solved = (inverses @ changes.reshape(people, visits, -1)).reshape(changes.shape)
        moved = (a @ changes.reshape(people, visits, -1)).reshape(people, visits, -1)
        d_z[rows] = pulled = inverses @ moved
        slope = (a.ravel() @ moved.reshape(-1, len(knots)) - np.einsum("piik->k", solved)) / 2
        traces = np.tensordot(solved, solved, ([0, 1, 2], [0, 2, 1]))
        return np.vstack([slope, np.tensordot(moved, pulled, ([0, 1], [0, 1])) - traces / 2])

    jobs = (
        (table[some], own[some])
        for table, own in zip(tables, lags, strict=True)
        for some in np.array_split(np.arange(len(table)), 1 + own.size // 2**14)
    )
    total = np.sum(list(_threads.each(of_people, jobs, cores)), axis=0)
    return knots, total[0], total[1:], d_z
