"""PyG's `NeighborLoader`: one subgraph around each batch of seed nodes."""

from collections.abc import Mapping
from typing import Any

import torch
import torch_geometric.loader as pyg
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, NodeSamplerInput
from torch_geometric.sampler.base import SubgraphType

from sagehop.graph import checks
from sagehop.graph.types import NODE
from sagehop.runtime import InputError
from sagehop.sampler.pyg_compat.arguments import as_rows, as_seeds, as_times, check_node_type
from sagehop.sampler.pyg_compat.reading import PygGraph
from sagehop.sampler.pyg_compat.rules import Fanouts
from sagehop.sampler.pyg_compat.storage import put, store_of
from sagehop.sampler.pyg_compat.subgraph_loader import SubgraphLoader, Transform
from sagehop.sampler.pyg_compat.subgraph_sampler import Output

Nodes = ArrayLike | Tensor | None


class NeighborLoader(SubgraphLoader, pyg.NeighborLoader):
    """Yields a `Data` or a `HeteroData` for each batch, as `torch_geometric.loader.NeighborLoader` does.

    A batch has `data`'s node and edge attributes sliced, and `n_id`, `e_id`, `input_id` and `batch_size`;
    a directional one also has `num_sampled_nodes` and `num_sampled_edges`. The seed nodes come first.
    A node is expanded once, at the hop that reaches it. Sampling runs on `edge_index`'s device.

    The edges, with their times or weights, are copied when the loader is made. The attributes are read from
    `loader.data` for each batch.

    Args:
        data: A `Data` or a `HeteroData` with an `edge_index` or an `adj_t`, or a (`FeatureStore`, `GraphStore`).
        num_neighbors: Neighbours for each hop, from the seeds outward; -1 takes them all. Or such a list by edge type.
        input_nodes: The seed nodes, as ids or a boolean mask. By default every node. In a typed graph, a node type
            or a pair of one and its seeds.
        input_time: Each seed's time, which the batch has as `seed_time`. By default its node's `time_attr`.
        replace: Whether to sample with replacement.
        subgraph_type: directional (the sampled edges), bidirectional (with their reverses) or
            induced (every edge among the sampled nodes).
        disjoint: Whether each seed gets a subgraph of its own. `batch` then has each node's seed.
        temporal_strategy: uniform, or last for the latest neighbours.
        time_attr: An attribute of nodes or of edges. A seed sees those up to and at its own time. It implies disjoint.
        weight_attr: An attribute of edges, in proportion to which they are drawn, on the CPU.
        transform: Called with each batch; its result is yielded.
        transform_sampler_output: Called with each `SamplerOutput` or `HeteroSamplerOutput`, before the slicing.
        is_sorted, filter_per_worker: Have no effect: sorted edges are noticed, and there are no workers.
        neighbor_sampler: A sampler of PyG's kind to use in place of ours, such as another loader's `node_sampler`.
        directed: False is PyG's older way to ask for induced.
        custom_cls: The class of the batches that are read from stores.
        input_id: What `batch.input_id` is taken from. By default the seeds' places in `input_nodes`.
        **kwargs: For `torch.utils.data.DataLoader`. No workers are started.
    """

    def __init__(
        self,
        data: PygGraph,
        num_neighbors: Fanouts,
        input_nodes: Nodes | str | tuple[str, Nodes] = None,
        input_time: ArrayLike | Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Transform | None = None,
        transform_sampler_output: Transform | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        custom_cls: type | None = None,
        input_id: Tensor | None = None,
        **kwargs: object,
    ) -> None:
        if input_time is not None and time_attr is None:
            raise InputError("'input_time' is set while 'time_attr' is not set. Pass both, or leave out input_time.")
        self.data = data
        self.num_neighbors = num_neighbors
        self.input_nodes = input_nodes
        self.input_time = input_time
        self.replace = replace
        self.subgraph_type = subgraph_type if directed else "induced"
        self.disjoint = disjoint
        self.temporal_strategy = temporal_strategy
        self.time_attr = time_attr
        self.weight_attr = weight_attr
        self.transform = transform
        self.transform_sampler_output = transform_sampler_output
        self.filter_per_worker = filter_per_worker
        self.neighbor_sampler = neighbor_sampler
        self.custom_cls = custom_cls
        self.input_id = input_id

        self.node_sampler, counts, is_typed = self._make_sampler(kwargs)
        node_type, nodes = _type_and_nodes(input_nodes, counts) if is_typed else (None, input_nodes)
        seeds = as_seeds(nodes, counts[node_type or NODE], "input_nodes")
        ids = as_rows(input_id, len(seeds), "input_id", "seed nodes")
        if ids is None and _is_mask(nodes):
            ids = seeds  # a seed's place in a mask is its node id
        times = None if input_time is None else as_times(input_time, len(seeds), "input_time", "seed nodes")
        self.input_data = NodeSamplerInput(ids, seeds, times, node_type)
        super().__init__(range(len(seeds)), self.__call__, kwargs)

    @property
    def _graph_sampler(self) -> BaseSampler:
        return self.node_sampler

    def _sample(self, inputs: NodeSamplerInput) -> Output:
        return self.node_sampler.sample_from_nodes(inputs)

    def _add_inputs(self, batch: Data | HeteroData, metadata: Any) -> None:
        input_id, times = metadata[:2]
        store = store_of(batch, self.input_data.input_type)
        put(store, {"input_id": input_id, "seed_time": times, "batch_size": input_id.size(0)})


def _type_and_nodes(input_nodes: object, counts: Mapping[str, int]) -> tuple[str, Any]:
    pair = (input_nodes, None) if isinstance(input_nodes, str) else input_nodes
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
        raise InputError("In a typed graph, input_nodes must be a node type, or a pair of one and its seed nodes.")
    check_node_type(pair[0], counts, "input_nodes")
    return pair[0], pair[1]


def _is_mask(nodes: object) -> bool:
    return nodes is not None and checks.as_tensor(nodes, "input_nodes").dtype == torch.bool
