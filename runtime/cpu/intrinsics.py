"""Machine operations that Numba does not spell. Each is callable from kernels only.

An intrinsic is called at compile time with its arguments' types. It returns its signature and a function that
generates its code, which gets the arguments as LLVM values.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, typing
from numba.core.base import BaseContext
from numba.extending import intrinsic, register_jitable

Value: TypeAlias = ir.Value  # in the generated code
Values: TypeAlias = Sequence[ir.Value]
Builder: TypeAlias = ir.IRBuilder
Context: TypeAlias = BaseContext
Typer: TypeAlias = typing.Context
Signature: TypeAlias = typing.Signature
Definition: TypeAlias = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value | None]]

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()

LINE_BITS = 512  # in a cache line
BF16_NAN = 0x7FC0
FLOAT32_EXPONENT = 0x7F800000
# Where a float16's fields lie once they have been shifted into a float32, and the factor between the two's exponents.
FLOAT16_BITS = 0x8FFFE000
FLOAT16_EXPONENT = 0x0F800000
FLOAT16_BIAS = 2.0**112


def data_pointer(context: Context, builder: Builder, array_type: types.Array, array: Value) -> Value:
    """Generate the address of an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


def call(builder: Builder, name: str, result: ir.Type, operands: Values) -> Value:
    """Generate a call of one of LLVM's own intrinsics."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


@intrinsic
def prefetch(_: Typer, array: types.Array, position: types.Integer) -> Definition:
    """Start loading the cache line of `array.flat[position]`. A position outside the array is harmless."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        element = builder.gep(data_pointer(context, builder, array, args[0]), [args[1]])
        address = builder.bitcast(element, I8.as_pointer())
        for_reading = I32(0)
        into_every_level = I32(3)
        as_data = I32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_every_level, as_data])

    return types.void(array, types.int64), generate


@intrinsic
def per_line(_: Typer, array: types.Array) -> Definition:
    """The array's elements in a cache line, as a constant."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return I64(LINE_BITS // array.dtype.bitwidth)

    return types.int64(array), generate


@register_jitable(_nrt=False)
def fetch(array: np.ndarray, start: int, stop: int) -> None:
    """Start loading `array.flat[start:stop]`."""
    if start < stop:
        for position in range(start, stop - 1, per_line(array)):
            prefetch(array, position)
        prefetch(array, stop - 1)


@intrinsic
def take_ticket(_: Typer, counter: types.Array) -> Definition:
    """Add one to the int64 `counter[0]` atomically, and return its old value."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.atomic_rmw("add", data_pointer(context, builder, counter, args[0]), I64(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def trailing_zeros(_: Typer, bits: types.Integer) -> Definition:
    """The zeros below an integer's lowest set bit, or its width if none is set."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        zero_is_undefined = I1(0)
        return builder.cttz(args[0], zero_is_undefined)

    return bits(bits), generate


@intrinsic
def widen(_: Typer, value: types.Number) -> Definition:
    """A stored number as float32. Numba has no half types, so uint16 stands for bfloat16 and int16 for float16."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return to_float(builder, args[0], value)

    return types.float32(value), generate


@intrinsic
def narrow(_: Typer, value: types.Float, array: types.Array) -> Definition:
    """A float32 as an element of `array`."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return from_float(builder, args[0], array.dtype)

    return array.dtype(types.float32, array), generate


def to_float(builder: Builder, value: Value, dtype: types.Number) -> Value:
    """Generate the float32 form of a scalar or vector of `dtype`, which is as in `widen`."""
    if dtype == types.float32:
        return value
    if dtype == types.int16:
        return _from_float16(builder, value)
    integer = _like(value, I32)
    upper_half = builder.shl(builder.zext(value, integer), integer(16))
    return builder.bitcast(upper_half, _like(value, F32))


def _from_float16(builder: Builder, value: Value) -> Value:
    """By its bits, as LLVM's own conversion calls a library on a processor that has no instruction for it."""
    integer, real = _like(value, I32), _like(value, F32)
    shifted = builder.shl(builder.sext(value, integer), integer(13))
    bits = builder.and_(shifted, integer(FLOAT16_BITS))
    finite = builder.fmul(builder.bitcast(bits, real), real(FLOAT16_BIAS))
    exponent = builder.and_(bits, integer(FLOAT16_EXPONENT))
    is_finite = builder.icmp_unsigned("!=", exponent, integer(FLOAT16_EXPONENT))
    return builder.select(is_finite, finite, builder.bitcast(builder.or_(bits, integer(FLOAT32_EXPONENT)), real))


def from_float(builder: Builder, value: Value, dtype: types.Number) -> Value:
    """Generate the `dtype` form of a float32 scalar or vector. bfloat16 rounds to nearest, ties to even."""
    if dtype == types.float32:
        return value
    integer = _like(value, I32)
    bits = builder.bitcast(value, integer)
    odd = builder.and_(builder.lshr(bits, integer(16)), integer(1))
    half = builder.add(odd, integer(0x7FFF))  # of the last place that is kept; just under it if that place is even
    rounded = builder.lshr(builder.add(bits, half), integer(16))
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, integer(BF16_NAN), rounded), _like(value, I16))


def _like(value: Value, element: ir.Type) -> ir.Type:
    """`element`, or a vector of it if `value` is a vector."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element
