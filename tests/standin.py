"""A stand-in for a GPU, so that the tests in tests/gpu also run where there is none.

CPU tensors take the GPU's path through the product. Triton's interpreter runs the kernels, and
`FrozenGraph` plays the CUDA graph. It shows nothing about speed, streams, the driver or true races.
"""

import contextlib
import ctypes
import types
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes  # noqa: PLC2701
from torch.utils._pytree import tree_leaves  # noqa: PLC2701

from sagehop.runtime import backends
from sagehop.runtime.cuda import devices
from sagehop.train.health import self_test, trial

HAS_PASSED = self_test.has_passed

aten = torch.ops.aten
ALLOCATORS = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided}


class CaptureError(AssertionError):
    """What a CUDA graph could not have captured."""


def poison(tensor):
    tensor.fill_(torch.nan if tensor.is_floating_point() else 1 if tensor.itemsize < 4 else 2**30 + 1)


class FrozenGraph(TorchDispatchMode):
    """Records torch operations and kernel launches with their arguments, and repeats them on the same memory."""

    recording = None

    def __init__(self):
        super().__init__()
        self.calls, self.replays, self.capturing = [], 0, contextlib.ExitStack()

    def capture_begin(self, **_):
        def refuse(*_, **__):
            raise CaptureError("a value was read on the host")

        self.capturing.enter_context(mock.patch.multiple(torch.Tensor, tolist=refuse, numpy=refuse, cpu=refuse))
        self.capturing.enter_context(mock.patch.object(FrozenGraph, "recording", self))
        self.capturing.enter_context(self)

    def capture_end(self):
        self.capturing.close()

    def reset(self):
        self.calls.clear()

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in func.tags:
            raise CaptureError(f"a value was read on the host, by {func}")
        if func is aten.lift_fresh.default:
            raise CaptureError("a tensor was copied from the host")
        indexes = func.overloadpacket in (aten.index, aten.index_put, aten.index_put_)
        masked = indexes and any(index is not None and index.dtype == torch.bool for index in args[1])
        if masked or (torch.Tag.dynamic_output_shape in func.tags and not indexes):
            raise CaptureError(f"a shape depends on the data, in {func}")
        out = func(*args, **(kwargs or {}))
        if func.overloadpacket in ALLOCATORS:
            self.calls.append((poison, (out,), {}, None))
        elif func.namespace == "c10d":
            self.calls.append((lambda: func(*args, **(kwargs or {}))[-1].wait(), (), {}, None))
        elif func.namespace == "aten" and not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.calls.append((func, args, kwargs or {}, out))
        return out

    def replay(self):
        self.replays += 1
        if self.replays == 1:  # unlike a real capture, recording did the work
            return
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, out in self.calls:
                fresh = func(*args, **kwargs)
                for old, new in zip(tree_leaves(out), tree_leaves(fresh), strict=False):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


class _GuardedMemory:
    """The interpreter's loads and stores, refusing any address outside the launch's tensors."""

    def __init__(self, native):
        self.native, self.spans = native, []

    def __getattr__(self, name):
        return getattr(self.native, name)

    def _check(self, pointers, mask):
        left = pointers[np.broadcast_to(mask, pointers.shape).astype(bool)]
        for start, end in self.spans:
            left = left[(left < start) | (left >= end)]
        assert not self.spans or left.size == 0, "a kernel reached outside its tensors"

    def load(self, pointers, mask, *rest):
        self._check(pointers, mask)
        return self.native.load(pointers, mask, *rest)

    def store(self, pointers, values, mask):
        self._check(pointers, mask)
        return self.native.store(pointers, values, mask)

    def atomic_rmw(self, operation, pointers, values, mask, order):
        self._check(pointers, mask)
        return self.native.atomic_rmw(operation, pointers, values, mask, order)


class _Stream:
    def wait_stream(self, other):
        pass


class _StreamChoice:
    """`torch.cuda.stream`. A generator would not do: it would undo the choice when it was collected."""

    def __init__(self, card, stream):
        self.card, self.stream = card, stream

    def __enter__(self):
        self.before, self.card.stream = self.card.stream, self.stream

    def __exit__(self, *_):
        self.card.stream = self.before


class Card:
    """A real GPU, and a record of what it is asked to do.

    Attributes:
        launches: (module, name, arguments, constants) for each of our kernels, with a tensor as its type.
        replays: How often each CUDA graph was replayed, in the order of their captures.
        pinned: The addresses that are registered with CUDA.
    """

    real, device = True, torch.device("cuda", 0)

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.launches, self.replays, self.pinned = [], [], set()
        self._record()
        monkeypatch.setattr(self_test, "has_passed", lambda device, trial: True)

    def forget_self_tests(self):
        """A card counts as having passed, until a test calls this. Then its verdicts go in ./self-tests."""
        self.monkeypatch.setattr(self_test, "has_passed", HAS_PASSED)
        self.monkeypatch.setattr(self_test, "_passed", set())
        self.monkeypatch.setattr(self_test, "cache_folder", Path.cwd)

    def off(self):
        return contextlib.nullcontext()

    def hurry(self, tile=None):
        pass

    def after(self, owner, name, note):
        """Call `note` with the same arguments after each call of `owner.name`."""
        function = getattr(owner, name)

        def noted(*args, **kwargs):
            result = function(*args, **kwargs)
            note(*args, **kwargs)
            return result

        self.monkeypatch.setattr(owner, name, noted)

    def _record(self):
        from sagehop.runtime.cuda.triton_jit import Kernel

        def launched(kernel, grid, *args, **constants):
            if all(grid):
                kinds = [{"tensor": str(arg.dtype)[6:]} if isinstance(arg, torch.Tensor) else arg for arg in args]
                self.launches.append((kernel.compiled.fn.__module__, kernel.compiled.fn.__name__, kinds, constants))

        def captured(graph):
            graph.number = len(self.replays)
            self.replays.append(0)

        def replayed(graph):
            self.replays[graph.number] += 1

        self.after(Kernel, "__call__", launched)
        self.after(torch.cuda.CUDAGraph, "capture_end", captured)
        self.after(torch.cuda.CUDAGraph, "replay", replayed)
        self.after(torch.cuda.cudart(), "cudaHostRegister", lambda address, size, flags: self.pinned.add(address))
        self.after(torch.cuda.cudart(), "cudaHostUnregister", self.pinned.discard)


class StandIn(Card):
    real, device = False, torch.device("cpu")

    def __init__(self, monkeypatch):
        self.monkeypatch, self.active, self.guarded = monkeypatch, True, True
        self.free, self.capability, self.stream = 80 * 10**9, (9, 0), _Stream()
        monkeypatch.setattr(backends, "is_gpu", lambda device: self.active)
        monkeypatch.setattr(devices, "choose", lambda name, near: self.device)
        monkeypatch.setattr(trial, "reference", self.off()(trial.reference))
        self._interpret()
        self._play_cuda()
        super().__init__(monkeypatch)

    @contextlib.contextmanager
    def off(self):
        """CPU tensors take the CPU's path again."""
        with mock.patch.object(self, "active", False):
            yield

    def hurry(self, tile=1 << 15):
        """Larger tiles and no guard: the interpreter's cost is mostly for each program."""
        self.monkeypatch.setattr("sagehop.runtime.cuda.triton_jit.TILE", tile)
        self.guarded = False

    def _interpret(self):
        from triton.runtime import interpreter

        from sagehop.runtime.cuda.triton_jit import Kernel

        builder, memory, launch = (
            interpreter.interpreter_builder,
            _GuardedMemory(interpreter._interpreter),  # noqa: SLF001
            Kernel.__call__,
        )
        set_program, convert, patch = builder.set_grid_idx, interpreter._convert_float, interpreter._patch_lang  # noqa: SLF001
        patched = set()

        def run(kernel, grid, *args, **constants):
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
            assert all(tensor.is_contiguous() and tensor.is_cpu for tensor in tensors)
            memory.spans = [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors] if self.guarded else []
            patched.clear()
            with _disable_current_modes(), torch.device("cpu"), np.errstate(all="ignore"):
                launch(kernel, grid, *args, **constants)

        def call(kernel, grid, *args, **constants):
            if FrozenGraph.recording:
                FrozenGraph.recording.calls.append((run, (kernel, grid, *args), constants, None))
            run(kernel, grid, *args, **constants)

        def patch_once(function):  # for each launch; the interpreter would at every call of a helper
            if function.__module__ not in patched:
                patched.add(function.__module__)
                return patch(function)

        def round_as_a_gpu(data, source, target, mode):  # the interpreter truncates, and slowly
            if source.is_fp32() and target.is_bf16():
                return np.from_dlpack(torch.tensor(data).bfloat16().view(torch.uint16))
            if source.is_bf16() and target.is_fp32():
                return data.astype(np.uint32) << 16
            return convert(data, source, target, mode)

        self.monkeypatch.setattr(Kernel, "__call__", call)
        self.monkeypatch.setattr(interpreter, "_interpreter", memory)
        self.monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
        self.monkeypatch.setattr(interpreter, "_convert_float", round_as_a_gpu)
        # Last program first, so that one which counts on an earlier one's writes fails.
        self.monkeypatch.setattr(
            builder, "set_grid_idx", lambda x, y, z: set_program(builder.grid_dim[0] - 1 - x, y, z)
        )

    def _play_cuda(self):
        """`torch.cuda.graph` stays torch's own, so that its gaps are those that a card would meet."""
        as_tensor = torch.as_tensor
        runtime = types.SimpleNamespace(cudaHostRegister=lambda *_: 0, cudaHostUnregister=lambda address: 0)
        self.monkeypatch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)  # noqa: SLF001
        for name, function in {
            "CUDAGraph": FrozenGraph,
            "Stream": lambda device: _Stream(),
            "cudart": lambda: runtime,
            "current_stream": lambda device: self.stream,
            "device": lambda device: contextlib.nullcontext(),
            "get_device_capability": lambda device: self.capability,
            "get_device_name": lambda device: "stand-in",
            "get_device_properties": lambda device: types.SimpleNamespace(
                name="stand-in", uuid="0", major=self.capability[0], minor=self.capability[1], total_memory=80 * 10**9
            ),
            "get_per_process_memory_fraction": lambda device: 1.0,
            "is_current_stream_capturing": lambda: FrozenGraph.recording is not None,
            "mem_get_info": lambda device: (self.free, 80 * 10**9),
            "memory_reserved": lambda device: 0,
            "stream": lambda stream: _StreamChoice(self, stream),
            "synchronize": lambda device=None: None,
        }.items():
            self.monkeypatch.setattr(torch.cuda, name, function)

        def adopt(data, *args, **kwargs):
            if not hasattr(data, "__cuda_array_interface__") or isinstance(data, torch.Tensor):
                return as_tensor(data, *args, **kwargs)
            layout = data.__cuda_array_interface__
            pages = (ctypes.c_uint8 * layout["shape"][0]).from_address(layout["data"][0])
            pages.owner = data
            return torch.frombuffer(pages, dtype=torch.uint8)

        self.monkeypatch.setattr(torch, "as_tensor", adopt)


def some_gpu(monkeypatch):
    return Card(monkeypatch) if torch.cuda.is_available() else StandIn(monkeypatch)
