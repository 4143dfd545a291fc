"""Straighten the funnels of rows whose own scale is uncertain. See docs/sampling.md.

Where such a row's scale is small, the location must pass very close to it, and no one step size
suits both ends: it is Neal's (2003) funnel. So the location at that row is sampled in units of its
spread given that scale. This is a change of variables, learnt from rough draws: a poor one costs
time, never accuracy.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bambi_sas.design import defaults, scales
from bambi_sas.engine.density import Density
from bambi_sas.engine.priors import Pools, shrinkage
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.transforms import Transform
from bambi_sas.native import simd

# Each funnel costs a pass over the coefficients at every step; each suspect, only while choosing.
_MOST_FUNNELS, _MOST_SUSPECTS = 6, 60
# Paths diverge in a funnel's neck, which few draws reach. So a row is judged at a low quantile of
# its scale, by its location's variance over that scale's square.
_NECK, _LEAST_STIFFNESS = 0.002, 6.0
# Rows whose locations correlate more than this share one funnel.
_ALIKE = 0.7
_SHARES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96, 0.99])[:, None]


class Funnels(NamedTuple):
    """A few funnels.

    With ``r = (1 - share + share * exp(-2 * (scale - typical)))**-0.5``, a location that is
    ``neck + pull + e`` at the typical scale is moved to ``neck + pull * r**2 + e * r``. So a normal
    posterior narrows when one row, which has that ``share`` of its precision, gains weight.

    Attributes
    ----------
    locations, scales : ndarray, shape (funnels, size)
        The row's location and log scale, as linear functions of the values.
    directions : ndarray, shape (funnels, size)
        How the position moves to change that location.
    shapes : ndarray, shape (funnels, 4)
        ``share``, ``typical``, ``neck`` and ``pull``.
    """

    locations: np.ndarray
    scales: np.ndarray
    directions: np.ndarray
    shapes: np.ndarray


@simd.summing
def _linearised(position: np.ndarray, pools: Pools) -> np.ndarray:
    """Return rows of each value's origin, its unit of position, and that unit's slope in log SD."""
    table = np.zeros((3, len(position)))
    for j in range(len(position)):
        table[1, j] = 1.0
    for log_sd, start, stop, step in pools.runs:
        tau = math.exp(position[log_sd])
        for j in range(start, stop, step):
            share = shrinkage(tau, pools.information[j])
            table[0, j], table[1, j] = pools.means[j], tau * math.sqrt(share)
            table[2, j] = table[1, j] * share
    return table


@simd.summing
def _at_row(
    position: np.ndarray, table: np.ndarray, funnels: Funnels, k: int
) -> tuple[float, float, float, float]:
    """Return a row's location, that location's rate along the direction, its weight, and ``r``."""
    location = log_scale = rate = 0.0
    for j in range(len(position)):
        value = table[0, j] + table[1, j] * position[j]
        location += funnels.locations[k, j] * value
        log_scale += funnels.scales[k, j] * value
        rate += funnels.locations[k, j] * table[1, j] * funnels.directions[k, j]
    share, typical = funnels.shapes[k, 0], funnels.shapes[k, 1]
    weight = share * math.exp(2 * (typical - log_scale))
    return location, rate, weight, 1 / math.sqrt(1 - share + weight)


@simd.summing
def _bend(_: np.ndarray, position: np.ndarray, funnels: Funnels, pools: Pools) -> None:
    table = _linearised(position, pools)
    for k in range(len(funnels.shapes) - 1, -1, -1):
        neck, pull = funnels.shapes[k, 2], funnels.shapes[k, 3]
        location, rate, _weight, r = _at_row(position, table, funnels, k)
        distance = (neck + pull * r * r + (location - neck - pull) * r - location) / rate
        for j in range(len(position)):
            position[j] += distance * funnels.directions[k, j]


@simd.summing
def _unbend(
    _: np.ndarray, position: np.ndarray, gradient: np.ndarray, funnels: Funnels, pools: Pools
) -> float:
    """Move the position back through the funnels, one at a time, with its gradient."""
    table, grad_units, log_jacobian = _linearised(position, pools), np.zeros(len(position)), 0.0
    for k in range(len(funnels.shapes)):
        neck, pull, direction = funnels.shapes[k, 2], funnels.shapes[k, 3], funnels.directions[k]
        location, rate, weight, r = _at_row(position, table, funnels, k)
        e, grad_location = (
            (location - neck - pull * r * r) / r,
            simd.dot(gradient, direction) / rate,
        )
        grad_scale = weight * r * r * (1 + grad_location * r * (2 * pull * r + e))
        distance = (neck + pull + e - location) / rate
        for j in range(len(position)):
            # The values' gradients where the position is now, and where it came from.
            now = -grad_location * funnels.locations[k, j]
            before = -r * now + grad_scale * funnels.scales[k, j]
            grad_units[j] += (now + before) * position[j] + before * distance * direction[j]
            gradient[j] += (now + before) * table[1, j]
            position[j] += distance * direction[j]
        log_jacobian += math.log(r)
    for log_sd, start, stop, step in pools.runs:
        for j in range(start, stop, step):
            gradient[log_sd] += grad_units[j] * table[2, j]
    return log_jacobian


def bent(density: Density, funnels: Funnels) -> Density:
    """Return a density with funnels as its first transform."""
    target = density.target
    transforms = (Transform.of(_bend, _unbend, funnels, target.pools), *target.transforms)
    return Density(replace(target, transforms=transforms), density.axes)


def straightened(
    plain: Density, positions: np.ndarray, rows: TrainingRows
) -> tuple[Density, np.ndarray] | None:
    """Return a density with the funnels that some draws show straightened, and their coordinates.

    The draws are ``positions`` of the ``plain`` density, which has no funnels yet.
    """
    design, target = rows.design, plain.target
    name = next((name for name in design.varying if design.roles[name].meaning == "scale"), "")
    if target.pools is None or not name or design.link(name).name != "log":
        return None

    def values_at(points: np.ndarray) -> np.ndarray:
        """Return the values as `_linearised` has them: a positive one by its logarithm."""
        values = plain.values(plain.axes.coordinates(points))
        values[:, target.positive] = points[:, target.positive]
        return values

    coefficients = plain.inputs(plain.axes.coordinates(positions))[:, : rows.size]
    suspects = rows[_least_certain(rows, name, coefficients)]
    locations, log_scales = (
        np.pad(suspects.matrix(parameter), [(0, 0), (0, plain.size - rows.size)])
        for parameter in ("mu", name)
    )
    # What each location must be for its row's residual to be zero.
    responses = defaults.linked_response(design, suspects.observed)
    responses -= defaults.offset_of(design.terms_of("mu"), suspects.columns, len(responses))
    # A positive coefficient, such as a square root's intercept, is taken along its tangent.
    logs = positions[:, target.positive].mean(axis=0)
    responses -= locations[:, target.positive] @ (np.exp(logs) * (1 - logs))
    for matrix in (locations, log_scales):
        matrix[:, target.positive] *= np.exp(logs)
    is_location = np.zeros(plain.size, bool)
    is_location[np.r_[*(at for term, at in rows.slices.items() if term.parameter == "mu")]] = True

    funnels: list[tuple[np.ndarray, np.ndarray, np.ndarray, list[float]]] = []
    is_open = np.ones(len(locations), bool)
    while is_open.any() and len(funnels) < _MOST_FUNNELS:
        values = values_at(positions)
        location, log_scale = locations @ values.T, log_scales @ values.T
        stiffness = location.var(axis=1) * np.exp(-2 * np.quantile(log_scale, _NECK, axis=1))
        row = np.argmax(is_open * stiffness)
        if not (is_open[row] and stiffness[row] >= _LEAST_STIFFNESS):
            break
        is_open &= np.abs(np.corrcoef(location).reshape(len(location), -1)[row]) < _ALIKE
        # The regression of the location's coefficients on this row's location.
        deviations = location[row] - location[row].mean()
        direction = is_location * (deviations @ positions) / (deviations @ deviations)
        rates = (values_at(positions + direction) - values) @ locations[row]
        # On average the rate is 1. Where it nears 0 the change of variables would be singular.
        if rates.min() > 0.02:
            share, typical, neck, pull = shape = _shape(
                location[row], log_scale[row], responses[row]
            )
            r = (1 - share + share * np.exp(2 * (typical - log_scale[row]))) ** -0.5
            straight = neck + pull + (location[row] - neck - pull * r**2) / r
            positions = positions + np.outer((straight - location[row]) / rates, direction)
            funnels.append((locations[row], log_scales[row], direction, shape))
    if not funnels:
        return None
    record = Funnels(*map(np.array, zip(*funnels, strict=True)))
    return bent(plain, record), plain.axes.coordinates(positions)


def _least_certain(rows: TrainingRows, name: str, coefficients: np.ndarray) -> np.ndarray:
    """Return the rows whose scale varies most over some draws; of equal rows, only one."""
    draws, count = coefficients[scales.sample(len(coefficients), 50)].T, len(rows.observed)
    batches = np.array_split(np.arange(count), 1 + count * rows.size // 2**20)
    spreads = np.concatenate([(rows[each].matrix(name) @ draws).std(axis=1) for each in batches])
    return np.unique(spreads, return_index=True)[1][::-1][:_MOST_SUSPECTS]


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
