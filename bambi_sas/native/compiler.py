"""Compile numba functions at most once on a machine.

No data enter the code, so one copy serves every model.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import sigutils
from numba.core.ccallback import CFunc

from bambi_sas.native import simd
from bambi_sas.native.cache import CheckedCache

# In a signature: a matrix that is only read, so that a broadcast view needs no copy.
READ = "Array(f8, 2, 'C', True)"
_lock = threading.RLock()
_loaded: dict[Any, Any] = {}


def defined(lines: list[str], **names: Any) -> Any:
    """Return the Python function ``entry`` that ``lines`` define."""
    scope = {"__name__": __name__, "np": np, "carray": numba.carray, "at": simd.at, **names}
    exec("\n    ".join(lines), scope)
    return scope["entry"]


def c_function(signature: Any, lines: list[str], key: str | None, **names: Any) -> Any:
    """Return the C function ``entry`` that ``lines`` define, in terms of ``names``.

    It is cached under ``key``, unless that is None.
    """
    with _lock:
        if (whole := repr((key, lines))) in _loaded:
            return _loaded[whole]
        parts, options = sigutils.normalize_signature(signature), {"error_model": "numpy"}
        function: Any = CFunc(defined(lines, **names), parts, {}, options)
        if key is not None:
            function._cache = CheckedCache(whole)
        function.compile()
        return function if key is None else _loaded.setdefault(whole, function)


def callable_from_python(signature: str) -> Callable[[Any], Callable[..., Any]]:
    """Compile a numba function when it is first called, to run without the interpreter's lock."""

    def decorate(function: Any) -> Callable[..., Any]:
        @functools.cache
        def compiled() -> Any:
            arguments = ", ".join(f"a{i}" for i in range(function.__code__.co_argcount))
            lines = [f"def entry({arguments}):", f"return function({arguments})"]
            jit = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
            entry = jit(defined(lines, function=function))
            entry._cache = CheckedCache(f"{function.__module__}.{function.__name__}")
            entry.compile(signature)
            entry.disable_compile()
            return entry

        return functools.wraps(function.py_func)(lambda *arguments: compiled()(*arguments))

    return decorate
