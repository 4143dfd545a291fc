"""Machine code on disk: a file for each compiled function, which starts with its own checksum.

numba's own cache would load damaged code, and notices changes only in a function's own file. This
one stands in for it, by numba's private interface; ``tests/test_contracts.py`` holds numba to that.
"""

import contextlib
import functools
import hashlib
import itertools
import pickle
import secrets
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
import scipy
from llvmlite import binding
from numba.core import serialize
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

# Compiled code and its constants come from these layers.
COMPILED_LAYERS = (
    "native",
    "distribution",
    "formula",
    "response",
    "design",
    "posterior",
    "graphs",
    "engine",
)
_CHECKSUM_BYTES = 32


@functools.cache
def build_id() -> str:
    """Return a hash of all that machine code depends on: source, compilers and the processor."""
    package = Path(__file__).parents[1]
    paths = sorted(path for layer in COMPILED_LAYERS for path in (package / layer).glob("*.py"))
    versions = [library.__version__ for library in (numba, llvmlite, np, scipy)]
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    config = numba.config
    settings = config.CPU_NAME, config.CPU_FEATURES, config.BOUNDSCHECK, config.PYVERSION
    context = repr((versions, processor, settings)).encode()
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths)) + context).hexdigest()


def folder() -> Path:
    """Return where this build's files are kept."""
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir()
    return Path(root) / "bambi-sas" / build_id()[:16]


class CheckedCache(NullCache):
    """The file of one function with one signature, which ``key`` names."""

    def __init__(self, key: str) -> None:
        self.path = folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

    def load_overload(self, _signature: Any, context: Any) -> Any:
        """Return the compiled function; or None, to have it compiled, unless its file is whole."""
        with contextlib.suppress(OSError):
            content = self.path.read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(code).digest() == checksum:
                # Only the allocator is needed: the rest of numba takes a third of a second to load.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(code))
        # Symbols are numbered from 1 in each process, and so would clash with those of other files.
        if isinstance(FunctionIdentity._unique_ids, itertools.count):
            FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))
        return None

    def save_overload(self, _signature: Any, compiled: Any) -> None:
        """Keep a compiled function, if the disk allows and it holds no address of this process."""
        if compiled.library.has_dynamic_globals:
            return
        code = serialize.dumps(compiled._reduce())
        # A write that is cut short, or races with another, fails its checksum.
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.write_bytes(hashlib.sha256(code).digest() + code)
