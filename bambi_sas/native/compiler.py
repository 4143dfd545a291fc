"""Compile numba functions at most once on a machine.

No data enter the code, so one copy serves every model. It is kept in PyTensor's cache directory.
"""

import functools
import hashlib
import pickle
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor
from llvmlite import binding
from numba import types
from pytensor.link.numba.cache import NUMBA_CACHE_PATH, compile_numba_function_src

from bambi_sas.native import simd

DOUBLES, INTEGERS = types.CPointer(types.double), types.CPointer(types.int64)
# In a signature: a matrix that is only read, so that a broadcast view needs no copy.
READ = "Array(f8, 2, 'C', True)"
_MOST_DIMS = 3
_lock = threading.RLock()
_loaded: dict[Any, Any] = {}


@functools.cache
def build_id() -> str:
    """Return a hash of this package's source, its compilers' versions and the processor."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    compiled = [text for text in sources if b"simd" in text or b"pytensor" in text]
    libraries = ("pymc", "pytensor", "numba", "llvmlite", "numpy", "scipy")
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    context = repr(([version(name) for name in libraries], processor))
    return hashlib.sha256(b"".join(compiled) + context.encode()).hexdigest()


def _compile(jit: Any, lines: list[str], key: str | None, names: dict[str, Any]) -> Any:
    """Compile the function ``entry`` that ``lines`` define. Without a ``key`` it is not kept."""
    source = "\n    ".join(lines)
    scope = {"__name__": __name__, "np": np, "carray": numba.carray, "at": simd.at, **names}
    if key is not None:
        context = (key, source, build_id(), pytensor.config.numba__fastmath)
        key = "bambi_sas_" + hashlib.sha256(repr(context).encode()).hexdigest()
    function = compile_numba_function_src(source, "entry", scope, cache_key=key)
    jit = jit(cache=key is not None and pytensor.config.numba__cache, error_model="numpy")
    with _lock:
        try:
            return jit(function)
        except (pickle.UnpicklingError, EOFError):
            _forget_truncated_files()
            return jit(function)


def _forget_truncated_files() -> None:
    """Delete the cache's files that a full disk or a killed process cut short."""
    for path in NUMBA_CACHE_PATH.glob("*.nb[ci]"):
        if not path.read_bytes().endswith(pickle.STOP) or path.suffix == ".nbi":
            path.unlink(missing_ok=True)


def c_function(signature: Any, lines: list[str], key: str | None, **names: Any) -> Any:
    """Return the C function ``entry`` that ``lines`` define, in terms of ``names``."""
    with _lock:
        if key is None or key not in _loaded:
            function = _compile(functools.partial(numba.cfunc, signature), lines, key, names)
            if key is None:
                return function
            _loaded[key] = function
        return _loaded[key]


def is_loaded(key: str) -> bool:
    """Say whether this process already has a C function."""
    return key in _loaded


def callable_from_python(signature: str) -> Callable[[Any], Callable[..., Any]]:
    """Compile a numba function when it is first called, to run without the interpreter's lock."""

    def decorate(function: Any) -> Callable[..., Any]:
        @functools.cache
        def compiled() -> Any:
            arguments = ", ".join(f"a{i}" for i in range(function.__code__.co_argcount))
            lines = [f"def entry({arguments}):", f"return function({arguments})"]
            jit = functools.partial(numba.njit, signature, nogil=True, no_cfunc_wrapper=True)
            key = f"{function.__module__}.{function.__name__}"
            return _compile(jit, lines, key, {"function": function})

        return functools.wraps(function.py_func)(lambda *arguments: compiled()(*arguments))

    return decorate


class Table:
    """Named tuples of arrays, as the table of addresses and shapes that a C function reads."""

    def __init__(self, *records: Any) -> None:
        self._records = records
        # The table holds only addresses, so this keeps the arrays alive.
        self._arrays = [np.ascontiguousarray(array) for record in records for array in record]
        self.array = np.array(
            [(a.ctypes.data, *a.shape, *[0] * (_MOST_DIMS - a.ndim)) for a in self._arrays],
            np.int64,
        )
        self.address = self.array.ctypes.data
        self.nbytes = sum(array.nbytes for array in self._arrays)

    def reader(self) -> tuple[str, dict[str, Any]]:
        """Return source that rebuilds the records from a pointer ``table``, and their types."""
        arrays = iter(enumerate(self._arrays))

        def view(position: int, array: np.ndarray) -> str:
            row = position * (1 + _MOST_DIMS)
            shape = "".join(f"table[{row + 1 + axis}], " for axis in range(array.ndim))
            return f"carray(at(table[{row}]), ({shape}), np.{array.dtype})"

        source = ", ".join(
            f"{type(record).__name__}({', '.join(view(*next(arrays)) for _ in record)})"
            for record in self._records
        )
        return source, {type(record).__name__: type(record) for record in self._records}
