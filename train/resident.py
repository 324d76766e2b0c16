"""A graph's tables, put where a device's kernels can read them."""

import dataclasses

import torch

from sagehop.graph import Graph, NodeSet, Relation, checks
from sagehop.model.inference.storage import fits
from sagehop.model.tables import FeatureTable, as_table
from sagehop.model.tables.dense import moved
from sagehop.runtime import backends, limits
from sagehop.runtime.memory import huge_pages, pool
from sagehop.train.placement import Placement


class Resident:
    """It keeps the features in one type at a time.

    Args:
        features: To use in place of the graph's.

    Attributes:
        graph: The topology, labels and split, with no features.
    """

    def __init__(
        self, graph: Graph, device: torch.device, placement: Placement, features: FeatureTable | None = None
    ) -> None:
        self.device = device
        self._placement = placement
        self._source = as_table(graph.x) if features is None else features
        self._features: FeatureTable | None = None
        in_host = placement.topology_in_host
        self.graph = dataclasses.replace(
            graph,
            nodes={name: _without_features(nodes) for name, nodes in graph.nodes.items()},
            edges={each: _placed(relation, device, in_host=in_host) for each, relation in graph.edges.items()},
        ).to(device)

    def features(self, dtype: torch.dtype = torch.float32) -> FeatureTable:
        """In `dtype` if they can be. Those in another type are let go first."""
        if self._features is not None and self._features.dtype == dtype:
            return self._features
        in_host = self._placement.features_in_host
        if self._features is not None:  # the placement was chosen for the other type
            self._features = None
            is_on_a_gpu_already = self._source.device.type == "cuda"
            in_host = not is_on_a_gpu_already and (in_host or not fits(self._source.nbytes, self.device))
        self._features = self._source.placed(self.device, in_host=in_host, dtype=dtype)
        if self._features.dtype != self._source.dtype:
            checks.check_finite(self._features.dense())
        return self._features

    def graph_for_sampling(self, features: FeatureTable, *, shared: bool) -> Graph:
        """On the CPU, the graph after its mapped tables and `features` have got huge pages, if all fit in memory.

        Where the system cannot do that, edges that are not `shared` are copied, if that leaves the features room.
        """
        graph = self.graph
        if backends.is_gpu(self.device):
            return graph
        mapped = [each for each in (graph.indices, graph.indptr, *features.tensors) if limits.mapped_bytes(each)]
        free = limits.free_memory()
        has_huge_pages = sum(tensor.nbytes for tensor in mapped) < free and all(map(huge_pages.collapse, mapped))
        if has_huge_pages or shared or not 0 < limits.mapped_bytes(graph.indices) < free / 4:
            return graph
        return dataclasses.replace(graph, edges={each: _copied(relation) for each, relation in graph.edges.items()})


def _without_features(nodes: NodeSet) -> NodeSet:
    return dataclasses.replace(nodes, x=torch.empty(len(nodes), 0))


def _placed(relation: Relation, device: torch.device, *, in_host: bool) -> Relation:
    tensors = {name: moved(tensor, device, in_host=in_host) for name, tensor in relation.tensors().items()}
    return Relation.from_stored(tensors, relation.num_src)


def _copied(relation: Relation) -> Relation:
    indices = pool.table(relation.num_edges, dtype=torch.int32).copy_(relation.indices)
    return dataclasses.replace(relation, indices=indices)
