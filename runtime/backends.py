"""Which implementation of the kernels serves a tensor."""

import torch
from torch import Tensor

CPU = torch.device("cpu")
NUMBA_DTYPES = {torch.float32, torch.bfloat16, torch.int32, torch.int64}
TRITON_DTYPES = {*NUMBA_DTYPES, torch.float16}


def is_gpu(device: torch.device) -> bool:
    """Whether work on `device` goes the GPU's way: Triton kernels, padded batches and replay."""
    return device != CPU and device.type == "cuda"  # reading the type is slow


def on_numba(*tensors: Tensor) -> bool:
    return all(tensor.is_cpu and not is_gpu(tensor.device) and tensor.dtype in NUMBA_DTYPES for tensor in tensors)


def on_triton(*tensors: Tensor) -> bool:
    return all(is_gpu(tensor.device) and tensor.dtype in TRITON_DTYPES for tensor in tensors)
