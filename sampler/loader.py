"""Epochs of batches of nodes."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.runtime import InputError, backends
from sagehop.runtime.hashing import Purpose, Step, derive, draw_tensor
from sagehop.runtime.process.allocator import LARGE_BATCH, Recycler
from sagehop.sampler.base_loader import WHOLE_BATCH, Loader
from sagehop.sampler.batch import Batch
from sagehop.sampler.capacity import Capacities, capacities_for
from sagehop.sampler.hop import Hop, sample_hops
from sagehop.sampler.row_order import RowOrder
from sagehop.sampler.sampling import EdgeFanouts


class BlockLoader(Loader):
    """Yields a `Batch` for each `batch_size` seed nodes, sampled on the graph's device.

    A target gets min(degree, fanout) of its in-edges, uniformly and without replacement. They depend
    on (seed, step, hop, node) alone, where step is `epoch * len(loader)` plus the batch's number.
    Each pass over the loader is a new epoch.

    Each edge type is sampled apart, and only if the seeds can depend on it. Past the fanout, weighted edges are drawn
    with replacement in proportion to weight. Under time, every hop sees only what is strictly earlier than the seed.

    Args:
        graph: The graph to sample.
        fanouts: Neighbours for each hop, from the seeds outward; -1 takes them all.
        nodes: The seed nodes, as ids or a boolean mask. By default every node of the labelled type. Ids may repeat.
            Where labels have times of their own, these are rows of `graph.y`, as `graph.train` is.
        batch_size: Seed nodes in a batch.
        shuffle: Whether each epoch visits the seed nodes in a new order.
        drop_last: Whether to leave out a last batch that is short.
        seed: Fixes all the randomness. None draws it from torch's generator.
        epoch_size: The seed nodes in an epoch, by default all. Shorter epochs share one pass over them.
        edge_fanouts: Other fanouts for some edge types, by their names or as (src, name, dst).
        neighbours: Which of its earlier edges a target gets: the most "recent", or a "uniform" draw.
        unread_types: Node types that have no input in the model. In the outermost hop a target then needs only one
            edge from them, to tell that it has any.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        nodes: ArrayLike | Tensor | None = None,
        batch_size: int = 1024,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        *,
        epoch_size: int | None = None,
        edge_fanouts: EdgeFanouts | None = None,
        neighbours: str = "recent",
        unread_types: Collection[str] = (),
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"BlockLoader needs a Graph, not {type(graph).__name__}. See Graph.from_pyg.")
        if graph.links is not None:
            raise InputError("This graph is prepared for links, so its batches come from a LinkLoader.")
        super().__init__(
            graph, fanouts, batch_size, shuffle, drop_last, seed, epoch_size, edge_fanouts, neighbours, unread_types
        )
        if nodes is None:
            self.nodes = torch.arange(len(graph.y), device=graph.device)
        else:
            self.nodes = checks.as_nodes(nodes, len(graph.y), "nodes").to(graph.device, copy=True)
        if len(self.nodes) == 0:
            raise InputError("nodes is empty: there are no seed nodes to sample from.")

    @property
    def num_seeds(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(self._next_epoch())

    def schedule(self, epoch: int, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        return self._schedule(self.nodes, epoch, first)

    def sample(
        self, seeds: Tensor, step: Step, capacities: Capacities | None = None, part: slice = WHOLE_BATCH
    ) -> Batch:
        self.graph.check()
        if part is not WHOLE_BATCH:
            seeds = seeds[part].contiguous()
        if capacities is None and backends.is_gpu(seeds.device) and len(seeds) > 0:
            capacities = capacities_for(self.graph, len(seeds), self.rules(), repeats=len(seeds) - 1)
        hops = self.sample_hops(seeds, step, capacities)
        return Batch(seeds, hops, self._fullness(step), RowOrder(self.graph.x), self._prepared().source)

    def seed_nodes(self, seeds: int) -> Mapping[str, int]:
        return {self.graph.labelled: seeds}

    def sample_hops(self, seeds: Tensor, step: Step, capacities: Capacities | None) -> Sequence[Hop]:
        """The hops of `sample`'s batch, outermost first. A loader with another sampler overrides it."""
        return sample_hops(self.graph, seeds, self.rules(), self.seed, step, capacities)

    def _batches(self, epoch: int) -> Iterator[Batch]:
        # A checked copy, as the user may edit `self.nodes`, in the middle of an epoch too.
        nodes = checks.as_nodes(self.nodes, len(self.graph.y), "nodes").clone()
        with Recycler() as recycler:
            for step, seeds in self._schedule(nodes, epoch, 0):
                batch = self.sample(seeds.clone(), step)
                yield batch
                # A loop that reads `n_id` gathers features for a model of its own, whose temporaries are not pooled.
                if seeds.is_cpu and batch.n_id_was_read and sum(map(len, batch.n_id_dict.values())) >= LARGE_BATCH:
                    recycler.start()

    def _schedule(self, nodes: Tensor, epoch: int, first: int) -> Iterator[tuple[int, Tensor]]:
        passes_before, start, stop = self._stretch(epoch, stride=self.epoch_size)
        nodes = self._in_order(nodes, passes_before)[start:stop]
        for number in range(first, len(self)):
            step = epoch * len(self) + number
            start = number * self.batch_size
            yield step, nodes[start : start + self.batch_size]

    def _in_order(self, nodes: Tensor, passes_before: int) -> Tensor:
        """The nodes in the order of one pass. A shuffle sorts them by a hash of their places."""
        if not self.shuffle:
            return nodes
        key = derive(Purpose.SHUFFLE, self.seed, passes_before)
        places = torch.arange(len(nodes), device=nodes.device)
        return nodes[draw_tensor(key, places).argsort()]
