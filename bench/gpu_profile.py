"""Where a GPU step's time goes, against the bandwidths measured on the same GPU."""

import itertools
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

from sagehop.graph.types import NODE
from sagehop.model.kernels import gpu as model_kernels
from sagehop.model.kernels import gpu_deferred
from sagehop.sampler import Block
from sagehop.sampler.kernels import gpu as sampler_kernels
from sagehop.train.trainer import Trainer

COPY_BYTES = 1 << 29  # ten times an H100's L2 cache
HEAD_START = 200_000_000  # cycles that the GPU idles while the host queues a step, so that no time includes a wait
REPEATS = 5
KERNELS = {
    sampler_kernels: ("sample", "relabel", "transpose"),
    model_kernels: model_kernels.__all__,
    gpu_deferred: ("aggregate", "aggregate_backward"),
}


class Bandwidths(NamedTuple):
    """In bytes a second: of reads and writes within the GPU, and of its link from the host."""

    memory: float
    link: float


class Call(NamedTuple):
    """Of a kernel, with the events before and after it."""

    kernel: str
    arguments: tuple[object, ...]
    result: object
    start: torch.cuda.Event
    end: torch.cuda.Event


class Timing(NamedTuple):
    kernel: str
    shape: str
    seconds: float
    moved: int
    over_link: bool


def profile(trainer: Trainer) -> str:
    """Two tables in Markdown: each call of a kernel with its share of bandwidth, and each launch of a replay."""
    memory, link = _bandwidths(trainer.plan.device)
    _warm_up, *runs = [_timed_step(trainer, epoch) for epoch in range(REPEATS + 1)]
    lines = [
        f"A copy moves {memory / 1e9:,.0f} GB/s within the GPU, reads and writes, and {link / 1e9:.1f} GB/s into it.",
        "",
        "| Kernel, in order | Output | Microseconds | MB | Share of bandwidth |",
        "| --- | --- | --- | --- | --- |",
    ]
    for repeats in zip(*runs, strict=True):
        call = repeats[0]
        seconds = statistics.median(repeat.seconds for repeat in repeats)
        rate = call.moved / seconds
        share = f"{rate / link:.0%} of the link" if call.over_link else f"{rate / memory:.0%}"
        lines.append(f"| {call.kernel} | {call.shape} | {seconds * 1e6:.0f} | {call.moved / 1e6:.1f} | {share} |")
    try:
        launches = _launches(trainer)
    except Exception as error:  # not every machine lets torch's profiler run
        launches = [f"Torch's profiler FAILED: {error}"]
    return "\n".join([*lines, "", *launches])


def _bandwidths(device: torch.device) -> Bandwidths:
    source = torch.randint(256, (COPY_BYTES,), dtype=torch.uint8, device=device)
    target = torch.empty_like(source)

    def seconds_to_copy(origin: Tensor) -> float:
        marks = [_mark()]
        for _ in range(REPEATS):
            target.copy_(origin, non_blocking=True)
            marks.append(_mark())
        torch.cuda.synchronize()
        return min(itertools.starmap(_seconds, itertools.pairwise(marks)))

    return Bandwidths(2 * COPY_BYTES / seconds_to_copy(source), COPY_BYTES / seconds_to_copy(source.cpu().pin_memory()))


def _timed_step(trainer: Trainer, epoch: int) -> list[Timing]:
    """The calls of an epoch's first step, which is padded but not replayed."""
    calls = []

    def timed(name: str, kernel: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            if name == "aggregate_backward":
                _block_in(arguments).transposed()  # which is then its own row
            start = _mark()
            result = kernel(*arguments, **options)
            calls.append(Call(name, arguments, result, start, _mark()))
            return result

        return call

    step, seeds = next(trainer.loader.schedule(epoch))
    with ExitStack() as patches:
        for module, names in KERNELS.items():
            for name in names:
                patches.enter_context(mock.patch.object(module, name, timed(name, getattr(module, name))))
        torch.cuda._sleep(HEAD_START)  # noqa: SLF001
        trainer.step(seeds, step)
    torch.cuda.synchronize()
    in_host = trainer.step.features[NODE].tensors if trainer.plan.placement.features_in_host else ()
    return [_timing(call, in_host) for call in calls]


def _timing(call: Call, in_host: tuple[Tensor, ...]) -> Timing:
    """With the least bytes that the call must move: of a table that it gathers from, only the rows that it reads."""
    inputs = _tensors(call.arguments)
    outputs = _tensors(call.result)
    table = inputs[0]
    written = sum(tensor.nbytes for tensor in outputs)
    over_link = call.kernel == "take" and any(table is tensor for tensor in in_host)
    if call.kernel == "sample":
        targets = len(outputs[0]) - 1
        moved = 20 * targets + 2 * written  # a target's id and two offsets; and each neighbour is read, then written
    elif call.kernel == "take":
        read = int((inputs[1] >= 0).sum()) * table[0].nbytes
        moved = read if over_link else read + written
    elif call.kernel.startswith("aggregate"):
        block = _block_in(call.arguments)
        row = table[0].nbytes if call.kernel == "aggregate" else outputs[0].size(1) * table.itemsize
        moved = int(block.indptr[-1]) * (row + 4) + block.num_dst * (row + 8) + written  # with ids and offsets
    else:
        moved = sum(tensor.nbytes for tensor in inputs) + written
    shape = " x ".join(map(str, outputs[0].shape))
    return Timing(call.kernel, shape, _seconds(call.start, call.end), moved, over_link)


def _block_in(arguments: tuple[object, ...]) -> Block:
    return next(argument for argument in arguments if isinstance(argument, Block))


def _launches(trainer: Trainer) -> list[str]:
    list(trainer.steps(0))
    with torch.profiler.profile() as profiler:
        steps = len(list(trainer.steps(1)))
        torch.cuda.synchronize()
    events = [event for event in profiler.key_averages() if event.device_type != torch.autograd.DeviceType.CPU]
    lines = ["| Launch in a replay | Times a step | Microseconds a step |", "| --- | --- | --- |"]
    for event in sorted(events, key=lambda event: -event.device_time_total):
        lines.append(f"| `{event.key[:70]}` | {event.count / steps:.1f} | {event.device_time_total / steps:.1f} |")
    return lines


def _tensors(value: object) -> list[Tensor]:
    """Those in a value, or in tuples within it."""
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _seconds(start: torch.cuda.Event, end: torch.cuda.Event) -> float:
    return start.elapsed_time(end) / 1000
