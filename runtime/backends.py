"""Which implementation of the kernels serves a tensor."""

import torch
from torch import Tensor

NUMBA_DTYPES = {torch.float32, torch.bfloat16, torch.int32, torch.int64}


def on_numba(*tensors: Tensor) -> bool:
    """True for the tuned CPU kernels; false for plain torch operations, which serve everything else."""
    return all(tensor.is_cpu and tensor.dtype in NUMBA_DTYPES for tensor in tensors)
