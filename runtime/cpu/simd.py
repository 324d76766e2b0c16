"""Vectors of float32 that stay in registers, for kernels.

Numba's vectoriser keeps a running sum in memory. A `Vector` of any fixed length is one LLVM value,
which the compiler splits over the registers that the machine has. Positions count elements from
the start of a contiguous float32 or bfloat16 array, and are not checked. A `length` is a constant, or from `lanes`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

from sagehop.runtime.cpu.intrinsics import F32, I32, I64, data_pointer, from_float, to_float

_FLAGS = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = {flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+")}  # those that Numba compiles for
AVX512 = "avx512f" in CPU_FEATURES


def lanes(length: int) -> np.ndarray:
    """A power of two as an argument's type, so that a kernel is compiled for each. It is `1 << ndim`."""
    return np.empty((0,) * (length.bit_length() - 1), np.uint8)


class Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector{length}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(F32, vector.length))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, position: Any, length: Any) -> Any:
    """`array.flat[position : position + length]`."""
    if not (size := _constant(length)):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], size)
        return to_float(builder, builder.load(address, align=1))

    return Vector(size)(array, types.int64, length), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write `vector` from `array.flat[position]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.length)
        builder.store(from_float(builder, args[2], array.dtype), address, align=1)

    return types.void(array, types.int64, vector), generate


@intrinsic(prefer_literal=True)
def load_some(_: Any, array: Any, position: Any, length: Any, count: Any) -> Any:
    """The same, but only the first `count` elements are read, and the others are zero."""
    if not (size := _constant(length)):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], size)
        kind = ir.VectorType(context.get_value_type(array.dtype), size)
        loaded = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[3], I64(size))) as (whole, partly):
            with whole:
                builder.store(builder.load(address, align=1), loaded)
            with partly:
                operands = [address, I32(1), _first(builder, args[3], size), ir.Constant(kind, None)]
                builder.store(_call(builder, f"llvm.masked.load.{_name(kind)}.p0", kind, operands), loaded)
        return to_float(builder, builder.load(loaded))

    return Vector(size)(array, types.int64, length, types.int64), generate


@intrinsic
def store_some(_: Any, array: Any, position: Any, vector: Any, count: Any) -> Any:
    """Write the first `count` elements of `vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.length)
        value = from_float(builder, args[2], array.dtype)
        with builder.if_else(builder.icmp_signed(">=", args[3], I64(vector.length))) as (whole, partly):
            with whole:
                builder.store(value, address, align=1)
            with partly:
                operands = [value, address, I32(1), _first(builder, args[3], vector.length)]
                _call(builder, f"llvm.masked.store.{_name(value.type)}.p0", ir.VoidType(), operands)

    return types.void(array, types.int64, vector, types.int64), generate


@intrinsic(prefer_literal=True)
def filled(_: Any, length: Any, value: Any) -> Any:
    """Every element is the float32 `value`, or has the bits of an int32 one."""
    if not (size := _constant(length)) or value not in (types.float32, types.int32):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, builder.bitcast(args[1], F32), size)

    return Vector(size)(length, value), generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, length: Any) -> Any:
    if not (size := _constant(length)):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(ir.VectorType(F32, size), None)

    return Vector(size)(length), generate


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """`total + factor * vector`, for a scalar factor."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = _spread(builder, args[1], vector.length)
        return builder.fadd(args[0], builder.fmul(factors, args[2], flags=["contract"]), flags=["contract"])

    return vector(vector, types.float32, vector), generate


@intrinsic
def add_pairs(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """The same where `factor` and each element hold two bfloat16, whose two products are both added."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "avx512bf16" not in CPU_FEATURES:  # then it is compiled but never called
            return args[0]
        words, parts = ir.VectorType(I32, 16), []
        factors = builder.bitcast(_spread(builder, args[1], 16), words)
        for left in range(0, vector.length, 16):
            sums, others = (_pick(builder, args[at], args[at], range(left, left + 16)) for at in (0, 2))
            operands = [sums, factors, builder.bitcast(others, words)]
            parts.append(_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", sums.type, operands))
        while len(parts) > 1:
            one, other, *rest = parts
            parts = [*rest, _pick(builder, one, other, range(2 * one.type.count))]
        return parts[0]

    return vector(vector, types.float32, vector), generate


@intrinsic
def where_larger(_: Any, value: Any, held: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `value` is above `held` or is NaN, which must not be hidden."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wins = builder.or_(builder.fcmp_ordered(">", *args[:2]), builder.fcmp_unordered("uno", args[0], args[0]))
        return builder.select(wins, args[2], args[3])

    return value(value, held, then, otherwise), generate


@intrinsic
def where_same(_: Any, one: Any, other: Any, then: Any) -> Any:
    """`then` where the two have the same bits, else zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        same = builder.icmp_signed("==", *(builder.bitcast(arg, ir.VectorType(I32, one.length)) for arg in args[:2]))
        return builder.select(same, args[2], ir.Constant(args[2].type, None))

    return one(one, other, then), generate


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """A uint64 whose bit i says that element i of a vector of 64 is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(I32, 64)  # as floats, a pair of bfloat16 could be a denormal, and be flushed
        sizes = builder.and_(builder.bitcast(args[0], words), ir.Constant(words, [0x7FFFFFFF] * 64))
        return builder.bitcast(builder.icmp_unsigned("!=", sizes, ir.Constant(words, None)), I64)

    return types.uint64(vector), generate


def _constant(length: Any) -> int:
    if isinstance(length, types.Array):
        return int(1 << length.ndim)
    return int(length.literal_value) if isinstance(length, types.IntegerLiteral) else 0


def _address(context: Any, builder: Any, array_type: Any, array: Any, position: Any, length: int) -> Any:
    element = builder.gep(data_pointer(context, builder, array_type, array), [position])
    return builder.bitcast(element, ir.VectorType(context.get_value_type(array_type.dtype), length).as_pointer())


def _spread(builder: Any, scalar: Any, length: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, length), None), scalar, I32(0))
    return _pick(builder, one, one, [0] * length)


def _pick(builder: Any, one: Any, other: Any, places: Any) -> Any:
    return builder.shuffle_vector(one, other, ir.Constant(ir.VectorType(I32, len(places)), list(places)))


def _first(builder: Any, count: Any, length: int) -> Any:
    places = ir.Constant(ir.VectorType(I32, length), list(range(length)))
    return builder.icmp_signed("<", places, _spread(builder, builder.trunc(count, I32), length))


def _name(kind: Any) -> str:
    return f"v{kind.count}{'f32' if kind.element == F32 else 'i16'}"


def _call(builder: Any, name: str, result: Any, operands: list[Any]) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
