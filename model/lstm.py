"""An LSTM aggregator whose result for a node depends on that node's neighbours alone."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


class LastNeighbourLSTM(pyg.LSTMAggregation):
    """Reads each target's output at its own last neighbour. A target with none gets zeros.

    PyG's `LSTMAggregation`, whose weights these are, reads it after padding to the largest degree in the call.
    """

    def forward(
        self, x: Tensor, index: Tensor, ptr: Tensor | None = None, *, dim_size: int, dim: int = -2, **_: object
    ) -> Tensor:
        self.assert_index_present(index)
        self.assert_two_dimensional_input(x, dim)
        out = x.new_zeros(dim_size, self.out_channels)
        if len(index) == 0:
            return out
        packing = _pack(index, dim_size)
        sequences = PackedSequence(x[packing.edges].to(self.lstm.weight_ih_l0.dtype), packing.batch_sizes.cpu())
        # A long recurrence in low precision drifts, and cuDNN would use TF32 unasked.
        without_cudnn = torch.backends.cudnn.flags(enabled=False) if x.is_cuda else nullcontext()
        with torch.autocast(x.device.type, enabled=False), without_cudnn:
            _outputs, (last_states, _cells) = self.lstm(sequences)
        return out.index_copy(0, packing.targets, last_states[-1].to(x.dtype))


class _Packing(NamedTuple):
    """Edges in the order of a `PackedSequence`: every target's first neighbour, then every second one, and so on.

    Attributes:
        targets: Those that have edges, the highest degree first.
        batch_sizes: How many of them have a first neighbour, a second one, and so on.
    """

    targets: Tensor
    edges: Tensor
    batch_sizes: Tensor


def _pack(index: Tensor, num_targets: int) -> _Packing:
    """`index` has each edge's target."""
    degrees, targets = torch.bincount(index, minlength=num_targets).sort(descending=True, stable=True)
    targets = targets[: int(degrees.count_nonzero())]
    with_at_least = torch.bincount(degrees).flip(0).cumsum(0).flip(0)
    batch_sizes = with_at_least[1:]

    # For each place in the packed order: which neighbour it holds, and of which of `targets`.
    neighbour = torch.repeat_interleave(batch_sizes)
    batch_starts = batch_sizes.cumsum(0) - batch_sizes
    target = torch.arange(len(neighbour), device=index.device) - batch_starts[neighbour]

    sorted_index, edges_by_target = index.sort(stable=True)
    first_edges = torch.searchsorted(sorted_index, targets.to(index.dtype))
    return _Packing(targets, edges_by_target[first_edges[target] + neighbour], batch_sizes)
