"""The stacked model: its weights, and the arguments that users give it. `network.py` has the forward pass."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.typing import OptTensor, SparseTensor

from sagehop.graph import Graph, SparseRows
from sagehop.graph.shape import GraphShape
from sagehop.graph.store_layout import UNNAMED
from sagehop.graph.types import EDGE, NODE
from sagehop.model import fusing, neighbourhoods
from sagehop.model.base import Model, check_rows
from sagehop.model.conv import SAGEConv
from sagehop.model.layers.building import MakeConv, build_convs
from sagehop.model.layers.degrees import MAY_BE_A_SAMPLE, DegreeTerm, require_whole_graph
from sagehop.model.layers.general import OwnLayer
from sagehop.model.layers.join import Alone
from sagehop.model.layers.layer import Layer
from sagehop.model.network import Input, Network
from sagehop.model.norms.names import may_mix_rows, mixes_rows_in_evaluation, new_norm, takes_batch
from sagehop.model.norms.norm import Graphs
from sagehop.model.norms.statistics import batch_norms_in, tracking_in_proportion
from sagehop.model.pyg_compat import jumping, traceable
from sagehop.model.pyg_compat.activations import Act, after_layer, new_act
from sagehop.model.pyg_compat.by_loader import infer_by_loader
from sagehop.model.pyg_compat.traceable import NoNorm, Traceable
from sagehop.model.pyg_compat.widths import as_pair, checked_widths
from sagehop.model.residuals import ProjectedResidual, Residual
from sagehop.model.scaling import FeatureScaling
from sagehop.model.stage import Stage
from sagehop.model.tables import FeaturesByType, FeatureTables
from sagehop.runtime import InputError
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Step
from sagehop.sampler import Batch

NOT_PLAIN = "GraphSAGE takes a graph with no types and no time. For this one, use TypedGraphSAGE."


class GraphSAGE(Model, Traceable):
    """`SAGEConv` layers, each but the last followed by a norm, an activation, dropout and a residual.

    Its arguments up to `jk`, and its `state_dict`, are those of `torch_geometric.nn.GraphSAGE`. Residuals and the
    degree each add a weight, so that PyG, which has neither, refuses to load such a model.

    Args:
        in_channels: Features of a node, or -1 to learn it from the first input, or a pair for sources and targets.
        hidden_channels: Width of the hidden layers.
        num_layers: Layers, and so hops.
        out_channels: Width of the output. By default `hidden_channels`.
        dropout: The share of hidden activations dropped in training.
        act, act_kwargs: The activation: a name and its arguments, a function, a module or None. ReLU is fused.
        act_first: Whether it comes before the norm.
        norm, norm_kwargs: Any of PyG's names and its arguments, a module, or None. "layer" is over each node's
            channels, while "layer_norm" is PyG's, over the whole graph. "layer" and "batch" are fused.
        jk: "last", "cat", "max" or "lstm" makes every layer a hidden one, and the output a linear map of theirs.
        normalize_features: Whether each row of input is first divided by its L1 norm, as suits word counts.
        input_dropout: The share of input features dropped in training. Either option copies a batch's features.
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

    __jit_unused_properties__ = ("dropout", "input_dropout", "embeddings", "feature_widths", "scalings", "widths")
    supports_edge_weight = False
    supports_edge_attr = False

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Act | None = "relu",
        act_first: bool = False,
        act_kwargs: Mapping[str, object] | None = None,
        norm: str | nn.Module | None = None,
        norm_kwargs: Mapping[str, object] | None = None,
        jk: str | None = None,
        *,
        normalize_features: bool = False,
        input_dropout: float = 0.0,
        residual: bool = False,
        degree: bool = False,
        scaling: FeatureScaling | None = None,
        conv: MakeConv | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(hidden_channels, num_layers, out_channels, dropout, input_dropout, normalize_features)
        if conv is not None and kwargs:
            raise InputError(f"{', '.join(kwargs)} would go to SAGEConv, but conv makes the layers. Set it in there.")
        self.in_channels = checked_widths(in_channels)
        self.act = new_act(act, act_kwargs)
        self.act_first = act_first
        self.jk_mode = jk

        widths = self.widths
        source_width, target_width = as_pair(self.in_channels)
        if conv is None:
            shapes = zip([self.in_channels, *widths[1:-1]], widths[1:], strict=True)
            self.convs = nn.ModuleList(SAGEConv(inputs, outputs, **kwargs) for inputs, outputs in shapes)
        elif source_width == target_width:
            self.convs = nn.ModuleList(build_convs(conv, widths))
        else:
            raise InputError(f"With conv, in_channels is one width, not {in_channels}.")

        hidden_layers = self.num_layers - 1 if jk is None else self.num_layers
        each_norm = new_norm(norm, self.hidden_channels, norm_kwargs)
        self.supports_norm_batch = takes_batch(each_norm)
        self.norms = nn.ModuleList(
            copy.deepcopy(each_norm) if depth < hidden_layers else NoNorm() for depth in range(self.num_layers)
        )
        self.jk, self.lin = jumping.new_modules(jk, self.hidden_channels, self.num_layers, self.out_channels)
        self.residual = None
        if residual and hidden_layers:
            self.residual = pyg.Linear(target_width, self.hidden_channels, bias=False)
        self.degree = pyg.Linear(1, widths[1], bias=False) if degree else None
        self.scaling = scaling

    @property
    def widths(self) -> list[int]:
        """Those of the sources' input and of each layer's output."""
        last = self.out_channels if self.jk_mode is None else self.hidden_channels
        return [as_pair(self.in_channels)[0], *[self.hidden_channels] * (self.num_layers - 1), last]

    def reset_parameters(self) -> None:
        for module in (*self.convs, *self.norms, self.jk, self.lin, self.residual, self.degree):
            reset = getattr(module, "reset_parameters", None)
            if reset is not None:
                reset()

    def forward(
        self,
        x: Any,
        edge_index: Any = None,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: Any = None,
        batch_size: Optional[int] = None,  # noqa: UP045 (torch 2.7's fx cannot write `int | None`)
        num_sampled_nodes_per_hop: Optional[list[int]] = None,  # noqa: UP045
        num_sampled_edges_per_hop: Optional[list[int]] = None,  # noqa: UP045
        dropout_key: Any = None,
        ranks: Any = None,
    ) -> Tensor:
        """The output for a `Batch`'s seeds, or for every node of a `Graph`, an `edge_index` or an `adj_t`.

        Args:
            x: One row of features for each node of the whole graph. With PyG's graph types it may be a pair.
            edge_index: What to compute. A `Batch` or a `Graph` may be given as `batch` instead.
            edge_weight, edge_attr: Only None. PyG's `GraphSAGE` ignores them.
            batch, batch_size: Each node's graph, and how many graphs there are, for a norm that goes by graph.
            num_sampled_nodes_per_hop, num_sampled_edges_per_hop: Those of a `NeighborLoader`'s batch. As in
                PyG, each layer then leaves out one more hop, and the output is right for the seeds alone.
            dropout_key: Integers that fix the dropout, such as (seed, step). By default it is drawn
                afresh from torch's generator.
            ranks: Those over whose rows batch norm takes its statistics.
        """
        nodes_by_hop, edges_by_hop = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        if torch.jit.is_scripting():
            assert isinstance(x, Tensor) and isinstance(edge_index, (Tensor, SparseTensor))
            assert nodes_by_hop is None and edges_by_hop is None, "A scripted GraphSAGE does not trim."
            assert not isinstance(dropout_key, (tuple, list)), "A scripted GraphSAGE takes no dropout_key."
            edges = traceable.without_values(edge_index, edge_weight, edge_attr)
            return self.traceable_forward(
                x, edges, batch if isinstance(batch, Tensor) else None, batch_size, None, None
            )

        if edge_index is None:
            edge_index, batch = batch, None
        if edge_index is None or isinstance(batch, (Batch, Graph)):
            raise InputError("GraphSAGE takes one graph, as its second argument or as edge_index.")
        graph = traceable.without_values(edge_index, edge_weight, edge_attr)
        if self._calls_its_modules(x, graph, dropout_key, ranks):
            self._check_traceable(x, nodes_by_hop is not None)
            return self.traceable_forward(x, graph, batch, batch_size, nodes_by_hop, edges_by_hop)
        graphs = None if batch is None else Graphs(batch, batch_size)
        return self._network_forward(x, graph, graphs, nodes_by_hop, edges_by_hop, dropout_key, ranks)

    def _calls_its_modules(self, x: object, graph: object, dropout_key: object, ranks: object) -> bool:
        """Whether the call is being recorded, or is one of PyG's that has no meaning in a `Network`."""
        if isinstance(x, torch.fx.Proxy):
            return True
        if not isinstance(graph, (Tensor, SparseTensor)) or dropout_key is not None or ranks is not None:
            return False
        if isinstance(x, Tensor):
            return fusing.being_traced() or x.dim() > 2
        return isinstance(x, tuple)

    def _check_traceable(self, x: object, is_trimmed: bool) -> None:
        if isinstance(x, torch.fx.Proxy) and (self.degree is not None or self.scaling is not None):
            raise InputError("to_hetero takes a GraphSAGE with no degree and no scaling. TypedGraphSAGE has both.")
        if self.degree is not None and is_trimmed:
            raise InputError(MAY_BE_A_SAMPLE)

    @torch.compiler.disable
    def _network_forward(
        self,
        x: FeaturesByType,
        graph: object,
        graphs: Graphs | None,
        nodes_by_hop: Sequence[int] | None,
        edges_by_hop: Sequence[int] | None,
        dropout_key: tuple[Step, ...] | None,
        ranks: Ranks | None,
    ) -> Tensor:
        is_trimmed = nodes_by_hop is not None or edges_by_hop is not None
        dropout = self._dropout(dropout_key)
        features = self._tables(x)
        network = self.network(features, ranks, graphs)

        if isinstance(graph, Batch):
            if is_trimmed or graphs is not None:
                raise InputError("A Batch is trimmed already. It takes no counts for each hop, and no other batch.")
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
                every_row_counts = any(map(may_mix_rows, self.norms)) or any(
                    norm.training for norm in batch_norms_in(self)
                )
                each_layers = neighbourhoods.of_trimmed(
                    whole_graph.block, nodes_by_hop, edges_by_hop, self.num_layers, every_row_counts=every_row_counts
                )
            by_layer = neighbourhoods.sparing_edgeless(each_layers, network)
        with tracking_in_proportion(self, graph):
            return network.forward(features, by_layer, dropout, graph.output_rows if isinstance(graph, Batch) else ())

    def inference(self, *args: Any, **kwargs: Any) -> Tensor:
        """`inference(graph, ...)` as in `Model`, or PyG's `inference(loader, device, embedding_device, ...)`."""
        if isinstance(args[0] if args else kwargs.get("graph"), Graph):
            if any(map(mixes_rows_in_evaluation, self.norms)):
                raise InputError(
                    f"{type(self.norms[0]).__name__} takes statistics over the whole graph, so it cannot be computed "
                    "in chunks. Call model(graph.x, graph), or use norm='layer' or norm='batch'."
                )
            return super().inference(*args, **kwargs)
        if self.degree is not None:
            raise InputError(MAY_BE_A_SAMPLE)
        return infer_by_loader(self, *args, **kwargs)

    def network(self, features: FeatureTables, ranks: Ranks | None = None, graphs: Graphs | None = None) -> Network:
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
            if depth == self.num_layers - 1 and self.lin is None:
                stages.append(Stage(NODE, {EDGE: layer}, join, is_last=True))
            else:
                after = after_layer(norm, self.act, self.act_first, ranks, graphs if self.supports_norm_batch else None)
                stages.append(Stage(NODE, {EDGE: layer}, join, after, self._residual(depth, width)))
            width = layer.out_channels
        inputs = {NODE: Input(self.scaling, self.normalize_features)}
        readout = None if self.lin is None else jumping.Jump(self.jk, self.lin, self.num_layers)
        return Network([{NODE: stage} for stage in stages], inputs, readout)

    def check_graph(self, graph: Graph) -> None:
        _require_plain(GraphShape.of(graph))

    @property
    def feature_widths(self) -> Mapping[str, int]:
        return {NODE: self.widths[0]}

    @property
    def scalings(self) -> Mapping[str, FeatureScaling]:
        return {} if self.scaling is None else {NODE: self.scaling}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, num_layers={self.num_layers})"

    def _residual(self, depth: int, in_channels: int) -> Residual | None:
        if self.residual is None:
            return None
        return ProjectedResidual(self.residual, in_channels) if depth == 0 else Residual()


def _require_plain(shape: GraphShape) -> None:
    if shape.types != UNNAMED or shape.is_timed:
        raise InputError(NOT_PLAIN)
