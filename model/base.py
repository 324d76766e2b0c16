"""What every model has. It holds the weights, and makes a `Network` of them for each pass."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sagehop.graph import Graph, checks
from sagehop.model.dropping import DropoutModule
from sagehop.model.inference import infer_by_type
from sagehop.model.modes import evaluating
from sagehop.model.network import NO_DROPOUT, Dropout, Network
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables import FeaturesByType, FeatureTables, as_tables
from sagehop.model.tables.learned import IdEmbedding
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Step, fresh_seed


class Model(nn.Module, ABC):
    """The arguments are `GraphSAGE`'s."""

    if TYPE_CHECKING:  # TorchScript refuses a module that is annotated
        norms: nn.ModuleList

    def __init__(
        self,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        dropout: float,
        input_dropout: float,
        normalize_features: bool,
    ) -> None:
        super().__init__()
        for name, rate in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not 0 <= rate <= 1:
                raise InputError(f"{name} must be between 0 and 1, not {rate}.")
        self.hidden_channels = whole(hidden_channels, "hidden_channels", 1)
        self.num_layers = whole(num_layers, "num_layers", 1)
        self.out_channels = self.hidden_channels if out_channels is None else whole(out_channels, "out_channels", 1)
        self.hidden_dropout: nn.Dropout = DropoutModule(dropout)
        self.feature_dropout: nn.Dropout = DropoutModule(input_dropout)
        self.normalize_features = normalize_features

    @property
    def dropout(self) -> float:
        return self.hidden_dropout.p

    @dropout.setter
    def dropout(self, rate: float) -> None:
        self.hidden_dropout.p = rate

    @property
    def input_dropout(self) -> float:
        return self.feature_dropout.p

    @input_dropout.setter
    def input_dropout(self, rate: float) -> None:
        self.feature_dropout.p = rate

    @abstractmethod
    def network(self, features: FeatureTables, ranks: Ranks | None = None) -> Network:
        """How the model computes on these features now, with its present mode, modules and hooks."""

    @abstractmethod
    def check_graph(self, graph: Graph) -> None:
        """Refuse a graph of other types or times than the model's, or with weights that it would ignore."""

    @property
    @abstractmethod
    def feature_widths(self) -> Mapping[str, int]:
        """By node type, the features that it reads."""

    def check_widths(self, graph: Graph) -> None:
        for name, width in self.feature_widths.items():
            if graph.nodes[name].num_features != width:
                of_type = "" if graph.is_plain else f" for {name}"
                found = graph.nodes[name].num_features
                raise InputError(f"The graph has {found} features{of_type}, but the run's had {width}.")

    @property
    @abstractmethod
    def scalings(self) -> Mapping[str, FeatureScaling]:
        """Those that it applies to the features, by node type."""

    @property
    def embeddings(self) -> Mapping[str, IdEmbedding]:
        """The learned rows, by node type."""
        return {}

    def inference(
        self,
        graph: Graph,
        nodes: ArrayLike | Tensor | None = None,
        *,
        node_type: str | None = None,
        x: FeaturesByType | None = None,
        scratch: PathLike | None = None,
    ) -> Tensor:
        """The exact output for `nodes`, with every neighbour and no dropout, computed layer by layer.

        Each layer is computed in chunks, and only for the nodes that the result depends on. Two layers'
        outputs are held at a time; one that does not fit goes from a GPU to host memory, and on the CPU to disk.
        Threads may share it: the model gets its mode back when the last of them is done.

        Args:
            graph: The graph. It has no time, as under time each seed has its own past.
            nodes: Ids, in the order wanted, or a boolean mask. By default every node.
            node_type: Theirs, for a model of links between two types. By default the labelled one, or the sources'.
            x: Features to use in place of the graph's.
            scratch: The folder for what goes to disk. By default the temporary one.
        """
        self.check_graph(graph)
        features = self._tables(graph.x_dict if x is None else x)
        check_rows(features, {name: len(each) for name, each in graph.nodes.items()})
        folder = as_path(scratch) if scratch else None
        name = node_type or graph.labelled
        if name not in graph.types.seeded:
            raise InputError(f"The model has outputs for {' and '.join(graph.types.seeded)}, not for {name!r}.")
        wanted = None if nodes is None else {name: checks.as_nodes(nodes, len(graph.nodes[name]), "nodes")}
        with evaluating(self), torch.no_grad():
            network = self.network(features)
            outputs = []
            for depth in range(self.num_layers - network.layers_read, self.num_layers):
                up_to_here = Network(network.stages[: depth + 1], network.inputs)
                outputs.append(infer_by_type(up_to_here, graph, wanted, features, scratch=folder)[name].outputs)
            return outputs[-1] if network.readout is None else network.readout(outputs)

    def _tables(self, x: FeaturesByType) -> FeatureTables:
        return as_tables(x, widen=next(self.parameters()).dtype != torch.float16)

    def _dropout(self, key: tuple[Step, ...] | None) -> Dropout:
        hidden, of_input = (
            module.p if module.training else 0.0 for module in (self.hidden_dropout, self.feature_dropout)
        )
        if not (hidden or of_input):
            return NO_DROPOUT
        return Dropout(hidden, of_input, (fresh_seed(),) if key is None else key)


def check_rows(features: FeatureTables, counts: Mapping[str, int]) -> None:
    """`counts` are the nodes of some types."""
    for name, count in counts.items():
        if name not in features:
            raise InputError(f"x has no features for the node type {name}. Pass graph.x_dict.")
        if len(features[name]) != count:
            which = "x" if len(features) == 1 else f"x[{name!r}]"
            raise InputError(
                f"{which} has the shape {features[name].shape}, but needs one row for each of the graph's {count:,} "
                "nodes. Pass graph.x, not graph.x[batch.n_id]."
            )


def require_mean(aggr: object) -> None:
    """For a graph with weights."""
    if aggr != "mean":
        raise InputError(
            f"This graph has edge weights, which only the aggregator mean uses. It would ignore them with {aggr}."
        )
