"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many rows at once.

It gives ArviZ's numbers, which ArviZ computes a row at a time in Python.
"""

import math

import numpy as np

from bambi_sas.native import compiler, order, simd, special


@compiler.callable_from_python("void(f8[:, ::1], f8[::1], f8[:, ::1], f8[::1])")
@simd.summing
def _gather(ratios: np.ndarray, cutoffs: np.ndarray, tails: np.ndarray, rest: np.ndarray) -> None:
    """Collect the ratios above each row's cutoff, which ties fill up, and sum the others."""
    for row in range(len(ratios)):
        cutoff, total = cutoffs[row], 0.0
        for i in range(ratios.shape[1]):
            total += ratios[row, i] if ratios[row, i] <= cutoff else 0.0
        count = order.gather(ratios[row], cutoff, math.inf, tails[row])[1]
        for i in range(count, tails.shape[1]):
            tails[row, i] = cutoff
        rest[row] = total - (tails.shape[1] - 1 - count) * cutoff


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape and scale of each row's sorted excesses, by Zhang and Stephens (2009)."""
    size = excess.shape[1]
    count, quartile = 30 + math.isqrt(size), excess[:, [int(size / 4 - 0.5)]]
    grid = (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = special.log1p_product(excess[:, None], -grid[..., None]).mean(axis=-1)
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    best = np.sum(grid * weights, axis=1) / weights.sum(axis=1)
    shape = special.log1p_product(excess, -best[:, None]).mean(axis=-1)
    shrunk = np.nan_to_num((size * shape + 5) / (size + 10), nan=math.inf)
    return np.where(quartile[:, 0] > excess[:, 0], shrunk, math.nan), -shape / best


def smooth(log_p: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log mean of ``p`` under smoothed weights ``1 / p``, and its Pareto k."""
    draws = log_p.shape[1]
    size = int(3 * math.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    least = log_p.min(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        ratios = special.exp(least, log_p)
        cutoffs = order.neighbours(ratios, np.array([draws - size - 1]))[:, 0, 0]
        # Every ratio would pass a cutoff of NaN, which an impossible row has, and overrun `tails`.
        cutoffs = np.nan_to_num(cutoffs, nan=math.inf)
        tails, rest = np.empty((len(log_p), size + 1)), np.empty(len(log_p))
        _gather(ratios, cutoffs, tails, rest)
        tails = np.sort(tails[:, :-1], axis=1)
        k, scale = _fit(tails - cutoffs[:, None])
        depths = -np.log1p(-np.arange(0.5, size) / size)
        smoothed = cutoffs[:, None] + (scale / k)[:, None] * np.expm1(k[:, None] * depths)
        smoothed = np.where(np.isfinite(k)[:, None], np.minimum(smoothed, 1.0), tails)
        # A weight times its p is the same for every draw that is left as it was.
        kept = draws - size + np.where(tails > 0, smoothed / tails, 1.0).sum(axis=1)
        return least[:, 0] + np.log(kept / (rest + smoothed.sum(axis=1))), k
