"""Machine operations that Numba does not spell. Each is callable from kernels only."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


def data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """The address of an array's first element, while generating code."""
    return context.make_array(array_type)(context, builder, array).data


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start loading the cache line of `array.flat[position]`. A position outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(data_pointer(context, builder, array, args[0]), [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, I8.as_pointer()), I32(0), I32(3), I32(1)])

    return types.void(array, types.int64), generate


@intrinsic
def per_line(_: Any, array: Any) -> Any:
    """The array's elements in a cache line, as a constant."""
    return types.int64(array), lambda context, builder, signature, args: I64(512 // array.dtype.bitwidth)


@register_jitable(_nrt=False)
def fetch(array: Any, start: int, stop: int) -> None:
    """Start loading `array.flat[start:stop]`."""
    if start < stop:
        for position in range(start, stop - 1, per_line(array)):
            prefetch(array, position)
        prefetch(array, stop - 1)


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Add one to the int64 `counter[0]` atomically, and return its old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", data_pointer(context, builder, counter, args[0]), I64(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """A stored number as float32. Numba has no bfloat16, so uint16 stands for it."""
    return types.float32(value), lambda context, builder, signature, args: to_float(builder, args[0])


@intrinsic
def narrow(_: Any, value: Any, array: Any) -> Any:
    """A float32 as an element of `array`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return from_float(builder, args[0], array.dtype)

    return array.dtype(types.float32, array), generate


def to_float(builder: Any, value: Any) -> Any:
    """Generate the float32 form of a float32 or bfloat16 scalar or vector."""
    if value.type == _like(value, F32):
        return value
    integer = _like(value, I32)
    return builder.bitcast(builder.shl(builder.zext(value, integer), integer(16)), _like(value, F32))


def from_float(builder: Any, value: Any, dtype: Any) -> Any:
    """Generate the `dtype` form of a float32 scalar or vector. bfloat16 rounds to nearest, ties to even."""
    if dtype == types.float32:
        return value
    integer = _like(value, I32)
    bits = builder.bitcast(value, integer)
    odd = builder.and_(builder.lshr(bits, integer(16)), integer(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, integer(0x7FFF))), integer(16))
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, integer(0x7FC0), rounded), _like(value, I16))


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element
