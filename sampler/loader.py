"""Epochs of batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.runtime import InputError, backends
from sagehop.runtime.arguments import fanout_list, whole
from sagehop.runtime.hashing import Key, Purpose, derive, draw_tensor, fresh_seed
from sagehop.runtime.process.allocator import LARGE_BATCH, Recycler
from sagehop.sampler.batch import Batch, sample_batch
from sagehop.sampler.capacity import HopSize, capacities_for


class BlockLoader:
    """Yields a `Batch` for each `batch_size` seed nodes, sampled on the graph's device.

    A target gets min(degree, fanout) of its in-edges, uniformly and without replacement. They depend
    on (seed, step, hop, node) alone, where step is `epoch * len(loader)` plus the batch's number.
    Each pass over the loader is a new epoch.

    Args:
        graph: The graph to sample.
        fanouts: Neighbours for each hop, from the seeds outward; -1 takes them all.
        nodes: The seed nodes, as ids or a boolean mask. By default every node. Ids may repeat.
        batch_size: Seed nodes in a batch.
        shuffle: Whether each epoch visits the seed nodes in a new order.
        drop_last: Whether to leave out a last batch that is short.
        seed: Fixes all the randomness. None draws it from torch's generator.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        nodes: Any = None,
        batch_size: int = 1024,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"BlockLoader needs a Graph, not {type(graph).__name__}. See Graph.from_pyg.")
        graph.check()
        self.graph = graph
        self.fanouts = fanout_list(fanouts)
        if nodes is None:
            self.nodes = torch.arange(graph.num_nodes, device=graph.device)
        else:
            self.nodes = checks.as_nodes(nodes, graph.num_nodes, "nodes").to(graph.device, copy=True)
        if len(self.nodes) == 0:
            raise InputError("nodes is empty: there are no seed nodes to sample from.")
        self.batch_size = whole(batch_size, "batch_size", 1)
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = fresh_seed() if seed is None else whole(seed, "seed")
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, counted from 0."""
        self.epoch = whole(epoch, "epoch")

    @property
    def full_batch_size(self) -> int:
        """The seeds in every batch but a short last one. Divide a batch's summed loss by it."""
        return min(self.batch_size, len(self.nodes))

    def fullness(self, step: Key) -> float | Tensor:
        """The `Batch.fullness` of a step. For a step that is a tensor, it is one too, and the host does not wait."""
        full = self.full_batch_size
        left = len(self.nodes) - step % len(self) * self.batch_size
        return left[0].clamp(max=full) / full if isinstance(left, Tensor) else min(left, full) / full

    def __len__(self) -> int:
        batches, rest = divmod(len(self.nodes), self.batch_size)
        return batches + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        return self._batches(self.epoch - 1)

    def schedule(self, epoch: int, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        """The step and the seed nodes of each of an epoch's batches from its `first`, all counted from 0."""
        return self._schedule(self.nodes, epoch, first)

    def sample(self, seeds: Tensor, step: Key, capacities: Sequence[HopSize] | None = None) -> Batch:
        """The batch of some or all of a step's seeds, as `schedule` gave them.

        With `capacities` every hop is padded to its own, `seeds` may end with -1, and `step` may be a tensor.
        """
        self.graph.check()
        if capacities is None and backends.is_gpu(seeds.device) and len(seeds) > 0:
            capacities = capacities_for(self.graph, len(seeds), self.fanouts, repeats=len(seeds) - 1)
        batch = self._sample(seeds, step, capacities)
        batch.fullness = self.fullness(step)
        batch._row_order.features = self.graph.x
        return batch

    def _schedule(self, nodes: Tensor, epoch: int, first: int) -> Iterator[tuple[int, Tensor]]:
        nodes = self._in_order(nodes, epoch)
        for number in range(first, len(self)):
            yield epoch * len(self) + number, nodes[number * self.batch_size : (number + 1) * self.batch_size]

    def _batches(self, epoch: int) -> Iterator[Batch]:
        # A public attribute may change, in the middle of an epoch too.
        nodes = checks.as_nodes(self.nodes, self.graph.num_nodes, "nodes").clone()
        with Recycler() as recycler:
            for step, seeds in self._schedule(nodes, epoch, 0):
                batch = self.sample(seeds.clone(), step)
                yield batch
                if seeds.is_cpu and len(vars(batch).get("n_id", ())) >= LARGE_BATCH:  # a model of the user's own
                    recycler.start()

    def _sample(self, seeds: Tensor, step: Key, capacities: Sequence[HopSize] | None) -> Batch:
        return sample_batch(self.graph, seeds, self.fanouts, self.seed, step, capacities)

    def _in_order(self, nodes: Tensor, epoch: int) -> Tensor:
        if not self.shuffle:
            return nodes
        places = torch.arange(len(nodes), device=nodes.device)
        return nodes[draw_tensor(derive(Purpose.SHUFFLE, self.seed, epoch), places).argsort()]
