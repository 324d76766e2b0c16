"""How each layer of exact inference will be computed, and how large its tables will be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sagehop.model import ops
from sagehop.model.inference.layout import TableBytes
from sagehop.model.layers.layer import Layer
from sagehop.model.network import Network
from sagehop.model.stage import Stage
from sagehop.model.tables import FeatureTables
from sagehop.sampler.capacity import HopSizes, targets_in


@dataclass(frozen=True)
class LayerPlan:
    """One layer's part.

    Attributes:
        table_bytes: Of all its types together, which go to disk together too.
        next_layer: If given, this layer's output is not kept, but only the narrower messages that the next makes of it.
        gets_messages: Whether its input comes in that form.
        read_in_order: Whether the caller will read its output from start to end.
        in_parts: Whether the caller takes each chunk's output as it comes, so that there is no table of them.
    """

    stages: Mapping[str, Stage]
    hop: HopSizes
    table_bytes: TableBytes
    next_layer: Layer | None
    gets_messages: bool
    read_in_order: bool
    in_parts: bool


def plan_layers(
    network: Network,
    features: FeatureTables,
    hop_sizes: Sequence[HopSizes],
    *,
    with_hidden: bool = False,
    in_parts: bool = False,
) -> list[LayerPlan]:
    table = features[network.last.node_type]
    itemsize = ops.compute_dtype(table.dtype, table.device).itemsize
    last = len(network.stages) - 1
    narrowed = None if with_hidden or last == 0 else network.last.join.narrowed(network.last.layers)

    plans = []
    for depth, (stages, sizes) in enumerate(zip(network.stages, hop_sizes, strict=True)):
        gets_messages = depth == last and narrowed is not None
        if depth == last and narrowed is not None:
            stages = {name: stage.with_layers(dict.fromkeys(stage.layers, narrowed)) for name, stage in stages.items()}
        else:
            stages = {name: stage.fastest_for(sizes) for name, stage in stages.items()}
        next_layer = narrowed if depth == last - 1 else None
        table_bytes = _table_bytes(stages, sizes, itemsize, next_layer, gets_messages)
        read_in_order = with_hidden and depth == last - 1
        has_no_table = in_parts and depth == last
        if has_no_table:
            table_bytes = table_bytes._replace(outputs=(0,))
        plans.append(LayerPlan(stages, sizes, table_bytes, next_layer, gets_messages, read_in_order, has_no_table))
    return plans


def _table_bytes(
    stages: Mapping[str, Stage], sizes: HopSizes, itemsize: int, next_layer: Layer | None, gets_messages: bool
) -> TableBytes:
    messages = 0
    aggregates = 0
    outputs = 0
    for name, stage in stages.items():
        outputs += targets_in(sizes, name) * (stage.out_channels if next_layer is None else next_layer.out_channels)
        for edge_type, layer in stage.layers.items():
            messages += 0 if gets_messages else sizes[edge_type].sources * (layer.message_width or 0)
            aggregates += sizes[edge_type].targets * (layer.message_width or layer.in_channels)
    output_tables = 1 if next_layer is None else 2
    return TableBytes(itemsize * messages, itemsize * aggregates, (itemsize * outputs,) * output_tables)
