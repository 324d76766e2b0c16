"""What `NeighborLoader` and `LinkNeighborLoader` share."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NodeSamplerInput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from sagehop.graph.types import NODE
from sagehop.runtime import InputError
from sagehop.sampler.pyg_compat.data_loader import InProcessLoader
from sagehop.sampler.pyg_compat.reading import PygGraph, read_graph
from sagehop.sampler.pyg_compat.rules import Fanouts
from sagehop.sampler.pyg_compat.slicing import plain_batch, typed_batch
from sagehop.sampler.pyg_compat.subgraph_sampler import Output, SubgraphSampler

Transform = Callable[[Any], object]


class SubgraphLoader(InProcessLoader, ABC):
    """Samples a subgraph around each batch of its inputs, and slices the graph's attributes.

    Every argument is kept under its own name, as Lightning makes a loader again from those to change its sampler.
    """

    data: PygGraph
    num_neighbors: Fanouts
    replace: bool
    subgraph_type: SubgraphType | str
    disjoint: bool
    temporal_strategy: str
    time_attr: str | None
    weight_attr: str | None
    transform: Transform | None
    transform_sampler_output: Transform | None
    neighbor_sampler: BaseSampler | None
    custom_cls: type | None
    input_data: NodeSamplerInput | EdgeSamplerInput

    def __call__(self, index: ArrayLike | Tensor) -> Any:
        """The batch of the inputs at these places."""
        places = np.array(index.tolist() if isinstance(index, Tensor) else index, np.int64, ndmin=1)
        try:
            inputs = self.input_data[torch.from_numpy(places)]
        except IndexError as error:
            message = f"A batch's {error}: it is a place in input_nodes or edge_label_index, not a node id."
            raise InputError(message) from error
        return self.filter_fn(self._sample(inputs))

    def filter_fn(self, output: Output) -> Any:
        """The batch for a sampler's output."""
        if self.transform_sampler_output is not None:
            output = self.transform_sampler_output(output)
        permutation = self._graph_sampler.edge_permutation
        if isinstance(output, SamplerOutput):
            self.nodes_reached = output.node.size(0)
            batch = plain_batch(self.data, output, permutation, self.custom_cls)
        else:
            self.nodes_reached = sum(nodes.size(0) for nodes in output.node.values())
            batch = typed_batch(self.data, output, permutation, self.custom_cls)
        self._add_inputs(batch, output.metadata)
        return batch if self.transform is None else self.transform(batch)

    def enable_cpu_affinity(self, loader_cores: object = None) -> contextlib.nullcontext[None]:
        """PyG's way to pin its workers to cores. There are none to pin."""
        return contextlib.nullcontext()

    def enable_multithreading(self, worker_threads: object = None) -> contextlib.nullcontext[None]:
        """PyG's way to give its workers threads. Sampling has torch's already."""
        return contextlib.nullcontext()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @property
    @abstractmethod
    def _graph_sampler(self) -> BaseSampler:
        """PyG's loaders each have their own name for it."""

    @abstractmethod
    def _sample(self, inputs: Any) -> Output:
        """The sampler's output for a batch of `input_data`."""

    @abstractmethod
    def _add_inputs(self, batch: Data | HeteroData, metadata: Any) -> None:
        """Give the batch the attributes that describe its inputs."""

    def _make_sampler(self, arguments: Mapping[str, Any]) -> tuple[BaseSampler, dict[str, int], bool]:
        """The sampler, the nodes of each type, and whether the graph is typed. `arguments` are the `DataLoader`'s."""
        if self.neighbor_sampler is not None:
            if not isinstance(self.neighbor_sampler, BaseSampler):
                given = type(self.neighbor_sampler).__name__
                raise InputError(f"neighbor_sampler must be a torch_geometric.sampler.BaseSampler, not {given}.")
            parts = read_graph(self.data, None, of_edges_alone=False)
            return self.neighbor_sampler, parts.counts, parts.is_typed
        sampler = SubgraphSampler(
            self.data,
            self.num_neighbors,
            replace=self.replace,
            subgraph_type=self.subgraph_type,
            disjoint=self.disjoint,
            temporal_strategy=self.temporal_strategy,
            time_attr=self.time_attr,
            weight_attr=self.weight_attr,
            generator=arguments.get("generator"),
        )
        return sampler, sampler.num_nodes if sampler.is_hetero else {NODE: sampler.num_nodes}, sampler.is_hetero
