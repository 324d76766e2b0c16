"""Layer and batch norm in torch's own operations, which the plain kernels and the GPU's put before their activation.

The host reads no value. A row whose entry in `nodes` is -1 is padding: it enters no sum, and gets no gradient.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from sagehop.model.kernels.dropout import Activation
from sagehop.model.kernels.normalisation import Normalisation, Normalised, NormGradients


def column_moments(x: Tensor, nodes: Tensor | None) -> Tensor:
    """The squares are taken around the mean, so that float32 is enough for their sum."""
    real = _real_rows(x, nodes)
    values = x.to(torch.promote_types(x.dtype, torch.float32))
    count = real.sum()
    mean = torch.where(real, values, 0).sum(0) / count.clamp(min=1)
    deviations = torch.where(real, values - mean, 0).square().sum(0)
    sums = count * mean.double()
    return torch.stack([count.double().expand_as(sums), sums, deviations + sums * mean])


class WithActivation:
    """The norm's kernels, from these operations and an implementation's own `activate` and `activate_backward`."""

    def __init__(
        self,
        activate: Callable[[Tensor, Activation], Tensor],
        activate_backward: Callable[[Tensor, Tensor, float], Tensor],
    ) -> None:
        self._activate = activate
        self._activate_backward = activate_backward

    def normalise(self, x: Tensor, norm: Normalisation, activation: Activation) -> Normalised:
        passed = _forward(x, norm)
        return passed._replace(out=self._activate(passed.out, activation))

    def norm_parameter_gradients(
        self, grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation
    ) -> Tensor:
        return _parameter_gradients(self._activate_backward(grad, passed.out, activation.scale), passed, norm)

    def normalise_backward(
        self, grad: Tensor, passed: Normalised, norm: Normalisation, activation: Activation, pull: Tensor | None
    ) -> NormGradients:
        gated = self._activate_backward(grad, passed.out, activation.scale)
        return _backward(gated, passed, norm, activation.nodes, pull)


def _forward(x: Tensor, norm: Normalisation) -> Normalised:
    values = x.to(norm.weight.dtype)
    if norm.columns is None:
        out, mean, spread = torch.native_layer_norm(values, [x.size(1)], norm.weight, norm.bias, norm.eps)
        return Normalised(x, out.to(x.dtype), torch.cat([mean, spread], dim=1))
    mean, spread = norm.columns
    out = torch.addcmul(norm.bias, values - mean, spread * norm.weight)
    return Normalised(x, out.to(x.dtype), values.new_empty(0, 2))


def _parameter_gradients(grad: Tensor, passed: Normalised, norm: Normalisation) -> Tensor:
    """For batch norm. `grad` is that of its own output, and is zero for padding."""
    grad = grad.to(norm.weight.dtype)
    return torch.stack([grad.sum(0), (grad * _standardised(passed.x, norm)).sum(0)])


def _backward(
    grad: Tensor, passed: Normalised, norm: Normalisation, nodes: Tensor | None, pull: Tensor | None
) -> NormGradients:
    """`grad` is that of the norm's own output, and is zero for padding."""
    x, grad = passed.x, grad.to(norm.weight.dtype)
    if norm.columns is None:
        mean, spread = (column.contiguous() for column in passed.rows.split(1, dim=1))
        grad_x, grad_weight, grad_bias = torch.ops.aten.native_layer_norm_backward(
            grad, x.to(grad.dtype), [x.size(1)], mean, spread, norm.weight, norm.bias, [True, True, True]
        )
        return NormGradients(grad_x.to(x.dtype), torch.stack([grad_bias, grad_weight]))
    parameters = _parameter_gradients(grad, passed, norm)
    if pull is not None:
        through_statistics = torch.addcmul(pull[0], _standardised(x, norm), pull[1])
        grad = torch.where(_real_rows(x, nodes), grad - through_statistics, 0)
    spread = norm.columns[1]
    return NormGradients((grad * (spread * norm.weight)).to(x.dtype), parameters)


def _standardised(x: Tensor, norm: Normalisation) -> Tensor:
    assert norm.columns is not None
    mean, spread = norm.columns
    return (x - mean).mul_(spread)


def _real_rows(x: Tensor, nodes: Tensor | None) -> Tensor:
    """A mask of (rows, 1)."""
    return x.new_ones(len(x), 1, dtype=torch.bool) if nodes is None else (nodes >= 0)[:, None]
