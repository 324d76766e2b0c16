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
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    """What to run. The defaults are the reference job."""

    work: str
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
    inputs: str = ""  # a folder with the store's graph in another form


Work = Callable[[Job], Iterator[Any]]
"""Sets up, then yields once to say so, then yields after each unit: a value of its own, or None to be timed."""


def forever(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def serve(*works: Work) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints stays out of the protocol
    job = Job(**json.loads(sys.argv[1]))
    with contextlib.suppress(OSError):  # if memory runs out, it is this process that the kernel should end
        Path("/proc/self/oom_score_adj").write_text("1000")
    named = {work.__name__: work for work in works}
    units = named[job.work](job)
    cuda = importlib.import_module("torch.cuda") if job.device == "cuda" else None

    def advance() -> Any:
        value = next(units)
        if cuda:
            cuda.synchronize()  # so that a unit's time includes all that it queued
        return value

    advance()
    for line in sys.stdin:
        values, (count, *other) = [], line.split()
        if other:
            units = named[other[0]](job)
            gc.collect()
            advance()
        for _ in range(int(count)):
            started = time.perf_counter()
            score = advance()
            values.append(time.perf_counter() - started if score is None else score)
        gpu_bytes = cuda.max_memory_reserved() if cuda else None
        print(json.dumps({"values": values, "peak_bytes": _peak_bytes(), "gpu_bytes": gpu_bytes}), file=answers)


def _peak_bytes() -> int | None:
    status = Path("/proc/self/status")  # getrusage would count the parent's peak too
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else None
