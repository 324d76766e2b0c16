"""PyG at its best: pyg-lib's sampler, trimmed layers and torch_sparse's product."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch_geometric
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader, NeighborSampler
from torch_geometric.nn import GraphSAGE, SAGEConv
from torch_sparse import SparseTensor

from sagehop.bench.workers.protocol import Job, Work, forever, serve
from sagehop.bench.workers.pyg_script import Script
from sagehop.bench.workers.pyg_typed_script import TypedScript
from sagehop.bench.workers.shared import LINK_BATCHES, Learner, aggregator, random_edges, read
from sagehop.bench.workers.typed_learner import typed_works
from sagehop.bench.workers.typed_pyg import new_sampler


def sample(job: Job) -> Iterator[None]:
    loader = _loader(job)
    yield None
    for _ in forever(loader):
        yield None


def step(job: Job) -> Iterator[None]:
    learner = _learner(job)
    loader = _loader(job)
    yield None
    for batch in forever(loader):
        _learn(learner, batch)
        yield None


def link_step(job: Job) -> Iterator[None]:
    learner = _learner(job)
    loader = link_loader(job)
    yield None
    for batch in forever(loader):
        outputs = learner.forward(learner.x.index_select(0, batch.n_id), _apply, _trimmed(batch))
        learner.learn_links(outputs, link_places(batch, job))
        yield None


def train_epoch(job: Job) -> Iterator[None]:
    """pyg-lib samples on the CPU alone, so beside a GPU it gets the other cores as workers."""
    workers = min(12, len(os.sched_getaffinity(0)) - 1) if job.device == "cuda" else 0
    learner = _learner(job)
    loader = _loader(replace(job, device="cpu"), workers)
    while True:
        yield None
        for batch in loader:
            _learn(learner, batch.to(job.device, non_blocking=True))


def epoch(job: Job) -> Iterator[None]:
    learner = _learner(job)
    graphs = itertools.repeat(_adjacency(job))
    train = read(job, "train")
    valid = read(job, "valid")
    while True:
        yield None
        logits = learner.full_batch_epoch(_apply, graphs, train)
        learner.accuracy(logits, valid)


def from_ogb(job: Job) -> Iterator[None]:
    """From OGB's raw files to the first batch."""
    sys.modules["outdated"] = None  # type: ignore[assignment]  # or importing ogb asks the network for its version
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # it reads back a pickle that it has just written
    from ogb.nodeproppred import PygNodePropPredDataset

    shutil.rmtree(f"{job.inputs}/ogbn_products/processed", ignore_errors=True)
    yield None
    dataset = PygNodePropPredDataset("ogbn-products", job.inputs)
    train = dataset.get_idx_split()["train"]
    loader = NeighborLoader(dataset[0], list(job.fanouts), train, batch_size=job.batch_size)
    next(iter(loader))
    yield None


def _learn(learner: Learner, batch: Data) -> None:
    logits = learner.forward(learner.x.index_select(0, batch.n_id), _apply, _trimmed(batch))
    learner.learn(logits, batch.n_id[: len(logits)])


def _adjacency(job: Job) -> SparseTensor:
    indptr = read(job, "indptr")
    return _sparse(indptr, read(job, "indices").long(), len(indptr) - 1)


def _sparse(rowptr: Tensor, col: Tensor, sources: int) -> SparseTensor:
    return SparseTensor(
        rowptr=rowptr, col=col, sparse_sizes=(len(rowptr) - 1, sources), is_sorted=True, trust_data=True
    )


def _loader(job: Job, workers: int = 0) -> NeighborLoader:
    adjacency = _adjacency(job)
    data = Data(adj_t=adjacency, num_nodes=adjacency.size(0))
    return NeighborLoader(
        data,
        list(job.fanouts),
        read(job, "train"),
        batch_size=job.batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )


def link_loader(job: Job) -> LinkNeighborLoader:
    """It cannot hide a batch's edges. Its negatives are pairs of uniform nodes, so each pair gives two shared ones."""
    adjacency = _adjacency(job)
    rowptr, col, _ = adjacency.csr()
    return LinkNeighborLoader(
        Data(adj_t=adjacency, num_nodes=adjacency.size(0)),
        list(job.fanouts),
        edge_label_index=random_edges(rowptr, col, LINK_BATCHES * job.batch_size),
        neg_sampling={"mode": "binary", "amount": job.negatives / 2 / job.batch_size},
        batch_size=job.batch_size,
    )


def link_places(batch: Data, job: Job) -> Tensor:
    """Among the batch's nodes, in the order that `Learner.learn_links` takes."""
    edges, negative_pairs = batch.edge_label_index.tensor_split([job.batch_size], dim=1)
    return torch.cat([*edges, *negative_pairs])


def _trimmed(batch: Data) -> Iterator[SparseTensor]:
    """Each layer's bipartite graph, outermost first, with only the targets that the next layer reads."""
    rowptr, col, _ = batch.adj_t.csr()
    reached = list(itertools.accumulate(batch.num_sampled_nodes))
    for targets, sources in reversed(list(itertools.pairwise(reached))):
        yield _sparse(rowptr[: targets + 1], col[: rowptr[targets]], sources)


def _learner(job: Job) -> Learner:
    return Learner(job, read(job, "x"), read(job, "y"), partial(SAGEConv, **aggregator(job)))


def _apply(layer: nn.Module, h: Tensor, adjacency: SparseTensor) -> Tensor:
    targets = adjacency.size(0)
    if targets == len(h):
        return layer(h, adjacency)
    return layer((h, h[:targets]), adjacency)


if __name__ == "__main__":
    if not torch_geometric.typing.WITH_PYG_LIB:
        raise SystemExit("This interpreter has no pyg-lib, without which PyG is not at its best.")
    works: list[Work] = [sample, step, link_step, train_epoch, epoch, from_ogb, *typed_works(new_sampler)]
    works += Script(NeighborLoader, LinkNeighborLoader, NeighborSampler, SAGEConv, GraphSAGE).works()
    works += TypedScript(NeighborLoader, LinkNeighborLoader, GraphSAGE).works()
    serve(*works)
