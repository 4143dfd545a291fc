"""Design columns with a few entries in each row, so that levels and knots cost no memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix of ``size`` columns, whose every row has as many ``values``, at its ``index``."""

    values: np.ndarray
    index: np.ndarray
    size: int

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Sparse":
        """Wrap a dense matrix, or a vector as one column."""
        values = np.asarray(matrix, dtype=float).reshape(len(matrix), -1)
        width = values.shape[1]
        return cls(values, np.broadcast_to(np.arange(width), values.shape), width)

    @classmethod
    def indicators(cls, codes: np.ndarray, size: int) -> "Sparse":
        """Return a column for each code."""
        return cls(np.ones((len(codes), 1)), codes[:, None], size)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Sparse":
        return Sparse(self.values[rows], self.index[rows], self.size)

    def times(self, other: "Sparse") -> "Sparse":
        """Return the product of each of its columns with each of another's, which vary fastest."""
        values = self.values[:, :, None] * other.values[:, None]
        index = self.index[:, :, None] * other.size + other.index[:, None]
        shape = (len(self), values.shape[1] * values.shape[2])
        return Sparse(values.reshape(shape), index.reshape(shape), self.size * other.size)

    def matrix(self) -> "scipy.sparse.csr_array":
        """Return it as SciPy's."""
        starts = np.arange(len(self) + 1) * self.values.shape[1]
        return scipy.sparse.csr_array(
            (self.values.ravel(), self.index.ravel(), starts), (len(self), self.size), copy=True
        )

    def dense(self) -> np.ndarray:
        """Return it as NumPy's."""
        places = self.index + self.size * np.arange(len(self))[:, None]
        sums = np.bincount(places.ravel(), self.values.ravel(), len(self) * self.size)
        return sums.reshape(len(self), self.size)

    def sums(self, weights: np.ndarray, power: int = 1) -> np.ndarray:
        """Return each column's weighted sum of a power of its values."""
        terms = self.values**power * weights[:, None]
        return np.bincount(self.index.ravel(), terms.ravel(), self.size)

    def products(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of products of its columns."""
        weighted = Sparse(self.values * weights[:, None], self.index, self.size)
        return (weighted.matrix().T @ self.matrix()).toarray()
