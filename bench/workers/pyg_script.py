"""What a user of PyG runs. It is the same code for both libraries: only the imported classes differ."""

import gc
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import trim_to_layer

from sagehop.bench.workers.protocol import Job, Work, forever
from sagehop.bench.workers.shared import Apply, Learner, adam, autocast, count_classes, descend, new_model, read

CONV_EDGES = 5_000_000  # the most that a layer is given; PyG holds a row of features for each
TIMES = 1_000_000  # the range of the random times
TINY_NODES = 10
TINY_EDGES = 30
TINY_CHANNELS = 16

Adj = tuple[Tensor, Tensor | None, tuple[int, int]]  # one hop of a `NeighborSampler`: edge_index, edge ids and size
SampledBatch = tuple[int, Tensor, list[Adj]]  # its batch: the number of seeds, every node's id and the hops


@dataclass(frozen=True)
class Script:
    """The works of a script that has imported these five classes."""

    NeighborLoader: Callable[..., Iterable[Data]]
    LinkNeighborLoader: Callable[..., Iterable[Data]]
    NeighborSampler: Callable[..., Iterable[SampledBatch]]
    SAGEConv: Callable[[int, int], nn.Module]
    GraphSAGE: Callable[..., nn.Module]

    def works(self) -> list[Work]:
        return [
            self.neighbor_loader,
            self.disjoint_loader,
            self.weighted_loader,
            self.timed_loader,
            self.typed_loader,
            self.link_loader,
            self.neighbor_sampler,
            self.build_loader,
            self.build_sampler,
            self.loader_script,
            self.model_script,
            self.sampler_script,
            self.conv,
            self.tiny_conv,
        ]

    def neighbor_loader(self, job: Job) -> Iterator[None]:
        yield from each_batch(self._loader(job, _topology(job), read(job, "train")))

    def disjoint_loader(self, job: Job) -> Iterator[None]:
        yield from each_batch(self._loader(job, _topology(job), read(job, "train"), disjoint=True))

    def weighted_loader(self, job: Job) -> Iterator[None]:
        torch.manual_seed(0)
        data = _topology(job)
        data.edge_weight = 1 - torch.rand(data.num_edges)
        yield from each_batch(self._loader(job, data, read(job, "train"), weight_attr="edge_weight"))

    def timed_loader(self, job: Job) -> Iterator[None]:
        torch.manual_seed(0)
        data = _topology(job)
        data.edge_time = torch.randint(TIMES, (data.num_edges,))
        train = read(job, "train")
        times = torch.randint(TIMES // 2, TIMES, train.shape)
        yield from each_batch(self._loader(job, data, train, time_attr="edge_time", input_time=times))

    def typed_loader(self, job: Job) -> Iterator[None]:
        """The edges are dealt to two types."""
        plain = _topology(job)
        data = HeteroData()
        data["node"].num_nodes = plain.num_nodes
        for name, edge_index in zip(("first", "second"), plain.edge_index.chunk(2, dim=1), strict=True):
            data["node", name, "node"].edge_index = edge_index.contiguous()
        yield from each_batch(self._loader(job, data, ("node", read(job, "train"))))

    def link_loader(self, job: Job) -> Iterator[None]:
        """A link and its negative have four ends, so a batch has as many seeds as a batch of nodes.

        The edges are in random order already.
        """
        links = job.batch_size // 4
        yield from each_batch(
            self.LinkNeighborLoader(_topology(job), list(job.fanouts), neg_sampling="binary", batch_size=links)
        )

    def neighbor_sampler(self, job: Job) -> Iterator[None]:
        yield from each_batch(self._sampler(job, _topology(job), read(job, "train")))

    def build_loader(self, job: Job) -> Iterator[float | None]:
        return _building(partial(self._loader, job, _topology(job), read(job, "train")))

    def build_sampler(self, job: Job) -> Iterator[float | None]:
        return _building(partial(self._sampler, job, _topology(job), read(job, "train")))

    def loader_script(self, job: Job) -> Iterator[None]:
        """`NeighborLoader` with `trim_to_layer`, as PyG's documentation advises for speed."""
        learner = self._learner(job)
        data = _topology(job)
        data.x = learner.x
        loader = self._loader(job, data, read(job, "train"))
        yield None
        for batch in forever(loader):
            logits = learner.forward(batch.x, _trimming(batch), itertools.count())
            learner.learn(logits[: batch.batch_size], batch.n_id[: batch.batch_size])
            yield None

    def model_script(self, job: Job) -> Iterator[None]:
        """The same with the library's `GraphSAGE`, which trims by itself."""
        data = _topology(job)
        y = read(job, "y")
        data.x = read(job, "x")
        data.edge_index = data.edge_index.to(job.device)
        model = new_model(self.GraphSAGE, job, data.x.size(1), count_classes(y))
        optimizer = adam(job, model)
        loader = self._loader(job, data, read(job, "train"))
        yield None
        for batch in forever(loader):
            with autocast(job):
                logits = model(
                    batch.x,
                    batch.edge_index,
                    num_sampled_nodes_per_hop=batch.num_sampled_nodes,
                    num_sampled_edges_per_hop=batch.num_sampled_edges,
                )
            descend(optimizer, logits[: batch.batch_size], y[batch.n_id[: batch.batch_size]])
            yield None

    def sampler_script(self, job: Job) -> Iterator[None]:
        """The classic loop over bipartite pairs."""
        learner = self._learner(job)
        sampler = self._sampler(job, _topology(job), read(job, "train"))
        yield None
        for batch_size, n_id, adjs in forever(sampler):
            logits = learner.forward(learner.x[n_id], _apply_to_pair, adjs)
            learner.learn(logits, n_id[:batch_size])
            yield None

    def conv(self, job: Job) -> Iterator[None]:
        """One layer, forward and backward, on the unsorted edges among the graph's first nodes."""
        edge_index = _topology(job).edge_index
        x = read(job, "x")
        share_of_edges = min(1, CONV_EDGES / edge_index.size(1))
        count = int(len(x) * share_of_edges**0.5)  # an edge is kept only if both of its ends are
        kept = (edge_index < count).all(0)
        return self._conv(x[:count].clone(), edge_index[:, kept], job.hidden)

    def tiny_conv(self, _: Job) -> Iterator[None]:
        torch.manual_seed(0)
        x = torch.randn(TINY_NODES, TINY_CHANNELS)
        edge_index = torch.randint(TINY_NODES, (2, TINY_EDGES))
        return self._conv(x, edge_index, TINY_CHANNELS)

    def _conv(self, x: Tensor, edge_index: Tensor, width: int) -> Iterator[None]:
        layer = self.SAGEConv(x.size(1), width)
        grad = torch.randn(len(x), width)
        leaves = [x.requires_grad_(), *layer.parameters()]
        while True:
            yield None
            torch.autograd.grad(layer(x, edge_index), leaves, grad)

    def _loader(
        self, job: Job, data: Data | HeteroData, train: Tensor | tuple[str, Tensor], **options: object
    ) -> Iterable[Data]:
        return self.NeighborLoader(data, list(job.fanouts), train, batch_size=job.batch_size, shuffle=True, **options)

    def _sampler(self, job: Job, data: Data, train: Tensor) -> Iterable[SampledBatch]:
        return self.NeighborSampler(
            data.edge_index, list(job.fanouts), train, data.num_nodes, batch_size=job.batch_size, shuffle=True
        )

    def _learner(self, job: Job) -> Learner:
        return Learner(job, read(job, "x"), read(job, "y"), self.SAGEConv)


def _topology(job: Job) -> Data:
    edge_index = torch.from_numpy(np.load(f"{job.inputs}/edge_index.npy"))
    return Data(edge_index=edge_index, num_nodes=len(read(job, "y")))


def _trimming(batch: Data) -> Apply[int]:
    """Applies the layers in turn, each given its number, to what `trim_to_layer` leaves of the last one's graph."""
    edge_index = batch.edge_index
    counts = (batch.num_sampled_nodes, batch.num_sampled_edges)

    def apply(layer: nn.Module, h: Tensor, number: int) -> Tensor:
        nonlocal edge_index
        h, edge_index, _ = trim_to_layer(number, *counts, h, edge_index)
        return layer(h, edge_index)

    return apply


def _apply_to_pair(layer: nn.Module, h: Tensor, adj: Adj) -> Tensor:
    edge_index, _, (_, targets) = adj
    return layer((h, h[:targets]), edge_index)


def _building(build: Callable[[], object]) -> Iterator[float | None]:
    """Time `build` here, so as to leave out the garbage collection that frees a loader, which refers to itself."""
    yield None
    while True:
        started = time.perf_counter()
        build()
        seconds = time.perf_counter() - started
        gc.collect()
        yield seconds


def each_batch(loader: Iterable[object]) -> Iterator[None]:
    yield None
    for _ in forever(loader):
        yield None
