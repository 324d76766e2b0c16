"""DGL at its best: a CSC graph, its fused sampler in the main process, and its own SAGEConv."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import dgl
import torch
from dgl.nn import SAGEConv
from torch import Tensor, nn

from sagehop.bench.workers.protocol import Job, forever, serve
from sagehop.bench.workers.racer import Racer, legs
from sagehop.bench.workers.racing_dgl import racer
from sagehop.bench.workers.shared import Learner, random_edges, read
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


def link_step(job: Job) -> Iterator[None]:
    learner = _learner(job)
    sampler = LinkSampler(job)
    yield None
    while True:
        sources, places, blocks = sampler.sample()
        outputs = learner.forward(learner.x.index_select(0, sources), _apply, blocks)
        learner.learn_links(outputs, places)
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


def race(job: Job, sampler: Callable[[Job], dgl.dataloading.Sampler] | None = None) -> Iterator[float | None]:
    def prepared(job: Job) -> Racer:
        graph = _graph(job)
        return racer(job, graph, _loader(job, graph, (sampler or _sampler)(job)))

    return legs(job, prepared)


def race_by_labor(job: Job) -> Iterator[float | None]:
    """Its targets share their draws, and so reach fewer nodes (Balin and Çatalyürek 2023)."""
    return race(job, lambda job: dgl.dataloading.LaborSampler(job.fanouts[::-1]))


class LinkSample(NamedTuple):
    """`places` are among the last block's targets, in the order that `Learner.learn_links` takes."""

    sources: Tensor
    places: Tensor
    blocks: list[dgl.DGLGraph]


class LinkSampler:
    """The fused sampler on the distinct seeds, with the batch's edges excluded in both directions.

    `as_edge_prediction_sampler` was slower. DGL drops such edges after it has sampled, and draws none in their place.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._graph = _graph(job).formats("csc")  # or finding edges would make a second copy of it
        self._sampler = _sampler(job)

    def sample(self) -> LinkSample:
        graph = self._graph
        indptr, indices, _ = graph.adj_tensors("csc")
        ends = random_edges(indptr, indices, self._job.batch_size)
        negatives = torch.randint(graph.num_nodes(), (self._job.negatives,))
        seeds, places = torch.cat([*ends, negatives]).unique(return_inverse=True)
        _, _, hidden = graph.edge_ids(ends.flatten(), ends.flip(0).flatten(), return_uv=True)
        sources, _, blocks = self._sampler.sample_blocks(graph, seeds, exclude_eids=hidden)
        return LinkSample(sources, places, blocks)


def _graph(job: Job) -> dgl.DGLGraph:
    indptr = read(job, "indptr")
    indices = read(job, "indices").long()
    no_edge_ids = indptr[:0]
    return dgl.graph(("csc", (indptr, indices, no_edge_ids)))


def _sampler(job: Job) -> dgl.dataloading.NeighborSampler:
    dgl.seed(job.seed)
    return dgl.dataloading.NeighborSampler(job.fanouts[::-1], fused=True)  # DGL lists the outermost hop first


def _loader(
    job: Job, graph: dgl.DGLGraph, sampler: dgl.dataloading.Sampler | None = None
) -> dgl.dataloading.DataLoader:
    sampler = sampler or _sampler(job)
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
    serve(sample, step, link_step, train_epoch, inference, accuracy, race, race_by_labor, *typed_works(DglSampler))
