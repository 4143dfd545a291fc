"""Turn draws under a surrogate into draws of the exact posterior, by importance resampling.

The resampling is systematic (Kitagawa 1996), and within each chain. It keeps the chain's order, so
repeated draws count against its effective sample size.
"""

from typing import NamedTuple

import numpy as np

from bambi_sas.engine import surrogate
from bambi_sas.engine.density import Density
from bambi_sas.engine.marginal import Marginal
from bambi_sas.engine.nuts import Run
from bambi_sas.engine.surrogate import Surrogate
from bambi_sas.native import pareto

# The weights are refused if they are worth less than this share of the draws that are wanted; if
# their tail is heavier than this; or if their logs vary more than this. Such a variance means that
# the truth curves away from the draws, and so may have mass where there are none.
_LEAST_SHARE, _MOST_K, MOST_VARIANCE = 0.3, 0.7, 2.0
# Above this share no weight stands out, and their tail's shape doesn't matter.
_EVEN_SHARE = 0.85
# Below this share it pays to weigh more draws than are wanted.
FAIR_SHARE = 0.6
# Weights are left out if their logs' SD is mild, and if so many draws show that they can move no
# estimate by so many SDs. Fewer draws must show it by a wider margin.
_MILD, _TRIALS = 0.25, ((64, 0.03), (256, surrogate.NEGLIGIBLE))


class Resampled(NamedTuple):
    """The draws, unless the weights were refused; the weights' share; and any groups' effects."""

    run: Run | None
    share: float
    effects: dict[str, np.ndarray]


def resampled(
    stand_in: Surrogate, run: Run, density: Density, draws: int, rng: np.random.Generator
) -> Resampled:
    """Return ``draws`` a chain, out of a run of the stand-in's ``density``."""
    points = density.inputs(np.vstack(run.draws))
    effects: dict[str, np.ndarray] = {}
    tails = stand_in.tails(points)
    excess = tails.excess(tails.rises(stand_in.exact, stand_in.cores), stand_in.function)
    if not excess < surrogate.MOST_EXCESS:
        return Resampled(None, 0.0, {})
    if isinstance(stand_in.exact, Marginal):
        log_p, effects = stand_in.exact.draw(points, rng, stand_in.cores)
        log_weights = log_p - stand_in.function(points, cores=stand_in.cores)[:, 0]
    else:
        order = rng.permutation(len(points))
        gaps, is_negligible = _trial(stand_in, points[order])
        if is_negligible:
            return Resampled(run.thinned(len(run.draws[0]) // draws), np.exp(-gaps[:, 0].var()), {})
        log_weights = stand_in.all_gaps(points[order], gaps)[order.argsort()]
    weights = np.exp(log_weights - log_weights.max()).reshape(len(run.draws), -1)
    share = float(weights.mean() ** 2 / np.mean(weights**2))
    is_tame = share > _EVEN_SHARE or pareto.smooth(-log_weights[None])[1][0] < _MOST_K
    is_enough = share * weights.shape[1] >= _LEAST_SHARE * draws
    if not (is_tame and is_enough and log_weights.var() < MOST_VARIANCE):
        return Resampled(None, share, {})
    running = weights.cumsum(axis=1)
    marks = (np.arange(draws) + rng.uniform(size=(len(running), 1))) / draws * running[:, -1:]
    positions = np.array(list(map(np.searchsorted, running, marks)))
    columns = (positions + weights.shape[1] * np.arange(len(weights))[:, None]).ravel()
    effects = {name: _taken(values, columns) for name, values in effects.items()}
    return Resampled(run.taken(positions), share, effects)


def _taken(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return some columns, in place if there are as many: the effects may fill half the memory."""
    taken = values if values.shape[1] == len(columns) else np.empty((len(values), len(columns)))
    for start in range(0, len(values), 16):
        taken[start : start + 16] = values[start : start + 16].take(columns, axis=1)
    return taken


def _trial(stand_in: Surrogate, points: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the first few log weights, with gradients, and whether all can be left out."""
    gaps = np.empty((0, 1 + points.shape[1]))
    for count, negligible in _TRIALS:
        gaps = np.vstack([gaps, stand_in.gaps(points[len(gaps) : count], True)])
        if not gaps[:, 0].std() < _MILD:
            break
        if stand_in.worst_shift(points[:count], gaps[:, 1:]) < negligible:
            return gaps, True
    return gaps, False
