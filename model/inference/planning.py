"""How each layer of exact inference will be computed, and how large its tables will be."""

from collections.abc import Sequence
from dataclasses import dataclass

from sagehop.model import ops
from sagehop.model.inference.layout import TableBytes
from sagehop.model.layers.layer import Layer
from sagehop.model.network import Network, Stage
from sagehop.model.tables import Table
from sagehop.sampler.capacity import HopSize


@dataclass(frozen=True)
class LayerPlan:
    """One layer's part.

    Attributes:
        next_layer: If given, this layer's output is not kept, but only the narrower messages that the next makes of it.
        gets_messages: Whether its input comes in that form.
        read_in_order: Whether the caller will read its output from start to end.
    """

    stage: Stage
    hop: HopSize
    table_bytes: TableBytes
    next_layer: Layer | None
    gets_messages: bool
    read_in_order: bool


def plan_layers(
    network: Network, features: Table, hop_sizes: Sequence[HopSize], *, with_hidden: bool = False
) -> list[LayerPlan]:
    itemsize = ops.compute_dtype(features.dtype, features.device).itemsize
    last = len(network.stages) - 1
    narrowed = None if with_hidden or last == 0 else network.stages[last].layer.narrowed()

    plans = []
    for depth, (stage, size) in enumerate(zip(network.stages, hop_sizes, strict=True)):
        layer = stage.layer.fastest_for(size)
        gets_messages = False
        if depth == last and narrowed is not None:
            layer = narrowed
            gets_messages = True
        next_layer = narrowed if depth == last - 1 else None
        output_widths = [layer.out_channels] if next_layer is None else [next_layer.out_channels] * 2
        made_width = 0 if gets_messages or layer.message_width is None else layer.message_width
        table_bytes = TableBytes(
            messages=itemsize * size.sources * made_width,
            aggregates=itemsize * size.targets * (layer.message_width or layer.in_channels),
            outputs=tuple(itemsize * size.targets * width for width in output_widths),
        )
        read_in_order = with_hidden and depth == last - 1
        plans.append(LayerPlan(stage.with_layer(layer), size, table_bytes, next_layer, gets_messages, read_in_order))
    return plans
