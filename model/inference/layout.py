"""Which tables of exact inference go to disk, given the memory that they may take."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class TableBytes(NamedTuple):
    """The sizes of one layer's tables.

    Attributes:
        messages: What is aggregated, or 0 if that is the layer's input itself.
        aggregates: The result of that, which is a table only if its source is on disk.
        outputs: One table, or two if they are the next layer's messages.
    """

    messages: int
    aggregates: int
    outputs: tuple[int, ...]


class OnDisk(NamedTuple):
    """Which of a layer's tables are."""

    messages: bool
    outputs: tuple[bool, ...]


class Layout(NamedTuple):
    """Where each layer's tables go, and the most bytes that are ever in memory and on disk."""

    layers: list[OnDisk]
    memory: int
    disk: int


class _Placed(NamedTuple):
    size: int
    on_disk: bool


def lay_out(layers: Sequence[TableBytes], budget: float, features: int = 0) -> Layout:
    """The last output always stays in memory. `features` is what the first layer's input takes of the budget."""
    inputs = [_Placed(features, on_disk=False)]
    homes = []
    most_memory = most_disk = 0
    for depth, layer in enumerate(layers):
        layers_left = len(layers) - depth - 1
        reserved = sum(layers[-1].outputs) if layers_left <= 1 else 0  # the final output, which cannot spill

        taken = _in_memory(inputs) + reserved if layers_left == 0 else max(_in_memory(inputs), reserved)
        messages = _Placed(layer.messages, on_disk=layer.messages > 0 and taken + layer.messages > budget)
        outputs: list[_Placed] = []
        for size in layer.outputs:
            taken_now = _in_memory([*inputs, messages, *outputs])
            taken_in_next_layer = _in_memory(outputs) + reserved
            too_large = size > 0 and max(taken_now, taken_in_next_layer) + size > budget
            outputs.append(_Placed(size, on_disk=too_large and layers_left > 0))

        tables = [*inputs, messages, *outputs]
        sources = messages if layer.messages else inputs[0]
        disk = sum(table.size for table in tables if table.on_disk)
        most_disk = max(most_disk, disk + layer.aggregates if sources.on_disk else disk)
        most_memory = max(most_memory, _in_memory(tables))
        homes.append(OnDisk(messages.on_disk, tuple(table.on_disk for table in outputs)))
        inputs = outputs
    return Layout(homes, most_memory, most_disk)


def _in_memory(tables: Iterable[_Placed]) -> int:
    return sum(table.size for table in tables if not table.on_disk)
