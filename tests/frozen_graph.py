"""The stand-in's CUDA graph: it records a step on CPU tensors, and refuses what a real capture would."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import torch

from tests.dispatch import TorchDispatchMode, tensors_in

aten = torch.ops.aten
ALLOCATORS = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided}
INDEXERS = {aten.index, aten.index_put, aten.index_put_}


class CaptureError(AssertionError):
    """What a CUDA graph could not have captured."""


def poison(tensor):
    """Fill it with values that spoil any result which reads them."""
    if tensor.is_floating_point():
        tensor.fill_(torch.nan)
    elif tensor.itemsize >= 4:
        tensor.fill_(2**30 + 1)
    else:
        tensor.fill_(1)


class Call(NamedTuple):
    """A function with its arguments frozen, and the tensors into which its results go at each replay."""

    run: Callable
    outputs: list


class FrozenGraph(TorchDispatchMode):
    """Records torch operations and kernel launches with their arguments, and repeats them on the same memory."""

    recording = None  # the graph that is being captured

    def __init__(self):
        super().__init__()
        self._calls = []
        self._replays = 0
        self._capturing = contextlib.ExitStack()

    def capture_begin(self, **_):
        def refuse(*_, **__):
            raise CaptureError("a value was read on the host")

        self._capturing.enter_context(mock.patch.multiple(torch.Tensor, tolist=refuse, numpy=refuse, cpu=refuse))
        self._capturing.enter_context(mock.patch.object(FrozenGraph, "recording", self))
        self._capturing.enter_context(self)

    def capture_end(self):
        self._capturing.close()

    def reset(self):
        self._calls.clear()

    def record(self, run, outputs=None):
        self._calls.append(Call(run, tensors_in(outputs)))

    def replay(self):
        self._replays += 1
        if self._replays == 1:  # unlike a real capture, recording did the work
            return
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for call in self._calls:
                results = tensors_in(call.run())
                for output, result in zip(call.outputs, results, strict=False):
                    if output.data_ptr() != result.data_ptr():
                        output.data.copy_(result)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        _require_capturable(func, args)
        run = functools.partial(func, *args, **(kwargs or {}))
        out = run()
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if func.overloadpacket in ALLOCATORS:
            self.record(functools.partial(poison, out))
        elif func.namespace == "c10d":
            self.record(functools.partial(_finish_collective, run))
        elif func.namespace == "aten" and not is_view:
            self.record(run, out)
        return out


def _require_capturable(func, args):
    if torch.Tag.data_dependent_output in func.tags:
        raise CaptureError(f"a value was read on the host, by {func}")
    if func is aten.lift_fresh.default:
        raise CaptureError("a tensor was copied from the host")
    if func.overloadpacket in INDEXERS:  # torch tags indexing as dynamic, but it is so only with a mask
        has_dynamic_shape = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        has_dynamic_shape = torch.Tag.dynamic_output_shape in func.tags
    if has_dynamic_shape:
        raise CaptureError(f"a shape depends on the data, in {func}")


def _finish_collective(start):
    *_, work = start()
    work.wait()
