"""The covariance of many outcomes' z-scores, as a few shrunken principal components and a diagonal.

With every component, this is the linear shrinkage of Ledoit and Wolf (2004). Scores are arrays of
shape (rows, outcomes), with NaN where one is missing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

MOST_COMPONENTS = 32
# Subspace iteration (Halko, Martinsson and Tropp 2011) needs a few spare directions and passes.
_SPARE_DIRECTIONS, _PASSES = 8, 3
# Gaps are filled from the components so many times, which does not have to converge.
_REFILLS, _REFILL_SHRINKAGE = 2, 0.3
# No row or group counts for more than a row at this quantile of the sums of squares.
_LONGEST_ROW = 0.75
# Rows times outcomes times components at a time: 32 MB.
_MOST_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class Factors:
    """The covariance ``loadings @ loadings.T + diag(uniqueness)``.

    Attributes
    ----------
    loadings : ndarray, shape (outcomes, components)
    uniqueness : ndarray, shape (outcomes,)
    """

    loadings: np.ndarray
    uniqueness: np.ndarray

    @classmethod
    def shrunk(cls, loadings: np.ndarray, shrinkage: float) -> "Factors":
        """Return the correlation matrix of some components, moved a share of the way to none."""
        loadings = np.sqrt(1 - shrinkage) * loadings
        return cls(loadings, 1 - np.sum(loadings**2, axis=1))

    def solved(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's squared Mahalanobis distance, log determinant and factor scores.

        Each is of the outcomes that the row has. By Woodbury's identity a row takes one small
        solve, whatever its pattern of gaps.
        """
        parts, step = [], max(_MOST_VALUES // max(self.loadings.size, z.shape[1]), 1)
        for start in range(0, len(z), step):
            is_present = ~np.isnan(own := z[start : start + step])
            own, precision = np.where(is_present, own, 0.0), is_present / self.uniqueness
            # Complete rows all have the same matrix.
            patterns = precision[:1] if is_present.all() else precision
            inner = (patterns[:, None] * self.loadings.T) @ self.loadings
            inner += np.eye(self.loadings.shape[1])
            pulls = (own * precision) @ self.loadings
            scores = np.linalg.solve(inner, pulls[..., None])[..., 0]
            distance = np.sum(own**2 * precision, axis=1) - np.sum(pulls * scores, axis=1)
            log_det = is_present @ np.log(self.uniqueness) + np.linalg.slogdet(inner)[1]
            parts.append((distance, log_det, scores))
        distance, log_det, scores = map(np.concatenate, zip(*parts, strict=True))
        return distance, log_det, scores


def components(z: np.ndarray, groupings: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading components' loadings, and the largest share that anyone has in them.

    Each component is a weighted sum of the rows. Entry ``k`` of the shares is the most that one
    row, or one group's mean, makes up of any combination of the first ``k + 1``: its leverage.
    ``groupings`` has each row's group, under each factor.
    """
    is_missing = np.isnan(z)
    filled = np.where(is_missing, 0.0, z)
    sums = [_scaled_sums(codes) for codes in (*groupings, np.arange(len(z)))]
    weights, loadings = _leading(_bounded(filled, sums))
    for _ in range(_REFILLS if is_missing.any() else 0):
        model = Factors.shrunk(loadings, _REFILL_SHRINKAGE)
        filled = np.where(is_missing, model.solved(z)[2] @ model.loadings.T, z)
        weights, loadings = _leading(_bounded(filled, sums))
    shares = [np.cumsum((each @ weights) ** 2, axis=1).max(axis=0) for each in sums]
    return loadings, np.max(shares, axis=0)


def _scaled_sums(codes: np.ndarray) -> sparse.csr_array:
    """Return the orthonormal rows that give each group's sum over the root of its size."""
    return sparse.csr_array((np.bincount(codes)[codes] ** -0.5, (codes, np.arange(len(codes)))))


def _bounded(z: np.ndarray, sums: list[sparse.csr_array]) -> np.ndarray:
    """Shorten the groups' means and the rows that stand out, lest one be a component by itself."""
    limit = np.quantile(np.linalg.norm(z, axis=1), _LONGEST_ROW)
    for each in sums:
        totals = each @ z
        lengths = np.linalg.norm(totals, axis=1, keepdims=True)
        z = z - each.T @ (totals * (1 - np.minimum(lengths, limit) / (lengths + 1e-300)))
    return z


def _leading(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' orthonormal weights in the correlation's components, and their loadings."""
    z = z / np.maximum(np.linalg.norm(z, axis=0), 1e-9)
    basis = np.random.default_rng(0).normal(size=(len(z), MOST_COMPONENTS + _SPARE_DIRECTIONS))
    for _ in range(_PASSES):
        basis = np.linalg.qr(z @ (z.T @ basis))[0]
    rotation = np.linalg.svd(basis.T @ z, full_matrices=False)[0]
    weights = basis @ rotation[:, :MOST_COMPONENTS]
    return weights, z.T @ weights
