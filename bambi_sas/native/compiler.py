"""Compile numba functions at most once on a machine.

No data enter the code, so one copy serves every model.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import sigutils
from numba.core.ccallback import CFunc

from bambi_sas.native import simd
from bambi_sas.native.cache import CheckedCache

DOUBLES, INTEGERS = types.CPointer(types.double), types.CPointer(types.int64)
# In a signature: a matrix that is only read, so that a broadcast view needs no copy.
READ = "Array(f8, 2, 'C', True)"
_MOST_DIMS = 3
_lock = threading.RLock()
_loaded: dict[Any, Any] = {}


def _defined(lines: list[str], names: dict[str, Any]) -> Any:
    """Return the Python function ``entry`` that ``lines`` define."""
    scope = {"__name__": __name__, "np": np, "carray": numba.carray, "at": simd.at, **names}
    exec("\n    ".join(lines), scope)
    return scope["entry"]


def c_function(signature: Any, lines: list[str], key: str | None, **names: Any) -> Any:
    """Return the C function ``entry`` that ``lines`` define, in terms of ``names``."""
    with _lock:
        if key is None or key not in _loaded:
            parts, options = sigutils.normalize_signature(signature), {"error_model": "numpy"}
            function: Any = CFunc(_defined(lines, names), parts, {}, options)
            if key is not None:
                function._cache = CheckedCache(repr((key, lines)))
            function.compile()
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
            jit = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
            entry = jit(_defined(lines, {"function": function}))
            entry._cache = CheckedCache(f"{function.__module__}.{function.__name__}")
            entry.compile(signature)
            entry.disable_compile()
            return entry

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
