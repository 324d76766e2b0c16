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
# The share of nonzero inputs below which their zeros are skipped. Without that, a step on Cora's features takes 1.17
# times as long.
SPARSE_BELOW = 0.15
DENSE_ABOVE = 0.35 if simd.AVX512 else 0.6  # the share of a gradient that is nonzero, above which skipping does not pay
PROBE_ROWS = 8  # rows from which those shares are estimated


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None, out: Tensor | None = None
) -> Tensor:
    steps = epilogue(len(weight), bias, activation)
    right = weight.to(x.dtype).T
    if _density(x) < SPARSE_BELOW:
        product = cpu_sparse.products(x, right=right).product
    elif x.dtype == torch.bfloat16 and AMX:
        product = torch.mm(x, right, out=pool.empty(len(x), len(weight), dtype=x.dtype))
    else:
        return cpu_dense.products(x, steps, right=right, out=out).product
    return finish(product, steps, product if out is None else out)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, activated: Tensor | None, scale: float, for_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    if not for_x and _density(x) < SPARSE_BELOW:  # skip the zeros of the features, and not those of the gradient
        if activated is not None:
            grad = activate_backward(grad, activated, scale)
        grad_weight = cpu_sparse.products(x, right=None, paired=grad).outer.T
        return None, grad_weight, grad.sum(0, dtype=torch.float32)

    right = weight.to(x.dtype) if for_x else None
    is_dense = _density(grad if activated is None else activated) > DENSE_ABOVE
    is_narrow = x.size(1) < cpu_sparse.PANEL // 2  # most of the sparse product's panel would be padding
    if is_dense or is_narrow:
        no_steps = epilogue(x.size(1), None, None)
        grads = cpu_dense.products(grad, no_steps, right=right, paired=x, gate=activated, scale=scale)
    else:
        grads = cpu_sparse.products(grad, right=right, paired=x, gate=activated, scale=scale)
    grad_x = grads.product if for_x else None
    return grad_x, grads.outer, grads.column_sums


def _density(x: Tensor) -> float:
    """The share of nonzeros in a few evenly spaced rows."""
    probe = as_array(x)[:: len(x) // PROBE_ROWS + 1]
    if probe.size == 0:
        return 1.0
    return np.count_nonzero(probe != 0) / probe.size
