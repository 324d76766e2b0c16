"""PyG's `NeighborLoader`: one subgraph around each batch of seed nodes."""

import contextlib
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.hashing import fresh_seed
from sagehop.sampler.pyg_compat.arguments import as_fanouts, as_seeds
from sagehop.sampler.pyg_compat.data_loader import InProcessLoader
from sagehop.sampler.pyg_compat.slicing import sliced_attributes
from sagehop.sampler.pyg_compat.storage import copy_with
from sagehop.sampler.pyg_compat.subgraph import SUBGRAPH_TYPES, Subgraph
from sagehop.sampler.pyg_compat.topology import CopiedTopology
from sagehop.sampler.rules import rule_for


class NeighborLoader(InProcessLoader):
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
        input_nodes: ArrayLike | Tensor | None = None,
        input_time: None = None,
        replace: bool = False,
        subgraph_type: str | Enum = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: None = None,
        weight_attr: None = None,
        transform: Callable[[Data], object] | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        input_id: Tensor | None = None,
        **kwargs: object,
    ) -> None:
        custom_cls = kwargs.pop("custom_cls", None)
        unsupported = {
            f"{type(data).__name__} in place of a homogeneous Data": not isinstance(data, Data),
            "temporal sampling (time_attr)": time_attr is not None,
            "temporal sampling (input_time)": input_time is not None,
            "temporal sampling (temporal_strategy)": temporal_strategy != "uniform",
            "weighted sampling (weight_attr)": weight_attr is not None,
            "disjoint sampling": disjoint,
            "transform_sampler_output": transform_sampler_output is not None,
            "neighbor_sampler": neighbor_sampler is not None,
            "custom_cls": custom_cls is not None,
            "a graph in data.adj (pass its transpose as adj_t)": isinstance(data, Data) and "adj" in data,
        }
        for feature, asked in unsupported.items():
            if asked:
                raise InputError(f"sagehop's NeighborLoader does not support {feature}. Use PyG's for that.")

        self.data = data
        self.input_nodes = input_nodes
        self.input_id = input_id
        self.transform = transform
        self.subgraph_type = _subgraph_name(subgraph_type) if directed else "induced"
        self.num_neighbors = as_fanouts(num_neighbors, "num_neighbors")
        self.replace = bool(replace)
        self._topology = _topology_of(data)

        seeds = as_seeds(input_nodes, self._topology.num_nodes, "input_nodes")
        if input_id is not None and len(input_id) != len(seeds):
            raise InputError(f"input_id has {len(input_id):,} entries, but there are {len(seeds):,} seed nodes.")
        self._seeds = seeds.int().numpy()
        self._input_ids = input_id
        if input_id is None and _is_mask(input_nodes):
            self._input_ids = seeds  # a seed's place in a mask is its node id
        super().__init__(range(len(seeds)), self.__call__, kwargs)

    def __call__(self, index: ArrayLike | Tensor) -> Any:
        """The batch of the seed nodes at these places in `input_nodes`."""
        places = np.array(index.tolist() if isinstance(index, Tensor) else index, np.int64, ndmin=1)
        try:
            seeds = torch.from_numpy(self._seeds[places])
        except IndexError as error:
            raise InputError(f"A batch's {error}: it is a place in input_nodes, not a node id.") from error
        subgraph = self._subgraph(seeds.to(self._topology.device))
        self.nodes_reached = len(subgraph.n_id)

        attributes = sliced_attributes(self.data, subgraph)
        attributes["input_id"] = torch.from_numpy(places) if self._input_ids is None else self._input_ids[places]
        attributes["batch_size"] = len(places)
        batch = copy_with(self.data, attributes)
        return batch if self.transform is None else self.transform(batch)

    def enable_cpu_affinity(self, loader_cores: object = None) -> contextlib.nullcontext[None]:
        """PyG's way to pin its workers to cores. There are none to pin."""
        return contextlib.nullcontext()

    def _subgraph(self, seeds: Tensor) -> Subgraph:
        rules = [rule_for(fanout, self.replace) for fanout in self.num_neighbors]
        sample = self._topology.sample(seeds, rules, fresh_seed(self.generator), frontier_only=True)
        return SUBGRAPH_TYPES[self.subgraph_type](self._topology, sample)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _subgraph_name(subgraph_type: str | Enum) -> str:
    """From the name itself, or from a member of PyG's `SubgraphType`."""
    name = subgraph_type.value if isinstance(subgraph_type, Enum) else subgraph_type
    if not isinstance(name, str) or name not in SUBGRAPH_TYPES:
        raise InputError(f"subgraph_type must be one of {', '.join(SUBGRAPH_TYPES)}, not {subgraph_type!r}.")
    return name


def _topology_of(data: Data) -> CopiedTopology:
    graph = data.adj_t if "adj_t" in data else data.edge_index
    if graph is None:
        graph = torch.empty(2, 0, dtype=torch.int64)
    return CopiedTopology(graph, data.num_nodes or 0)


def _is_mask(input_nodes: ArrayLike | Tensor | None) -> bool:
    return input_nodes is not None and checks.as_tensor(input_nodes, "input_nodes").dtype == torch.bool
