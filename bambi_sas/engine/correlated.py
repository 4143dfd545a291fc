"""The packed form of correlated group effects.

With covariance ``L L'``, information ``H`` and a likelihood of slope ``h`` at zero, a group's
effects are ``L w``, where ``w = M'^-1 z + (M M')^-1 L' h`` and ``M M' = I + L' H L``. So ``z`` is
near a standard normal however much the data say.

The last axis of each array runs over the groups, so that every step vectorises.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from bambi_sas.native import simd


class Joints(NamedTuple):
    """Blocks of correlated effects.

    Attributes
    ----------
    blocks : ndarray, shape (blocks, 5)
        The numbers of columns and of groups; the first partial correlation; and where the block
        starts in ``columns`` and in ``information``.
    columns : ndarray, shape (columns, 3)
        Each one's log SD, its first group's effect, and the step to the next group's.
    means, information : ndarray
    followed : ndarray
        The shared coefficients whose changes the effects make up for.
    """

    blocks: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    information: np.ndarray
    followed: np.ndarray


@simd.summing
def correlated(positions: int, outputs: int, is_backward: int, joints: Joints) -> None:
    """Fill in the effects or, going backward, pass their gradient on to what they rest on.

    Going backward, the log density is added to the output at the position ``is_backward``, and the
    variables' values follow so many positions.
    """
    position = numba.carray(simd.at(positions), 2**30, np.float64)
    out = numba.carray(simd.at(outputs), 2**30, np.float64)
    values, followed = position[is_backward:] if is_backward else out, joints.followed
    for block in range(len(joints.blocks)):
        k, groups, pair, first, start = joints.blocks[block]
        columns, means = joints.columns[first : first + k], joints.means[first:]
        address = simd.address(joints.information) + 8 * start
        sums = numba.carray(simd.at(address), (k + 1 + len(followed), k, groups), np.float64)
        root, rests = _root(position, columns, pair)
        pulled, m, inverse = _factorised(sums, root)
        work = np.zeros((12, k, groups))
        z, h, centre, w, effects = work[0], work[1], work[2], work[3], work[4]
        for i in range(k):
            _scaled(h[i], sums[k, i], 1.0)
            for j in range(len(followed)):
                _scaled(h[i], sums[k + 1 + j, i], -values[followed[j]])
        _add_by_root(work[5], root, h, 1)
        _add_by_each(work[6], inverse, work[5], 0)
        _add_by_each(centre, inverse, work[6], 1)
        _gather(z, position, columns)
        _add_by_each(w, inverse, z, 1)
        for i in range(k):
            _scaled(w[i], centre[i], 1.0)
        if not is_backward:
            _add_by_root(effects, root, w, 0)
            for i in range(k):
                for g in range(groups):
                    out[np.uint64(columns[i, 1] + g * columns[i, 2])] = means[i] + effects[i, g]
            continue

        by_effects, by_w, by_z, by_slope, by_h = work[7], work[8], work[9], work[10], work[11]
        _gather(by_effects, out, columns)
        _add_by_root(by_w, root, by_effects, 1)
        total = 0.0
        for i in range(k):
            _scaled(by_w[i], w[i], -1.0)
            for g in range(groups):
                total -= 0.5 * w[i, g] * w[i, g] + simd.log(m[i, i, g], m[i, i, g] - 1.0)
        out[is_backward] += total
        _add_by_each(by_z, inverse, by_w, 0)
        _add_by_each(by_slope, inverse, by_z, 1)
        _add_by_root(by_h, root, by_slope, 0)
        by_root = _through_factor(pulled, inverse, z, by_z, centre, by_slope)
        for i in range(k):
            for g in range(groups):
                out[np.uint64(columns[i, 1] + g * columns[i, 2])] = by_z[i, g]
            for j in range(len(followed)):
                out[followed[j]] -= _dot(by_h[i], sums[k + 1 + j, i])
            for j in range(i + 1):
                by_root[i, j] += _dot(by_effects[i], w[j]) + _dot(h[i], by_slope[j])
        _through_root(out, by_root, root, rests, columns, pair)


@simd.summing
def _root(position: np.ndarray, columns: np.ndarray, pair: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ``L``, and the length of the rest of each of its rows."""
    k = len(columns)
    root, rests = np.zeros((k, k)), np.zeros((k, k))
    for i in range(k):
        rest = math.exp(position[columns[i, 0]])
        for j in range(i + 1):
            r = math.tanh(position[pair + i * (i - 1) // 2 + j]) if j < i else 1.0
            root[i, j], rests[i, j] = rest * r, rest
            rest *= math.sqrt(1.0 - r * r)
    return root, rests


@simd.summing
def _through_root(
    out: np.ndarray,
    by_root: np.ndarray,
    root: np.ndarray,
    rests: np.ndarray,
    columns: np.ndarray,
    pair: int,
) -> None:
    """Pass a gradient in ``L`` on to the SDs and the partial correlations."""
    for i in range(len(root)):
        later = by_root[i, i] * root[i, i]
        for j in range(i - 1, -1, -1):
            r = root[i, j] / rests[i, j] if rests[i, j] else 0.0
            change = by_root[i, j] * rests[i, j] * (1.0 - r * r) - later * r
            out[pair + i * (i - 1) // 2 + j] += change
            later += by_root[i, j] * root[i, j]
        out[columns[i, 0]] += later / rests[i, 0]


@simd.summing
def _factorised(information: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return ``H L``, ``M`` and its inverse."""
    k, groups = information.shape[1:]
    work = np.zeros((3, k, k, groups))
    pulled, m, inverse = work[0], work[1], work[2]
    for i in range(k):
        _add_by_root(pulled[i], root, information[i], 1)
    for i in range(k):
        for j in range(i + 1):
            for n in range(i, k):
                _scaled(m[i, j], pulled[n, j], root[n, i])
            for n in range(j):
                _multiplied(m[i, j], m[i, n], m[j, n], -1.0)
            for g in range(groups):
                m[i, j, g] = m[i, j, g] / m[j, j, g] if j < i else math.sqrt(1.0 + m[i, i, g])
        for g in range(groups):
            inverse[i, i, g] = 1.0 / m[i, i, g]
        for j in range(i):
            for n in range(j, i):
                _multiplied(inverse[i, j], m[i, n], inverse[n, j], -1.0)
            for g in range(groups):
                inverse[i, j, g] *= inverse[i, i, g]
    return pulled, m, inverse


@simd.summing
def _through_factor(
    pulled: np.ndarray,
    inverse: np.ndarray,
    z: np.ndarray,
    by_z: np.ndarray,
    centre: np.ndarray,
    by_slope: np.ndarray,
) -> np.ndarray:
    """Return the part of the gradient in ``L`` that comes by way of ``M``."""
    k, groups = z.shape
    work, by_root = np.zeros((3 * k + 2, k, groups)), np.zeros((k, k))
    # M' times the gradient in M, made symmetric.
    by_m = work[:k]
    for i in range(k):
        for j in range(i + 1):
            for g in range(groups):
                by_m[i, j, g] = by_m[j, i, g] = -z[i, g] * by_z[j, g] - (i == j)
    for i in range(k):
        first, second = work[k + i], work[2 * k + i]
        along_centre, along_slope = work[-2, i], work[-1, i]
        _add_by_each(first, inverse, pulled[i], 0)
        for j in range(k):
            _multiplied(along_centre, pulled[i, j], centre[j], 1.0)
            _multiplied(along_slope, pulled[i, j], by_slope[j], 1.0)
            for n in range(k):
                _multiplied(second[j], first[n], by_m[n, j], 1.0)
        for j in range(i + 1):
            by_root[i, j] = -_dot(along_centre, by_slope[j]) - _dot(along_slope, centre[j])
            for n in range(j, k):
                by_root[i, j] += _dot(second[n], inverse[n, j])
    return by_root


@simd.summing
def _gather(found: np.ndarray, source: np.ndarray, columns: np.ndarray) -> None:
    for i in range(len(found)):
        for g in range(found.shape[1]):
            found[i, g] = source[np.uint64(columns[i, 1] + g * columns[i, 2])]


@simd.summing
def _add_by_root(total: np.ndarray, root: np.ndarray, vectors: np.ndarray, transposed: int) -> None:
    """Add one lower triangle, or its transpose, times each group's vector."""
    for i in range(len(root)):
        for j in range(i + 1):
            to, source = (j, i) if transposed else (i, j)
            _scaled(total[to], vectors[source], root[i, j])


@simd.summing
def _add_by_each(
    total: np.ndarray, lower: np.ndarray, vectors: np.ndarray, transposed: int
) -> None:
    """Add each group's lower triangle, or its transpose, times its vector."""
    for i in range(len(lower)):
        for j in range(i + 1):
            to, source = (j, i) if transposed else (i, j)
            _multiplied(total[to], lower[i, j], vectors[source], 1.0)


@simd.summing
def _scaled(total: np.ndarray, values: np.ndarray, factor: float) -> None:
    for g in range(len(total)):
        total[g] += factor * values[g]


@simd.summing
def _multiplied(total: np.ndarray, first: np.ndarray, second: np.ndarray, sign: float) -> None:
    for g in range(len(total)):
        total[g] += sign * first[g] * second[g]


@simd.summing
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for g in range(len(first)):
        total += first[g] * second[g]
    return total
