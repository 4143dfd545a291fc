"""Order statistics of each row's draws, found by counting, which vectorises as sorting doesn't."""

import math
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.native import compiler, simd

_HUGE = 1e150


@simd.summing
def _moments(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and SD, with infinities reined in. Any NaN makes them NaN."""
    total = squares = 0.0
    first = min(max(values[0], -_HUGE), _HUGE)
    for i in range(len(values)):
        value = values[i]
        value = (_HUGE if value > _HUGE else -_HUGE if value < -_HUGE else value) - first
        total += value
        squares += value * value
    mean = total / len(values)
    return first + mean, math.sqrt(abs(squares / len(values) - mean * mean))


@simd.inlined
def _ordered(bits: int) -> int:
    """Map a double's bits to an integer that sorts as the double does, and back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@simd.strict
def _split(values: np.ndarray, pivot: float) -> tuple[int, float, float]:
    """Return how many are at most ``pivot``, the largest of those and the least of the rest."""
    # Distances above the pivot wrap round for values below it, and integer extremes vectorise.
    start = _ordered(simd.to_bits(pivot + 0.0)) + 1
    count, least, most = 0, np.uint64(2**64 - 1), np.uint64(0)
    for i in range(len(values)):
        count += values[i] <= pivot
        distance = np.uint64(_ordered(simd.to_bits(values[i] + 0.0)) - start)
        least, most = min(least, distance), max(most, distance)
    below = simd.from_bits(_ordered(np.int64(most) + start))
    above = simd.from_bits(_ordered(np.int64(least) + start))
    return count, below if count else -math.inf, above if count < len(values) else math.inf


@compiler.callable_from_python(f"void({compiler.READ}, int64[::1], f8[::1], f8[:, :, ::1])")
@simd.strict
def _neighbours(values: np.ndarray, ranks: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    """Find the values of each rank and the next. ``scores`` are the ranks' normal scores."""
    size = values.shape[1]
    for row in range(len(values)):
        mean, sd = _moments(values[row])
        for j in range(len(ranks)):
            wanted = ranks[j] + 1
            # Both answers lie from low to high; this many lie below low, and up to high.
            low, high, under, through = -math.inf, math.inf, 0, size
            pivot = mean + sd * scores[j]
            reach = 2.5 * sd * math.exp(0.5 * scores[j] ** 2) / size
            first = second = mean
            turn = 0
            while mean == mean:
                count, first, second = _split(values[row], pivot)
                if count == wanted:
                    break
                if count < wanted:
                    low, under = second, count
                else:
                    high, through = first, count
                if low == high:
                    first = second = low
                    break
                turn += 1
                if under == 0 or through == size:
                    pivot = (low if count < wanted else high) + (wanted - count) * reach
                    reach *= 2.0
                else:
                    # An occasional halving bounds the work where the values are far from even.
                    share = (wanted - under - 0.5) / (through - under - 1) if turn % 4 else 0.5
                    pivot = max(low, -_HUGE) * (1.0 - share) + min(high, _HUGE) * share
                pivot = pivot if low <= pivot < high else low
            out[row, j, 0], out[row, j, 1] = first, second


def neighbours(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return, along the last axis, the value of each rank from 0 and of the next, as pairs."""
    size = values.shape[-1]
    rows = np.ascontiguousarray(values, float).reshape(-1, size)
    out = np.empty((len(rows), len(ranks), 2))
    _neighbours(rows, ranks, special.ndtri((ranks + 1) / (size + 1)), out)
    return out.reshape(*values.shape[:-1], len(ranks), 2)


def quantiles(values: np.ndarray, probs: np.ndarray, through: Any = None) -> np.ndarray:
    """Return quantiles over the last axis, perhaps of an increasing function of the values.

    Unlike NumPy's, they can be infinite.
    """
    position = probs * (values.shape[-1] - 1)
    pairs, share = neighbours(values, position.astype(np.int64)), position % 1
    with np.errstate(invalid="ignore"):
        low, high = (through(x) if through else x for x in (pairs[..., 0], pairs[..., 1]))
        return np.where((low == high) | (share == 0), low, low * (1 - share) + high * share)
