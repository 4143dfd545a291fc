"""Kernels: functions of a block of rows at a time, and the loop that runs one over arrays.

All values live in one flat buffer, in lanes of ``BLOCK`` rows. Constant offsets let LLVM prove
that the lanes don't overlap, and the buffer fits in the first-level cache.

A kernel takes the buffer, the number of rows, and whether gradients are wanted. It reads ``Y`` and
its parameters, and writes ``OUT``, perhaps ``SIDE``, and the gradient of ``OUT`` in each parameter.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from bambi_sas.native import compiler, simd
from bambi_sas.native.routines import INTEGER, VECTOR, Routine, call

BLOCK = 128
# What is known of each row, in the sampler's order: ``engine.recorded`` reads the four as one run.
# Then what a kernel writes.
Y, UPPER, FLOOR, CEILING, OUT, SIDE = (lane * BLOCK for lane in range(6))
SCRATCH = tuple(lane * BLOCK for lane in range(6, 18))
# Those of ``tails``, which other kernels call.
RESERVED = tuple(lane * BLOCK for lane in range(18, 35))
# Each parameter is followed by its gradient, so there is room for any number of them.
FIRST, STEP, SLOPE = 35 * BLOCK + 8, 2 * BLOCK, BLOCK
# A caller sets this one element if only the location differs from the last call's parameters. A
# kernel may then reuse what it left in ``SCRATCH``.
SAME_SHAPE = RESERVED[-1] + BLOCK
KERNEL = (VECTOR, INTEGER, INTEGER)


def parameters(count: int) -> tuple[int, ...]:
    """Return the lanes of the first few parameters."""
    return tuple(FIRST + STEP * index for index in range(count))


@simd.strict
def buffer(count: int) -> np.ndarray:
    """Return a buffer for ``count`` parameters that starts on a cache line."""
    raw = np.empty(FIRST + STEP * count + 8)
    work = raw[(-simd.address(raw) & 63) // 8 :]
    work[SAME_SHAPE] = False
    return work


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return an empty array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty((size := math.prod(shape)) + 7)
    return raw[(-raw.ctypes.data & 63) // 8 :][:size].reshape(shape)


@simd.inlined
def copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    """Copy ``count`` values, from ``start`` in one array to ``to`` in another."""
    # Unsigned positions spare numba its test for a negative one, which stops vectorising.
    for i in range(count):
        target[np.uint64(to + i)] = source[np.uint64(start + i)]


@functools.cache
def routine_of(kernel: Any) -> Routine:
    """Return a kernel as a routine."""
    return Routine(kernel, KERNEL)


@compiler.callable_from_python("void(int64, int64[:, ::1], int64[::1], float64[:, ::1])")
@simd.strict
def _run(kernel: int, inputs: np.ndarray, shape: np.ndarray, out: np.ndarray) -> None:
    """Run a kernel over arrays, each given as its address and its strides."""
    work, length = buffer(len(inputs)), shape[-1]
    starts = np.empty(len(inputs), np.int64)
    for line in range(out.shape[1] // length):
        for j in range(len(inputs)):
            rest, starts[j] = line, inputs[j, 0]
            for axis in range(len(shape) - 2, -1, -1):
                starts[j] += rest % shape[axis] * inputs[j, 1 + axis]
                rest //= shape[axis]
        for start in range(0, length, BLOCK):
            rows = min(BLOCK, length - start)
            for j in range(len(inputs)):
                source = numba.carray(simd.at(starts[j]), length, np.float64)
                lane = FIRST + STEP * (j - 1) if j else Y
                if inputs[j, -1]:
                    copy(work, lane, source, start, rows)
                else:
                    value = source[0]
                    for i in range(rows):
                        work[np.uint64(lane + i)] = value
            call(kernel, work, rows, False)
            for j in range(len(out)):
                copy(out[j], line * length + start, work, OUT + j * BLOCK, rows)


def apply(kernel: Any, arrays: Sequence[Any], outputs: int = 1) -> np.ndarray:
    """Return ``OUT``, and perhaps ``SIDE``, for ``Y`` and parameters that broadcast together."""
    arrays = [np.asarray(array, dtype=float, order="C") for array in arrays]
    shape = np.broadcast(*arrays).shape
    # Lines are worked through singly, so short ones are joined.
    if not shape or shape[-1] < 32:
        arrays = [np.ascontiguousarray(np.broadcast_to(a, shape)).ravel() for a in arrays]
    lines = np.broadcast(*arrays).shape
    inputs = np.zeros((len(arrays), 1 + len(lines)), np.int64)
    for row, array in zip(inputs, arrays, strict=True):
        row[0] = array.__array_interface__["data"][0]
        for axis in range(-array.ndim, 0):
            row[axis] = array.strides[axis] * (array.shape[axis] > 1)
    out = aligned((outputs, *shape))
    if out.size:
        # Named, so that it outlives the call even if another thread's copy wins the cache.
        routine = routine_of(kernel)
        _run(routine.handle, inputs, np.array(lines), out.reshape(outputs, -1))
    return out if outputs > 1 else out[0]
