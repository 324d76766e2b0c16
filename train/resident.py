"""A graph's tables, put where a device's kernels can read them."""

import dataclasses

import torch

from sagehop.graph import Graph, Relation, checks
from sagehop.model.inference.storage import fits
from sagehop.model.tables import FeatureTable, FeatureTables, as_tables
from sagehop.model.tables.dense import moved
from sagehop.runtime import backends, limits
from sagehop.runtime.memory import huge_pages, pool
from sagehop.train.placement import Placement


class Resident:
    """It keeps the features in one type at a time.

    Args:
        features: To use in place of the graph's.

    Attributes:
        graph: The topology, times, labels and split, with no features.
    """

    def __init__(
        self, graph: Graph, device: torch.device, placement: Placement, features: FeatureTables | None = None
    ) -> None:
        self.device = device
        self._placement = placement
        self._sources = as_tables(graph.x_dict) if features is None else features
        self._features: FeatureTables = {}
        in_host = placement.topology_in_host
        self.graph = dataclasses.replace(
            graph,
            nodes={name: nodes.without_features() for name, nodes in graph.nodes.items()},
            edges={each: _placed(relation, device, in_host=in_host) for each, relation in graph.edges.items()},
        ).to(device)
        graph.vouch_for(self.graph)

    def features(self, dtype: torch.dtype = torch.float32) -> FeatureTables:
        """In `dtype` if they can be. Those in another type are let go first."""
        if self._features and all(table.dtype == dtype for table in self._features.values()):
            return self._features
        in_host = self._placement.features_in_host
        if self._features:  # the placement was chosen for the other type
            self._features = {}
            sources = self._sources.values()
            is_on_a_gpu_already = all(table.device.type == "cuda" for table in sources)
            has_room = not in_host and fits(sum(table.nbytes for table in sources), self.device)
            in_host = not (is_on_a_gpu_already or has_room)
        self._features = {name: self._place(table, dtype, in_host=in_host) for name, table in self._sources.items()}
        return self._features

    def graph_for_sampling(self, features: FeatureTables, *, shared: bool) -> Graph:
        """On the CPU, the graph after its mapped tables and `features` have got huge pages, if all fit in memory.

        Where the system cannot do that, edges that are not `shared` are copied, if that leaves the features room.
        """
        graph = self.graph
        if backends.is_gpu(self.device):
            return graph
        of_edges = [tensor for relation in graph.edges.values() for tensor in reversed(relation.tensors().values())]
        of_nodes = [tensor for table in features.values() for tensor in table.tensors]
        mapped = [each for each in (*of_edges, *of_nodes) if limits.mapped_bytes(each)]
        free = limits.free_memory()
        has_huge_pages = sum(tensor.nbytes for tensor in mapped) < free and all(map(huge_pages.collapse, mapped))
        mapped_edges = sum(limits.mapped_bytes(relation.indices) for relation in graph.edges.values())
        if has_huge_pages or shared or not 0 < mapped_edges < free / 4:
            return graph
        return dataclasses.replace(graph, edges={each: _copied(relation) for each, relation in graph.edges.items()})

    def _place(self, source: FeatureTable, dtype: torch.dtype, *, in_host: bool) -> FeatureTable:
        table = source.placed(self.device, in_host=in_host and source.nbytes > 0, dtype=dtype)
        if table.dtype != source.dtype:
            checks.check_finite(table.dense())
        return table


def _placed(relation: Relation, device: torch.device, *, in_host: bool) -> Relation:
    tensors = {name: moved(tensor, device, in_host=in_host) for name, tensor in relation.tensors().items()}
    return Relation.from_stored(tensors, relation.num_src)


def _copied(relation: Relation) -> Relation:
    indices = pool.table(relation.num_edges, dtype=torch.int32).copy_(relation.indices)
    return dataclasses.replace(relation, indices=indices)
