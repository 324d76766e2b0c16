"""Epochs of batches."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.runtime import InputError, backends
from sagehop.runtime.arguments import fanout_list, whole
from sagehop.runtime.hashing import Key, Purpose, derive, draw_tensor, fresh_seed
from sagehop.runtime.process.allocator import LARGE_BATCH, Recycler
from sagehop.sampler.batch import Batch, Fullness, Source
from sagehop.sampler.capacity import Capacities, capacities_for
from sagehop.sampler.hop import Hop, sample_hops
from sagehop.sampler.row_order import RowOrder
from sagehop.sampler.sampling import EdgeFanouts, Rules, Sampling


class _Prepared(NamedTuple):
    """What every batch needs, and all that it follows from."""

    basis: tuple[object, ...]
    rules: Rules
    source: Source


class BlockLoader:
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
        edge_fanouts: EdgeFanouts | None = None,
        neighbours: str = "recent",
        unread_types: Collection[str] = (),
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"BlockLoader needs a Graph, not {type(graph).__name__}. See Graph.from_pyg.")
        graph.check()
        self.graph = graph
        self.fanouts = fanout_list(fanouts)
        self.edge_fanouts = edge_fanouts
        self.neighbours = neighbours
        self.unread_types = tuple(unread_types)
        self._last_prepared: _Prepared | None = None
        self._prepared()  # which checks those
        if nodes is None:
            self.nodes = torch.arange(len(graph.y), device=graph.device)
        else:
            self.nodes = checks.as_nodes(nodes, len(graph.y), "nodes").to(graph.device, copy=True)
        if len(self.nodes) == 0:
            raise InputError("nodes is empty: there are no seed nodes to sample from.")
        self.batch_size = whole(batch_size, "batch_size", 1)
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = fresh_seed() if seed is None else whole(seed, "seed")
        self.epoch = 0

    def rules(self) -> Rules:
        """For each hop from the seeds outward, the rule of each edge type that it follows."""
        return self._prepared().rules

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, counted from 0."""
        self.epoch = whole(epoch, "epoch")

    @property
    def full_batch_size(self) -> int:
        """The seeds in every batch but a short last one. Divide a batch's summed loss by it."""
        return min(self.batch_size, len(self.nodes))

    def __len__(self) -> int:
        full_batches, rest = divmod(len(self.nodes), self.batch_size)
        if rest > 0 and not self.drop_last:
            return full_batches + 1
        return full_batches

    def __iter__(self) -> Iterator[Batch]:
        epoch = self.epoch
        self.epoch += 1
        return self._batches(epoch)

    def schedule(self, epoch: int, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        """The step and the seed nodes of each of an epoch's batches from its `first`, all counted from 0."""
        return self._schedule(self.nodes, epoch, first)

    def sample(self, seeds: Tensor, step: Key, capacities: Capacities | None = None) -> Batch:
        """The batch of some or all of a step's seeds, as `schedule` gave them.

        With `capacities` every hop is padded to its own, `seeds` may end with -1, and `step` may be a tensor.
        The batch's `fullness` reads such a tensor when it is first used, so use it before the tensor changes.
        """
        self.graph.check()
        if capacities is None and backends.is_gpu(seeds.device) and len(seeds) > 0:
            capacities = capacities_for(self.graph, len(seeds), self.rules(), repeats=len(seeds) - 1)
        hops = self.sample_hops(seeds, step, capacities)

        fullness: Fullness
        if isinstance(step, Tensor):  # computing it launches kernels, and only a batch norm needs it
            fullness = partial(_fullness, step, len(self), len(self.nodes), self.full_batch_size)
        else:
            fullness = _fullness(step, len(self), len(self.nodes), self.full_batch_size)
        return Batch(seeds, hops, fullness, RowOrder(self.graph.x), self._prepared().source)

    def sample_hops(self, seeds: Tensor, step: Key, capacities: Capacities | None) -> Sequence[Hop]:
        """The hops of `sample`'s batch, outermost first. A loader with another sampler overrides it."""
        return sample_hops(self.graph, seeds, self.rules(), self.seed, step, capacities)

    def _prepared(self) -> _Prepared:
        """It is kept while the loader's attributes stay as they are."""
        graph = self.graph
        sampling = Sampling(
            tuple(self.fanouts),
            dict(self.edge_fanouts) if self.edge_fanouts else None,
            self.neighbours,
            self.unread_types,
        )
        basis = (sampling, graph, *graph.nodes.values(), *graph.edges.values())
        if self._last_prepared is None or self._last_prepared.basis != basis:
            self._last_prepared = _Prepared(basis, sampling.rules(graph), Source.of(graph))
        return self._last_prepared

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
        nodes = self._in_order(nodes, epoch)
        for number in range(first, len(self)):
            step = epoch * len(self) + number
            start = number * self.batch_size
            yield step, nodes[start : start + self.batch_size]

    def _in_order(self, nodes: Tensor, epoch: int) -> Tensor:
        """The nodes in the order of this epoch. A shuffle sorts them by a hash of their places."""
        if not self.shuffle:
            return nodes
        key = derive(Purpose.SHUFFLE, self.seed, epoch)
        places = torch.arange(len(nodes), device=nodes.device)
        return nodes[draw_tensor(key, places).argsort()]


def _fullness(step: Key, num_batches: int, num_seeds: int, full_size: int) -> float | Tensor:
    """The share of `full_size` seeds that a step's batch has, in epochs of `num_batches` over `num_seeds`."""
    seeds_left = num_seeds - (step % num_batches) * full_size
    if isinstance(seeds_left, Tensor):
        return seeds_left[0].clamp(max=full_size) / full_size
    return min(seeds_left, full_size) / full_size
