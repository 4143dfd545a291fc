"""Compiled functions bound to their data, which can call each other whatever those data are.

A model is assembled at run time from a few such *routines*, each compiled once on a machine. They
meet through the C calling convention, so this is where arrays become addresses and back. Other
code sees only arrays of their true lengths, and opaque integer *handles*.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bambi_sas.native import compiler

# A signature has the number of dimensions of each array of doubles, and INTEGER for an integer.
type Signature = tuple[int, ...]
INTEGER, VECTOR, MATRIX = 0, 1, 2
# nutpie takes a positive code for a divergence, and carries on.
_NOT_FINITE = 4


@intrinsic
def call(_context: Any, handle: Any, *arguments: Any) -> Any:
    """Call a routine, by its handle, from compiled code. Arrays must be contiguous."""
    given = types.StarArgTuple.from_types(arguments)
    if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in given):
        return None

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word, words = ir.IntType(64), [values[0]]
        for kind, value in zip(given, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                words.append(builder.ptrtoint(array.data, word))
                words += cgutils.unpack_tuple(builder, array.shape)
            else:
                words.append(context.cast(builder, value, kind, types.int64))
        function = ir.FunctionType(ir.DoubleType(), [word] * len(words)).as_pointer()
        # A handle is the address of a table, whose first entry is the address of the code.
        code = builder.load(builder.inttoptr(values[0], word.as_pointer()))
        return builder.call(builder.inttoptr(code, function), words)

    return types.float64(types.int64, given), emit


@intrinsic
def _number(_context: Any, result: Any) -> Any:
    """Return a function's result, or 0 if it has none."""

    def emit(_target: Any, _builder: Any, _signature: Any, values: Any) -> Any:
        return ir.DoubleType()(0) if result == types.none else values[0]

    return types.float64(result), emit


class Routine:
    """A numba function with its last arguments bound. It returns a number, or nothing.

    Parameters
    ----------
    function : numba function
    signature : tuple of int
        Of the arguments that callers pass.
    *records : NamedTuple
        The rest. A field is an array, an integer, a routine or a list of them; compiled code sees
        routines as their handles.
    key : str, optional
        What its code is cached under, if not its name. An empty one means that it is not cached.

    Attributes
    ----------
    handle : int
    nbytes : int
        Of its arrays, which is a measure of its work.
    """

    def __init__(
        self, function: Any, signature: Signature, *records: Any, key: str | None = None
    ) -> None:
        # The table holds only addresses, so this keeps what lies at them alive.
        self._kept: list[Any] = [records]
        self.nbytes, entries = 0, [0]
        bound = [
            f"{type(record).__name__}({', '.join(self._entered(x, entries) for x in record)})"
            for record in records
        ]
        self._code = _compiled(function, signature, bound, key, records, len(entries))
        self.table = np.array([self._code.address, *entries[1:]], np.int64)
        self.handle = self.table.ctypes.data

    def _entered(self, value: Any, entries: list[int]) -> str:
        """Add a field to the table, and return the source that reads it back."""
        at = len(entries)
        if isinstance(value, list):
            value = np.array([routine.handle for routine in value], np.int64)
        if not isinstance(value, np.ndarray):
            entries.append(value.handle if isinstance(value, Routine) else int(value))
            return f"table[{at}]"
        self._kept.append(array := np.ascontiguousarray(value))
        self.nbytes += array.nbytes
        entries += [array.ctypes.data, *array.shape]
        return _view([f"table[{at + i}]" for i in range(1 + array.ndim)], array.dtype)

    def __call__(self, *arguments: np.ndarray | int) -> float:
        """Call it from Python, without the interpreter's lock."""
        words = [self.handle]
        for value in arguments:
            if not isinstance(value, np.ndarray):
                words.append(value)
            elif value.flags.c_contiguous and value.dtype == float:
                words += [value.ctypes.data, *value.shape]
            else:
                raise TypeError("A routine takes contiguous arrays of doubles.")
        return self._code.ctypes(*words)


def _view(words: Sequence[str], dtype: Any = "float64") -> str:
    return f"carray(at({words[0]}), ({', '.join(words[1:])},), np.{dtype})"


def _compiled(
    function: Any, signature: Signature, bound: list[str], key: str | None, records: Any, size: int
) -> Any:
    """Return the C function that turns words into arrays and records, and calls ``function``."""
    words = [[f"w{i}_{axis}" for axis in range(1 + ndim)] for i, ndim in enumerate(signature)]
    passed = [_view(own) if own[1:] else own[0] for own in words]
    names = [word for own in words for word in own]
    lines = [
        f"def entry(handle, {', '.join(names)}):",
        f"table = carray(at(handle), {size}, np.int64)",
        f"return number(function({', '.join(passed + bound)}))",
    ]
    key = f"{function.__module__}.{function.__name__}" if key is None else key
    kinds = {type(record).__name__: type(record) for record in records}
    c_signature = types.float64(*[types.int64] * (1 + len(names)))
    return compiler.c_function(
        c_signature, lines, key or None, function=function, number=_number, **kinds
    )


@functools.cache
def for_nutpie() -> tuple[Any, Any]:
    """Return the C functions that nutpie calls: for the log density, and to record a draw.

    The first takes the ``table`` of a routine from a position to its gradient and log density.
    """
    doubles, size = types.CPointer(types.double), types.uint64
    log_density = [
        "def entry(size, position, gradient, log_p, handle):",
        "log_p[0] = call(handle, carray(position, size), carray(gradient, size))",
        f"return 0 if abs(log_p[0]) < np.inf else {_NOT_FINITE}",
    ]
    record = [
        "def entry(size, kept, position, out, handle):",
        "for i in range(size): out[i] = position[i]",
        "return 0",
    ]
    first = types.int64(types.int64, doubles, doubles, doubles, types.int64)
    second = types.int64(size, size, doubles, doubles, types.int64)
    return (
        compiler.c_function(first, log_density, "log density", call=call),
        compiler.c_function(second, record, "record"),
    )
