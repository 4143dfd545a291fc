"""Sparse columns times the draws of their coefficients."""

import numpy as np

from bambi_sas.design.sparse import Sparse
from bambi_sas.native import compiler, lanes, simd
from bambi_sas.native.compiler import READ

# Terms with up to so many columns have their draws copied into one table.
_MOST_COPIED = 64
# So many columns are added in one pass over so many draws, which stay in the first cache.
_WIDTH, _DRAWS = 8, 512


@compiler.callable_from_python(f"void(f8[:, ::1], i8[:], f8[:, ::1], i8[:, ::1], {READ}, b1)")
@simd.summing
def _accumulate(
    out: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    index: np.ndarray,
    table: np.ndarray,
    adds: bool,
) -> None:
    """Put in ``out``, or add to it, some rows of sparse columns times a table."""
    for start in range(0, out.shape[1], _DRAWS):
        for row in range(len(rows)):
            total = out[row, start : start + _DRAWS]
            for j in range(0, values.shape[1], _WIDTH):
                v, at, keeps = values[rows[row], j:], index[rows[row], j:], adds or j > 0
                v0, v1, v2, v3, v4, v5, v6, v7 = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]
                a, b = table[at[0], start:], table[at[1], start:]
                c, d = table[at[2], start:], table[at[3], start:]
                e, f = table[at[4], start:], table[at[5], start:]
                g, h = table[at[6], start:], table[at[7], start:]
                for i in range(len(total)):
                    first = v0 * a[i] + v1 * b[i] + v2 * c[i] + v3 * d[i]
                    second = v4 * e[i] + v5 * f[i] + v6 * g[i] + v7 * h[i]
                    total[i] = first + second + total[i] if keeps else first + second


class Products:
    """The terms of one linear predictor, each as its columns and a table of draws."""

    def __init__(self, terms: list[tuple[Sparse, np.ndarray]], rows: int, draws: int) -> None:
        small = [term for term in terms if len(term[1]) <= _MOST_COPIED]
        small = small or [(Sparse.of(np.zeros(rows)), np.zeros((1, draws)))]
        joined = lanes.aligned((sum(len(table) for _, table in small), draws))
        np.concatenate([table for _, table in small], out=joined)
        self._draws, self._parts = draws, [(*_padded([x for x, _ in small]), joined)]
        for columns, table in terms:
            if len(table) > _MOST_COPIED:
                self._parts.append((*_padded([columns]), np.ascontiguousarray(table, float)))

    @property
    def keys(self) -> np.ndarray:
        """A number for each row, which sorts them by the splines and levels that they use."""
        index = self._parts[0][1]
        return index @ (1 / _MOST_COPIED) ** np.arange(index.shape[1])

    def total(self, rows: np.ndarray) -> np.ndarray:
        """Return the sum of the terms, as some rows by draws."""
        out = lanes.aligned((len(rows), self._draws))
        for turn, part in enumerate(self._parts):
            _accumulate(out, rows, *part, turn > 0)
        return out


def _padded(terms: list[Sparse]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and index of several terms side by side, filled up to whole passes."""
    shape = len(terms[0]), -(-sum(x.values.shape[1] for x in terms) // _WIDTH) * _WIDTH
    values, index, at, start = np.zeros(shape), np.zeros(shape, np.int64), 0, 0
    for columns in terms:
        own = slice(at, at := at + columns.values.shape[1])
        values[:, own], index[:, own] = columns.values, columns.index + start
        start += columns.size
    return values, index
