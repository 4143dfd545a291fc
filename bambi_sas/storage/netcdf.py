"""Datasets as netCDF-4 groups, by way of h5py: xarray takes thirty times as long to do either."""

from typing import Any

import h5py
import numpy as np
import xarray as xr

_TEXT = "UOT"


def write(group: h5py.Group, dataset: xr.Dataset) -> dict[str, Any]:
    """Write a dataset, and return the manifest that `read` needs."""
    for dim, size in dataset.sizes.items():
        labels = dataset[dim].to_numpy() if dim in dataset.variables else np.arange(size)
        _create(group, str(dim), labels).make_scale(str(dim))
    manifest = {}
    for name, variable in dataset.variables.items():
        if name not in dataset.sizes:
            array = _create(group, str(name), variable.to_numpy())
            for axis, dim in enumerate(variable.dims):
                array.dims[axis].attach_scale(group[str(dim)])
        dtype = "U" if variable.dtype.kind in _TEXT else variable.dtype.str
        manifest[name] = variable.dims, dtype, variable.attrs, name in dataset.coords
    return {"variables": manifest, "attrs": dataset.attrs}


def _create(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind in _TEXT:
        return group.create_dataset(
            name, data=values.astype(str).astype(object), dtype=h5py.string_dtype()
        )
    # netCDF has neither booleans nor times.
    stored = {"b": "i1", "m": "i8", "M": "i8"}.get(values.dtype.kind, values.dtype)
    return group.create_dataset(name, data=values.view(stored))


def read(group: h5py.Group, manifest: dict[str, Any], most_bytes: int) -> xr.Dataset:
    """Undo `write`, which makes no array larger than its file of ``most_bytes``."""
    variables, coords = {}, {}
    for name, (dims, dtype, attrs, is_coordinate) in manifest["variables"].items():
        if (array := group[name]).nbytes > most_bytes:
            raise OSError("an array is larger than its file")
        array = array.asstr() if dtype == "U" else array
        variable = xr.Variable(dims, np.asarray(array[()]).astype(dtype, copy=False), attrs)
        if is_coordinate:
            coords[name] = variable
        else:
            variables[name] = variable
    return xr.Dataset(variables, coords, manifest["attrs"])
