"""PyG with no compiled extension, at its best on a GPU: trimmed layers, and a sampler in plain torch beside them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

from sagehop.bench.workers.protocol import Job, serve
from sagehop.bench.workers.shared import Learner, read


class LayerSize(NamedTuple):
    """How many of a sample's first nodes and edges a layer uses."""

    targets: int
    edges: int
    sources: int


class Sample(NamedTuple):
    """A batch's nodes, seeds first, its edges as places among them, and each layer's size, outermost first."""

    nodes: Tensor
    sources: Tensor
    targets: Tensor
    layers: list[LayerSize]


class Bipartite(NamedTuple):
    """One layer's graph. `edges` is an `edge_index` or a sparse CSR matrix, and the targets are the first sources."""

    edges: Tensor
    targets: int


class Sampler:
    """Uniform and without replacement. As in PyG's `NeighborLoader`, a node is expanded once, which is less work."""

    def __init__(self, job: Job) -> None:
        self.fanouts = job.fanouts
        self.indptr = read(job, "indptr")
        self.indices = read(job, "indices")
        self.places = torch.full_like(self.indptr, -1)  # each node's place in the sample, or -1

    def __call__(self, seeds: Tensor) -> Sample:
        nodes = seeds
        sources = []
        targets = []
        layers = []
        expanded = 0  # nodes whose neighbours have been drawn
        edges = 0
        self.places[seeds] = torch.arange(len(seeds), device=seeds.device)
        for fanout in self.fanouts:
            rows, neighbours = self._neighbours(nodes[expanded:], fanout)
            fresh = neighbours[self.places[neighbours] < 0].unique()
            self.places[fresh] = torch.arange(len(nodes), len(nodes) + len(fresh), device=seeds.device)
            sources.append(self.places[neighbours])
            targets.append(rows + expanded)
            expanded = len(nodes)
            edges += len(rows)
            nodes = torch.cat([nodes, fresh])
            layers.append(LayerSize(targets=expanded, edges=edges, sources=len(nodes)))
        self.places[nodes] = -1
        return Sample(nodes, torch.cat(sources), torch.cat(targets), layers[::-1])

    def _neighbours(self, nodes: Tensor, fanout: int) -> tuple[Tensor, Tensor]:
        """Each drawn edge's row in `nodes`, and its neighbour. A row no longer than the fanout comes out whole.

        By Floyd's algorithm, draw j is a rank of at most `highest[j]`, or `highest[j]` itself if that rank is taken.
        """
        first = self.indptr[nodes][:, None]
        degree = self.indptr[nodes + 1][:, None] - first
        highest = (degree - fanout).clamp(min=0) + torch.arange(fanout, device=nodes.device)
        ranks = torch.randint(2**62, highest.shape, device=nodes.device) % (highest + 1)
        for j in range(1, fanout):
            is_taken = (ranks[:, :j] == ranks[:, j, None]).any(1)
            ranks[:, j] = torch.where(is_taken, highest[:, j], ranks[:, j])
        rows, columns = (ranks < degree).nonzero(as_tuple=True)
        return rows, self.indices[(first + ranks)[rows, columns]].long()


def train_epoch(job: Job, as_csr: bool = False) -> Iterator[None]:
    learner = _learner(job)
    sampler = Sampler(job)
    train = read(job, "train")
    while True:
        yield None
        shuffled = train[torch.randperm(len(train), device=train.device)]
        for seeds in shuffled.split(job.batch_size):
            sample = sampler(seeds)
            graphs = _as_csr(sample, like=learner.x) if as_csr else _as_edge_indexes(sample)
            learner.learn(learner.forward(learner.x[sample.nodes], _apply, graphs), seeds)


def train_epoch_on_csr(job: Job) -> Iterator[None]:
    return train_epoch(job, as_csr=True)


def epoch(job: Job) -> Iterator[None]:
    learner = _learner(job)
    graphs = _whole(job)
    train = read(job, "train")
    valid = read(job, "valid")
    while True:
        yield None
        logits = learner.full_batch_epoch(_apply, graphs, train)
        learner.accuracy(logits, valid)


def best_score(job: Job) -> Iterator[float | None]:
    """For one seed after another, the test accuracy of the epoch with the best validation accuracy."""
    graphs = _whole(job)
    train = read(job, "train")
    valid = read(job, "valid")
    test = read(job, "test")
    yield None
    for seed in itertools.count():
        learner = _learner(job, seed)
        best_valid = -1.0
        best_epoch = 0
        test_score = 0.0
        for number in range(job.epochs):
            logits = learner.full_batch_epoch(_apply, graphs, train)
            score = learner.accuracy(logits, valid)
            if score > best_valid:
                best_valid = score
                best_epoch = number
                test_score = learner.accuracy(logits, test)
            if job.patience > 0 and number - best_epoch >= job.patience:
                break
        yield test_score


def _whole(job: Job) -> Iterator[Bipartite]:
    """The whole graph, for every layer."""
    degree = read(job, "indptr").diff()
    edge_index = torch.stack([read(job, "indices").long(), torch.repeat_interleave(degree)])
    return itertools.repeat(Bipartite(edge_index, len(degree)))


def _as_edge_indexes(sample: Sample) -> list[Bipartite]:
    edge_index = torch.stack([sample.sources, sample.targets])
    return [Bipartite(edge_index[:, : size.edges], size.targets) for size in sample.layers]


def _as_csr(sample: Sample, like: Tensor) -> list[Bipartite]:
    """Matrices of ones, in the dtype of `like`."""
    rows = torch.arange(sample.layers[0].targets + 1, device=like.device)
    indptr = torch.searchsorted(sample.targets, rows)
    graphs = []
    for size in sample.layers:
        matrix = torch.sparse_csr_tensor(
            indptr[: size.targets + 1],
            sample.sources[: size.edges],
            like.new_ones(size.edges),
            (size.targets, size.sources),
            check_invariants=False,
        )
        graphs.append(Bipartite(matrix, size.targets))
    return graphs


def _learner(job: Job, seed: int | None = None) -> Learner:
    return Learner(job, read(job, "x"), read(job, "y"), SAGEConv, seed)


def _apply(layer: nn.Module, h: Tensor, graph: Bipartite) -> Tensor:
    return layer((h, h[: graph.targets]), graph.edges)


if __name__ == "__main__":
    serve(train_epoch, train_epoch_on_csr, epoch, best_score)
