"""PyG's `NeighborLoader`: one subgraph around each batch of seed nodes."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler.utils import to_bidirectional

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Purpose, derive
from sagehop.runtime.memory import pool
from sagehop.sampler import adjacency
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.shaped import ShapedLoader, Topology, hop_sizes, seed_nodes

SUBGRAPH_TYPES = ("directional", "bidirectional", "induced")
INDUCED_NODES = 1 << 16  # whose edges are all held at once


class Subgraph(NamedTuple):
    n_id: Tensor
    edge_index: Tensor
    e_id: Tensor
    nodes_by_hop: list[int] | None = None
    edges_by_hop: list[int] | None = None


class NeighborLoader(ShapedLoader):
    """Yields a `Data` for each batch, as `torch_geometric.loader.NeighborLoader` does on a homogeneous graph.

    A batch has `data`'s node and edge attributes sliced, and `n_id`, `e_id`, `input_id` and `batch_size`;
    a directional one also has `num_sampled_nodes` and `num_sampled_edges`. The seed nodes come first.
    A node is expanded once, at the hop that reaches it. Sampling runs on `edge_index`'s device.

    The edges are copied when the loader is made. The attributes are read from `loader.data` for each batch.

    Args:
        data: A `Data` with an `edge_index` or an `adj_t`.
        num_neighbors: Neighbours for each hop, from the seeds outward; -1 takes them all.
        input_nodes: The seed nodes, as ids or a boolean mask. By default every node.
        replace: Whether to sample with replacement.
        subgraph_type: directional (the sampled edges), bidirectional (with their reverses) or
            induced (every edge among the sampled nodes).
        transform: Called with each batch; its result is yielded.
        is_sorted, filter_per_worker: Have no effect: sorted edges are noticed, and there are no workers.
        directed: False is PyG's older way to ask for induced.
        input_id: What `batch.input_id` is taken from. By default the seeds' places in `input_nodes`.
        **kwargs: For `torch.utils.data.DataLoader`. No workers are started.

    PyG's other arguments are refused.
    """

    def __init__(
        self,
        data: Data,
        num_neighbors: Sequence[int],
        input_nodes: Any = None,
        input_time: None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: None = None,
        weight_attr: None = None,
        transform: Callable[[Data], Any] | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        input_id: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        for unsupported, asked in {
            f"{type(data).__name__} in place of a homogeneous Data": not isinstance(data, Data),
            "temporal sampling (time_attr)": time_attr is not None,
            "temporal sampling (input_time)": input_time is not None,
            "temporal sampling (temporal_strategy)": temporal_strategy != "uniform",
            "weighted sampling (weight_attr)": weight_attr is not None,
            "disjoint sampling": disjoint,
            "transform_sampler_output": transform_sampler_output is not None,
            "neighbor_sampler": neighbor_sampler is not None,
            "custom_cls": kwargs.pop("custom_cls", None) is not None,
            "a graph in data.adj (pass its transpose as adj_t)": isinstance(data, Data) and "adj" in data,
        }.items():
            if asked:
                raise InputError(f"sagehop's NeighborLoader does not support {unsupported}. Use PyG's for that.")
        self.subgraph_type = getattr(subgraph_type, "value", subgraph_type) if directed else "induced"
        if self.subgraph_type not in SUBGRAPH_TYPES:
            raise InputError(f"subgraph_type must be one of {', '.join(SUBGRAPH_TYPES)}, not {subgraph_type!r}.")
        self.data, self.input_nodes, self.input_id, self.transform = data, input_nodes, input_id, transform
        self.num_neighbors, self.replace = hop_sizes(num_neighbors, "num_neighbors"), bool(replace)

        graph = data.adj_t if "adj_t" in data else data.edge_index
        self._topology = Topology(torch.empty(2, 0, dtype=torch.int64) if graph is None else graph, data.num_nodes or 0)
        seeds = seed_nodes(input_nodes, self._topology.num_nodes, "input_nodes")
        if input_id is not None and len(input_id) != len(seeds):
            raise InputError(f"input_id has {len(input_id):,} entries, but there are {len(seeds):,} seed nodes.")
        masked = input_nodes is not None and checks.as_tensor(input_nodes, "input_nodes").dtype == torch.bool
        self._seeds, self._input_ids = seeds.int().numpy(), seeds if masked and input_id is None else input_id
        super().__init__(range(len(seeds)), self.__call__, kwargs)

    def __call__(self, index: Any) -> Any:
        """The batch of the seed nodes at these places in `input_nodes`."""
        places = np.array(index.tolist() if isinstance(index, Tensor) else index, np.int64, ndmin=1)
        try:
            seeds = torch.from_numpy(self._seeds[places])
        except IndexError as error:
            raise InputError(f"A batch's {error}: it is a place in input_nodes, not a node id.") from error
        subgraph = self._subgraph(seeds.to(self._topology.device))
        self._reached = len(subgraph.n_id)
        input_id = torch.from_numpy(places) if self._input_ids is None else self._input_ids[places]
        batch = _sliced(self.data, subgraph)
        batch._store._mapping.update(input_id=input_id, batch_size=len(places))
        return batch if self.transform is None else self.transform(batch)

    def enable_cpu_affinity(self, loader_cores: Any = None) -> contextlib.nullcontext[None]:
        """PyG's way to pin its workers to cores. There are none to pin."""
        return contextlib.nullcontext()

    def _subgraph(self, nodes: Tensor) -> Subgraph:
        topology, kernels, seed = self._topology, kernels_for(nodes), self._fresh_seed()
        hops, reached = [], [0, len(nodes)]
        for depth, fanout in enumerate(self.num_neighbors):
            key = derive(Purpose.NEIGHBOURS, seed, 0, depth)
            offsets, neighbours, positions = topology.expand(nodes[reached[-2] :], fanout, key, self.replace)
            nodes, local = kernels.relabel(nodes, neighbours, topology.num_nodes)
            hops.append((offsets, local, positions))
            reached.append(len(nodes))
        if self.subgraph_type == "induced":
            return self._induced(nodes)

        edges_by_hop, done = [len(local) for _, local, _ in hops], 0
        edge_index = pool.empty(2, sum(edges_by_hop), dtype=torch.int64, device=nodes.device)
        for (offsets, local, _), first_target in zip(hops, reached, strict=False):
            kernels.pairs(offsets, local, first_target, edge_index, done)
            done += len(local)
        e_id = topology.edge_ids(torch.cat([positions for *_, positions in hops] or [edge_index[0]]))
        if self.subgraph_type == "bidirectional":
            *edges, e_id = to_bidirectional(*edge_index, *edge_index, e_id, e_id)
            return Subgraph(nodes.long(), torch.stack(edges), e_id)
        return Subgraph(nodes.long(), edge_index, e_id, np.diff(reached).tolist(), edges_by_hop)

    def _induced(self, nodes: Tensor) -> Subgraph:
        topology, kernels, edges, ids = self._topology, kernels_for(nodes), [], []
        for first in range(0, max(1, len(nodes)), INDUCED_NODES):
            offsets, neighbours, positions = topology.expand(nodes[first : first + INDUCED_NODES], -1, 0)
            _, local = kernels.relabel(nodes, neighbours, topology.num_nodes)
            inside = (local < len(nodes)).nonzero()[:, 0]
            targets = torch.searchsorted(offsets, inside, right=True) + (first - 1)
            edges.append(torch.stack([local[inside].long(), targets]))
            ids.append(positions[inside])
        return Subgraph(nodes.long(), torch.cat(edges, 1), topology.edge_ids(torch.cat(ids)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _sliced(data: Data, subgraph: Subgraph) -> Data:
    """A copy of `data` for the subgraph. PyG decides which attributes are of nodes and which of edges."""
    store, (n_id, edge_index, e_id, nodes_by_hop, edges_by_hop) = data._store, subgraph
    values: dict[str, Any] = {"n_id": n_id, "e_id": e_id}
    for key, value in store._mapping.items():
        if key == "num_nodes":
            values[key] = len(n_id)
        elif key == "edge_index":
            values[key] = edge_index.to(value.device)
        elif key == "adj_t":
            edges, ids = adjacency.sorted_edges(edge_index, e_id, len(n_id), len(n_id))
            weights = adjacency.sparse_values(value)
            values[key] = adjacency.sparse_like(
                value, edges, None if weights is None else weights[ids], *[len(n_id)] * 2
            )
        elif (of_nodes := store.is_node_attr(key)) or store.is_edge_attr(key):
            values[key] = _select(value, n_id if of_nodes else e_id, data.__cat_dim__(key, value, store))
        else:
            values[key] = value
    if nodes_by_hop is not None:
        values.update(num_sampled_nodes=nodes_by_hop, num_sampled_edges=edges_by_hop)
    batch = copy.copy(data)
    batch._store.__dict__["_mapping"] = values
    batch._store.__dict__.pop("_cached_attr", None)  # shared with `data`, and what holds of a batch need not of it
    return batch


def _select(value: Any, index: Tensor, dim: int) -> Any:
    if isinstance(value, np.ndarray):
        taken = np.take(value, index.cpu().numpy(), axis=dim)
        return torch.from_numpy(taken) if taken.dtype.kind in "biufc" else taken
    if isinstance(value, list | tuple):
        return [value[i] for i in index.tolist()]
    if not isinstance(value, Tensor):
        return value[index]
    index = index.to(value.device)
    if dim or value.requires_grad or type(value) is not Tensor or value.layout != torch.strided:
        return value.index_select(dim, index)
    return pool.take(value, index)
