"""Order statistics of each row's draws, found by counting, which vectorises as sorting doesn't.

It is selection by sampling bounds (Floyd and Rivest 1975), with the bounds from the draws' moments
by a Cornish-Fisher expansion. With NumPy's sort instead, `centiles` takes 1.4 times as long and
`params` 2.3 times, even with AVX-512.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.native import compiler, simd

_HUGE = 1e90


@simd.summing
def _moments(values: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, SD and skewness, with infinities reined in. Any NaN makes them NaN."""
    total = squares = cubes = 0.0
    first = min(max(values[0], -_HUGE), _HUGE)
    for i in range(len(values)):
        value = values[i]
        value = (_HUGE if value > _HUGE else -_HUGE if value < -_HUGE else value) - first
        total += value
        squares += value * value
        cubes += value * value * value
    mean = total / len(values)
    variance = abs(squares / len(values) - mean * mean)
    third, sd = cubes / len(values) - mean * (3.0 * variance + mean * mean), math.sqrt(variance)
    return first + mean, sd, min(max(third / (variance * sd + 1e-300), -2.0), 2.0)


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


@simd.strict
def gather(values: np.ndarray, low: float, high: float, kept: np.ndarray) -> tuple[int, int]:
    """Copy the values in ``(low, high]`` to ``kept``, which needs a place to spare.

    Return how many lie at or below ``low``, and how many were kept.
    """
    under = count = 0
    whole = len(values) // 64 * 64
    for start in range(0, whole, 64):
        address = simd.address(values) + 8 * start
        lower, more = simd.at_most(address, low)
        bits, under = simd.at_most(address, high)[0] & ~lower, under + more
        while True:
            # Four at a time, whether or not there are any, spares most mispredicted branches.
            for _ in range(4):
                kept[np.uint64(count)] = values[np.uint64(start + (simd.lowest_bit(bits) & 63))]
                count += bits != 0
                bits &= bits - 1
            if not bits:
                break
    for i in range(whole, len(values)):
        kept[count] = values[i]
        under += values[i] <= low
        count += low < values[i] <= high
    return under, count


@simd.strict
def _search(values: np.ndarray, wanted: int, pivot: float, reach: float) -> tuple[float, float]:
    """Return the largest of the ``wanted`` least values, and the least of the rest.

    They lie near ``pivot``, where neighbours are about ``reach`` apart.
    """
    # Both answers lie from low to high; this many lie below low, and up to high.
    low, high, under, through = -math.inf, math.inf, 0, len(values)
    turn = 0
    while True:
        count, first, second = _split(values, pivot)
        if count == wanted:
            return first, second
        if count < wanted:
            low, under = second, count
        else:
            high, through = first, count
        if low == high:
            return low, low
        turn += 1
        if under == 0 or through == len(values):
            pivot = (low if count < wanted else high) + (wanted - count) * reach
            reach *= 2.0
        else:
            # An occasional halving bounds the work where the values are far from even.
            share = (wanted - under - 0.5) / (through - under - 1) if turn % 4 else 0.5
            pivot = max(low, -_HUGE) * (1.0 - share) + min(high, _HUGE) * share
        pivot = pivot if low <= pivot < high else low


@simd.strict
def find_neighbours(
    values: np.ndarray, ranks: np.ndarray, scores: np.ndarray, kept: np.ndarray, out: np.ndarray
) -> float:
    """Find the values of each rank and the next, given the ranks' scores; return the mean."""
    mean, sd, skew = _moments(values)
    for j in range(len(ranks)):
        wanted, z = ranks[j] + 1, scores[j]
        pivot = mean + sd * (z + skew * (z * z - 1.0) / 6.0)
        reach = 2.5 * sd * math.exp(0.5 * z * z) / len(values)
        # Draws are usually so near normal that the answers lie in a narrow window.
        width = sd * (0.08 + 0.04 * z * z)
        under, count = gather(values, pivot - width, pivot + width, kept)
        if mean != mean:
            out[j, 0] = out[j, 1] = mean
            continue
        is_inside = under < wanted < under + count
        among = kept[:count] if is_inside else values
        out[j, 0], out[j, 1] = _search(among, wanted - under * is_inside, pivot, reach)
    return mean


@compiler.callable_from_python(f"void({compiler.READ}, int64[::1], f8[::1], f8[:, :, ::1])")
@simd.strict
def _neighbours(values: np.ndarray, ranks: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    kept = np.empty(values.shape[1] + 1)
    for row in range(len(values)):
        find_neighbours(values[row], ranks, scores, kept, out[row])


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
    return between(neighbours(values, position.astype(np.int64)), position % 1, through)


def between(pairs: np.ndarray, share: np.ndarray, through: Any = None) -> np.ndarray:
    """Interpolate between `neighbours`."""
    with np.errstate(invalid="ignore"):
        low, high = (through(x) if through else x for x in (pairs[..., 0], pairs[..., 1]))
        return np.where((low == high) | (share == 0), low, low * (1 - share) + high * share)


@compiler.callable_from_python(f"void({compiler.READ}, int64[::1], f8[::1], int64[:, ::1])")
@simd.strict
def _ends(values: np.ndarray, ranks: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    size, tried, outer = values.shape[1], ranks[1] + 1, ranks[0] + 1
    kept, cuts, found = np.empty(size + 1), np.empty((4, 2)), np.empty(size + 1, np.int64)
    starts = np.empty(4, np.int64)
    for row in range(len(values)):
        own, count = values[row], 0
        find_neighbours(own, ranks, scores, kept, cuts)
        for i in range(size):
            found[count] = i
            count += (own[i] <= cuts[1, 0]) | (own[i] >= cuts[2, 1])
        starts[0], starts[1], starts[2], starts[3] = 0, outer, tried, 2 * tried - outer
        out[row] = -1
        for i in found[: count * (count == 2 * tried)]:
            x = own[i]
            band = (x > cuts[0, 0]) + (x > cuts[1, 0]) + (x >= cuts[3, 1])
            out[row, min(starts[band], 2 * tried - 1)] = i
            starts[band] += 1


def ends(values: np.ndarray, count: int, inner: int) -> np.ndarray:
    """Return the positions of each row's ``count`` least values and then of its greatest.

    The ``inner`` of each that are least extreme come in the middle. Ties leave some as -1.
    """
    size, out = values.shape[1], np.empty((len(values), 2 * count), np.int64)
    ranks = np.array([count - inner, count, size - count, size - count + inner]) - 1
    _ends(np.ascontiguousarray(values), ranks, special.ndtri((ranks + 1) / (size + 1)), out)
    return out
