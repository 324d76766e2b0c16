"""pyg-lib's sampler on a graph of several types, with or without time, and each layer trimmed to what the next reads.

The edges come sorted. `NeighborLoader` was no faster than the sampler that it wraps.
"""

import torch
from torch import Tensor
from torch_geometric.index import index2ptr
from torch_geometric.sampler import HeteroSamplerOutput, NeighborSampler, NodeSamplerInput

from sagehop.bench.workers.protocol import Job
from sagehop.bench.workers.pyg_typed_script import hetero_data
from sagehop.bench.workers.shared import read
from sagehop.bench.workers.typed_data import Edges, EdgeType, Sampler, TypedBatch, TypedStore

STRATEGIES = {"recent": "last", "uniform": "uniform"}  # PyG's name for each of ours


def new_sampler(job: Job, store: TypedStore) -> Sampler:
    return _TimedSampler(job, store) if store.is_timed else _UntimedSampler(job, store)


class _UntimedSampler:
    def __init__(self, job: Job, store: TypedStore) -> None:
        self._labelled = store.labelled
        self._hops = store.needed()
        self._sampler = NeighborSampler(hetero_data(store), list(job.fanouts), is_sorted=True)

    def __call__(self, rows: Tensor) -> TypedBatch:
        sampled = self._sampler.sample_from_nodes(NodeSamplerInput(None, rows, input_type=self._labelled))
        blocks = [
            {edge_type: _trimmed(sampled, edge_type, hops) for edge_type in edge_types}
            for hops, edge_types in enumerate(self._hops, 1)
        ]
        return TypedBatch(rows, sampled.node, blocks[::-1])


class _TimedSampler:
    """pyg-lib takes whole numbers as times."""

    def __init__(self, job: Job, store: TypedStore) -> None:
        self._labelled = store.labelled
        self._hops = store.needed()
        self._label_nodes = read(job, "label_nodes")
        self._label_times = read(job, "label_times").long()
        self._edge_times = {edge_type: store.read(edge_type, "edge_time").long() for edge_type in store.edge_types}
        data = hetero_data(store)
        data.set_value_dict("time", self._edge_times)
        strategy = STRATEGIES[job.neighbours]
        self._sampler = NeighborSampler(
            data, list(job.fanouts), temporal_strategy=strategy, time_attr="time", is_sorted=True
        )

    def __call__(self, rows: Tensor) -> TypedBatch:
        times = self._label_times[rows]
        last_seen = times - 1  # pyg-lib's bound is inclusive
        seeds = NodeSamplerInput(None, self._label_nodes[rows], last_seen, self._labelled)
        sampled = self._sampler.sample_from_nodes(seeds)
        blocks = [
            {edge_type: self._with_ages(sampled, edge_type, hops, times) for edge_type in edge_types}
            for hops, edge_types in enumerate(self._hops, 1)
        ]
        return TypedBatch(rows, sampled.node, blocks[::-1])

    def _with_ages(self, sampled: HeteroSamplerOutput, edge_type: EdgeType, hops: int, seed_times: Tensor) -> Edges:
        indptr, indices, _ = _trimmed(sampled, edge_type, hops)
        target_times = seed_times.index_select(0, sampled.batch[edge_type[2]][: len(indptr) - 1])
        seen_at = target_times.index_select(0, sampled.col[edge_type][: len(indices)])
        happened_at = self._edge_times[edge_type].index_select(0, sampled.edge[edge_type][: len(indices)])
        log_ages = (seen_at - happened_at).float().log1p_()
        means = torch.segment_reduce(log_ages, "mean", offsets=indptr, initial=0)
        return Edges(indptr, indices, means[:, None])


def _trimmed(sampled: HeteroSamplerOutput, edge_type: EdgeType, hops: int) -> Edges:
    """The edges of the first `hops` hops. They come in the order of their targets."""
    num_targets = sum(sampled.num_sampled_nodes[edge_type[2]][:hops])
    num_edges = sum(sampled.num_sampled_edges[edge_type][:hops])
    return Edges(index2ptr(sampled.col[edge_type][:num_edges], num_targets), sampled.row[edge_type][:num_edges])
