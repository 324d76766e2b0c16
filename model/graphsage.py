"""The stacked model: its weights, and the arguments that users give it. `network.py` has the forward pass."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.graph import Graph, SparseRows
from sagehop.graph.shape import GraphShape
from sagehop.graph.store_layout import UNNAMED
from sagehop.graph.types import EDGE, NODE
from sagehop.model import neighbourhoods
from sagehop.model.base import Model, check_rows
from sagehop.model.conv import SAGEConv
from sagehop.model.layers.building import MakeConv, build_convs
from sagehop.model.layers.degrees import DegreeTerm, require_whole_graph
from sagehop.model.layers.general import OwnLayer
from sagehop.model.layers.join import Alone
from sagehop.model.layers.layer import Layer
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.network import Input, Network
from sagehop.model.norms.names import kind_of, new_norm
from sagehop.model.norms.norm import norm_for
from sagehop.model.norms.statistics import tracking_in_proportion
from sagehop.model.residuals import ProjectedResidual, Residual
from sagehop.model.scaling import FeatureScaling
from sagehop.model.stage import Stage
from sagehop.model.tables import FeaturesByType, FeatureTables, as_tables
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Key
from sagehop.sampler import Batch

NOT_PLAIN = "GraphSAGE takes a graph with no types and no time. For this one, use TypedGraphSAGE."


class GraphSAGE(Model):
    """`SAGEConv` layers, each but the last followed by a norm, ReLU, dropout and a residual.

    Its `state_dict` is that of `torch_geometric.nn.GraphSAGE`. Residuals and the degree each add a weight, so that
    PyG, which has neither, refuses to load such a model.

    Args:
        in_channels: Features of a node, or -1 to learn it from the first input.
        hidden_channels: Width of the hidden layers.
        num_layers: Layers, and so hops.
        out_channels: Width of the output. By default `hidden_channels`.
        dropout: The share of hidden activations dropped in training.
        normalize_features: Whether each row of input is first divided by its L1 norm, as suits word counts.
        input_dropout: The share of input features dropped in training. Either option copies a batch's features.
        norm: None, "layer" (over each node's channels) or "batch", which may be spelled as in PyG. PyG's
            "layer_norm" is over the whole graph, so it is refused without `norm_kwargs`.
        norm_kwargs: Only `{"mode": "node"}`, which makes PyG's layer norm ours.
        residual: Whether each hidden layer adds its targets' input to its output. The first does
            so through a learned projection.
        degree: Whether the first layer adds a learned multiple of log(1 + degree). That is the degree in the graph
            that a `Batch` was sampled from, or in the `Graph` that is given. An `edge_index` or an `adj_t` must be
            undirected, as a sampled subgraph, whose degrees are too low, is not.
        scaling: What `fit` did to heavy-tailed features, for a model that is given them as they are.
        conv: Makes each layer from `in_channels` and `out_channels`, in place of `SAGEConv`. It may return any of
            PyG's bipartite layers, or a module that is called as they are.
        **kwargs: For each `SAGEConv`, such as `aggr`.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        normalize_features: bool = False,
        input_dropout: float = 0.0,
        norm: str | None = None,
        norm_kwargs: dict[str, str] | None = None,
        residual: bool = False,
        degree: bool = False,
        scaling: FeatureScaling | None = None,
        conv: MakeConv | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(hidden_channels, num_layers, out_channels, dropout, input_dropout, normalize_features)
        norm = kind_of(norm, norm_kwargs)
        if conv is not None and kwargs:
            raise InputError(f"{', '.join(kwargs)} would go to SAGEConv, but conv makes the layers. Set it in there.")
        self.in_channels = whole(in_channels, "in_channels", -1)

        widths = self.widths
        hidden_widths = widths[1:-1]
        if conv is None:
            self.convs = nn.ModuleList(SAGEConv(inputs, outputs, **kwargs) for inputs, outputs in pairwise(widths))
        else:
            self.convs = nn.ModuleList(build_convs(conv, widths))
        self.norms = nn.ModuleList([*(new_norm(norm, width) for width in hidden_widths), nn.Identity()])
        self.residual = None
        if residual and hidden_widths:
            self.residual = pyg.Linear(self.in_channels, self.hidden_channels, bias=False)
        self.degree = pyg.Linear(1, widths[1], bias=False) if degree else None
        self.scaling = scaling

    @property
    def widths(self) -> list[int]:
        """Those of the input and of each layer's output."""
        return [self.in_channels, *[self.hidden_channels] * (self.num_layers - 1), self.out_channels]

    def reset_parameters(self) -> None:
        for module in (*self.convs, *self.norms, self.residual, self.degree):
            if module is not None and hasattr(module, "reset_parameters"):
                module.reset_parameters()

    @torch.compiler.disable
    def forward(
        self,
        x: FeaturesByType,
        batch: object = None,
        *,
        edge_index: object = None,
        num_sampled_nodes_per_hop: Sequence[int] | None = None,
        num_sampled_edges_per_hop: Sequence[int] | None = None,
        dropout_key: tuple[Key, ...] | None = None,
        ranks: Ranks | None = None,
    ) -> Tensor:
        """The output for a `Batch`'s seeds, or for every node of a `Graph`, an `edge_index` or an `adj_t`.

        Args:
            x: One row of features for each node of the whole graph.
            batch: What to compute.
            edge_index: PyG's name for `batch`.
            num_sampled_nodes_per_hop, num_sampled_edges_per_hop: Those of a `NeighborLoader`'s batch. As in
                PyG, each layer then leaves out one more hop, and the output is right for the seeds alone.
            dropout_key: Integers that fix the dropout, such as (seed, step). By default it is drawn
                afresh from torch's generator.
            ranks: Those over whose rows batch norm takes its statistics.
        """
        if (batch is None) == (edge_index is None):
            raise InputError("GraphSAGE takes one graph, as its second argument or as edge_index.")
        graph = edge_index if batch is None else batch
        is_trimmed = num_sampled_nodes_per_hop is not None or num_sampled_edges_per_hop is not None
        dropout = self._dropout(dropout_key)
        features = as_tables(x)
        network = self.network(features, ranks)

        if isinstance(graph, Batch):
            if is_trimmed:
                raise InputError("A Batch is trimmed already, and takes no counts for each hop.")
            if graph.source is not None:
                _require_plain(graph.source.shape)
            by_layer = neighbourhoods.of_batch(graph, network, features)
            check_rows(features, {NODE: by_layer[0][NODE].block.num_src})
            if isinstance(x, Tensor | SparseRows):
                graph.check_table(x)
        else:
            if isinstance(graph, Graph):
                self.check_graph(graph)
            whole_graph = neighbourhoods.of_whole_graph(graph, len(features[NODE]))
            check_rows(features, {NODE: whole_graph.block.num_src})
            if self.degree is not None and not isinstance(graph, Graph):
                require_whole_graph(whole_graph.block, is_trimmed)
            each_layers = [whole_graph] * self.num_layers
            if is_trimmed:
                each_layers = self._trimmed(whole_graph, num_sampled_nodes_per_hop, num_sampled_edges_per_hop)
            by_layer = [{NODE: neighbourhood} for neighbourhood in each_layers]
        with tracking_in_proportion(self, graph):
            return network.forward(features, by_layer, dropout, graph.output_rows if isinstance(graph, Batch) else ())

    def network(self, features: FeatureTables, ranks: Ranks | None = None) -> Network:
        if NODE not in features:
            raise InputError(NOT_PLAIN)
        ranks = ranks or Ranks()
        stages: list[Stage] = []
        width = features[NODE].width
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            layer: Layer
            if isinstance(conv, SAGEConv):
                layer = conv.as_layer(width, sparse_input=depth == 0 and features[NODE].is_sparse)
            else:
                layer = OwnLayer(conv, width)
            join = Alone(DegreeTerm(self.degree) if depth == 0 and self.degree is not None else None)
            if depth == self.num_layers - 1:
                stages.append(Stage(NODE, {EDGE: layer}, join, is_last=True))
            else:
                stages.append(Stage(NODE, {EDGE: layer}, join, norm_for(norm, ranks), self._residual(depth, width)))
            width = layer.out_channels
        return Network([{NODE: stage} for stage in stages], {NODE: Input(self.scaling, self.normalize_features)})

    def check_graph(self, graph: Graph) -> None:
        _require_plain(GraphShape.of(graph))

    @property
    def feature_widths(self) -> Mapping[str, int]:
        return {NODE: self.in_channels}

    @property
    def scalings(self) -> Mapping[str, FeatureScaling]:
        return {} if self.scaling is None else {NODE: self.scaling}

    def _residual(self, depth: int, in_channels: int) -> Residual | None:
        if self.residual is None:
            return None
        return ProjectedResidual(self.residual, in_channels) if depth == 0 else Residual()

    def _trimmed(
        self, subgraph: Neighbourhood, nodes_by_hop: Sequence[int] | None, edges_by_hop: Sequence[int] | None
    ) -> list[Neighbourhood]:
        takes_statistics = any(isinstance(module, nn.BatchNorm1d) and module.training for module in self.modules())
        return neighbourhoods.of_trimmed(
            subgraph.block, nodes_by_hop, edges_by_hop, self.num_layers, every_row_counts=takes_statistics
        )


def _require_plain(shape: GraphShape) -> None:
    if shape.types != UNNAMED or shape.is_timed:
        raise InputError(NOT_PLAIN)
