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

    A large float32 or bfloat16 matrix on the CPU takes one pass and stores no mask. Its rate is kept to within
    2⁻¹⁷, a dropped NaN becomes 0, and it has an ordinary backward pass only, with dense gradients and no second
    derivative. Other input, and `inplace`, go to torch's. `torch.jit.script` cannot compile it.
    """
    plain = type(input) is Tensor and isinstance(p, float) and not being_traced(input)
    matrix = plain and input.layout == torch.strided and not input.is_nested and input.dim() == 2
    served = matrix and input.numel() >= SMALL and input.is_floating_point() and backends.on_numba(input)
    if not (served and training and 0 < p < 1) or inplace:
        return nn.functional.dropout(input, p, training, inplace)
    return ops.activate(input, Activation(p, derive(Purpose.DROPOUT, fresh_seed()), relu=False))
