"""What a user of PyG runs. It is the same code for both libraries: only the imported classes differ."""

import gc
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import trim_to_layer

from sagehop.bench.workers.protocol import Job, Work, forever
from sagehop.bench.workers.shared import Learner, adam, autocast, descend, new_model, read

CONV_EDGES = 5_000_000  # the most that a layer is given; PyG holds a row of features for each
TINY = 10, 30, 16  # nodes, edges and channels


@dataclass(frozen=True)
class Script:
    NeighborLoader: Any
    NeighborSampler: Any
    SAGEConv: Any
    GraphSAGE: Any

    def works(self) -> list[Work]:
        loading = self.neighbor_loader, self.neighbor_sampler, self.build_loader, self.build_sampler
        return [*loading, self.loader_script, self.model_script, self.sampler_script, self.conv, self.tiny_conv]

    def neighbor_loader(self, job: Job) -> Iterator[None]:
        yield from _each(self._loader(job, _topology(job)))

    def neighbor_sampler(self, job: Job) -> Iterator[None]:
        yield from _each(self._sampler(job, _topology(job)))

    def build_loader(self, job: Job) -> Iterator[float | None]:
        return _building(partial(self._loader, job, _topology(job), read(job, "train")))

    def build_sampler(self, job: Job) -> Iterator[float | None]:
        return _building(partial(self._sampler, job, _topology(job), read(job, "train")))

    def loader_script(self, job: Job) -> Iterator[None]:
        """`NeighborLoader` with `trim_to_layer`, as PyG's documentation advises for speed."""
        learner, data = self._learner(job), _topology(job)
        data.x = learner.x
        loader = self._loader(job, data)
        yield None
        for batch in forever(loader):
            edges, counts = [batch.edge_index], (batch.num_sampled_nodes, batch.num_sampled_edges)

            def apply(layer: Any, h: Tensor, index: int, edges: Any = edges, counts: Any = counts) -> Tensor:
                h, edges[0], _ = trim_to_layer(index, *counts, h, edges[0])
                return layer(h, edges[0])

            logits = learner.forward(batch.x, apply, itertools.count())
            learner.learn(logits[: batch.batch_size], batch.n_id[: batch.batch_size])
            yield None

    def model_script(self, job: Job) -> Iterator[None]:
        """The same with the library's `GraphSAGE`, which trims by itself."""
        data, y = _topology(job), read(job, "y")
        data.x, data.edge_index = read(job, "x"), data.edge_index.to(job.device)
        model = new_model(self.GraphSAGE, job, data.x.size(1), int(y.max()) + 1)
        optimizer, loader = adam(job, model), self._loader(job, data)
        yield None
        for batch in forever(loader):
            counts = {f"{name}_per_hop": batch[name] for name in ("num_sampled_nodes", "num_sampled_edges")}
            with autocast(job):
                logits = model(batch.x, batch.edge_index, **counts)
            descend(optimizer, logits[: batch.batch_size], y[batch.n_id[: batch.batch_size]])
            yield None

    def sampler_script(self, job: Job) -> Iterator[None]:
        """The classic loop over bipartite pairs."""
        learner, sampler = self._learner(job), self._sampler(job, _topology(job))
        yield None
        for size, n_id, adjs in forever(sampler):
            logits = learner.forward(learner.x[n_id], lambda layer, h, adj: layer((h, h[: adj[2][1]]), adj[0]), adjs)
            learner.learn(logits, n_id[:size])
            yield None

    def conv(self, job: Job) -> Iterator[None]:
        """One layer, forward and backward, on the unsorted edges among the graph's first nodes."""
        edge_index, x = _topology(job).edge_index, read(job, "x")
        count = int(len(x) * min(1, CONV_EDGES / edge_index.size(1)) ** 0.5)
        return self._conv(x[:count].clone(), edge_index[:, (edge_index < count).all(0)], job.hidden)

    def tiny_conv(self, _: Job) -> Iterator[None]:
        nodes, edges, width = TINY
        torch.manual_seed(0)
        return self._conv(torch.randn(nodes, width), torch.randint(nodes, (2, edges)), width)

    def _conv(self, x: Tensor, edge_index: Tensor, width: int) -> Iterator[None]:
        layer, grad = self.SAGEConv(x.size(1), width), torch.randn(len(x), width)
        leaves = [x.requires_grad_(), *layer.parameters()]
        while True:
            yield None
            torch.autograd.grad(layer(x, edge_index), leaves, grad)

    def _loader(self, job: Job, data: Data, train: Tensor | None = None) -> Any:
        train = read(job, "train") if train is None else train
        return self.NeighborLoader(data, list(job.fanouts), train, batch_size=job.batch_size, shuffle=True)

    def _sampler(self, job: Job, data: Data, train: Tensor | None = None) -> Any:
        arguments = data.edge_index, list(job.fanouts), read(job, "train") if train is None else train, data.num_nodes
        return self.NeighborSampler(*arguments, batch_size=job.batch_size, shuffle=True)

    def _learner(self, job: Job) -> Learner:
        return Learner(job, read(job, "x"), read(job, "y"), self.SAGEConv)


def _topology(job: Job) -> Data:
    return Data(edge_index=torch.from_numpy(np.load(f"{job.inputs}/edge_index.npy")), num_nodes=len(read(job, "y")))


def _building(build: Callable[[], Any]) -> Iterator[float | None]:
    """It times itself, to leave out the collection that frees a loader, which refers to itself."""
    yield None
    while True:
        started = time.perf_counter()
        build()
        seconds = time.perf_counter() - started
        gc.collect()
        yield seconds


def _each(loader: Any) -> Iterator[None]:
    yield None
    for _ in forever(loader):
        yield None
