"""What a replayed step asks of a GPU, counted with none: its operations up to the optimizer, and the bytes they move.

A replayed step is padded, so its work follows from shapes alone. It is traced on CPU tensors that take the GPU's path,
with our kernels noted and not run. An operation moves each of its tensors once, padding included, but of a table that
it gathers from only the rows that it asks for. One operation of torch's, such as a sort, may be several launches.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701 (it has no public name)
from torch.utils._pytree import tree_leaves  # noqa: PLC2701

from sagehop.runtime import InputError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.cuda.triton_jit import Kernel
from sagehop.train.plan import plan_replays
from sagehop.train.trainer import Trainer

SECTOR = 32  # bytes: the least that a GPU reads at once
# For each kernel that gathers: its tables, each with the argument that counts or lists the rows that are read.
GATHERS = {
    "_find_rows": {"indptr": "count"},
    "_pick": {"indices": "capacity"},
    "_forward": {"x": "indices", "root": "count"},
    "_take": {"x": "count"},
    "_cross_entropy": {"labels": "count"},
    **{name: {"earliest": "count"} for name in ("_forget", "_claim", "_mark", "_place")},
}
aten = torch.ops.aten
ALLOCATORS = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided}


class Operation(NamedTuple):
    name: str
    moved: int


def operations(trainer: Trainer) -> list[Operation]:
    """Those of one step of a trainer on the CPU, whose gradients are meaningless afterwards."""
    replays = plan_replays(trainer.job, trainer.ranks)
    if replays.training is None:
        raise InputError(f"This step would not be replayed, as {replays.obstacle}.")
    step = dataclasses.replace(trainer.step, capacities=replays.training)
    _, seeds = next(trainer.loader.schedule(0))
    number = torch.zeros(1, dtype=torch.int64)
    trace = _Trace()

    def note_launch(kernel: Kernel, grid: Sequence[int], *args: object, **_: object) -> None:
        if all(grid):
            trace.operations.append(_launch(kernel.compiled.fn, args))

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(backends, "is_gpu", return_value=True))
        patches.enter_context(mock.patch.object(devices, "require_triton"))
        patches.enter_context(mock.patch.object(Kernel, "__call__", note_launch))
        with trace:
            step.find_gradients(seeds, number)
    return trace.operations


class _Trace(TorchDispatchMode):
    """Notes torch's operations. New memory is zeroed, so that what a kernel has not written is still a valid index."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    def __torch_dispatch__(
        self,
        func: torch._ops.OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        written = _tensors(result)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if func.overloadpacket in ALLOCATORS:
            written[0].zero_()
        elif func.namespace == "aten" and not is_view:
            read = _tensors(args)
            if func.overloadpacket in (aten.index, aten.index_select):
                read = [*written, *read[1:]]
            self.operations.append(Operation(str(func.overloadpacket), sum(each.nbytes for each in (*read, *written))))
        return result


def _launch(body: Callable[..., None], args: Sequence[object]) -> Operation:
    by_name = dict(zip(inspect.signature(body).parameters, args, strict=False))
    gathers = GATHERS.get(body.__name__, {})
    moved = 0
    for name, tensor in by_name.items():
        if isinstance(tensor, Tensor) and name in gathers:
            rows = by_name[gathers[name]]
            count = rows if isinstance(rows, int) else _tensors(rows)[0].numel()
            moved += min(tensor.nbytes, count * max(SECTOR, tensor.shape[1:].numel() * tensor.itemsize))
        elif isinstance(tensor, Tensor):
            moved += tensor.nbytes
    return Operation(body.__name__, moved)


def _tensors(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
