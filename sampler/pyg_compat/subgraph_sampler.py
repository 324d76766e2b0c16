"""The sampler behind `NeighborLoader` and `LinkNeighborLoader`."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.base import SubgraphType

from sagehop.graph.types import NODE
from sagehop.runtime import InputError
from sagehop.runtime.hashing import fresh_seed
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import sample_outward
from sagehop.sampler.pyg_compat import subgraph
from sagehop.sampler.pyg_compat.arguments import checked_seeds, one_each
from sagehop.sampler.pyg_compat.copying import copy_graph
from sagehop.sampler.pyg_compat.link_seeds import link_seeds
from sagehop.sampler.pyg_compat.reading import PygGraph
from sagehop.sampler.pyg_compat.rules import Fanouts, hop_fanouts, rules_from
from sagehop.sampler.sampling import Rules

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput
TEMPORAL_STRATEGIES = ("uniform", "last")
LATEST = 2**63 - 1  # the largest time that is a whole number


class SubgraphSampler(BaseSampler):
    """Stands for `torch_geometric.sampler.NeighborSampler`, over our hop loop. `NeighborLoader` has its arguments.

    An output's `edge` holds places in the user's own edges, so there is no `edge_permutation`.
    """

    def __init__(
        self,
        data: PygGraph,
        num_neighbors: Fanouts,
        *,
        replace: bool,
        subgraph_type: SubgraphType | str,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
        generator: torch.Generator | None,
    ) -> None:
        if temporal_strategy not in TEMPORAL_STRATEGIES:
            raise InputError(f"temporal_strategy must be uniform or last, not {temporal_strategy!r}.")
        self.subgraph_type = _as_subgraph_type(subgraph_type)
        self.is_temporal = time_attr is not None
        self.disjoint = bool(disjoint) or self.is_temporal
        if self.disjoint and self.subgraph_type == SubgraphType.induced:
            raise InputError("subgraph_type='induced' does not go with disjoint or time_attr, here or in PyG.")
        self.replace = bool(replace)
        self.temporal_strategy = temporal_strategy
        self.keep_orig_edges = False
        self._generator = generator

        self._graph = graph = copy_graph(data, time_attr, weight_attr)
        self.is_hetero = graph.is_typed
        self.node_types = list(graph.topology.counts)
        self.edge_types = [tuple(each) for each in graph.topology.edges]
        self.num_nodes: Any = dict(graph.topology.counts) if graph.is_typed else graph.topology.count(NODE)
        self.num_neighbors = num_neighbors

    @property
    def num_neighbors(self) -> NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, values: Fanouts) -> None:
        self._fanouts = hop_fanouts(values, list(self._graph.topology.edges) if self.is_hetero else None)
        self._num_neighbors = values if isinstance(values, NumNeighbors) else NumNeighbors(values)
        self._rules: dict[tuple[object, ...], Rules] = {}

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: object) -> Output:
        name = index.input_type or NODE
        output = self._sample_by_type({name: index.node}, {name: index.time})
        return self._finished(output, (index.input_id, index.time))

    def sample_from_edges(self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None) -> Output:
        graph = self._graph
        disjoint = self.disjoint or self.is_temporal
        seeds = link_seeds(index, neg_sampling, graph.topology.counts, graph.node_times, disjoint)
        output = self._sample_by_type(seeds.nodes, seeds.times)
        if disjoint:  # both ends of a link, and its negatives, count as one example
            num_seeds = sum(nodes.size(0) for nodes in seeds.nodes.values())
            examples = torch.arange(num_seeds, device=graph.device) % index.row.size(0)
            output.batch = {name: examples.index_select(0, moments) for name, moments in output.batch.items()}
        return self._finished(output, seeds.metadata)

    def _finished(self, typed: HeteroSamplerOutput, metadata: tuple[Tensor | None, ...]) -> Output:
        output = typed if self.is_hetero else subgraph.without_types(typed)
        output.metadata = metadata
        if self.subgraph_type != SubgraphType.bidirectional:
            return output
        return output.to_bidirectional(keep_orig_edges=self.keep_orig_edges)

    def _sample_by_type(self, nodes: Mapping[str, Tensor], times: Mapping[str, Tensor | None]) -> HeteroSamplerOutput:
        topology = self._graph.topology
        seeds = self._frontiers(nodes, times)
        choices = (self.replace, self.temporal_strategy, *seeds)
        if choices not in self._rules:
            latest = self.temporal_strategy == "last"
            self._rules[choices] = rules_from(list(seeds), self._fanouts, topology.edges, self.replace, latest)
        sample = sample_outward(topology, seeds, self._rules[choices], fresh_seed(self._generator), frontier_only=True)
        if self.subgraph_type == SubgraphType.induced:
            return subgraph.induced(topology, sample)
        return subgraph.directional(topology, seeds, sample)

    def _frontiers(self, nodes: Mapping[str, Tensor], times: Mapping[str, Tensor | None]) -> dict[str, Frontier]:
        """In a disjoint sample each seed is a moment of its own. They are numbered through all the types."""
        device = self._graph.device
        ids = {name: checked_seeds(each, self._graph.topology.count(name)).to(device) for name, each in nodes.items()}
        if not self.disjoint and not self.is_temporal:
            return {name: Frontier(each) for name, each in ids.items()}

        limits = None
        if self.is_temporal:
            by_type = [self._just_after(name, each, times.get(name)) for name, each in nodes.items()]
            limits = torch.from_numpy(np.concatenate(by_type)).to(device)
        frontiers = {}
        first = 0
        for name, each in ids.items():
            last = first + each.size(0)
            frontiers[name] = Frontier(each, torch.arange(first, last, device=device), limits)
            first = last
        return frontiers

    def _just_after(self, node_type: str, nodes: Tensor, times: Tensor | None) -> np.ndarray:
        """The next time after each seed's. The kernels see what is strictly earlier, and PyG the seed's time too."""
        if times is None:
            if node_type not in self._graph.node_times:
                raise InputError("The seed nodes have no times of their own under time_attr. Pass input_time.")
            times = self._graph.node_times[node_type].index_select(0, nodes)
        times = one_each(times, nodes.size(0), "input_time", "seed nodes")
        if self._graph.time_type == torch.float64:
            return np.nextafter(times.double().numpy(), np.inf)
        if times.is_floating_point():
            times = times.double().floor().clamp(-(2.0**63), 2.0**63 - 1024)  # the floats that int64 can hold
        return np.minimum(times.long().numpy(), LATEST - 1) + 1


def _as_subgraph_type(name: SubgraphType | str) -> SubgraphType:
    try:
        return SubgraphType(name)
    except ValueError as error:
        names = ", ".join(each.value for each in SubgraphType)
        raise InputError(f"subgraph_type must be one of {names}, not {name!r}.") from error
