"""Arrays of draws by row that are computed only if someone reads them."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

_DIMS = ("chain", "draw", "__obs__")


class _OnDemand(BackendArray):
    def __init__(self, compute: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chain, draw, rows = key
        if isinstance(rows, slice):
            return self.compute(rows)[chain, draw]
        return self.compute(slice(rows, rows + 1))[chain, draw, 0]

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        return indexing.NumpyIndexingAdapter, (self.compute(slice(None)),)


def on_demand(compute: Callable[[slice], np.ndarray], coords: Any) -> xr.DataArray:
    """Wrap a function from a slice of rows to their values, as chain by draw by row."""
    array = _OnDemand(compute, tuple(len(coords[dim]) for dim in _DIMS))
    lazy = indexing.MemoryCachedArray(indexing.LazilyIndexedArray(array))
    return xr.DataArray(xr.Variable(_DIMS, lazy), coords)
