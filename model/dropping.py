"""Dropout for a model of your own. On the CPU, torch's draws its mask on one thread, and can be most of a step."""

import torch
from torch import Tensor, nn

from sagehop.model import ops
from sagehop.model.conv import being_traced
from sagehop.model.kernels import Activation
from sagehop.runtime import backends
from sagehop.runtime.hashing import Purpose, derive, fresh_seed

SMALL = 4096  # elements, below which torch's starts sooner


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`torch.nn.functional.dropout`, with other masks, which follow `torch.manual_seed` too.

    A large float32 or bfloat16 tensor on the CPU takes one pass and stores no mask. Its rate is kept to within
    2⁻¹⁷, a dropped NaN becomes 0, and there is no second derivative. Everything else, and `inplace`, is torch's.
    """
    ours = training and 0 < p < 1 and not inplace and not being_traced(input) and type(input) is Tensor
    dense = ours and input.layout == torch.strided and not input.is_nested and input.is_floating_point()
    if not (dense and input.numel() >= SMALL and backends.on_numba(input)):
        return nn.functional.dropout(input, p, training, inplace)
    activation = Activation(p, derive(Purpose.DROPOUT, fresh_seed()), relu=False)
    return ops.activate(input.reshape(-1, input.size(-1)), activation).view(input.shape)


class Dropout(nn.Dropout):
    """`torch.nn.Dropout` on `dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)
