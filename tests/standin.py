"""The GPU that tests get: a real one, or a stand-in so that tests/gpu also runs where there is none.

Under the stand-in, CPU tensors take the GPU's path through sagehop. Triton's interpreter runs the kernels, and
`FrozenGraph` plays the CUDA graph. It shows nothing about speed, streams, the driver or true races.

Triton is imported late, as the other tests run without it.
"""

import contextlib
import ctypes
import functools
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from sagehop.runtime import backends
from sagehop.runtime.cuda import devices
from sagehop.train.health import self_test, trial
from tests.dispatch import unwatched
from tests.frozen_graph import FrozenGraph

REAL_HAS_PASSED = self_test.has_passed
STAND_IN_MEMORY = 80 * 10**9


def some_gpu(monkeypatch):
    return GPU(monkeypatch) if torch.cuda.is_available() else StandIn(monkeypatch)


class Launch(NamedTuple):
    """A launch of one of our kernels. Among its arguments a tensor is given by its type, as {"tensor": "float32"}."""

    module: str
    name: str
    arguments: list
    constants: dict


class GPU:
    """A real GPU, and a record of what it is asked to do.

    Attributes:
        launches: Those of our kernels, in order.
        replays: How often each CUDA graph was replayed, in the order of their captures.
        pinned: The addresses that are registered with CUDA.
    """

    real = True
    device = torch.device("cuda", 0)

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.launches = []
        self.replays = []
        self.pinned = set()
        self._start_recording()
        monkeypatch.setattr(self_test, "has_passed", lambda device, trial: True)

    def forget_self_tests(self):
        """The GPU counts as having passed until a test calls this. Then its verdicts go in ./self-tests."""
        self.monkeypatch.setattr(self_test, "has_passed", REAL_HAS_PASSED)
        self.monkeypatch.setattr(self_test, "cache_folder", Path.cwd)
        self_test.forget_passes()

    def off(self):
        """A context in which CPU tensors take the CPU's path, as beside a real GPU they always do."""
        return contextlib.nullcontext()

    def hurry(self, tile=None):
        """Speed up the stand-in. A real GPU keeps its own tiles."""

    def after(self, owner, name, callback):
        """Call `callback` with the same arguments after each call of `owner.name`."""
        function = getattr(owner, name)

        def followed_by_callback(*args, **kwargs):
            result = function(*args, **kwargs)
            callback(*args, **kwargs)
            return result

        self.monkeypatch.setattr(owner, name, followed_by_callback)

    def _start_recording(self):
        from sagehop.runtime.cuda.triton_jit import Kernel

        def launched(kernel, grid, *args, **constants):
            if all(grid):
                body = kernel.compiled.fn
                arguments = [_describe_argument(argument) for argument in args]
                self.launches.append(Launch(body.__module__, body.__name__, arguments, constants))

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


def _describe_argument(argument):
    if isinstance(argument, torch.Tensor):
        return {"tensor": str(argument.dtype).removeprefix("torch.")}
    return argument


class StandIn(GPU):
    """The CPU in a GPU's place.

    Attributes:
        active: Whether CPU tensors take the GPU's path.
        capability: The compute capability that it reports.
        stream: The current stream.
    """

    real = False
    device = torch.device("cpu")

    def __init__(self, monkeypatch):
        self.active = True
        self.capability = (9, 0)
        self.stream = _Stream()
        self._checks_addresses = True
        monkeypatch.setattr(backends, "is_gpu", lambda device: self.active)
        monkeypatch.setattr(devices, "choose", lambda name, near: self.device)
        on_the_cpus_path = self.off()  # as a decorator
        monkeypatch.setattr(trial, "reference", on_the_cpus_path(trial.reference))
        self._interpret_kernels(monkeypatch)
        self._replace_cuda(monkeypatch)
        _wrap_pinned_memory_in_cpu_tensors(monkeypatch)
        super().__init__(monkeypatch)

    @contextlib.contextmanager
    def off(self):
        with mock.patch.object(self, "active", False):
            yield

    def hurry(self, tile=1 << 15):
        """Larger tiles, as the interpreter's cost is mostly for each program, and no check of addresses."""
        self.monkeypatch.setattr("sagehop.runtime.cuda.triton_jit.TILE", tile)
        self._checks_addresses = False

    def _interpret_kernels(self, monkeypatch):
        from triton.runtime import interpreter

        from sagehop.runtime.cuda.triton_jit import Kernel

        launch = Kernel.__call__
        memory = _GuardedMemory(interpreter._interpreter)  # noqa: SLF001
        patch_language = interpreter._patch_lang  # noqa: SLF001
        patched_modules = set()

        def patch_language_once(function):
            """Once for each module in a launch, where the interpreter would do it at every call of a helper."""
            if function.__module__ in patched_modules:
                return None
            patched_modules.add(function.__module__)
            return patch_language(function)

        def interpret(kernel, grid, *args, **constants):
            tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
            assert all(tensor.is_contiguous() and tensor.is_cpu for tensor in tensors)
            memory.allow_only(tensors if self._checks_addresses else [])
            patched_modules.clear()
            with unwatched(), torch.device("cpu"), np.errstate(all="ignore"):
                launch(kernel, grid, *args, **constants)

        def record_and_interpret(kernel, grid, *args, **constants):
            run = functools.partial(interpret, kernel, grid, *args, **constants)
            if FrozenGraph.recording is not None:
                FrozenGraph.recording.record(run)
            run()

        monkeypatch.setattr(Kernel, "__call__", record_and_interpret)
        monkeypatch.setattr(interpreter, "_interpreter", memory)
        monkeypatch.setattr(interpreter, "_patch_lang", patch_language_once)
        _round_as_a_gpu_does(interpreter, monkeypatch)
        _run_the_last_program_first(interpreter.interpreter_builder, monkeypatch)

    def _replace_cuda(self, monkeypatch):
        """`torch.cuda.graph` stays torch's own, so that it can be interrupted just where it can on a GPU."""
        runtime = SimpleNamespace(cudaHostRegister=lambda *_: 0, cudaHostUnregister=lambda address: 0)

        def properties(device):
            major, minor = self.capability
            return SimpleNamespace(name="stand-in", uuid="0", major=major, minor=minor, total_memory=STAND_IN_MEMORY)

        replacements = {
            "CUDAGraph": FrozenGraph,
            "Stream": lambda device: _Stream(),
            "cudart": lambda: runtime,
            "current_stream": lambda device: self.stream,
            "device": lambda device: contextlib.nullcontext(),
            "get_device_capability": lambda device: self.capability,
            "get_device_name": lambda device: "stand-in",
            "get_device_properties": properties,
            "get_per_process_memory_fraction": lambda device: 1.0,
            "is_current_stream_capturing": lambda: FrozenGraph.recording is not None,
            "mem_get_info": lambda device: (STAND_IN_MEMORY, STAND_IN_MEMORY),
            "memory_reserved": lambda device: 0,
            "stream": lambda stream: _StreamContext(self, stream),
            "synchronize": lambda device=None: None,
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        monkeypatch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)  # noqa: SLF001


def _round_as_a_gpu_does(interpreter, monkeypatch):
    """The interpreter truncates to bf16, and converts slowly in both directions."""
    convert = interpreter._convert_float  # noqa: SLF001

    def convert_with_rounding(data, source, target, mode):
        if source.is_fp32() and target.is_bf16():
            return np.from_dlpack(torch.tensor(data).bfloat16().view(torch.uint16))
        if source.is_bf16() and target.is_fp32():
            return data.astype(np.uint32) << 16
        return convert(data, source, target, mode)

    monkeypatch.setattr(interpreter, "_convert_float", convert_with_rounding)


def _run_the_last_program_first(builder, monkeypatch):
    """So that a program which counts on an earlier one's writes fails."""
    set_program = builder.set_grid_idx
    monkeypatch.setattr(builder, "set_grid_idx", lambda x, y, z: set_program(builder.grid_dim[0] - 1 - x, y, z))


def _wrap_pinned_memory_in_cpu_tensors(monkeypatch):
    """`torch.as_tensor` of pinned memory gives a CPU tensor over the same bytes, in place of a CUDA one."""
    real_as_tensor = torch.as_tensor

    def as_tensor(data, *args, **kwargs):
        if isinstance(data, torch.Tensor) or not hasattr(data, "__cuda_array_interface__"):
            return real_as_tensor(data, *args, **kwargs)
        interface = data.__cuda_array_interface__
        size = interface["shape"][0]
        address = interface["data"][0]
        pages = (ctypes.c_uint8 * size).from_address(address)
        pages.owner = data  # the memory lives as long as the tensor
        return torch.frombuffer(pages, dtype=torch.uint8)

    monkeypatch.setattr(torch, "as_tensor", as_tensor)


class _GuardedMemory:
    """The interpreter's loads and stores, refusing any address outside the launch's tensors."""

    def __init__(self, memory):
        self._memory = memory
        self._spans = []

    def __getattr__(self, name):
        return getattr(self._memory, name)

    def allow_only(self, tensors):
        """With no tensors, every address is allowed."""
        self._spans = [(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors]

    def load(self, pointers, mask, *rest):
        self._check(pointers, mask)
        return self._memory.load(pointers, mask, *rest)

    def store(self, pointers, values, mask):
        self._check(pointers, mask)
        return self._memory.store(pointers, values, mask)

    def atomic_rmw(self, operation, pointers, values, mask, order):
        self._check(pointers, mask)
        return self._memory.atomic_rmw(operation, pointers, values, mask, order)

    def _check(self, pointers, mask):
        if not self._spans:
            return
        outside = pointers[np.broadcast_to(mask, pointers.shape).astype(bool)]
        for start, end in self._spans:
            outside = outside[(outside < start) | (outside >= end)]
        assert outside.size == 0, "a kernel reached outside its tensors"


class _Stream:
    def wait_stream(self, other):
        """The stand-in's work is done as soon as it is launched."""


class _StreamContext:
    """`torch.cuda.stream`. A generator would restore the stream when it was collected, and so hide a missed exit."""

    def __init__(self, standin, stream):
        self._standin = standin
        self._stream = stream

    def __enter__(self):
        self._before = self._standin.stream
        self._standin.stream = self._stream

    def __exit__(self, *_):
        self._standin.stream = self._before
