"""A surrogate for a ``track``: quadratic in its correlations, and not in its own parameters.

Many values of the shares and time scales give nearly the same correlations, so the likelihood has
curved ridges in them. But it depends on them only through the correlation at each lag, in which it
is nearly quadratic. A change in those is interpolated from its values at a few lags, the *knots*.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import interpolate

from bambi_sas.engine.copula import Copula
from bambi_sas.engine.density import Density
from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.engine.surrogate import Quadratic, Stencil, Surrogate, Tails, add_quadratic
from bambi_sas.native import simd

_KNOTS = 12
# It is set up with dense matrices, which with more visits than this would take too long.
_MOST_VISITS = 40
# With fewer pairs of visits, the correlations are too uncertain for a quadratic.
_LEAST_PAIRS = 2000
# The inputs of a track, which follow the coefficients.
_OWN = 6


class Knots(NamedTuple):
    """Some lags."""

    lags: np.ndarray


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
    """Add a quadratic in the coefficients and the correlations at the knots."""
    size = inputs.shape[1] - _OWN
    wide, own = np.empty((1, len(form.centre))), np.empty((1, 1 + len(form.centre)))
    for draw in range(len(inputs)):
        found = _correlations(inputs[draw, size:], knots.lags)
        for j in range(wide.shape[1]):
            wide[0, j] = inputs[draw, j] if j < size else found[0, j - size]
        own.fill(0.0)
        add_quadratic(wide, own, form)
        for j in range(min(results.shape[1], 1 + size)):
            results[draw, j] += own[0, j]
        for j in range(results.shape[1] - 1 - size):
            results[draw, 1 + size + j] += simd.dot(found[1 + j], own[0, 1 + size :])


def correlations(points: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return the correlations under some inputs, as points by lags."""
    shares = np.exp(points[:, -_OWN:-2])
    shares, times = shares / shares.sum(axis=1, keepdims=True), np.exp(points[:, -2:])
    x, y = math.sqrt(3) * lags / times[:, :1], lags / times[:, 1:]
    return shares[:, :1] + shares[:, 1:2] * (1 + x) * np.exp(-x) + shares[:, 2:3] * np.exp(-y)


def suits(exact: Likelihood) -> bool:
    """Say whether it is of many short series of exact rows, with a track."""
    if not (isinstance(exact, Copula) and exact.is_track and exact.rows.observed.is_exact.all()):
        return False
    counts = np.bincount(exact.people)
    return counts.max() <= _MOST_VISITS and counts @ (counts - 1) >= 2 * _LEAST_PAIRS


@dataclass(frozen=True)
class TrackSurrogate(Surrogate):
    """A stand-in whose one part is `_in_correlations`."""

    @classmethod
    def at_mode(cls, density: Density, cores: int) -> "TrackSurrogate":
        """Expand the likelihood of a density whose axes make it near a standard normal."""
        exact, steps = density.target.likelihood, cls.steps_of(density)
        assert isinstance(exact, Copula)
        centre = density.inputs(np.zeros((1, density.size)))[0]
        flat = Quadratic(centre, 0 * centre, 0 * steps)
        return cls(exact, flat, steps, cores)._around(centre)

    def _around(self, centre: np.ndarray) -> "TrackSurrogate":
        assert isinstance(self.exact, Copula)
        size = len(centre) - _OWN
        steps = self.steps[:size] * (np.arange(len(centre)) < size)
        whole = Stencil.of(self.exact, centre, steps, self.cores)
        held = Stencil(centre[:size], whole.steps[:, :size], whole.gradients[:, :size])
        _, slope, curvature = held.quadratic(Likelihood(()))
        z = self.exact.scores(np.vstack([centre, centre + whole.steps]))
        lags, own_slope, own_curvature, d_z = _expansion(self.exact, centre, z[0])
        across = -np.linalg.solve(held.steps, (z[1:] - z[0]) @ d_z)
        form = Quadratic(
            np.append(centre[:size], correlations(centre[None], lags)),
            np.append(slope, own_slope),
            np.block([[curvature, across], [across.T, own_curvature]]),
        )
        return replace(self, kept=Likelihood((part(_in_correlations, form, Knots(lags)),)))

    def refitted(self, points: np.ndarray, is_cautious: bool = False) -> "TrackSurrogate":
        """Return it expanded about the middle of some draws of the inputs."""
        new = self._around(self._middle(points))
        return replace(new, variance=float(np.nan_to_num(new.gaps(points[:32]).var(), nan=np.inf)))

    def _middle(self, points: np.ndarray) -> np.ndarray:
        """Return the coefficients' mean, and the most typical track: the mean is off the ridge."""
        assert isinstance(self.exact, Copula)
        gaps = self.exact.visits.in_order()[2]
        found = correlations(points, np.quantile(gaps[gaps > 0], 0.5) * np.array([0.25, 1, 3]))
        distances = np.sum((found - found.mean(axis=0)) ** 2 / found.var(axis=0), axis=1)
        return np.append(points[:, :-_OWN].mean(axis=0), points[distances.argmin(), -_OWN:])

    def tails(self, points: np.ndarray) -> Tails:
        """Return those of the coefficients alone, since a straight step would leave the ridge."""
        steps = Tails.of(points[:, :-_OWN]).steps
        return Tails(self._middle(points), np.pad(steps, [(0, 0), (0, _OWN)]))


def _expansion(exact: Copula, centre: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return knots; the slope and curvature in the correlations there; and that slope's in ``z``.

    With ``R`` a person's correlations, ``a = R^-1 z`` and ``B`` the change in ``R`` for one knot, the
    slope is ``(a' B a - tr(R^-1 B)) / 2``.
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
    slope, curvature = np.zeros(len(knots)), np.zeros((len(knots), len(knots)))
    d_z = np.zeros((len(z), len(knots)))
    for table, whole in zip(tables, lags, strict=True):
        is_pair = ~np.eye(table.shape[1], dtype=bool)
        for some in np.array_split(np.arange(len(table)), 1 + whole.size // 2**15):
            rows, own = table[some], whole[some]
            matrices = correlations(centre[None], own.ravel()).reshape(own.shape)
            inverses = np.linalg.inv(np.where(is_pair, matrices, 1.0))
            # As (people, knots, visits, visits).
            changes = np.moveaxis(basis(own), -1, 1) * is_pair
            a, solved = (inverses @ z[rows, None])[:, None], inverses[:, None] @ changes
            moved, pulled = (changes @ a)[..., 0], (solved @ a)[..., 0]
            slope += (
                np.einsum("pki,pi->k", moved, a[:, 0, :, 0]) - np.einsum("pkii->k", solved)
            ) / 2
            curvature += np.tensordot(moved, pulled, ([0, 2], [0, 2]))
            curvature -= np.tensordot(solved, solved, ([0, 2, 3], [0, 3, 2])) / 2
            d_z[rows] = pulled.swapaxes(1, 2)
    return knots, slope, curvature, d_z
