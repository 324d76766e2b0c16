"""Vectors of float32 that stay in registers, for kernels.

Numba's vectoriser keeps a running sum in memory. A `Vector` of any fixed length is one LLVM value,
which the compiler splits over the registers that the machine has. Positions count elements from
the start of a contiguous float32 or bfloat16 array, and are not checked.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from sagehop.runtime.intrinsics import F32, I32, I64, data_pointer, from_float, to_float

CPU_FEATURES = {name for name, present in llvmlite.binding.get_host_cpu_features().items() if present}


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
    """`array.flat[position : position + length]`, where `length` is a constant."""
    if not isinstance(length, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], length.literal_value)
        return to_float(builder, builder.load(address, align=1))

    return Vector(length.literal_value)(array, types.int64, length), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write `vector` from `array.flat[position]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], vector.length)
        builder.store(from_float(builder, args[2], array.dtype), address, align=1)

    return types.void(array, types.int64, vector), generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, length: Any) -> Any:
    if not isinstance(length, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(ir.VectorType(F32, length.literal_value), None)

    return Vector(length.literal_value)(length), generate


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """`total + factor * vector`, for a scalar factor."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = builder.insert_element(ir.Constant(args[2].type, None), args[1], I32(0))
        factors = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, vector.length), None))
        return builder.fadd(args[0], builder.fmul(factors, args[2], flags=["contract"]), flags=["contract"])

    return vector(vector, types.float32, vector), generate


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """A uint64 whose bit i says that element i of a vector of 64 is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None)), I64)

    return types.uint64(vector), generate


def _address(context: Any, builder: Any, array_type: Any, array: Any, position: Any, length: int) -> Any:
    element = builder.gep(data_pointer(context, builder, array_type, array), [position])
    return builder.bitcast(element, ir.VectorType(context.get_value_type(array_type.dtype), length).as_pointer())
