"""Seek other modes by climbing from quasi-random starts; weigh each by Laplace's method."""

import numpy as np
from scipy import stats

from bambi_sas.engine import whitening
from bambi_sas.engine.density import Density

_STARTS = 8
# In prior SDs. Other modes are narrow ones that reach most rows with a heavy tail.
_RANGES = {"location": (-0.5, 0.5), "scale": (-1.2, -0.6), "tails": (-2.0, -1.0)}
# A well-suited family has its intercepts within this many prior SDs of where they started.
_USUAL = 1.5
# A mode with less than this log share of the best one's mass doesn't matter.
_LEAST_MASS = -5.0
# Nor does a peak that is this much lower, however wide it is.
_LEAST_HEIGHT = -20.0


def best_of(density: Density, cores: int, most_dense: int) -> tuple[Density, list[np.ndarray]]:
    """Return the density whitened at its main mode, and the coefficients at any that rival it."""
    first, target = whitening.whiten(density, cores, most_dense), density.target
    levels, origin = list(target.levels), np.zeros((1, density.size))
    start, scale = target.start[levels], target.scale[levels]
    if len(levels) < 3 or np.all(np.abs(first.axes.origin[levels] - start) < _USUAL * scale):
        return first, []
    found, height = [first], first(origin[0])[0]
    low, high = np.array([_RANGES.get(meaning, (-1, 1)) for meaning in target.levels.values()]).T
    for point in stats.qmc.Sobol(len(levels), rng=0).random(_STARTS):
        position = first.axes.origin.copy()
        position[levels] = start + (low + point * (high - low)) * scale
        trial = density.along(density.axes._replace(origin=position))
        end = whitening.climb(trial, 60)
        position = trial.axes.position(end)
        if trial(end)[0] > height + _LEAST_HEIGHT and _is_new(position, found):
            trial = density.along(density.axes._replace(origin=position))
            other = whitening.whiten(trial, cores, most_dense)
            found += [other] * _is_new(other.axes.origin, found)
    masses = np.array([whitening.log_mass(each, cores) for each in found])
    best, *others = (
        found[i] for i in np.argsort(-masses) if not masses[i] < masses.max() + _LEAST_MASS
    )
    return best, [other.values(origin)[0, : target.inputs] for other in others]


def _is_new(position: np.ndarray, found: list[Density]) -> bool:
    return all(np.abs(each.axes.coordinates(position[None])).max() > 3 for each in found)


def unvisited(rivals: list[np.ndarray], coefficients: np.ndarray) -> int:
    """Count the modes that lie outside the range of some draws of the coefficients."""
    low, high = coefficients.min(axis=0), coefficients.max(axis=0)
    return sum(bool(np.any((rival < low) | (rival > high))) for rival in rivals)
