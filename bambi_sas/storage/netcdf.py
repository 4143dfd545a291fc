"""Arrays as netCDF-4 groups, by way of h5py: xarray takes thirty times as long to do either.

The manifest says where each array of numbers lies in the file, and holds those of text, so they can
be read back with no HDF5 at all. In format 2 it did not.
"""

import math
from typing import Any

import h5py
import numpy as np

from bambi_sas.posterior.arrays import Arrays, Variable

_TEXT = "UOT"


def write(group: h5py.Group, arrays: Arrays) -> dict[str, Any]:
    """Write some arrays, and return the manifest that `read` needs."""
    sizes, manifest = arrays.sizes, {}
    stored = {dim: _create(group, dim, arrays.labels(dim)) for dim in sizes}
    for dim, scale in stored.items():
        scale.make_scale(dim)
    for name, (dims, values, attrs) in (arrays.variables | arrays.coords).items():
        if name not in sizes:
            stored[name] = _create(group, name, values)
            for axis, dim in enumerate(dims):
                stored[name].dims[axis].attach_scale(stored[dim])
        dtype = "U" if values.dtype.kind in _TEXT else values.dtype.str
        place = values.astype(str).tolist() if dtype == "U" else stored[name].id.get_offset() or 0
        manifest[name] = dims, dtype, attrs, name in arrays.coords, values.shape, place
    return {"variables": manifest, "attrs": arrays.attrs}


def _create(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind in _TEXT:
        return group.create_dataset(
            name, data=values.astype(str).astype(object), dtype=h5py.string_dtype()
        )
    # netCDF has neither booleans nor times.
    stored = {"b": "i1", "m": "i8", "M": "i8"}.get(values.dtype.kind, values.dtype)
    return group.create_dataset(name, data=values.view(stored))


def read(file: h5py.File, path: str, manifest: dict[str, Any], content: bytes) -> Arrays:
    """Undo `write`, given the open file and all its bytes."""
    arrays = Arrays({}, {}, manifest["attrs"])
    for name, (dims, dtype, attrs, is_coordinate, *layout) in manifest["variables"].items():
        if layout and dtype == "U":
            values = np.array(layout[1], str).reshape(layout[0])
        elif layout:
            shape, offset = layout
            values = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape).copy()
        elif (array := file[path][name]).nbytes <= len(content):
            values = np.asarray((array.asstr() if dtype == "U" else array)[()]).astype(dtype)
        else:
            raise OSError("an array is larger than its file")
        part = arrays.coords if is_coordinate else arrays.variables
        part[name] = Variable(tuple(dims), values, attrs)
    return arrays
