"""C functions bound to their data, and PyTensor graphs as parts of them."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor
from pytensor.compile.mode import get_mode
from pytensor.link.numba.dispatch import numba_funcify

from bambi_sas import _threads
from bambi_sas.native import compiler, lanes

_CALL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
# Draws that share one read of the data. Fixed, so that results don't depend on the cores.
_BATCH = 32
_LEAST_SHARED_BYTES = 3e7


class Function:
    """A numba function of three integers and some records, as a C function and its table.

    A log-likelihood takes a request, which is twice the number of draws plus 1 for gradients, then
    the addresses of the draws' coefficients and of the output: for each, a value and any gradient.
    """

    def __init__(
        self, function: Any, *records: Any, compiled: Any = None, callees: Any = ()
    ) -> None:
        self.table = compiler.Table(*records) if records else None
        if self.table is not None:
            reader, names = self.table.reader()
            lines = [
                "def entry(a, b, c, address):",
                "table = carray(at(address), 2**20, np.int64)",
                f"function(a, b, c, {reader})",
            ]
            key = lanes.name_of(function)
            compiled = compiler.c_function(lanes.SIGNATURE, lines, key, function=function, **names)
        # Tables hold only the addresses of code, so this keeps it alive.
        self._compiled = compiled, callees
        self.addresses = (compiled.address, self.table.address if self.table else 0)
        self._call = _CALL(compiled.address)

    def call(self, first: int, second: int, third: int) -> None:
        """Call it with its three integers."""
        self._call(first, second, third, self.addresses[1])

    def __call__(self, points: np.ndarray, gradients: bool = False, cores: int = 1) -> np.ndarray:
        """Return, for each row of coefficients, a log-likelihood and any gradient."""
        points = np.ascontiguousarray(points)
        out = np.empty((len(points), 1 + points.shape[1] * gradients))

        def serve(start: int) -> None:
            _threads.check_stop()
            own = points[start : start + _BATCH]
            self.call(2 * len(own) + gradients, own.ctypes.data, out[start:].ctypes.data)

        # Starting threads takes as long as a small batch does.
        is_long = self.table is not None and self.table.nbytes * len(points) > _LEAST_SHARED_BYTES
        list(_threads.each(serve, range(0, len(points), _BATCH), cores if is_long else 1))
        return out


class LazyGraph:
    """Stands for a graph in a C function, and is built only if numba looks at it."""

    def __init__(self, build: Callable[[], tuple[Sequence[Any], Sequence[Any]]]) -> None:
        self.build = build

    @functools.cached_property
    def _numba_type_(self) -> Any:
        mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
        function = pytensor.function(*self.build(), mode=mode, on_unused_input="ignore")
        # PyTensor's own entry point wraps this once more, and LLVM would optimise it all again.
        self.compiled = numba_funcify(function.maker.fgraph)
        return numba.typeof(self.compiled)
