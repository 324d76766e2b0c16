"""What every worker shares: the job, the clock and the line protocol.

A worker is started with its job as JSON. For each line `N` on standard input it does N units of
work, and answers with a line of JSON: each unit's value, and its own peak memory. `N WORK` first turns to
another work.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

PHASES = ("sampling", "forward", "backward", "optimizer")  # of a step, as the work `phases` reports them


@dataclass(frozen=True)
class Job:
    """What to run. The defaults are the reference job."""

    work: str = ""  # the name of one of the worker's functions
    store: str = ""
    fanouts: tuple[int, ...] = (15, 10, 5)
    hidden: int = 256
    dropout: float = 0.5
    lr: float = 0.003
    weight_decay: float = 0.0
    batch_size: int = 1024
    precision: str = "fp32"
    epochs: int = 20
    seed: int = 0
    patience: int = 0
    normalize_features: bool = False
    input_dropout: float = 0.0
    device: str = "cpu"
    placement: str = "auto"
    aggr: str = "mean"
    norm: str = "none"
    threads: int = 0
    id_embeddings: int = 0  # the width of the learned row of a node that has no features
    neighbours: str = ""  # under time: recent or uniform
    task: str = "auto"  # or links, whose batch_size counts edges
    negatives: int = 512  # for links: the nodes that a batch's edges share
    temperature: float = 0.1
    average_weights: bool = False
    residual: bool = False  # of the peers, only a racer has this and the next
    degree: bool = False
    scale_features: bool = False  # a peer is given what this and the next come to
    target_scale: str = "linear"
    inputs: str = ""  # a folder with the store's graph in another form, or for a racer's weights


@dataclass(frozen=True)
class Answer:
    """A worker's answer to one request.

    Attributes:
        values: For each unit, its seconds, or else whatever JSON the work gave for it.
        peak_bytes: The worker's peak resident memory so far, where the system tells it.
        gpu_bytes: The most that torch has reserved on the GPU so far, if the job has one.
    """

    values: list[Any]
    peak_bytes: int | None = None
    gpu_bytes: int | None = None


Work = Callable[[Job], Iterator[object]]
"""Sets up, then yields once to say so, then yields after each unit: a value of its own, or None to be timed."""

Item = TypeVar("Item")


def forever(loader: Iterable[Item]) -> Iterator[Item]:
    """A loader's batches, epoch after epoch."""
    while True:
        yield from loader


def serve(*works: Work) -> None:
    """Answer requests until standard input ends. This takes over the process's standard output."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints goes to standard error, and stays out of the protocol
    job = Job(**json.loads(sys.argv[1]))
    with contextlib.suppress(OSError):  # if memory runs out, it is this process that the kernel should end
        Path("/proc/self/oom_score_adj").write_text("1000")
    by_name = {work.__name__: work for work in works}
    units = by_name[job.work](job)
    cuda = importlib.import_module("torch.cuda") if job.device == "cuda" else None

    def advance() -> object:
        value = next(units)
        if cuda:
            cuda.synchronize()  # so that a unit's time includes all that it queued
        return value

    advance()  # the set-up
    for line in sys.stdin:
        count, _, other_work = line.strip().partition(" ")
        if other_work:
            units = by_name[other_work](job)
            gc.collect()  # frees what the last work held, before this one is set up
            advance()
        values = []
        for _unit in range(int(count)):
            started = time.perf_counter()
            value = advance()
            seconds = time.perf_counter() - started
            values.append(seconds if value is None else value)
        answer = Answer(values, _peak_bytes(), gpu_bytes=cuda.max_memory_reserved() if cuda else None)
        print(json.dumps(asdict(answer)), file=answers)


def _peak_bytes() -> int | None:
    status = Path("/proc/self/status")  # getrusage would count the parent's peak too
    if not status.exists():
        return None
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return int(peak[1]) * 1024 if peak else None
