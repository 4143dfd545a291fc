"""Read an HDF5 file that has no checksum, as those of format 1 have not, in another process.

Damage can make the HDF5 library spin, crash or ask for all the memory there is. So this file runs
as a script, with the content as its input, and imports nothing of the package.
"""

import io
import pickle
import subprocess
import sys
from typing import Any

import h5py
import numpy as np

# Starting Python takes a second, and reading a whole file far less than this.
_SECONDS, _SECONDS_A_BYTE = 10, 1e-7


def read(content: bytes) -> dict[str, Any]:
    """Return a file's `_groups`, or raise `OSError`."""
    command, seconds = [sys.executable, "-P", __file__], _SECONDS + _SECONDS_A_BYTE * len(content)
    try:
        run = subprocess.run(
            command, input=content, capture_output=True, timeout=seconds, check=True
        )
    except subprocess.SubprocessError as error:
        raise OSError("HDF5 could not read it") from error
    return pickle.loads(run.stdout)


def _groups(group: h5py.Group, most_bytes: int) -> dict[str, Any]:
    """Return, by path, each group's arrays as dimensions, values and attributes; and its own."""
    arrays: dict[str, Any] = {}
    found = {group.name.lstrip("/"): (arrays, _attributes(group))}
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            found |= _groups(item, most_bytes)
            continue
        # Format 1 is not compressed, so no array is larger than its file, or only partly stored.
        if item.nbytes > most_bytes:
            raise OSError("an array is larger than its file")
        if b"not a netCDF variable" in bytes(item.attrs.get("NAME", b"")):
            continue
        if item.id.get_storage_size() < item.nbytes:
            raise OSError("an array is missing")
        is_scale = item.is_scale and item.ndim == 1
        dims = [name] if is_scale else [dim[0].name.rpartition("/")[2] for dim in item.dims]
        values = item.asstr()[()].astype(str) if item.dtype.kind == "O" else item[()]
        attrs = _attributes(item)
        is_boolean = attrs.pop("dtype", None) == "bool"
        arrays[name] = tuple(dims), values.astype(bool) if is_boolean else values, attrs
    return found


def _attributes(item: Any) -> dict[str, Any]:
    """Return the attributes that are not netCDF's own, with single values as plain ones."""
    found = {}
    for name in item.attrs:
        if not name.startswith("_") and not name.isupper():
            values = np.ravel(item.attrs[name]).tolist()
            value = values[0] if len(values) == 1 else values
            found[name] = value.decode() if isinstance(value, bytes) else value
    return found


if __name__ == "__main__":
    given = sys.stdin.buffer.read()
    if sys.platform == "linux":
        import resource

        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * resource.getpagesize()
        limit = mapped + 2**29 + 8 * len(given)
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (min(limit, soft % 2**64), hard))
    with h5py.File(io.BytesIO(given)) as opened:
        sys.stdout.buffer.write(pickle.dumps(_groups(opened, len(given))))
