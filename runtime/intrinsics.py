"""Machine operations that Numba does not spell. Each is callable from kernels only."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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
def take_ticket(_: Any, counter: Any) -> Any:
    """Add one to the int64 `counter[0]` atomically, and return its old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", data_pointer(context, builder, counter, args[0]), I64(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """A stored number as float32. Numba has no bfloat16, so uint16 stands for it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value == types.float32:
            return args[0]
        return builder.bitcast(builder.shl(builder.zext(args[0], I32), I32(16)), F32)

    return types.float32(value), generate


@intrinsic
def narrow(_: Any, value: Any, array: Any) -> Any:
    """A float32 as an element of `array`. For bfloat16 it rounds to nearest, ties to even."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.float32:
            return args[0]
        bits = builder.bitcast(args[0], I32)
        odd = builder.and_(builder.lshr(bits, I32(16)), I32(1))
        rounded = builder.lshr(builder.add(bits, builder.add(odd, I32(0x7FFF))), I32(16))
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        return builder.trunc(builder.select(is_nan, I32(0x7FC0), rounded), I16)

    return array.dtype(types.float32, array), generate
