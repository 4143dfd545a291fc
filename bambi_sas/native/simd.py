"""``exp`` and ``log`` that LLVM can vectorise on any processor, and raw addresses.

A call to the C library stops a loop from vectorising, so the two are inlined arithmetic with no
branches: Cody and Waite's (1980) range reduction, then a series.
Both are good to a few units in the last place.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

# Fused multiply-adds only: reassociating would undo the range reductions.
STRICT = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
strict = numba.njit(**STRICT)
inlined = numba.njit(forceinline=True, **STRICT)
# For loops that add up many terms, whose order may then change. They are always inlined: a copy
# that was called would add in one order when just compiled, and in another when cached.
summing = numba.njit(forceinline=True, **(STRICT | {"fastmath": {"contract", "reassoc"}}))

MAX_EXPONENT = 700.0
# ln 2 in two parts, the first short enough that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, which is then in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(16))


def _shortened(series: Any, largest: float, terms: int) -> tuple[float, ...]:
    """Return fewer terms that do as well up to ``largest``, by Chebyshev's economisation."""
    rest = Polynomial(series[1:]).convert(domain=[0, largest], kind=Chebyshev)
    return (series[0], *rest.truncate(terms - 1).convert(kind=Polynomial).coef.tolist())


# In the square of a reduced argument: cosh(r), sinh(r) / r and 2 atanh(r) / r.
_COSH, _SINH = (_shortened(_EXP_SERIES[first::2], 0.1202, 6) for first in (0, 1))
_ATANH = _shortened([2 / (2 * power + 1) for power in range(12)], 0.0295, 8)


def _reinterpret(source: Any, target: Any) -> Any:
    def typer(_context: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typer)


@intrinsic
def _prefetch(_context: Any, _address: Any) -> Any:
    """Ask for the memory at an address to be brought into the second-level cache."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        operands = [pointer, *(cgutils.int32_t(flag) for flag in (0, 2, 1))]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), operands
        )
        return context.get_dummy_value()

    return numba.void(numba.int64), emit


@intrinsic
def at(_context: Any, _address: Any) -> Any:
    """Turn an address into a pointer."""

    def emit(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return numba.types.voidptr(numba.int64), emit


@intrinsic
def address(_context: Any, array: Any) -> Any:
    """Return where an array starts."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return numba.int64(array), emit


@intrinsic
def at_most(_context: Any, _address: Any, _limit: Any) -> Any:
    """Compare 64 doubles at an address with a limit. Return a bit for each, and their count."""
    result = numba.types.UniTuple(numba.int64, 2)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind, first = ir.VectorType(ir.DoubleType(), 64), cgutils.int32_t(0)
        values = builder.load(builder.inttoptr(args[0], kind.as_pointer()), align=8)
        limit = builder.insert_element(kind(None), args[1], first)
        limits = builder.shuffle_vector(limit, limit, ir.VectorType(first.type, 64)(None))
        bits = builder.bitcast(builder.fcmp_ordered("<=", values, limits), ir.IntType(64))
        return context.make_tuple(builder, result, [bits, builder.ctpop(bits)])

    return result(numba.int64, numba.float64), emit


@intrinsic
def lowest_bit(_context: Any, _bits: Any) -> Any:
    """Return the position of the lowest bit that is set; 64 if none is."""

    def emit(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return numba.int64(numba.int64), emit


to_bits = _reinterpret(numba.float64, numba.int64)
from_bits = _reinterpret(numba.int64, numba.float64)


@inlined
def prefetch(array: np.ndarray) -> None:
    """Ask for a contiguous array to be brought into the second-level cache while we compute."""
    for offset in range(0, array.nbytes, 64):
        _prefetch(address(array) + offset)


@summing
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Return the inner product of two vectors."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@summing
def add_product(total: np.ndarray, vector: np.ndarray, matrix: np.ndarray) -> None:
    """Add to a total the product of a vector's first elements and a matrix."""
    rows, size = matrix.shape
    # Four rows at a time saves stores.
    for k in range(0, rows - 3, 4):
        v0, v1, v2, v3 = vector[k], vector[k + 1], vector[k + 2], vector[k + 3]
        r0, r1, r2, r3 = matrix[k], matrix[k + 1], matrix[k + 2], matrix[k + 3]
        for i in range(size):
            total[i] += v0 * r0[i] + v1 * r1[i] + v2 * r2[i] + v3 * r3[i]
    for k in range(rows - rows % 4, rows):
        for i in range(size):
            total[i] += vector[k] * matrix[k, i]


@inlined
def _exp_parts(x: float) -> tuple[float, float, int]:
    """Return ``cosh(r)``, ``sinh(r)`` and, in its low bits, ``k``; where ``x = r + k log(2)``."""
    x = MAX_EXPONENT if x > MAX_EXPONENT else x
    x = -MAX_EXPONENT if x < -MAX_EXPONENT else x
    shifted = x * 1.4426950408889634 + _ROUNDER
    twos = shifted - _ROUNDER
    r = (x - twos * _LN2_HIGH) - twos * _LN2_LOW
    c, d, s = _COSH, _SINH, r * r
    even = c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * c[5]))))
    odd = d[0] + s * (d[1] + s * (d[2] + s * (d[3] + s * (d[4] + s * d[5]))))
    return even, r * odd, to_bits(shifted)


@inlined
def exp(x: float) -> float:
    """Return ``exp(x)``, with ``x`` clipped to ``MAX_EXPONENT`` either side of zero."""
    even, odd, twos = _exp_parts(x)
    return (even + odd) * from_bits((1023 + twos) << 52)


@inlined
def sinh(x: float) -> float:
    """Return ``sinh(x)``, with ``x`` clipped as for `exp`, and with no division."""
    even, odd, twos = _exp_parts(x)
    up, down = from_bits((1022 + twos) << 52), from_bits((1022 - twos) << 52)
    return even * (up - down) + odd * (up + down)


@inlined
def log(x: float, x_minus_one: float) -> float:
    """Return ``log(x)`` for a positive, normal ``x``.

    Near 1 the answer comes from ``x_minus_one``, so a caller who knows it exactly gets ``log1p``.
    """
    bits = to_bits(x)
    twos = (bits - _SQRT_HALF_BITS) >> 52
    excess = x_minus_one if twos == 0 else from_bits(bits - (twos << 52)) - 1.0
    r = excess / (2.0 + excess)
    c, square = _ATANH, r * r
    s = square * square
    even = c[0] + s * (c[2] + s * (c[4] + s * c[6]))
    odd = c[1] + s * (c[3] + s * (c[5] + s * c[7]))
    scale = from_bits(twos + _ROUNDER_BITS) - _ROUNDER
    return scale * _LN2_HIGH + (r * (even + square * odd) + scale * _LN2_LOW)


@inlined
def expm1(x: float) -> float:
    """Return ``exp(x) - 1``, with its precision near zero."""
    c = _EXP_SERIES
    high = c[6] + x * (c[7] + x * (c[8] + x * (c[9] + x * c[10])))
    series = x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * (c[5] + x * high)))))
    return series if abs(x) < 0.1 else exp(x) - 1.0


@inlined
def whole_exp(x: float) -> float:
    """Return ``exp(x)``, which overflows and underflows as the C library's does."""
    return math.inf if x > MAX_EXPONENT else 0.0 if x < -MAX_EXPONENT else exp(x)


@inlined
def whole_log(x: float) -> float:
    """Return ``log(x)`` for any ``x``; ``-inf`` if it is too small to be normal, or negative."""
    return -math.inf if x < 1e-307 else log(x, x - 1.0) if x < math.inf else x


@inlined
def log_add(a: float, b: float) -> tuple[float, float]:
    """Return ``log(exp(a) + exp(b))``, and the first term's share of that sum."""
    small = whole_exp(-abs(a - b))
    return max(a, b) + log(1.0 + small, small), (1.0 if a > b else small) / (1.0 + small)
