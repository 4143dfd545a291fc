"""The packed form of correlated group effects."""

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

    With covariance ``L L'``, information ``H`` and a likelihood of slope ``h`` at zero, a group's
    effects are ``L w``, where ``w = M'^-1 (z + M^-1 L' h)`` and ``M M' = I + L' H L``.
    So ``z`` is near a standard normal however much the data say.
    Each step runs over all the groups at once, so that it vectorises.
    """
    position = numba.carray(simd.at(positions), 2**30, np.float64)
    out = numba.carray(simd.at(outputs), 2**30, np.float64)
    values, followed = position[is_backward:] if is_backward else out, joints.followed
    for block in range(len(joints.blocks)):
        k, groups, pair = joints.blocks[block, 0], joints.blocks[block, 1], joints.blocks[block, 2]
        columns = joints.columns[joints.blocks[block, 3] :]
        means = joints.means[joints.blocks[block, 3] :]
        address = simd.address(joints.information) + 8 * joints.blocks[block, 4]
        information = numba.carray(simd.at(address), (k + 1 + len(followed), k, groups), np.float64)
        root, rests = np.zeros((k, k)), np.zeros((k, k))
        for i in range(k):
            rest = math.exp(position[columns[i, 0]])
            for j in range(i + 1):
                r = math.tanh(position[pair + i * (i - 1) // 2 + j]) if j < i else 1.0
                root[i, j], rests[i, j] = rest * r, rest
                rest *= math.sqrt(1.0 - r * r)
        work = np.zeros((3 * k + 8, k, groups))
        pulled, m, inverse = work[:k], work[k : 2 * k], work[2 * k : 3 * k]
        w, by_w, by_z = work[3 * k], work[3 * k + 1], work[3 * k + 2]
        h, slope, whitened, centre, by_centre = work[-5], work[-4], work[-3], work[-2], work[-1]
        for i in range(k):
            _scaled(h[i], information[k, i], 1.0)
            for j in range(len(followed)):
                _scaled(h[i], information[k + 1 + j, i], -values[followed[j]])
        for i in range(k):
            for j in range(k):
                for n in range(j, k):
                    _scaled(pulled[i, j], information[i, n], root[n, j])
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
            for n in range(i, k):
                _scaled(slope[i], h[n], root[n, i])
            for j in range(i + 1):
                _multiplied(whitened[i], inverse[i, j], slope[j], 1.0)
            for g in range(groups):
                by_z[0, g] = whitened[i, g] + position[np.uint64(columns[i, 1] + g * columns[i, 2])]
            for j in range(i + 1):
                _multiplied(centre[j], inverse[i, j], whitened[i], 1.0)
                _multiplied(w[j], inverse[i, j], by_z[0], 1.0)
        if not is_backward:
            for i in range(k):
                for j in range(i + 1):
                    _scaled(by_w[i], w[j], root[i, j])
                for g in range(groups):
                    out[np.uint64(columns[i, 1] + g * columns[i, 2])] = means[i] + by_w[i, g]
            continue

        by_root, total = np.zeros((k, k)), 0.0
        for i in range(k):
            for g in range(groups):
                total -= 0.5 * w[i, g] * w[i, g] + simd.log(m[i, i, g], m[i, i, g] - 1.0)
            for g in range(groups):
                by_z[i, g] = out[np.uint64(columns[i, 1] + g * columns[i, 2])]
            _scaled(by_w[i], w[i], -1.0)
            for j in range(i + 1):
                _scaled(by_w[j], by_z[i], root[i, j])
                by_root[i, j] = _dot(by_z[i], w[j])
        out[is_backward] += total
        # Back through the Cholesky factor: by_m = M' times the gradient in M, made symmetric.
        by_m, carried = np.zeros((k, k, groups)), np.zeros((2 * k, k, groups))
        for i in range(k):
            for g in range(groups):
                by_z[i, g] = 0.0
            for j in range(i + 1):
                _multiplied(by_z[i], inverse[i, j], by_w[j], 1.0)
            for j in range(i + 1):
                _multiplied(by_centre[j], inverse[i, j], by_z[i], 1.0)
                for g in range(groups):
                    z = position[np.uint64(columns[i, 1] + g * columns[i, 2])]
                    by_m[i, j, g] = by_m[j, i, g] = -z * by_z[j, g] - (i == j)
        for i in range(k):
            for g in range(groups):
                out[np.uint64(columns[i, 1] + g * columns[i, 2])] = by_z[i, g]
            for j in range(k):
                for n in range(j + 1):
                    _multiplied(carried[i, j], pulled[i, n], inverse[j, n], 1.0)
            for j in range(k):
                for n in range(k):
                    _multiplied(carried[k + i, j], carried[i, n], by_m[n, j], 1.0)
            # And through the centre, which is (M M')^-1 L' h.
            for g in range(groups):
                whitened[i, g] = slope[i, g] = 0.0
            for j in range(k):
                _multiplied(h[i], pulled[i, j], centre[j], -1.0)
                _multiplied(whitened[i], pulled[i, j], by_centre[j], 1.0)
            for j in range(i + 1):
                _scaled(slope[i], by_centre[j], root[i, j])
            for j in range(len(followed)):
                out[followed[j]] -= _dot(slope[i], information[k + 1 + j, i])
            later = 0.0
            for j in range(i, -1, -1):
                by_root[i, j] += _dot(h[i], by_centre[j]) - _dot(whitened[i], centre[j])
                for n in range(j, k):
                    by_root[i, j] += _dot(carried[k + i, n], inverse[n, j])
                if j < i:
                    r = root[i, j] / rests[i, j] if rests[i, j] else 0.0
                    change = by_root[i, j] * rests[i, j] * (1.0 - r * r) - later * r
                    out[pair + i * (i - 1) // 2 + j] += change
                later += by_root[i, j] * root[i, j]
            out[columns[i, 0]] += later / rests[i, 0]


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
