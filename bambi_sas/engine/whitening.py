"""Find axes along which the posterior is close to a standard normal.

This is preconditioning by Laplace's approximation: rounds of L-BFGS toward the mode, each followed
by a finite-difference Hessian whose inverse root gives the next axes. NUTS then starts in the right
place with the right metric, and needs only a short warm-up. The axes are a change of variables, so
poor ones cost time but never bias the draws.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize

from bambi_sas.engine import metric
from bambi_sas.engine.density import Density
from bambi_sas.engine.marginal import Marginal
from bambi_sas.engine.transforms import Axes

# Dense axes cost the square of their number at every gradient. Beyond this many, group effects
# get the sparse axes of `metric`, and follow the dense ones.
MOST_DENSE = 160
# The optimiser's steps in each round.
_CLIMBS = (10, 15, 20, 30, 40, 60, 60, 60)
# The draws over which a curvature or a height is averaged.
_POINTS = 8
# One round may lengthen an axis about threefold, in case the curvature is local.
_LEAST_CURVATURE = 0.1


def whiten(density: Density, cores: int, most_dense: int = MOST_DENSE) -> Density:
    """Return the density along better axes."""
    density = _adapted(density)
    origin, scale = density.axes.origin, density.axes.units
    if not np.isfinite(density(np.zeros(density.size))[0]):
        raise ValueError(
            "The model gives the data no probability at its starting point. Check that your "
            "priors and fixed parameters are valid, and are in the units of the data."
        )
    is_dense = np.ones(density.size, dtype=bool)
    for where in density.target.groups:
        is_dense[where] = density.size <= most_dense
    dense, elements = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    directions = np.zeros((len(dense), density.size))
    directions[np.arange(len(dense)), dense] = scale[dense]
    density = density.along(Axes.of(origin, directions, elements, scale[elements]))

    best, most = density, -np.inf
    for attempt, steps in enumerate(_CLIMBS):
        moved = climb(density, steps)
        density = _adapted(_centred(density, moved))
        density = metric.with_sparse_axes(density, 0 * moved[None])
        # The first axes may be a million times too long; later ones are near the right length.
        directions, hessian = _curvature(density, 0 * moved[None], 1e-2 if attempt else 1e-6, cores)
        values, vectors = np.linalg.eigh(hessian)
        values = np.maximum(np.abs(values), _LEAST_CURVATURE)
        density = _turned(density, directions, values, vectors)
        # Heavy tails let the climb end on a spike that is tall but holds nothing, so keep the
        # axes that cover the most mass.
        if not (mass := log_mass(density, cores)) < most:
            best, most = density, mass
        if attempt and np.all(np.abs(np.log(values)) < 1.5) and np.abs(moved).max() < 2:
            break
    return best


def log_mass(density: Density, cores: int) -> float:
    """Return, roughly and up to a constant, the log of the probability that its axes cover."""
    probes = np.random.default_rng(0).standard_normal((_POINTS, density.size))
    height = np.median(density.many(np.vstack([probes, -probes]), cores)[0])
    dense = np.delete(density.axes.directions, density.axes.elements, axis=1)
    return float(height + np.linalg.slogdet(dense)[1] + np.log(density.axes.units).sum())


def refine(density: Density, draws: np.ndarray, cores: int) -> Density:
    """Return the density along axes that suit some rough draws, given in its coordinates."""
    positions = density.axes.position(draws[:200])
    centred = metric.with_sparse_axes(
        _centred(density, draws.mean(axis=0)), draws[:_POINTS] - draws.mean(axis=0)
    )
    density, draws = centred, centred.axes.coordinates(positions)
    directions, hessian = _curvature(density, draws[:_POINTS], 1e-2, cores)
    values, vectors = np.linalg.eigh(hessian)
    # Both estimate the mean curvature, and the gradients' variance is never near zero by chance.
    slopes = density.many(draws, cores)[1] @ directions.T @ vectors
    values = np.maximum(np.abs(values), 0.5 * slopes.var(axis=0))
    return _turned(centred, directions, values, vectors) if np.all(values > 0) else centred


def _adapted(density: Density) -> Density:
    """Suit a marginal likelihood's nodes to the origin, and the pooled elements' units too.

    A school's pupils say less of it once their own effects are integrated out, and the rows say
    little of a monotone curve's wiggles where it is level. Unless the units know that, the mode has
    those SDs far from their posterior.
    """
    target, axes = density.target, density.axes
    if not (isinstance(target.likelihood, Marginal) or target.bent):
        return density
    inputs = density.inputs(np.zeros((1, density.size)))
    if isinstance(target.likelihood, Marginal):
        target = replace(target, likelihood=target.likelihood.near(inputs[0]))
    if (pools := target.pools) is None or not len(pools.runs):
        return Density(target, axes)
    information, ratios = pools.information.copy(), np.ones(density.size)
    for curve in target.bent:
        information[curve.where] = curve.information_at(inputs[0])
    groups = target.groups if isinstance(target.likelihood, Marginal) else []
    for log_sd, *run in pools.runs:
        own, variance = slice(*run), np.exp(2 * axes.origin[log_sd])
        if any(where.start <= run[0] < where.stop for where in groups):
            # Nested groups don't interact, so one step in all of them gives each one's curvature.
            step = 0 * inputs
            step[0, own] = 0.01 / np.sqrt(1 / variance + information[own])
            up, down = target.likelihood(inputs + np.vstack([step, -step]), True)[:, 1:]
            information[own] = np.fmax(
                (down - up)[own] / (2 * step[0, own]), information[own] / 100
            )
        ratios[own] = (1 + information[own] * variance) / (1 + pools.information[own] * variance)
    ratios = np.sqrt(ratios)
    axes = axes._replace(origin=axes.origin * ratios, directions=axes.directions * ratios)
    return Density(target.with_pools(pools._replace(information=information)), axes)


def _centred(density: Density, coordinates: np.ndarray) -> Density:
    """Move the origin to these coordinates."""
    return density.along(density.axes._replace(origin=density.axes.position(coordinates)))


def _turned(
    density: Density, directions: np.ndarray, values: np.ndarray, vectors: np.ndarray
) -> Density:
    """Make the dense axes those along which this curvature is the identity."""
    # The symmetric root keeps each axis near its own variable, which suits a diagonal metric.
    unit = (vectors / np.sqrt(values)) @ vectors.T @ directions
    return density.along(density.axes._replace(directions=density.axes.displace(unit)))


def climb(density: Density, steps: int) -> np.ndarray:
    """Return coordinates near the mode."""
    origin = np.zeros(density.size)
    base = density(origin)[0]

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, gradient = density(z)
        # A moderate wall lets the line search back off by sensible steps.
        return min(base - log_p, 1e3 + abs(base)), -gradient

    options = {"maxiter": steps, "gtol": 0.03, "ftol": 0.0}
    best = optimize.minimize(loss, origin, jac=True, method="L-BFGS-B", options=options).x
    return best if density(best)[0] >= base else origin


def _curvature(
    density: Density, points: np.ndarray, step: float, cores: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dense directions, a row each, and the mean curvature along them at ``points``."""
    size, dense = density.size, len(density.axes.directions)
    unshifted = density.many(points, cores)[1]

    def curvature(directions: np.ndarray) -> np.ndarray:
        lengths = step / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-100)
        changes = (
            here - density.many(point + lengths * directions, cores)[1]
            for point, here in zip(points, unshifted, strict=True)
        )
        return sum(changes) / (len(points) * lengths)

    directions = np.eye(dense, size)
    hessian = curvature(directions)
    if size > dense:
        # Let the group effects move to their best values along each dense direction.
        directions[:, dense:] = -_solved(
            lambda v: curvature(np.pad(v, [(0, 0), (dense, 0)]))[:, dense:], hessian[:, dense:]
        )
        hessian = curvature(directions) @ directions.T
    return directions, (hessian + hessian.T) / 2


def _solved(times: Callable[[np.ndarray], np.ndarray], right: np.ndarray) -> np.ndarray:
    """Roughly solve for each row of ``right``, by conjugate gradients.

    SciPy's take one at a time, and so would read the data once for each.
    """
    x, rest, direction = 0 * right, right.copy(), right.copy()
    size = np.sum(rest**2, axis=1)
    enough, rows = 1e-4 * size, np.flatnonzero(size > 0)
    for _ in range(20):
        if not len(rows):
            break
        product = times(direction[rows])
        along = np.sum(product * direction[rows], axis=1)
        rate = np.divide(size[rows], along, out=0 * along, where=along > 0)[:, None]
        x[rows] += rate * direction[rows]
        rest[rows] -= rate * product
        last, size = size, np.sum(rest**2, axis=1)
        direction[rows] = rest[rows] + (size[rows] / last[rows])[:, None] * direction[rows]
        rows = rows[(size[rows] > enough[rows]) & (along > 0)]
    return x
