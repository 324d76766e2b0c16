"""The weights of one layer of a typed model, for one type of target."""

from collections.abc import Mapping

from torch import nn

from sagehop.graph import EdgeType
from sagehop.model.layers.context import Context, ContextLayout
from sagehop.model.layers.join import Layers
from sagehop.model.layers.typed import AggregateFirst, EdgeLayer, Featureless, ProductFirst, Summed
from sagehop.runtime import InputError


class TypedConv(nn.Module):
    """`lin_l` has a weight for each of `edge_types`, in their order. `lin_r` has the bias.

    Args:
        widths: Of each node type's input. One of 0 stands for the one feature 1.
    """

    def __init__(
        self,
        node_type: str,
        edge_types: list[EdgeType],
        widths: Mapping[str, int],
        out_channels: int,
        context: ContextLayout,
    ) -> None:
        super().__init__()
        self.node_type = node_type
        self.edge_types = edge_types
        self._widths = dict(widths)
        self._context = context
        self.lin_l = nn.ModuleList(nn.Linear(widths[each.src] or 1, out_channels, bias=False) for each in edge_types)
        self.lin_r = nn.Linear(widths[node_type] or 1, out_channels)
        self.lin_context = nn.Linear(context.width, out_channels, bias=False) if context.width else None

    def layers(self, reduce: str, sparse_types: set[str], *, keep_order: bool) -> Layers:
        layers: dict[EdgeType, EdgeLayer] = {}
        for edge_type, linear in zip(self.edge_types, self.lin_l, strict=True):
            assert isinstance(linear, nn.Linear)
            if self._widths[edge_type.src] == 0:
                layers[edge_type] = Featureless(linear.weight, reduce)
            elif edge_type.src not in sparse_types:
                layers[edge_type] = AggregateFirst(linear.weight, reduce, keeps_order=keep_order)
            elif reduce == "max":
                raise InputError(f"The features of {edge_type.src} are sparse, so aggr must be mean or sum, not max.")
            else:
                layers[edge_type] = ProductFirst(linear.weight, reduce)
        return layers

    def join(self, time_unit: float) -> Summed:
        context = None if self.lin_context is None else Context(self._context, self.lin_context.weight, time_unit)
        return Summed(self.lin_r.weight, self.lin_r.bias, context, featureless=self._widths[self.node_type] == 0)

    def extra_repr(self) -> str:
        return f"into {self.node_type}, along {', '.join(map(str, self.edge_types)) or 'no edges'}"
