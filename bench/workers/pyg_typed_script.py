"""What a user of PyG runs on a `HeteroData`, with or without time. Only the imported classes differ by library.

The steps are those of `examples/typed_recommender.py` and `examples/timed_events.py`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero

from sagehop.bench.workers.protocol import Job, Work, forever
from sagehop.bench.workers.pyg_script import each_batch
from sagehop.bench.workers.shared import (
    LINK_BATCHES,
    adam,
    count_classes,
    descend,
    leave_cores_to_workers,
    random_edges,
    read,
)
from sagehop.bench.workers.typed_data import TypedStore


@dataclass(frozen=True)
class TypedScript:
    """The works of a script that has imported these three classes. The links are those of the first edge type."""

    NeighborLoader: Callable[..., Iterable[HeteroData]]
    LinkNeighborLoader: Callable[..., Iterable[HeteroData]]
    GraphSAGE: Callable[..., nn.Module]

    def works(self) -> list[Work]:
        return [
            self.typed_batches,
            self.typed_link_batches,
            self.typed_script,
            self.typed_script_with_workers,
            self.typed_link_script,
            self.typed_link_script_with_workers,
        ]

    def typed_batches(self, job: Job) -> Iterator[None]:
        store = TypedStore(job)
        yield from each_batch(self._node_loader(job, store, hetero_data(store)))

    def typed_link_batches(self, job: Job) -> Iterator[None]:
        store = TypedStore(job)
        yield from each_batch(self._link_loader(job, store, hetero_data(store)))

    def typed_script(self, job: Job, workers: int = 0) -> Iterator[None]:
        store = TypedStore(job)
        data = _with_features(store)
        y = read(job, "y")[read(job, "train")]
        model = self._model(job, data, count_classes(y))
        optimizer = adam(job, model)
        loader = self._node_loader(job, store, data, workers)
        yield None
        for batch in forever(loader):
            seeds = batch[store.labelled]
            logits = model(batch.x_dict, batch.edge_index_dict)[store.labelled]
            descend(optimizer, logits[: seeds.batch_size], y[seeds.input_id])
            yield None

    def typed_script_with_workers(self, job: Job) -> Iterator[None]:
        return self.typed_script(job, leave_cores_to_workers())

    def typed_link_script(self, job: Job, workers: int = 0) -> Iterator[None]:
        store = TypedStore(job)
        src, _, dst = link_type = store.edge_types[0]
        data = _with_features(store)
        model = self._model(job, data, job.hidden)
        optimizer = adam(job, model)
        loader = self._link_loader(job, store, data, workers)
        yield None
        for batch in forever(loader):
            h = model(batch.x_dict, batch.edge_index_dict)
            sources, targets = batch[link_type].edge_label_index
            scores = (h[src][sources] * h[dst][targets]).sum(1)
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(scores, batch[link_type].edge_label).backward()
            optimizer.step()
            yield None

    def typed_link_script_with_workers(self, job: Job) -> Iterator[None]:
        return self.typed_link_script(job, leave_cores_to_workers())

    def _node_loader(self, job: Job, store: TypedStore, data: HeteroData, workers: int = 0) -> Iterable[HeteroData]:
        rows = read(job, "train")
        options = _options(job, workers) | {"input_nodes": (store.labelled, rows)}
        if store.is_timed:
            data.set_value_dict("time", {each: store.read(each, "edge_time").long() for each in store.edge_types})
            options |= {
                "input_nodes": (store.labelled, read(job, "label_nodes")[rows]),
                "input_time": read(job, "label_times")[rows].long(),
                "time_attr": "time",
                "temporal_strategy": "last",
            }
        return self.NeighborLoader(data, shuffle=True, **options)

    def _link_loader(self, job: Job, store: TypedStore, data: HeteroData, workers: int = 0) -> Iterable[HeteroData]:
        torch.manual_seed(job.seed)
        link_type = store.edge_types[0]
        indptr = store.read(link_type, "indptr")
        links = random_edges(indptr, store.read(link_type, "indices").long(), LINK_BATCHES * job.batch_size)
        options = _options(job, workers)
        return self.LinkNeighborLoader(data, edge_label_index=(link_type, links), neg_sampling="binary", **options)

    def _model(self, job: Job, data: HeteroData, outputs: int) -> nn.Module:
        torch.manual_seed(job.seed)
        return to_hetero(self.GraphSAGE((-1, -1), job.hidden, len(job.fanouts), outputs, job.dropout), data.metadata())


def hetero_data(store: TypedStore) -> HeteroData:
    """The topology alone, with the edges in the order of their targets, and of their times."""
    data = HeteroData()
    for name, x in store.x.items():
        data[name].num_nodes = len(x)
    for edge_type in store.edge_types:
        targets = torch.repeat_interleave(store.read(edge_type, "indptr").diff())
        data[edge_type].edge_index = torch.stack([store.read(edge_type, "indices").long(), targets])
    return data


def _with_features(store: TypedStore) -> HeteroData:
    """A type that has none gets random ones, in place of the embeddings that scripts compute beforehand."""
    torch.manual_seed(0)
    data = hetero_data(store)
    width = max(x.size(1) for x in store.x.values())
    for name, x in store.x.items():
        data[name].x = x if x.size(1) else torch.randn(len(x), width)
    return data


def _options(job: Job, workers: int) -> dict[str, object]:
    """`is_sorted` spares PyG its sort, and a lookup of every sampled edge's id."""
    return {
        "num_neighbors": list(job.fanouts),
        "batch_size": job.batch_size,
        "is_sorted": True,
        "num_workers": workers,
        "persistent_workers": workers > 0,
    }
