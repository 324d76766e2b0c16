"""PyG at its best: pyg-lib's sampler, trimmed layers and torch_sparse's product."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch_geometric
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader, NeighborSampler
from torch_geometric.nn import GraphSAGE, SAGEConv
from torch_sparse import SparseTensor

from sagehop.bench.workers.protocol import Job, forever, serve
from sagehop.bench.workers.pyg_script import Script
from sagehop.bench.workers.shared import Learner, aggregator, read


def sample(job: Job) -> Iterator[None]:
    loader = _loader(job)
    yield None
    for _ in forever(loader):
        yield None


def step(job: Job) -> Iterator[None]:
    learner, loader = _learner(job), _loader(job)
    yield None
    for batch in forever(loader):
        _learn(learner, batch)
        yield None


def train_epoch(job: Job) -> Iterator[None]:
    """pyg-lib samples on the CPU alone, so beside a GPU it gets the other cores as workers."""
    workers = min(12, len(os.sched_getaffinity(0)) - 1) if job.device == "cuda" else 0
    learner, loader = _learner(job), _loader(replace(job, device="cpu"), workers)
    while True:
        yield None
        for batch in loader:
            _learn(learner, batch.to(job.device, non_blocking=True))


def epoch(job: Job) -> Iterator[None]:
    learner, graphs = _learner(job), itertools.repeat(_adjacency(job))
    train, valid = read(job, "train"), read(job, "valid")
    while True:
        yield None
        learner.accuracy(learner.full_batch_epoch(_apply, graphs, train), valid)


def from_ogb(job: Job) -> Iterator[None]:
    """From OGB's raw files to the first batch."""
    sys.modules["outdated"] = None  # type: ignore[assignment]  # or importing ogb asks the network for its version
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # it reads back a pickle that it has just written
    from ogb.nodeproppred import PygNodePropPredDataset

    shutil.rmtree(f"{job.inputs}/ogbn_products/processed", ignore_errors=True)
    yield None
    dataset = PygNodePropPredDataset("ogbn-products", job.inputs)
    next(
        iter(NeighborLoader(dataset[0], list(job.fanouts), dataset.get_idx_split()["train"], batch_size=job.batch_size))
    )
    yield None


def _learn(learner: Learner, batch: Any) -> None:
    logits = learner.forward(learner.x.index_select(0, batch.n_id), _apply, _trimmed(batch))
    learner.learn(logits, batch.n_id[: len(logits)])


def _adjacency(job: Job) -> Any:
    indptr = read(job, "indptr")
    return _sparse(indptr, read(job, "indices").long(), len(indptr) - 1)


def _sparse(rowptr: Tensor, col: Tensor, sources: int) -> Any:
    return SparseTensor(
        rowptr=rowptr, col=col, sparse_sizes=(len(rowptr) - 1, sources), is_sorted=True, trust_data=True
    )


def _loader(job: Job, workers: int = 0) -> Any:
    adjacency = _adjacency(job)
    data = Data(adj_t=adjacency, num_nodes=adjacency.size(0))
    options = {"batch_size": job.batch_size, "shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
    return NeighborLoader(data, list(job.fanouts), read(job, "train"), **options)


def _trimmed(batch: Any) -> Iterator[Any]:
    """Each layer's bipartite graph, outermost first, with only the targets that the next layer reads."""
    rowptr, col, _ = batch.adj_t.csr()
    reached = list(itertools.accumulate(batch.num_sampled_nodes))
    for targets, sources in reversed(list(itertools.pairwise(reached))):
        yield _sparse(rowptr[: targets + 1], col[: rowptr[targets]], sources)


def _learner(job: Job) -> Learner:
    return Learner(job, read(job, "x"), read(job, "y"), partial(SAGEConv, **aggregator(job)))


def _apply(layer: Any, h: Tensor, adjacency: Any) -> Tensor:
    return layer(h if adjacency.size(0) == len(h) else (h, h[: adjacency.size(0)]), adjacency)


if __name__ == "__main__":
    if not torch_geometric.typing.WITH_PYG_LIB:
        raise SystemExit("This interpreter has no pyg-lib, without which PyG is not at its best.")
    serve(
        sample,
        step,
        train_epoch,
        epoch,
        from_ogb,
        *Script(NeighborLoader, NeighborSampler, SAGEConv, GraphSAGE).works(),
    )
