"""PyG's `jk`, or jumping knowledge: an output that is made from every layer's."""

from collections.abc import Sequence

import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.model import ops
from sagehop.model.network import Readout
from sagehop.runtime import InputError

MODES = (None, "last", "cat", "max", "lstm")


def new_modules(
    mode: str | None, hidden_channels: int, num_layers: int, out_channels: int
) -> tuple[nn.Module | None, nn.Linear | None]:
    """PyG's `jk`, which joins the layers' outputs, and its `lin`, which follows."""
    if mode not in MODES:
        raise InputError(f"jk must be one of {MODES}, not {mode!r}.")
    if mode is None:
        return None, None
    join = None if mode == "last" else pyg.JumpingKnowledge(mode, hidden_channels, num_layers)
    width = num_layers * hidden_channels if mode == "cat" else hidden_channels
    return join, nn.Linear(width, out_channels)


class Jump(Readout):
    def __init__(self, join: nn.Module | None, linear: nn.Module, num_layers: int) -> None:
        self._join = join
        self._linear = linear
        self.layers_read = 1 if join is None else num_layers

    def __call__(self, outputs: Sequence[Tensor]) -> Tensor:
        last = outputs[-1]
        if self._join is None:
            return self._linear(last)
        return self._linear(self._join([ops.prefix(output, len(last)) for output in outputs]))
