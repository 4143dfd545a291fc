"""Find axes along which the posterior is close to a standard normal.

NUTS then starts in the right place with the right metric, and needs only a short warm-up. The
axes are a change of variables, so poor ones cost time but never bias the draws.
"""

import numpy as np
from scipy import optimize
from scipy.sparse import linalg

from bambi_sas.engine.density import Axes, Density

# Dense axes cost the square of their number at every gradient. Beyond this many, the largest
# group effects get one axis an element, which still follows the dense ones.
_MOST_DENSE = 160
# The optimiser's steps in each round.
_CLIMBS = (10, 15, 20, 30, 40, 60, 60, 60)
_POINTS = 8
# One round may lengthen an axis about threefold, in case the curvature is local.
_LEAST_CURVATURE = 0.1


def whiten(density: Density) -> Density:
    """Return the density along better axes."""
    origin, _, _, scale = density.axes
    if not np.isfinite(density(np.zeros(density.size))[0]):
        raise ValueError(
            "The model gives the data no probability at its starting point. Check that your "
            "priors and fixed parameters are valid, and are in the units of the data."
        )
    is_dense = np.ones(density.size, dtype=bool)
    for where in sorted(density.target.groups, key=lambda where: where.start - where.stop):
        is_dense[where] = is_dense.sum() <= _MOST_DENSE
    dense, elements = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    directions = np.zeros((len(dense), density.size))
    directions[np.arange(len(dense)), dense] = scale[dense]
    density = density.along(Axes(origin, directions, elements, scale[elements]))

    probes = np.random.default_rng(0).standard_normal((_POINTS, density.size))
    best, most = density, -np.inf
    for attempt, steps in enumerate(_CLIMBS):
        moved = _climb(density, steps)
        density = _centred(density, moved)
        # The first axes may be a million times too long; later ones are near the right length.
        directions, hessian = _curvature(density, 0 * probes[:1], 1e-2 if attempt else 1e-6)
        values, vectors = np.linalg.eigh(hessian)
        values = np.maximum(np.abs(values), _LEAST_CURVATURE)
        density = _turned(density, directions, values, vectors)
        # Heavy tails let the climb end on a spike that is tall but holds nothing, so keep the
        # axes that cover the most mass.
        height = np.median([density(probe)[0] for probe in probes])
        mass = height + np.linalg.slogdet(density.axes.directions[:, dense])[1]
        if not mass < most:
            best, most = density, mass
        if attempt and np.all(np.abs(np.log(values)) < 1.5) and np.abs(moved).max() < 2:
            break
    return best


def refine(density: Density, draws: np.ndarray) -> Density:
    """Return the density along axes that suit some rough draws, given in its coordinates."""
    directions, hessian = _curvature(density, draws[:_POINTS], 1e-2)
    values, vectors = np.linalg.eigh(hessian)
    # Both estimate the mean curvature, and the gradients' variance is never near zero by chance.
    slopes = np.array([density(draw)[1] for draw in draws]) @ directions.T @ vectors
    values = np.maximum(np.abs(values), 0.5 * slopes.var(axis=0))
    centred = _centred(density, draws.mean(axis=0))
    return _turned(centred, directions, values, vectors) if np.all(values > 0) else centred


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


def _climb(density: Density, steps: int) -> np.ndarray:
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


def _curvature(density: Density, points: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the dense directions, a row each, and the mean curvature along them at ``points``."""
    size, dense = density.size, len(density.axes.directions)

    def gradient(shift: np.ndarray | float) -> np.ndarray:
        return np.add.reduce([density(point + shift)[1] for point in points]) / len(points)

    unshifted = gradient(0.0)

    def curvature(direction: np.ndarray) -> np.ndarray:
        length = step / (np.linalg.norm(direction) or 1.0)
        return (unshifted - gradient(length * direction)) / length

    directions = np.eye(dense, size)
    hessian = np.array([curvature(direction) for direction in directions])
    if size > dense:
        # Let the group effects move to their best values along each dense direction.
        among_groups = linalg.LinearOperator(
            (size - dense, size - dense),
            lambda v: curvature(np.concatenate([np.zeros(dense), v]))[dense:],
            dtype=float,
        )
        for direction, coupling in zip(directions, hessian[:, dense:], strict=True):
            direction[dense:] = -linalg.cg(among_groups, coupling, rtol=1e-2, maxiter=20)[0]
        hessian = np.array([curvature(direction) for direction in directions]) @ directions.T
    return directions, (hessian + hessian.T) / 2
