"""Linear algebra on many small matrices at once: arrays of groups by rows by columns by draws."""

import numpy as np


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Return the lower triangular roots, which are barely positive where a matrix is singular."""
    root = np.zeros_like(matrices)
    for i in range(matrices.shape[1]):
        for j in range(i + 1):
            rest = matrices[:, i, j] - np.einsum("gns,gns->gs", root[:, i, :j], root[:, j, :j])
            least = 1e-14 * np.abs(matrices[:, i, i]) + 1e-300
            root[:, i, j] = rest / root[:, j, j] if j < i else np.sqrt(np.maximum(rest, least))
    return root


def inverse(roots: np.ndarray) -> np.ndarray:
    """Return the inverses of lower triangular matrices."""
    found = np.zeros_like(roots)
    for i in range(roots.shape[1]):
        found[:, i, i] = 1 / roots[:, i, i]
        for j in range(i):
            found[:, i, j] = (
                -np.einsum("gns,gns->gs", roots[:, i, j:i], found[:, j:i, j]) * found[:, i, i]
            )
    return found


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return each matrix times its vector."""
    return np.einsum("gijs,gjs->gis", matrices, vectors)


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each product of two matrices."""
    return np.einsum("gijs,gjks->giks", first, second)


def transposed(matrices: np.ndarray) -> np.ndarray:
    """Return the transposes."""
    return matrices.swapaxes(1, 2)


def squares(vectors: np.ndarray) -> np.ndarray:
    """Return each vector's squared length."""
    return np.einsum("gis,gis->gs", vectors, vectors)
