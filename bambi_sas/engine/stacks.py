"""Linear algebra on a stack of small matrices, one for each group, in compiled code.

The last axis of each array runs over the groups, so that every step vectorises. Matrices have shape
(k, k, groups) and vectors (k, groups), where ``k`` is the number of effects that each group has.
"""

import math

import numpy as np

from bambi_sas.native import simd


@simd.strict
def factorised(information: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return ``H L``, ``M`` and its inverse, where ``M M' = I + L' H L``, given ``H`` and ``L``."""
    k, groups = information.shape[1:]
    work = np.zeros((3, k, k, groups))
    pulled, m, inverse = work[0], work[1], work[2]
    for i in range(k):
        add_by_root(pulled[i], root, information[i], True)
    for i in range(k):
        for g in range(groups):
            m[i, i, g] = 1.0
        for j in range(i + 1):
            for n in range(i, k):
                add_scaled(m[i, j], pulled[n, j], root[n, i])
    cholesky(m, inverse)
    return pulled, m, inverse


@simd.strict
def cholesky(m: np.ndarray, inverse: np.ndarray) -> None:
    """Turn the lower triangles into their Cholesky factors, and add their inverses to zeros."""
    k, groups = m.shape[1:]
    for i in range(k):
        for j in range(i + 1):
            for n in range(j):
                add_product(m[i, j], m[i, n], m[j, n], -1.0)
            for g in range(groups):
                m[i, j, g] = m[i, j, g] / m[j, j, g] if j < i else math.sqrt(m[i, i, g])
        for g in range(groups):
            inverse[i, i, g] = 1.0 / m[i, i, g]
        for j in range(i):
            for n in range(j, i):
                add_product(inverse[i, j], m[i, n], inverse[n, j], -1.0)
            for g in range(groups):
                inverse[i, j, g] *= inverse[i, i, g]


@simd.strict
def add_solved(total: np.ndarray, inverse: np.ndarray, vectors: np.ndarray) -> None:
    """Add ``(M M')^-1`` times each group's vector, given the ``inverse`` of ``M``."""
    half = np.zeros(vectors.shape)
    add_by_each(half, inverse, vectors, False)
    add_by_each(total, inverse, half, True)


@simd.strict
def add_by_root(total: np.ndarray, root: np.ndarray, vectors: np.ndarray, transposed: bool) -> None:
    """Add one lower triangle, or its transpose, times each group's vector."""
    for i in range(len(root)):
        for j in range(i + 1):
            to, source = (j, i) if transposed else (i, j)
            add_scaled(total[to], vectors[source], root[i, j])


@simd.strict
def add_by_each(
    total: np.ndarray, lower: np.ndarray, vectors: np.ndarray, transposed: bool
) -> None:
    """Add each group's lower triangle, or its transpose, times its vector."""
    for i in range(len(lower)):
        for j in range(i + 1):
            to, source = (j, i) if transposed else (i, j)
            add_product(total[to], lower[i, j], vectors[source], 1.0)


@simd.strict
def add_scaled(total: np.ndarray, values: np.ndarray, factor: float) -> None:
    """Add a multiple of one number for each group."""
    for g in range(len(total)):
        total[g] += factor * values[g]


@simd.strict
def add_product(total: np.ndarray, first: np.ndarray, second: np.ndarray, sign: float) -> None:
    """Add or subtract a product for each group."""
    for g in range(len(total)):
        total[g] += sign * first[g] * second[g]
