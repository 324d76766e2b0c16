"""Doing one thing with every batch of an epoch, as it is or as a replayed CUDA graph."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from sagehop.runtime.hashing import Key
from sagehop.runtime.replay import replayed
from sagehop.sampler import Batch, BlockLoader
from sagehop.sampler.batch import sample_batch
from sagehop.sampler.room import Room

Work = Callable[[Batch, Key], Tensor]
Sweep = Callable[[int, int], Iterator[Tensor]]


def sweep(loader: BlockLoader, work: Work, rooms: Sequence[Room] | None) -> Sweep:
    """The function that yields `work(batch, step)` for each batch of an epoch from its `first`, both counted from 0.

    With `rooms`, sampling and work are one CUDA graph, and a short batch's seeds end with -1.
    """

    def directly(epoch: int, first: int) -> Iterator[Tensor]:
        for number, batch in enumerate(loader._batches(epoch, first), epoch * len(loader) + first):
            yield work(batch, number)

    if rooms is None:
        return directly

    graph, size = loader.graph, rooms[0].targets
    seeds, step = loader.nodes.new_empty(size), loader.nodes.new_empty(1)
    replays = replayed(
        lambda: work(sample_batch(graph, seeds, loader.fanouts, loader.seed, step, rooms), step), graph.device
    )

    def by_replay(epoch: int, first: int) -> Iterator[Tensor]:
        nodes = loader._in_order(loader.nodes, epoch)
        padded = torch.nn.functional.pad(nodes, (0, -len(nodes) % size), value=-1)
        for number, batch in enumerate(padded.view(-1, size)[first:], epoch * len(loader) + first):
            seeds.copy_(batch)
            step.fill_(number)
            yield next(replays)

    return by_replay
