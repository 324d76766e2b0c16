"""Work on a batch as one CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import torch
from torch import Tensor

from sagehop.runtime.cuda.replay import replayed
from sagehop.runtime.hashing import Step
from sagehop.sampler.capacity import Capacities

BatchWork = Callable[[Tensor, Step], Tensor]  # from a batch's seeds and its step


@contextmanager
def replaying(
    work: BatchWork, capacities: Capacities | None, most_seeds: int, device: torch.device
) -> Iterator[BatchWork]:
    """`work` replayed, for which it must pad its batch to `capacities`; or with none, `work` as it is.

    The seeds are padded to `most_seeds`. The CUDA graph is freed at the end, as NCCL cannot shut down while one holds
    its kernels.
    """
    if capacities is None:
        yield work
        return
    # A replay reads the same memory each time.
    padded_seeds = torch.empty(most_seeds, dtype=torch.int64, device=device)
    current_step = torch.empty(1, dtype=torch.int64, device=device)

    with closing(replayed(lambda: work(padded_seeds, current_step), device)) as replays:

        def replay(seeds: Tensor, step: Step) -> Tensor:
            if len(seeds) < len(padded_seeds):
                padded_seeds.fill_(-1)
            padded_seeds[: len(seeds)] = seeds
            current_step.fill_(step)
            return next(replays)

        yield replay
