"""A linear layer on the CPU: which product serves it, by the share of its zeros and by the processor."""

import numpy as np
import torch
from torch import Tensor

from sagehop.model.kernels import cpu_dense, cpu_sparse
from sagehop.model.kernels.cpu_activation import activate_backward, epilogue, finish
from sagehop.model.kernels.dropout import Activation
from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.jit import as_array
from sagehop.runtime.memory import pool

AMX = "amx-bf16" in simd.CPU_FEATURES  # matrix units, which only torch's product uses
SPARSE_BELOW = 0.15  # share of nonzero inputs
DENSE_ABOVE = 0.35 if simd.AVX512 else 0.6  # share of a gradient, from which skipping its zeros does not pay
PROBE_ROWS = 8  # from which those shares are estimated


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    steps, weight = epilogue(len(weight), bias, activation), weight.to(x.dtype)
    if _density(x) < SPARSE_BELOW:
        out = cpu_sparse.products(x, right=weight.T)[0]
    elif x.dtype == torch.bfloat16 and AMX:
        out = torch.mm(x, weight.T, out=pool.empty(len(x), len(weight), dtype=x.dtype))
    else:
        return cpu_dense.products(x, steps, right=weight.T, paired=None, gate=None, scale=1)[0]
    return finish(out, steps, out)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    if not for_x and _density(x) < SPARSE_BELOW:
        grad = grad if activated is None else activate_backward(grad, activated, scale)
        return None, cpu_sparse.products(x, right=None, paired=grad)[1].T, grad.sum(0, dtype=torch.float32)
    right = weight.to(x.dtype) if for_x else None
    if _density(grad if activated is None else activated) > DENSE_ABOVE or x.size(1) < cpu_sparse.PANEL // 2:
        steps = epilogue(x.size(1), None, None)
        grads = cpu_dense.products(grad, steps, right=right, paired=x, gate=activated, scale=scale)
    else:
        grads = cpu_sparse.products(grad, right=right, paired=x, gate=activated, scale=scale)
    return grads[0] if for_x else None, grads[1], grads[2]


def _density(x: Tensor) -> float:
    probe = as_array(x)[:: len(x) // PROBE_ROWS + 1]
    return np.count_nonzero(probe != 0) / probe.size if probe.size else 1.0
