"""Doing one thing with a rank's share of every batch of an epoch, as it is or as a replayed CUDA graph."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from sagehop.runtime.cuda.replay import replayed
from sagehop.runtime.hashing import Key
from sagehop.sampler import Batch, BlockLoader
from sagehop.sampler.batch import sample_batch
from sagehop.sampler.capacity import HopSize

Work = Callable[[Batch, Key], Tensor]


class Sweep:
    """With `capacities`, sampling and work are one CUDA graph, and a short batch's seeds end with -1."""

    def __init__(self, loader: BlockLoader, part: slice, work: Work, capacities: Sequence[HopSize] | None) -> None:
        self.loader, self._part, self._work, self._replays = loader, part, work, None
        if capacities:
            graph = loader.graph
            self._seeds = seeds = loader.nodes.new_empty(capacities[0].targets)
            self._step = step = loader.nodes.new_empty(1)
            self._replays = replayed(
                lambda: work(sample_batch(graph, seeds, loader.fanouts, loader.seed, step, capacities), step),
                graph.device,
            )

    def __call__(self, epoch: int, first: int = 0) -> Iterator[Tensor]:
        """Yields `work(batch, step)` for each batch of an epoch from its `first`, both counted from 0."""
        if self._replays is None:
            for number, seeds in self.loader.schedule(epoch, first):
                yield self._work(self.loader.sample(seeds[self._part].contiguous(), number), number)
            return
        for number, seeds in self.loader.schedule(epoch, first):
            if len(own := seeds[self._part]) < len(self._seeds):
                self._seeds.fill_(-1)
            self._seeds[: len(own)] = own
            self._step.fill_(number)
            yield next(self._replays)

    def close(self) -> None:
        """Free the CUDA graph. NCCL cannot shut down while one holds its kernels."""
        if self._replays:
            self._replays.close()
