"""Straighten the funnels of rows whose own scale is uncertain. See docs/sampling.md.

Where such a row's scale is small, the location must pass very close to it, and no one step size
suits both ends. So the location at that row is sampled in units of its spread given that scale.
This is a change of variables, learnt from rough draws: a poor one costs time, never accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numba
import numpy as np

from bambi_sas.engine import priors as packed
from bambi_sas.engine.density import Density
from bambi_sas.engine.functions import Function
from bambi_sas.engine.priors import Priors
from bambi_sas.native import simd

_MOST_FUNNELS = 6
# Paths diverge in a funnel's neck, which few draws reach. So a row is judged at a low quantile of
# its scale, by its location's variance over that scale's square.
_NECK, _LEAST_STIFFNESS = 0.002, 6.0
_SHARES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96, 0.99])[:, None]


@dataclass(frozen=True)
class Suspects:
    """Rows' locations and log scales, as linear functions of the coefficients."""

    locations: np.ndarray
    scales: np.ndarray
    # What each location must be for its row's residual to be zero.
    responses: np.ndarray
    # The coefficients that a funnel may move.
    is_location: np.ndarray


class Funnels(NamedTuple):
    """For each funnel: two rows of `Suspects`, a direction that moves its location, and a shape.

    With ``r = (1 - share + share * exp(-2 * (scale - typical)))**-0.5``, a location that is
    ``neck + pull + e`` at the typical scale is moved to ``neck + pull * r**2 + e * r``. So a normal
    posterior narrows when one row, which has that ``share`` of its precision, gains weight.

    Attributes
    ----------
    vectors : ndarray, shape (funnels, 3, size)
    shapes : ndarray, shape (funnels, 4)
        ``share``, ``typical``, ``neck`` and ``pull``.
    """

    vectors: np.ndarray
    shapes: np.ndarray


@simd.summing
def _bend(positions: int, gradients: int, size: int, funnels: Funnels, priors: Priors) -> None:
    """Move a position; or, given its gradient and then its log density, move all three back."""
    position = numba.carray(simd.at(positions), size, np.float64)
    gradient = numba.carray(simd.at(gradients), size + 1, np.float64)
    work, count = np.zeros((4, size)), len(funnels.shapes)
    origin, unit, stretch, by_stretch = work[0], work[1], work[2], work[3]
    packed.linearise(position, origin, unit, stretch, priors)
    for turn in range(count):
        k = turn if gradients else count - 1 - turn
        location, scale, direction = (
            funnels.vectors[k, 0],
            funnels.vectors[k, 1],
            funnels.vectors[k, 2],
        )
        share, neck, pull = funnels.shapes[k, 0], funnels.shapes[k, 2], funnels.shapes[k, 3]
        here = log_scale = rate = 0.0
        for j in range(size):
            value = origin[j] + unit[j] * position[j]
            here, log_scale = here + location[j] * value, log_scale + scale[j] * value
            rate += location[j] * unit[j] * direction[j]
        weight = share * np.exp(2 * (funnels.shapes[k, 1] - log_scale))
        r = 1 / np.sqrt(1 - share + weight)
        if not gradients:
            distance = (neck + pull * r * r + (here - neck - pull) * r - here) / rate
            for j in range(size):
                position[j] += distance * direction[j]
            continue

        e, by_location = (here - neck - pull * r * r) / r, 0.0
        for j in range(size):
            by_location += gradient[j] * direction[j] / rate
        by_scale = weight * r * r * (1 + by_location * r * (2 * pull * r + e))
        distance = (neck + pull + e - here) / rate
        for j in range(size):
            # The values' gradients where the position is now, and where it came from.
            now, before = (
                -by_location * location[j],
                by_location * r * location[j] + by_scale * scale[j],
            )
            by_stretch[j] += (now + before) * position[j] + before * distance * direction[j]
            gradient[j] += (now + before) * unit[j]
            position[j] += distance * direction[j]
        gradient[size] += np.log(r)
    for j in range(size if gradients else 0):
        gradient[priors.source[j]] += by_stretch[j] * stretch[j]


def straightened(
    density: Density, draws: np.ndarray, suspects_of: Callable[[np.ndarray], Suspects | None]
) -> tuple[Density, np.ndarray]:
    """Return the density with any funnels in some draws straightened, and their new coordinates."""
    target, size = density.target, density.size
    is_plain = target.is_packed and not target.joints
    if not (suspects := is_plain and suspects_of(density.coefficients(draws))):
        return density, draws
    locations, scales, is_location = (
        np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - target.coefficients)])
        for x in (suspects.locations, suspects.scales, suspects.is_location)
    )
    plain, positions = (
        Density(replace(target, funnels=None), density.axes),
        density.axes.position(draws),
    )
    if target.funnels:
        for position in positions:
            target.funnels.call(position.ctypes.data, 0, size)

    vectors, is_open = [], np.ones(len(locations), bool)
    shapes: list[list[float]] = []
    while is_open.any() and len(shapes) < _MOST_FUNNELS:
        values = plain.values(plain.axes.coordinates(positions))
        found, log_scales = locations @ values.T, scales @ values.T
        stiffness = (
            is_open * found.var(axis=1) * np.exp(-2 * np.quantile(log_scales, _NECK, axis=1))
        )
        if not stiffness[row := stiffness.argmax()] >= _LEAST_STIFFNESS:
            break
        # Neighbours share a funnel.
        is_open &= np.abs(np.corrcoef(found).reshape(len(found), -1)[row]) < 0.7
        direction = _direction(positions, found[row], is_location)
        rates = (plain.values(plain.axes.coordinates(positions + direction)) - values) @ locations[
            row
        ]
        if rates.min() > 0.02:
            vectors.append([locations[row], scales[row], direction])
            shapes.append(_shape(found[row], log_scales[row], suspects.responses[row]))
            step, unused = _function(vectors[-1:], shapes[-1:], target.priors), np.zeros(size + 1)
            for position in positions:
                step.call(position.ctypes.data, unused.ctypes.data, size)
    if not shapes:
        return density, draws
    target = replace(target, funnels=_function(vectors, shapes, target.priors))
    return Density(target, density.axes), density.axes.coordinates(positions)


def _function(vectors: list, shapes: list, priors: Priors) -> Function:
    return Function(_bend, Funnels(np.array(vectors), np.array(shapes)), priors)


def _shape(location: np.ndarray, scale: np.ndarray, response: float) -> list[float]:
    """Return the shape of the funnel that best describes some draws."""
    typical = np.median(scale)
    squares = 1 / (1 - _SHARES + _SHARES * np.exp(2 * (typical - scale)))
    # A weighted regression through the response, or through wherever fits far better.
    x = squares - len(scale) / np.sum(1 / squares, axis=1, keepdims=True)
    free = np.sum(location * x / squares, axis=1) / (np.sum(x * x / squares, axis=1) + 1e-300)
    necks = np.sum(location / squares - free[:, None], axis=1) / np.sum(1 / squares, axis=1)
    necks = np.stack([0 * necks + response, necks])[..., None]
    pulls = np.mean(location - necks, axis=2, keepdims=True) / squares.mean(axis=1, keepdims=True)
    loss = np.log(np.mean((location - necks - pulls * squares) ** 2 / squares, axis=2))
    loss = np.nan_to_num(loss + np.log(squares).mean(axis=1) + [[0], [0.1]], nan=np.inf)
    # Most draws are in the mouth, and may favour a share too small to narrow the neck at all.
    loss[:, _SHARES[:, 0] < 0.2 * min(location.var() * np.exp(-2 * typical), 1)] = np.inf
    best = np.unravel_index(loss.argmin(), loss.shape)
    return [_SHARES[best[1], 0], typical, *necks[best], *pulls[best]]


def _direction(positions: np.ndarray, location: np.ndarray, is_location: np.ndarray) -> np.ndarray:
    """Return how the location's coefficients move with one row's location."""
    deviations = location - location.mean()
    return is_location * (deviations @ positions) / (deviations @ deviations)
