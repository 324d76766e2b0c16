"""Vectors of float32 that stay in registers, for kernels.

Numba's vectoriser keeps a running sum in memory. A `Vector` of any fixed length is one LLVM value,
which the compiler splits over the registers that the machine has. Positions count elements from
the start of a contiguous float32 or bfloat16 array, and are not checked. A float16 array can only be loaded from.
A `length` is a constant, or from `lanes`.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

from sagehop.runtime.cpu.intrinsics import (
    F32,
    I32,
    I64,
    Builder,
    Context,
    Definition,
    Signature,
    Typer,
    Value,
    Values,
    call,
    data_pointer,
    from_float,
    to_float,
)

_FLAGS = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = {flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+")}  # those that Numba compiles for
AVX512 = "avx512f" in CPU_FEATURES
PAIR_LANES = 16  # of the instruction that multiplies pairs of bfloat16

Length: TypeAlias = types.IntegerLiteral | types.Array  # the type of a constant, or of what `lanes` gives


def lanes(length: int) -> np.ndarray:
    """A power of two as part of an argument's type, so that a kernel is compiled for each.

    Numba's type of an array holds its number of dimensions, so it is an empty array for which `1 << ndim` is `length`.
    """
    return np.empty((0,) * (length.bit_length() - 1), np.uint8)


class Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector{length}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(F32, vector.length))


@intrinsic(prefer_literal=True)
def load(_: Typer, array: types.Array, position: types.Integer, length: Length) -> Definition | None:
    """`array.flat[position : position + length]`."""
    size = _constant(length)
    if size is None:
        return None

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, array, args[0], args[1], size)
        return to_float(builder, builder.load(address, align=1), array.dtype)

    return Vector(size)(array, types.int64, length), generate


@intrinsic
def store(_: Typer, array: types.Array, position: types.Integer, vector: Vector) -> Definition:
    """Write `vector` from `array.flat[position]` on."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.length)
        builder.store(from_float(builder, args[2], array.dtype), address, align=1)

    return types.void(array, types.int64, vector), generate


@intrinsic(prefer_literal=True)
def load_some(
    _: Typer, array: types.Array, position: types.Integer, length: Length, count: types.Integer
) -> Definition | None:
    """As `load`, but only the first `count` elements are read, and the others are zero."""
    size = _constant(length)
    if size is None:
        return None

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, array, args[0], args[1], size)
        kind = ir.VectorType(context.get_value_type(array.dtype), size)
        loaded = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[3], I64(size))) as (whole, partly):
            with whole:
                builder.store(builder.load(address, align=1), loaded)
            with partly:
                operands = [address, I32(1), _first_lanes(builder, args[3], size), ir.Constant(kind, None)]
                builder.store(call(builder, f"llvm.masked.load.{_name(kind)}.p0", kind, operands), loaded)
        return to_float(builder, builder.load(loaded), array.dtype)

    return Vector(size)(array, types.int64, length, types.int64), generate


@intrinsic
def store_some(
    _: Typer, array: types.Array, position: types.Integer, vector: Vector, count: types.Integer
) -> Definition:
    """Write the first `count` elements of `vector`."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.length)
        value = from_float(builder, args[2], array.dtype)
        with builder.if_else(builder.icmp_signed(">=", args[3], I64(vector.length))) as (whole, partly):
            with whole:
                builder.store(value, address, align=1)
            with partly:
                operands = [value, address, I32(1), _first_lanes(builder, args[3], vector.length)]
                call(builder, f"llvm.masked.store.{_name(value.type)}.p0", ir.VoidType(), operands)

    return types.void(array, types.int64, vector, types.int64), generate


@intrinsic(prefer_literal=True)
def filled(_: Typer, length: Length, value: types.Number) -> Definition | None:
    """Every element is the float32 `value`, or has the bits of an int32 one."""
    size = _constant(length)
    if size is None or value not in (types.float32, types.int32):
        return None

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _splat(builder, builder.bitcast(args[1], F32), size)

    return Vector(size)(length, value), generate


@intrinsic(prefer_literal=True)
def zeros(_: Typer, length: Length) -> Definition | None:
    size = _constant(length)
    if size is None:
        return None

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return ir.Constant(ir.VectorType(F32, size), None)

    return Vector(size)(length), generate


@intrinsic
def add_scaled(_: Typer, total: Vector, factor: types.Float, vector: Vector) -> Definition:
    """`total + factor * vector`, for a scalar factor."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        factors = _splat(builder, args[1], vector.length)
        return builder.fadd(args[0], builder.fmul(factors, args[2], flags=["contract"]), flags=["contract"])

    return vector(vector, types.float32, vector), generate


@intrinsic
def add_pairs(_: Typer, total: Vector, factor: types.Float, vector: Vector) -> Definition:
    """As `add_scaled`, where `factor` and each element hold two bfloat16, whose two products are both added."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if "avx512bf16" not in CPU_FEATURES:  # then it is compiled but never called
            return args[0]
        totals, pair, pairs = args
        words = ir.VectorType(I32, PAIR_LANES)
        factors = builder.bitcast(_splat(builder, pair, PAIR_LANES), words)
        parts = []
        for start in range(0, vector.length, PAIR_LANES):
            places = range(start, start + PAIR_LANES)
            sums = _shuffle(builder, totals, totals, places)
            others = builder.bitcast(_shuffle(builder, pairs, pairs, places), words)
            parts.append(call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", sums.type, [sums, factors, others]))
        return _concatenate(builder, parts)

    return vector(vector, types.float32, vector), generate


@intrinsic
def where_larger(_: Typer, value: Vector, held: Vector, then: Vector, otherwise: Vector) -> Definition:
    """`then` where `value` is above `held` or is NaN, which must not be hidden."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        values, helds, thens, otherwises = args
        is_larger = builder.fcmp_ordered(">", values, helds)
        is_nan = builder.fcmp_unordered("uno", values, values)
        return builder.select(builder.or_(is_larger, is_nan), thens, otherwises)

    return value(value, held, then, otherwise), generate


@intrinsic
def where_same(_: Typer, one: Vector, other: Vector, then: Vector) -> Definition:
    """`then` where the two have the same bits, else zero."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        words = ir.VectorType(I32, one.length)
        same = builder.icmp_signed("==", builder.bitcast(args[0], words), builder.bitcast(args[1], words))
        return builder.select(same, args[2], ir.Constant(args[2].type, None))

    return one(one, other, then), generate


@intrinsic
def nonzero_bits(_: Typer, vector: Vector) -> Definition:
    """A uint64 whose bit i says that element i of a vector of 64 is not zero."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        words = ir.VectorType(I32, 64)  # as floats, a pair of bfloat16 could be a denormal, and be flushed
        magnitudes = builder.and_(builder.bitcast(args[0], words), ir.Constant(words, [0x7FFFFFFF] * 64))
        return builder.bitcast(builder.icmp_unsigned("!=", magnitudes, ir.Constant(words, None)), I64)

    return types.uint64(vector), generate


def _constant(length: types.Type) -> int | None:
    """None if it is not known at compile time. The intrinsic then returns None, which Numba takes as no match."""
    if isinstance(length, types.Array):
        return int(1 << length.ndim)
    if isinstance(length, types.IntegerLiteral) and length.literal_value > 0:
        return int(length.literal_value)
    return None


def _address(
    context: Context, builder: Builder, array_type: types.Array, array: Value, position: Value, length: int
) -> Value:
    """Of the vector that starts at `array.flat[position]`."""
    element = builder.gep(data_pointer(context, builder, array_type, array), [position])
    return builder.bitcast(element, ir.VectorType(context.get_value_type(array_type.dtype), length).as_pointer())


def _splat(builder: Builder, scalar: Value, length: int) -> Value:
    """A vector with `scalar` in every lane."""
    in_first_lane = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, length), None), scalar, I32(0))
    return _shuffle(builder, in_first_lane, in_first_lane, [0] * length)


def _shuffle(builder: Builder, one: Value, other: Value, places: Sequence[int]) -> Value:
    """The elements at `places` of the two vectors laid end to end."""
    return builder.shuffle_vector(one, other, ir.Constant(ir.VectorType(I32, len(places)), list(places)))


def _concatenate(builder: Builder, parts: Values) -> Value:
    """Of a power of two of vectors, all of one length."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    front = _concatenate(builder, parts[:middle])
    back = _concatenate(builder, parts[middle:])
    return _shuffle(builder, front, back, range(2 * front.type.count))


def _first_lanes(builder: Builder, count: Value, length: int) -> Value:
    """A mask that is true in the first `count` of `length` lanes."""
    places = ir.Constant(ir.VectorType(I32, length), list(range(length)))
    return builder.icmp_signed("<", places, _splat(builder, builder.trunc(count, I32), length))


def _name(kind: ir.VectorType) -> str:
    """As the names of LLVM's intrinsics spell the type."""
    element = "f32" if kind.element == F32 else "i16"
    return f"v{kind.count}{element}"
