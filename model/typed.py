"""The model of a graph with several types, with time, or with learned ids. `network.py` has the forward pass."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.graph import Graph
from sagehop.graph.shape import GraphShape
from sagehop.model import neighbourhoods
from sagehop.model.base import Model, check_rows, require_mean
from sagehop.model.layers.context import ContextLayout
from sagehop.model.network import Input, Network
from sagehop.model.norms.names import kind_of, new_norm
from sagehop.model.norms.norm import norm_for
from sagehop.model.norms.statistics import tracking_in_proportion
from sagehop.model.residuals import ProjectedResidual, Residual
from sagehop.model.scaling import FeatureScaling
from sagehop.model.stage import Stage
from sagehop.model.tables import FeaturesByType, FeatureTables
from sagehop.model.tables.learned import IdEmbedding, LearnedTable, LearnedWithFeatures
from sagehop.model.typed_conv import TypedConv
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Step
from sagehop.sampler import Batch

AGGREGATORS = ("mean", "sum", "max")

Member = TypeVar("Member", bound=nn.Module)


class TypedGraphSAGE(Model):
    """Each layer has a `lin_l` for each edge type and a `lin_r` for each node type, where a seed depends on it.

    `convs[layer]` and `norms[layer]` list them by the type of their targets, in the graph's order.

    Args:
        shape: A `Graph`, or its `GraphShape`.
        aggr: mean, sum or max.
        degree: Whether the first layer gets log(1 + degree) for each edge type.
        time_unit: An age a is the feature log(1 + a / time_unit), so ages below it count as alike.
        id_embeddings: (nodes, width) for each node type whose input is a learned row, in place of any features.
        ids_with_features: Whether such a node's features count all the same: a projection of them is added to its row.
        scaling: What `fit` did to each node type's heavy-tailed features.

    The other arguments are `GraphSAGE`'s. A node with no features and no learned row has the one feature 1.
    """

    def __init__(
        self,
        shape: Graph | GraphShape,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        aggr: str = "mean",
        normalize_features: bool = False,
        input_dropout: float = 0.0,
        norm: str | None = None,
        residual: bool = False,
        degree: bool = False,
        time_unit: float = 1.0,
        id_embeddings: Mapping[str, tuple[int, int]] | None = None,
        ids_with_features: bool = False,
        scaling: Mapping[str, FeatureScaling] | None = None,
    ) -> None:
        super().__init__(hidden_channels, num_layers, out_channels, dropout, input_dropout, normalize_features)
        if aggr not in AGGREGATORS:
            raise InputError(f"With types, time or learned ids, aggr must be mean, sum or max, not {aggr}.")
        if not 0 < time_unit < torch.finfo(torch.float32).max:
            raise InputError(f"time_unit must be above 0 and finite, not {time_unit}.")
        if not isinstance(shape, Graph | GraphShape):
            raise InputError(f"TypedGraphSAGE takes a Graph first, not {type(shape).__name__}.")
        self.shape = shape if isinstance(shape, GraphShape) else GraphShape.of(shape)
        if self.shape.weighted_edges:
            require_mean(aggr)
        self.aggr = aggr
        self.has_degrees = degree
        self.time_unit = time_unit
        self._scalings = dict(scaling or {})
        self._input_types, *self._target_types = reversed(self.shape.types.reached(self.num_layers))

        sizes = _checked_sizes(id_embeddings or {}, self.shape)
        learned = {name: size for name, size in sizes.items() if name in self._input_types}
        self._learned_types = list(learned)
        self.ids = nn.ModuleList(IdEmbedding(*size) for size in learned.values())
        self._widths = {name: self.shape.nodes[name].features for name in self._input_types}
        self._types_with_both = [name for name in learned if ids_with_features and self._widths[name]]
        self.id_features = nn.ModuleList(
            nn.Linear(self._widths[name], learned[name][1], bias=False) for name in self._types_with_both
        )
        self._widths.update({name: width for name, (_, width) in learned.items()})

        self.convs = nn.ModuleList(self._new_convs(depth) for depth in range(self.num_layers))
        kind = kind_of(norm)
        self.norms = nn.ModuleList(
            nn.ModuleList(new_norm(kind, self.hidden_channels) for _ in names) for names in self._target_types[:-1]
        )
        self._has_residuals = residual and self.num_layers > 1
        self._projected_types = [name for name in self._target_types[0] if self._has_residuals and self._widths[name]]
        self.residual = nn.ModuleList(
            pyg.Linear(self._widths[name], self.hidden_channels, bias=False) for name in self._projected_types
        )

    @property
    def embeddings(self) -> dict[str, IdEmbedding]:
        return dict(zip(self._learned_types, _members(self.ids, IdEmbedding), strict=True))

    @property
    def feature_widths(self) -> Mapping[str, int]:
        read = [name for name in self._input_types if name not in self._learned_types or name in self._types_with_both]
        return {name: self.shape.nodes[name].features for name in read}

    @property
    def scalings(self) -> Mapping[str, FeatureScaling]:
        return self._scalings

    @torch.compiler.disable
    def forward(
        self,
        x: FeaturesByType,
        batch: Batch,
        *,
        dropout_key: tuple[Step, ...] | None = None,
        ranks: Ranks | None = None,
    ) -> Tensor:
        """The output for a loader's batch. `x` is `graph.x_dict`, and the rest is as in `GraphSAGE`."""
        if not isinstance(batch, Batch) or batch.source is None:
            raise InputError(f"TypedGraphSAGE takes a BlockLoader's batch, not a {type(batch).__name__}.")
        self._check_shape(batch.source.shape)
        features = self._tables(x)
        check_rows(features, batch.source.node_counts)
        self._check_learned_rows(batch.source.node_counts)
        network = self.network(features, ranks)
        by_layer = neighbourhoods.of_batch(batch, network, features)
        with tracking_in_proportion(self, batch):
            return network.forward(features, by_layer, self._dropout(dropout_key), batch.output_rows)

    def network(self, features: FeatureTables, ranks: Ranks | None = None) -> Network:
        ranks = ranks or Ranks()
        inputs = {name: self._input(name, features) for name in self._input_types}
        sparse_types = {name for name, each in inputs.items() if each.learned is None and features[name].is_sparse}
        stages = []
        for depth, convs in enumerate(_members(self.convs, nn.ModuleList)):
            by_type = {}
            for place, conv in enumerate(_members(convs, TypedConv)):
                layers = conv.layers(self.aggr, sparse_types if depth == 0 else set(), keep_order=self.shape.is_timed)
                join = conv.join(self.time_unit)
                if depth == self.num_layers - 1:
                    by_type[conv.node_type] = Stage(conv.node_type, layers, join, is_last=True)
                else:
                    norm = norm_for(_members(self.norms, nn.ModuleList)[depth][place], ranks)
                    by_type[conv.node_type] = Stage(
                        conv.node_type, layers, join, norm, self._residual(depth, conv.node_type)
                    )
            stages.append(by_type)
        return Network(stages, inputs)

    def check_graph(self, graph: Graph) -> None:
        self._check_shape(GraphShape.of(graph))
        self._check_learned_rows({name: len(nodes) for name, nodes in graph.nodes.items()})

    def _new_convs(self, depth: int) -> nn.ModuleList:
        widths = self._widths if depth == 0 else dict.fromkeys(self._target_types[depth - 1], self.hidden_channels)
        out_channels = self.out_channels if depth == self.num_layers - 1 else self.hidden_channels
        convs = nn.ModuleList()
        for name in self._target_types[depth]:
            context = ContextLayout.of(self.shape, name, first_layer=depth == 0, degree=self.has_degrees)
            convs.append(TypedConv(name, self.shape.types.into(name), widths, out_channels, context))
        return convs

    def _input(self, node_type: str, features: FeatureTables) -> Input:
        of_features = Input(self._scalings.get(node_type), self.normalize_features and self._widths[node_type] > 0)
        if node_type not in self._learned_types:
            return of_features
        embedding = self.embeddings[node_type]
        if node_type not in self._types_with_both:
            return Input(learned=LearnedTable(embedding))
        weight = _members(self.id_features, nn.Linear)[self._types_with_both.index(node_type)].weight
        if features[node_type].width != weight.size(1):
            raise InputError(
                f"The model takes {weight.size(1)} features for {node_type}, not {features[node_type].width}."
            )
        return Input(learned=LearnedWithFeatures(embedding, features[node_type], of_features.transformed, weight))

    def _residual(self, depth: int, node_type: str) -> Residual | None:
        if depth > 0:
            return Residual() if self._has_residuals else None
        if node_type not in self._projected_types:
            return None
        return ProjectedResidual(self.residual[self._projected_types.index(node_type)], self._widths[node_type])

    def _check_shape(self, shape: GraphShape) -> None:
        """The features' widths are left to the layers, as a graph may be sampled without its features."""
        nodes = {name: each._replace(features=self._features_of(name)) for name, each in shape.nodes.items()}
        difference = self.shape.difference(shape._replace(nodes=nodes))
        if difference is not None:
            raise InputError(f"The graph does not suit the model: it has {difference}.")

    def _features_of(self, node_type: str) -> int:
        return self.shape.nodes[node_type].features if node_type in self.shape.nodes else 0

    def _check_learned_rows(self, counts: Mapping[str, int]) -> None:
        for name, embedding in self.embeddings.items():
            if len(embedding.weight) != counts[name]:
                raise InputError(
                    f"The model has learned rows for {len(embedding.weight):,} nodes of the type {name}, but the graph "
                    f"has {counts[name]:,}. predict matches them by id."
                )


def _checked_sizes(id_embeddings: object, shape: GraphShape) -> dict[str, tuple[int, int]]:
    wanted = f"id_embeddings must give (nodes, width) by node type, not {id_embeddings!r}."
    if not isinstance(id_embeddings, Mapping):
        raise InputError(wanted)
    sizes = {}
    for name, size in id_embeddings.items():
        shape.types.require_node_type(name, "id_embeddings")
        if not isinstance(size, Sequence) or len(size) != 2:
            raise InputError(wanted)
        sizes[name] = whole(size[0], "id_embeddings' nodes"), whole(size[1], "id_embeddings' width", 1)
    return sizes


def _members(modules: nn.ModuleList, kind: type[Member]) -> list[Member]:
    return cast(list[Member], list(modules))
