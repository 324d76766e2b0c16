"""DGL at its best: a CSC graph, its fused sampler in the main process, and its own SAGEConv."""

import itertools
from collections.abc import Iterator
from functools import partial

import dgl
import torch
from dgl.nn import SAGEConv
from torch import Tensor, nn

from sagehop.bench.workers.protocol import Job, forever, serve
from sagehop.bench.workers.shared import Learner, read
from sagehop.bench.workers.typed_dgl import DglSampler
from sagehop.bench.workers.typed_learner import typed_works


def sample(job: Job) -> Iterator[None]:
    loader = _loader(job, _graph(job))
    yield None
    for _ in forever(loader):
        yield None


def step(job: Job) -> Iterator[None]:
    learner = _learner(job)
    loader = _loader(job, _graph(job))
    yield None
    for batch in forever(loader):
        _learn(learner, *batch)
        yield None


def train_epoch(job: Job) -> Iterator[None]:
    learner = _learner(job)
    loader = _loader(job, _graph(job))
    while True:
        yield None
        for batch in loader:
            _learn(learner, *batch)


def inference(job: Job) -> Iterator[None]:
    learner = _learner(job)
    graph = _graph(job)
    while True:
        yield None
        _whole_graph(learner, graph)


def accuracy(job: Job) -> Iterator[float | None]:
    learner = _learner(job)
    graph = _graph(job)
    loader = _loader(job, graph)
    yield None
    for _ in range(job.epochs):
        for batch in loader:
            _learn(learner, *batch)
    yield learner.accuracy(_whole_graph(learner, graph), read(job, "test"))


def _graph(job: Job) -> dgl.DGLGraph:
    indptr = read(job, "indptr")
    indices = read(job, "indices").long()
    no_edge_ids = indptr[:0]
    return dgl.graph(("csc", (indptr, indices, no_edge_ids)))


def _loader(job: Job, graph: dgl.DGLGraph) -> dgl.dataloading.DataLoader:
    dgl.seed(job.seed)
    sampler = dgl.dataloading.NeighborSampler(job.fanouts[::-1], fused=True)  # DGL lists the outermost hop first
    return dgl.dataloading.DataLoader(graph, read(job, "train"), sampler, batch_size=job.batch_size, shuffle=True)


def _learner(job: Job) -> Learner:
    dgl_has_it = job.aggr not in ("max", "sum")
    layer = partial(SAGEConv, aggregator_type=job.aggr) if dgl_has_it else partial(_Reducing, job.aggr)
    return Learner(job, read(job, "x"), read(job, "y"), layer)


class _Reducing(nn.Module):
    """The aggregators that DGL's `SAGEConv` lacks, on its fused kernel."""

    def __init__(self, aggr: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = getattr(dgl.ops, f"copy_u_{aggr}")
        self.neighbours = nn.Linear(inputs, outputs)
        self.own = nn.Linear(inputs, outputs, bias=False)

    def forward(self, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        return self.neighbours(self.reduce(graph, h)) + self.own(h[: graph.num_dst_nodes()])


def _apply(layer: nn.Module, h: Tensor, graph: dgl.DGLGraph) -> Tensor:
    return layer(graph, h)


def _learn(learner: Learner, sources: Tensor, seeds: Tensor, blocks: list[dgl.DGLGraph]) -> None:
    logits = learner.forward(learner.x.index_select(0, sources), _apply, blocks)
    learner.learn(logits, seeds)


@torch.no_grad()
def _whole_graph(learner: Learner, graph: dgl.DGLGraph) -> Tensor:
    return learner.forward(learner.x, _apply, itertools.repeat(graph))


if __name__ == "__main__":
    serve(sample, step, train_epoch, inference, accuracy, *typed_works(DglSampler))
