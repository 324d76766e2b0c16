"""A worker's part in a race to an accuracy: it trains against a clock, and hands its weights over to be judged."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from sagehop.bench.workers.protocol import Job

FIRST_LEG = 0.5  # seconds of training
GROWTH = 1.06  # of the time trained, from one leg's end to the next

Weights = Callable[[], Mapping[str, Tensor]]  # by the names of our GraphSAGE
Racer = tuple[Iterator[object], Weights]  # the steps of all the job's epochs, and what they have come to


def weights_file(job: Job, leg: int) -> Path:
    return Path(job.inputs, f"weights-{leg}.npz")


def legs(job: Job, prepare: Callable[[Job], Racer]) -> Iterator[float | None]:
    """Each unit gives the seconds so far, from the reading of the store on. Once the epochs are over it gives -1."""
    yield None
    started = time.perf_counter()
    steps, weights = prepare(job)
    preparing = time.perf_counter() - started
    training = 0.0
    for leg in itertools.count():
        until = max(FIRST_LEG, GROWTH * training)
        started = time.perf_counter() - training
        has_stepped = False
        for _ in steps:
            has_stepped = True
            training = time.perf_counter() - started
            if training >= until:
                break
        arrays = {name: tensor.detach().numpy() for name, tensor in weights().items()}
        np.savez(weights_file(job, leg), **arrays)  # type: ignore[arg-type]
        yield preparing + training if has_stepped else -1
