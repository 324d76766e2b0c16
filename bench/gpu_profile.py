"""Where a GPU step's time goes, against the bandwidths measured on the same card."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from sagehop.model.kernels import gpu as model_kernels
from sagehop.runtime.memory import pinned
from sagehop.sampler.batch import sample_batch
from sagehop.sampler.kernels import gpu as sampler_kernels
from sagehop.train.trainer import Trainer

COPY_BYTES = 1 << 29  # ten times an H100's L2 cache
HEAD_START = 200_000_000  # cycles that the GPU idles while the host queues a step, so that no time includes a wait
REPEATS = 5
KERNELS = {sampler_kernels: ("sample", "relabel", "transpose"), model_kernels: model_kernels.__all__}


def profile(trainer: Trainer) -> str:
    """Two tables in Markdown: each call of a kernel with its share of bandwidth, and each launch of a replay."""
    memory, link = _bandwidths(trainer.device)
    runs = [_timed_calls(trainer, step) for step in range(REPEATS + 1)][1:]
    lines = [
        f"A copy moves {memory / 1e9:,.0f} GB/s within the card, reads and writes, and {link / 1e9:.1f} GB/s into it.",
        "",
        "| Kernel, in order | Output | Microseconds | MB | Share of bandwidth |",
        "| --- | --- | --- | --- | --- |",
    ]
    for calls in zip(*runs, strict=True):
        name, shape, _, moved, over_link = calls[0]
        seconds = statistics.median(call[2] for call in calls)
        share = f"{moved / seconds / (link if over_link else memory):.0%}" + " of the link" * over_link
        lines.append(f"| {name} | {shape} | {seconds * 1e6:.0f} | {moved / 1e6:.1f} | {share} |")
    try:
        launches = _launches(trainer)
    except Exception as error:  # not every machine lets torch's profiler run
        launches = [f"Torch's profiler FAILED: {error}"]
    return "\n".join([*lines, "", *launches])


def _bandwidths(device: torch.device) -> tuple[float, float]:
    source, target = (torch.randint(256, (COPY_BYTES,), dtype=torch.uint8, device=device) for _ in range(2))
    rates = []
    for origin, moved in ((source, 2 * COPY_BYTES), (source.cpu().pin_memory(), COPY_BYTES)):
        marks = [_mark()]
        for _ in range(REPEATS):
            target.copy_(origin, non_blocking=True)
            marks.append(_mark())
        torch.cuda.synchronize()
        rates.append(moved / min(map(_seconds, marks, marks[1:])))
    return rates[0], rates[1]


def _timed_calls(trainer: Trainer, step: int) -> list[tuple[str, str, float, int, bool]]:
    """(kernel, output shape, seconds, bytes, whether they cross the link) for the calls of one padded step."""
    calls = []

    def timed(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if name == "aggregate_backward":
                args[1].transposed()  # which is then its own row
            start, out = _mark(), kernel(*args)
            calls.append((name, args, out, start, _mark()))
            return out

        return call

    loader, capacities = trainer.loader, trainer.plan.training
    seeds = loader._in_order(loader.nodes, step)[: loader.batch_size]
    with ExitStack() as patches:
        for module, names in KERNELS.items():
            for name in names:
                patches.enter_context(mock.patch.object(module, name, timed(name, getattr(module, name))))
        torch.cuda._sleep(HEAD_START)
        trainer._learn(sample_batch(trainer.graph, seeds, loader.fanouts, loader.seed, step, capacities), step)
    torch.cuda.synchronize()
    return [
        (name, " x ".join(map(str, _tensors(out)[0].shape)), _seconds(start, end), *_traffic(name, args, out))
        for name, args, out, start, end in calls
    ]


def _traffic(name: str, args: tuple[Any, ...], out: Any) -> tuple[int, bool]:
    """The least bytes that a call must move: of a table that it gathers from, only the rows that it reads."""
    written, table = sum(tensor.nbytes for tensor in _tensors(out)), args[0]
    if name == "sample":
        return 20 * len(args[2]) + 2 * written, False
    if name == "take":
        read = int((args[1] >= 0).sum()) * table[0].nbytes
        return (read, True) if pinned.holds(table) else (read + written, False)
    if name.startswith("aggregate"):
        row = table[0].nbytes if name == "aggregate" else args[4] * table.itemsize
        return int(args[1].indptr[-1]) * (row + 4) + args[1].num_dst * (row + 8) + written, False
    return sum(tensor.nbytes for tensor in _tensors(args)) + written, False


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


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in (values if isinstance(values, tuple) else [values]) if isinstance(value, Tensor)]


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _seconds(start: torch.cuda.Event, end: torch.cuda.Event) -> float:
    return start.elapsed_time(end) / 1000
