"""Centiles and their intervals, from the quantile functions of only a few draws.

A quantile costs several times what a probability does. So a sample of the draws gives a first
guess, and every draw's probability there both corrects it and ranks the draws. Only those that rank
near an end can be the interval's limits.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from bambi_sas.distribution import roots
from bambi_sas.distribution.composed import Average
from bambi_sas.native import order
from bambi_sas.posterior.batch import RowBatch

_SAMPLE, _NUDGE = 100, 0.05
# How many draws are tried for each that lies beyond a limit, and the share of them, the innermost,
# that must prove needless. Otherwise the row takes every draw's quantile.
_TRIED, _SPARE = 2.5, 0.25
# Further out, a probability near 1 has too few digits.
_FURTHEST = 4.5
# Just above a hurdle's zeros, quantiles rise too steeply for probabilities to rank them.
_CLEAR = 0.8


def may_suit(batch: RowBatch, scores: np.ndarray, probs: np.ndarray) -> bool:
    """Say whether there are draws to spare, and no zeros that lie amid other values."""
    if batch.predictive.has_inner_zeros:
        return False
    is_ample = batch.weights is None and batch.shape[-1] >= 10 * _SAMPLE
    return bool(is_ample and probs[0] * _TRIED < 0.2 and np.abs(scores).max() < _FURTHEST)


def centiles(batch: RowBatch, scores: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return each centile's estimate and limits, as (rows, centiles, 3)."""
    predictive, law = batch.predictive, batch.predictive.law
    average, zero = Average(batch.shape, -1), predictive.zero
    # Among the values that clear any hurdle, the score of each centile: (centiles, rows, 1).
    targets = scores[:, None, None] + np.zeros((batch.shape[0], 1))
    if zero is not None:
        share, average = average(zero), average.tilted(1 - zero)
        targets = special.ndtri(np.maximum(special.ndtr(targets) - share, 0) / (1 - share))
    is_zero = np.isinf(targets)
    targets = np.where(is_zero, -_FURTHEST, targets)

    sample = batch.part(draws=slice(None, None, batch.shape[-1] // _SAMPLE)).predictive.law
    guesses, nudged = (sample.quantile(targets + x).mean(-1, keepdims=True) for x in (0, _NUDGE))
    table = np.zeros((batch.shape[0], len(scores), 3))
    for j, z in enumerate(scores):
        if zero is not None and zero.min() >= special.ndtr(z):
            continue
        below = np.broadcast_to(law.cdf(guesses[j]), batch.shape)
        x = roots.invert(
            lambda x: special.ndtri(average(law.cdf(x))),
            targets[j],
            np.where(is_zero[j], np.nan, guesses[j]),
            (nudged[j] - guesses[j]) / _NUDGE,
            first=special.ndtri(average(below)),
            doubt=0.05,
            tolerance=3e-7,
        )
        table[:, j, :1] = predictive.record(np.where(is_zero[j], 0.0, predictive.to_user(x)))
        if zero is not None and zero.max() > _CLEAR * special.ndtr(z):
            table[:, j, 1:] = order.quantiles(predictive.true_quantile(z), probs, predictive.record)
        else:
            below = below if zero is None else zero + (1 - zero) * below
            table[:, j, 1:] = _limits(batch, below, z, probs)
    return table


def _limits(batch: RowBatch, below: np.ndarray, z: float, probs: np.ndarray) -> np.ndarray:
    """Return a centile's interval, given each draw's probability ``below`` a value near it."""
    size = batch.shape[-1]
    ranks, shares = np.divmod(probs * (size - 1), 1)
    ranks, tried = ranks.astype(np.int64), int(_TRIED * (ranks[0] + 2))
    draws = order.ends(below, tried, spare := int(_SPARE * tried))
    predictors = {
        name: np.take_along_axis(x, draws, axis=1) for name, x in batch.predictors.items()
    }
    own = replace(batch, shape=draws.shape, predictors=predictors).predictive.true_quantile(z)
    pairs = order.neighbours(own, ranks - [0, size - 2 * tried])
    inner = own[:, tried - spare : tried + spare]
    is_sure = (inner.min(axis=1) >= pairs[:, 0, 1]) & (inner.max(axis=1) <= pairs[:, 1, 0])
    if len(unsure := np.flatnonzero(~is_sure | (draws.min(axis=1) < 0))):
        pairs[unsure] = order.neighbours(batch.part(unsure).predictive.true_quantile(z), ranks)
    return order.between(pairs, shares, batch.predictive.record)
