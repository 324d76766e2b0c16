"""PyG with no compiled extension, at its best on a GPU: trimmed layers, and a sampler in plain torch beside them."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv

from sagehop.bench.workers.protocol import Job, serve
from sagehop.bench.workers.shared import Learner, read


class Sampler:
    """Uniform and without replacement. As in PyG's `NeighborLoader`, a node is expanded once, which is less work."""

    def __init__(self, job: Job) -> None:
        self.fanouts, self.indptr, self.indices = job.fanouts, read(job, "indptr"), read(job, "indices")
        self.places = torch.full_like(self.indptr, -1)

    def __call__(self, seeds: Tensor) -> tuple[Tensor, Tensor, Tensor, list[tuple[int, int, int]]]:
        """(nodes, sources, targets, each layer's counts of targets, edges and sources), outermost layer first."""
        nodes, sources, targets, sizes, done, edges = seeds, [], [], [], 0, 0
        self.places[seeds] = torch.arange(len(seeds), device=seeds.device)
        for fanout in self.fanouts:
            row, neighbours = self._neighbours(nodes[done:], fanout)
            fresh = neighbours[self.places[neighbours] < 0].unique()
            self.places[fresh] = torch.arange(len(nodes), len(nodes) + len(fresh), device=seeds.device)
            sources.append(self.places[neighbours])
            targets.append(row + done)
            done, edges, nodes = len(nodes), edges + len(row), torch.cat([nodes, fresh])
            sizes.append((done, edges, len(nodes)))
        self.places[nodes] = -1
        return nodes, torch.cat(sources), torch.cat(targets), sizes[::-1]

    def _neighbours(self, nodes: Tensor, fanout: int) -> tuple[Tensor, Tensor]:
        """Floyd's algorithm. A row that is no longer than the fanout comes out whole."""
        first = self.indptr[nodes][:, None]
        degree, steps = self.indptr[nodes + 1][:, None] - first, torch.arange(fanout, device=nodes.device)
        fallback = (degree - fanout).clamp(min=0) + steps
        ranks = torch.randint(2**62, fallback.shape, device=nodes.device) % (fallback + 1)
        for j in range(1, fanout):
            ranks[:, j] = torch.where((ranks[:, :j] == ranks[:, j, None]).any(1), fallback[:, j], ranks[:, j])
        row, column = (ranks < degree).nonzero(as_tuple=True)
        return row, self.indices[(first + ranks)[row, column]].long()


def train_epoch(job: Job, as_csr: bool = False) -> Iterator[None]:
    learner, sampler, train = _learner(job), Sampler(job), read(job, "train")
    while True:
        yield None
        for seeds in train[torch.randperm(len(train), device=train.device)].split(job.batch_size):
            nodes, sources, targets, sizes = sampler(seeds)
            if as_csr:
                indptr = torch.searchsorted(targets, torch.arange(sizes[0][0] + 1, device=targets.device))
                graphs = [(_csr(indptr[: t + 1], sources[:e], s, learner.x), t) for t, e, s in sizes]
            else:
                edge_index = torch.stack([sources, targets])
                graphs = [(edge_index[:, :e], t) for t, e, _ in sizes]
            learner.learn(learner.forward(learner.x[nodes], _apply, graphs), seeds)


def train_epoch_on_csr(job: Job) -> Iterator[None]:
    return train_epoch(job, as_csr=True)


def epoch(job: Job) -> Iterator[None]:
    learner, graphs, train, valid = _learner(job), _whole(job), read(job, "train"), read(job, "valid")
    while True:
        yield None
        learner.accuracy(learner.full_batch_epoch(_apply, graphs, train), valid)


def best_score(job: Job) -> Iterator[float | None]:
    graphs, (train, valid, test) = _whole(job), (read(job, name) for name in ("train", "valid", "test"))
    yield None
    for seed in itertools.count():
        learner, best = _learner(job, seed), (-1.0, 0, 0.0)
        for number in range(job.epochs):
            logits = learner.full_batch_epoch(_apply, graphs, train)
            if (score := learner.accuracy(logits, valid)) > best[0]:
                best = score, number, learner.accuracy(logits, test)
            if 0 < job.patience <= number - best[1]:
                break
        yield best[2]


def _whole(job: Job) -> Iterator[tuple[Tensor, int]]:
    degree = read(job, "indptr").diff()
    return itertools.repeat((torch.stack([read(job, "indices").long(), torch.repeat_interleave(degree)]), len(degree)))


def _csr(indptr: Tensor, indices: Tensor, sources: int, like: Tensor) -> Tensor:
    shape = len(indptr) - 1, sources
    return torch.sparse_csr_tensor(indptr, indices, like.new_ones(len(indices)), shape, check_invariants=False)


def _learner(job: Job, seed: int | None = None) -> Learner:
    return Learner(job, read(job, "x"), read(job, "y"), SAGEConv, seed)


def _apply(layer: Any, h: Tensor, graph: tuple[Tensor, int]) -> Tensor:
    return layer((h, h[: graph[1]]), graph[0])


if __name__ == "__main__":
    serve(train_epoch, train_epoch_on_csr, epoch, best_score)
