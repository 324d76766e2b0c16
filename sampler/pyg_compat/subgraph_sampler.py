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
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from sagehop.graph import checks
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError
from sagehop.runtime.hashing import fresh_seed
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import sample_outward
from sagehop.sampler.pyg_compat import subgraph
from sagehop.sampler.pyg_compat.arguments import one_each
from sagehop.sampler.pyg_compat.copying import copy_graph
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
        self.node_time = (graph.node_times or None) if graph.is_typed else graph.node_times.get(NODE)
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
        return self._in_both_directions_if_asked(node_sample(index, self._sample))

    def sample_from_edges(self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None) -> Output:
        """PyG's own function adds the negatives, and lays out the seeds and their labels."""
        output = edge_sample(index, self._sample, self.num_nodes, self.disjoint, self.node_time, neg_sampling)
        return self._in_both_directions_if_asked(output)

    def _in_both_directions_if_asked(self, output: Output) -> Output:
        if self.subgraph_type != SubgraphType.bidirectional:
            return output
        return output.to_bidirectional(keep_orig_edges=self.keep_orig_edges)

    def _sample(self, seeds: Any, times: Any = None) -> Output:
        """PyG passes tensors for a homogeneous graph, and else dictionaries of them by node type."""
        if self.is_hetero:
            return self._sample_by_type(seeds, times or {})
        typed = self._sample_by_type({NODE: seeds}, {NODE: times})
        output = SamplerOutput(typed.node[NODE], typed.row[EDGE], typed.col[EDGE], typed.edge[EDGE])
        if typed.batch is not None:
            output.batch = typed.batch[NODE]
        if typed.num_sampled_nodes is not None:
            output.num_sampled_nodes = typed.num_sampled_nodes[NODE]
            output.num_sampled_edges = typed.num_sampled_edges[EDGE]
        return output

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
        ids = {name: _checked(each, self._graph.topology.count(name)).to(device) for name, each in nodes.items()}
        if not self.disjoint and not self.is_temporal:
            return {name: Frontier(each) for name, each in ids.items()}

        limits = None
        if self.is_temporal:
            limits = torch.cat([self._just_after(name, each, times.get(name)) for name, each in nodes.items()])
            limits = limits.to(device)
        frontiers = {}
        first = 0
        for name, each in ids.items():
            last = first + each.size(0)
            frontiers[name] = Frontier(each, torch.arange(first, last, device=device), limits)
            first = last
        return frontiers

    def _just_after(self, node_type: str, nodes: Tensor, times: Tensor | None) -> Tensor:
        """The next time after each seed's. The kernels see what is strictly earlier, and PyG the seed's time too."""
        if times is None:
            if node_type not in self._graph.node_times:
                raise InputError("The seed nodes have no times of their own under time_attr. Pass input_time.")
            times = self._graph.node_times[node_type].index_select(0, nodes)
        times = one_each(times, nodes.size(0), "input_time", "seed nodes")
        if self._graph.time_type == torch.float64:
            return times.double().nextafter(torch.tensor(torch.inf, dtype=torch.float64))
        if times.is_floating_point():
            times = times.double().floor().clamp(-(2.0**63), 2.0**63 - 1024)  # the floats that int64 can hold
        return times.long().clamp(max=LATEST - 1) + 1


def _checked(nodes: Tensor, count: int) -> Tensor:
    """An int32 copy of some seeds, which a caller of the sampler may have chosen."""
    if nodes.dtype != torch.int64 or nodes.dim() != 1:
        nodes = checks.as_integers(nodes, "A batch's seeds").long()
    ids = nodes.numpy()
    if len(ids) > 0 and ids.view(np.uint64).max() >= count:  # as unsigned numbers, negative ids are too large
        checks.check_ids(nodes, count, "A batch's seeds")
    return torch.from_numpy(ids.astype(np.int32))


def _as_subgraph_type(name: SubgraphType | str) -> SubgraphType:
    try:
        return SubgraphType(name)
    except ValueError as error:
        names = ", ".join(each.value for each in SubgraphType)
        raise InputError(f"subgraph_type must be one of {names}, not {name!r}.") from error
