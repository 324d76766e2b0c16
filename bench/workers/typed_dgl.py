"""DGL's fused sampler on a graph of several types.

`sample_neighbors` with `to_block` was slower, and so was GraphBolt.
"""

import dgl
from torch import Tensor

from sagehop.bench.workers.protocol import Job
from sagehop.bench.workers.typed_data import Block, Edges, TypedBatch, TypedStore


class DglSampler:
    def __init__(self, job: Job, store: TypedStore) -> None:
        dgl.seed(job.seed)
        self._labelled = store.labelled
        self._hops = list(zip(job.fanouts, store.needed(), strict=True))
        edges = {}
        for edge_type in store.edge_types:
            indptr = store.read(edge_type, "indptr")
            no_edge_ids = indptr[:0]
            edges[edge_type] = ("csc", (indptr, store.read(edge_type, "indices").long(), no_edge_ids))
        self._graph = dgl.heterograph(edges, {name: len(x) for name, x in store.x.items()})
        self._scratch: dict[str, object] = {}  # where DGL keeps its tables for relabelling

    def __call__(self, rows: Tensor) -> TypedBatch:
        nodes = {self._labelled: rows}
        blocks: list[Block] = []
        for fanout, edge_types in self._hops:
            sampled = self._graph.sample_neighbors_fused(nodes, fanout, mapping=self._scratch)
            nodes = {name: sampled.srcnodes[name].data[dgl.NID] for name in sampled.srctypes}
            blocks.insert(0, {each: Edges(*sampled.adj_tensors("csc", each)[:2]) for each in edge_types})
        return TypedBatch(rows, nodes, blocks)
