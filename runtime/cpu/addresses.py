"""Calling a compiled function by its address.

Called by name, its code is linked into the caller's and optimised again. For a kernel's parallel loop that took longer
than compiling the kernel itself, and was half of a first run's wait.
"""

from collections.abc import Iterable, Sequence

import numba
import numpy as np
import xxhash
from numba import types
from numba.core import cgutils
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic

from sagehop.runtime.cpu.intrinsics import I64, Builder, Context, Definition, Signature, Typer, Value, Values

RANGE = (types.int64, types.int64)  # the first two arguments of a kernel's body


def entry_for(body: Dispatcher, args: Sequence[object]) -> np.ndarray:
    """int64 (2,): the `fingerprint` of these arguments, and the address of the body that is compiled for them."""
    kinds = [numba.typeof(arg) for arg in args]
    compiled = body.get_compile_result(types.none(*RANGE, *kinds))
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return np.array([_fingerprint(kinds), address], np.int64)


@intrinsic
def fingerprint(_: Typer, args: types.BaseTuple) -> Definition:
    """A constant that stands for the arguments' types."""

    def generate(context: Context, builder: Builder, signature: Signature, values: Values) -> Value:
        return I64(_fingerprint(args))

    return types.int64(args), generate


@intrinsic
def call_at(
    _: Typer, address: types.Integer, start: types.Integer, stop: types.Integer, args: types.BaseTuple
) -> Definition:
    """`body(start, stop, *args)`, for a body that is compiled for just these types."""
    kinds = (*RANGE, *args)

    def generate(context: Context, builder: Builder, signature: Signature, values: Values) -> None:
        convention = context.call_conv
        body = builder.inttoptr(values[0], convention.get_function_type(types.none, kinds).as_pointer())
        arguments = [*values[1:3], *cgutils.unpack_tuple(builder, values[3])]
        status, _ = convention.call_function(builder, body, types.none, kinds, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, *RANGE, args), generate


def _fingerprint(kinds: Iterable[types.Type]) -> int:
    return xxhash.xxh3_64_intdigest(repr([str(kind) for kind in kinds]).encode()) >> 1
