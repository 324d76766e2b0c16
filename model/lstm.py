"""An LSTM aggregator whose result for a node depends on that node's neighbours alone."""

from contextlib import nullcontext
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


class LastNeighbourLSTM(pyg.LSTMAggregation):
    """Reads each target's output at its own last neighbour. A target with none gets zeros.

    PyG's `LSTMAggregation`, whose weights these are, reads it after padding to the largest degree in the call.
    """

    def forward(
        self, x: Tensor, index: Any = None, ptr: Any = None, dim_size: Any = None, dim: int = -2, **_: Any
    ) -> Tensor:
        self.assert_index_present(index)
        self.assert_two_dimensional_input(x, dim)
        if len(index) == 0:
            return x.new_zeros(dim_size, self.out_channels)
        degree, targets = torch.bincount(index, minlength=dim_size).sort(descending=True, stable=True)
        targets = targets[: int(degree.count_nonzero())]
        # Packed order: every target's first neighbour, then every second one, the longest rows first.
        batch_sizes = torch.bincount(degree).flip(0).cumsum(0).flip(0)[1:]
        step = torch.repeat_interleave(batch_sizes)
        slot = torch.arange(len(step), device=step.device) - (batch_sizes.cumsum(0) - batch_sizes)[step]
        by_target, edges = index.sort(stable=True)
        edges = edges[torch.searchsorted(by_target, targets.to(index.dtype))[slot] + step]
        # A long recurrence in low precision drifts, and cuDNN would use TF32 unasked.
        without_cudnn = torch.backends.cudnn.flags(enabled=False) if x.is_cuda else nullcontext()
        with torch.autocast(x.device.type, enabled=False), without_cudnn:
            last = self.lstm(PackedSequence(x[edges].to(self.lstm.weight_ih_l0.dtype), batch_sizes.cpu()))[1][0][-1]
        return x.new_zeros(dim_size, self.out_channels).index_copy(0, targets, last.to(x.dtype))
