"""Dropout for a model of your own.

On the CPU torch's draws its mask on one thread, and with it a step of the reference job takes three times as long.
"""

import torch
from torch import Tensor, nn

from sagehop.model import ops
from sagehop.model.fusing import being_traced
from sagehop.model.kernels import Activation
from sagehop.runtime import backends
from sagehop.runtime.hashing import Purpose, derive, fresh_seed

SMALL = 4096  # elements, below which torch's starts sooner


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`torch.nn.functional.dropout`, with other masks, which follow `torch.manual_seed` too.

    A large float32 or bfloat16 matrix on the CPU takes one pass and stores no mask. Its rate is kept to within
    2⁻¹⁷, a dropped NaN becomes 0, and it has an ordinary backward pass only, with dense gradients and no second
    derivative. Other input, and `inplace`, go to torch's. `torch.jit.script` cannot compile it.
    """
    if _suits_the_kernel(input) and isinstance(p, float) and 0 < p < 1 and training and not inplace:
        key = derive(Purpose.DROPOUT, fresh_seed())
        return ops.activate(input, Activation(p, key, relu=False))
    return nn.functional.dropout(input, p, training, inplace)


class DropoutModule(nn.Dropout):
    """A model's rate, and whether it applies. A `Network` reads both, and a traced model calls the module."""

    def __init__(self, p: float) -> None:
        super().__init__(float(p))

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return nn.functional.dropout(input, self.p, self.training)
        return dropout(input, self.p, self.training)


def _suits_the_kernel(x: Tensor) -> bool:
    if type(x) is not Tensor or being_traced(x):
        return False
    is_matrix = x.layout == torch.strided and not x.is_nested and x.dim() == 2
    return is_matrix and x.numel() >= SMALL and x.is_floating_point() and backends.on_numba(x)
