"""What boosting sees of a seed in a typed or timed graph: all that the model does within two hops, as plain means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.shape import GraphShape
from sagehop.model.layers.context import ContextLayout, context_columns
from sagehop.model.layers.neighbourhood import Neighbourhood, Neighbourhoods
from sagehop.model.neighbourhoods import of_hop
from sagehop.model.tables import as_table
from sagehop.sampler import BlockLoader
from sagehop.train.evaluation.inputs import Projection, means_over
from sagehop.train.evaluation.sampling import SEED
from sagehop.train.training_period import nodes_in_training

FANOUTS = (32, 16)  # of each edge type; under time, the most recent
BATCH_SIZE = 512


@dataclass(frozen=True)
class TypedInputs:
    """A node's *summary* is its features, its degrees and ages, and its neighbours' mean features by edge type.

    A seed's inputs are its summary, and the mean summary of its neighbours along each edge type.
    """

    projections: Mapping[str, Projection]
    shape: GraphShape

    @classmethod
    def fitted_on(cls, graph: Graph) -> "TypedInputs":
        """It reads no label."""
        reached = graph.types.reached(len(FANOUTS))[-1]
        projections = {
            name: Projection.of_rows(graph.nodes[name].x, nodes_in_training(graph, name)) for name in reached
        }
        return cls(projections, GraphShape.of(graph))

    @property
    def own_width(self) -> int:
        """The first of a seed's inputs, which are its own features, and the ages in its own row."""
        labelled = self.shape.types.labelled
        return self.projections[labelled].own_width + self._own_ages(labelled)

    @property
    def width(self) -> int:
        types = self.shape.types
        summarised = [types.labelled, *(edge_type.src for edge_type in types.into(types.labelled))]
        return sum(map(self._summary_width, summarised))

    @property
    def notes(self) -> list[str]:
        which = "the most recent " if self.shape.timed_edges else ""
        return [f"Boosting's means are over {which}{FANOUTS[0]} and then {FANOUTS[1]} neighbours of each edge type."]

    def inputs(self, graph: Graph, groups: Sequence[Tensor]) -> list[np.ndarray]:
        """A row for each of each group's rows of `graph.y`. The graph is on the CPU."""
        features = {name: projection.applied(graph.nodes[name].x) for name, projection in self.projections.items()}
        loader = BlockLoader(graph, FANOUTS, seed=SEED)
        parts = []
        for rows in torch.cat(list(groups)).split(BATCH_SIZE):
            outer, inner = loader.sample(rows, step=0).hops
            summaries = self._summaries(features, of_hop(outer, by_id=True))
            of_neighbours = [means_over(summaries[edge_type.src], block) for edge_type, block in inner.blocks.items()]
            parts.append(torch.cat([summaries[graph.labelled][: len(rows)], *of_neighbours], dim=1))
        return [rows.numpy() for rows in torch.cat(parts).split([len(group) for group in groups])]

    def _summaries(self, features: Mapping[str, Tensor], neighbourhoods: Neighbourhoods) -> dict[str, Tensor]:
        return {name: self._summary(name, features, around) for name, around in neighbourhoods.items()}

    def _summary(self, node_type: str, features: Mapping[str, Tensor], around: Neighbourhood) -> Tensor:
        columns = [around.own_rows(as_table(features[node_type])).dense()]
        if around.ages is not None:  # again, as they are, so that they can be told from what the graph adds
            columns.append(around.ages[:, : self._own_ages(node_type)].nan_to_num(-1))
        if self._context(node_type).width:
            columns.append(context_columns(self._context(node_type), around, time_unit=1))
        columns += [means_over(features[edge_type.src], block) for edge_type, block in around.blocks.items()]
        return torch.cat(columns, dim=1)

    def _summary_width(self, node_type: str) -> int:
        sources = [edge_type.src for edge_type in self.shape.types.into(node_type)]
        features = sum(self.projections[name].own_width for name in (node_type, *sources))
        return features + self._own_ages(node_type) + self._context(node_type).width

    def _own_ages(self, node_type: str) -> int:
        return self.shape.nodes[node_type].is_timed + self.shape.nodes[node_type].dates

    def _context(self, node_type: str) -> ContextLayout:
        return ContextLayout.of(self.shape, node_type, first_layer=True, degree=True)
