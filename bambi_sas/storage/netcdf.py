"""Arrays as netCDF-4 groups, by way of h5py: xarray takes thirty times as long to do either."""

from typing import Any

import h5py
import numpy as np

from bambi_sas.posterior.arrays import Arrays, Variable

_TEXT = "UOT"


def write(group: h5py.Group, arrays: Arrays) -> dict[str, Any]:
    """Write some arrays, and return the manifest that `read` needs."""
    sizes, manifest = arrays.sizes, {}
    for dim in sizes:
        _create(group, dim, arrays.labels(dim)).make_scale(dim)
    for name, (dims, values, attrs) in (arrays.variables | arrays.coords).items():
        if name not in sizes:
            array = _create(group, name, values)
            for axis, dim in enumerate(dims):
                array.dims[axis].attach_scale(group[dim])
        dtype = "U" if values.dtype.kind in _TEXT else values.dtype.str
        manifest[name] = dims, dtype, attrs, name in arrays.coords
    return {"variables": manifest, "attrs": arrays.attrs}


def _create(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind in _TEXT:
        return group.create_dataset(
            name, data=values.astype(str).astype(object), dtype=h5py.string_dtype()
        )
    # netCDF has neither booleans nor times.
    stored = {"b": "i1", "m": "i8", "M": "i8"}.get(values.dtype.kind, values.dtype)
    return group.create_dataset(name, data=values.view(stored))


def read(group: h5py.Group, manifest: dict[str, Any], most_bytes: int) -> Arrays:
    """Undo `write`, which makes no array larger than its file of ``most_bytes``."""
    arrays = Arrays({}, {}, manifest["attrs"])
    for name, (dims, dtype, attrs, is_coordinate) in manifest["variables"].items():
        if (array := group[name]).nbytes > most_bytes:
            raise OSError("an array is larger than its file")
        values = np.asarray((array.asstr() if dtype == "U" else array)[()])
        part = arrays.coords if is_coordinate else arrays.variables
        part[name] = Variable(tuple(dims), values.astype(dtype, copy=False), attrs)
    return arrays
