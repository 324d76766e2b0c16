"""What follows a hidden layer: a norm, and with it ReLU and dropout."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, cast

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.model import fusing, ops
from sagehop.model.kernels import Activation, kernels_for
from sagehop.model.kernels.normalisation import Normalisation, Normalised
from sagehop.model.layers.layer import Footprint, Output, Product
from sagehop.model.norms.covariance import product_statistics
from sagehop.model.norms.statistics import Statistics, running, track
from sagehop.runtime import InputError, backends
from sagehop.runtime.distributed.ranks import Ranks

TORCH_TEMPORARY_BYTES = 20  # for each element, where the norm is in torch's operations and so in float32


class Graphs(NamedTuple):
    """Where the rows are of several graphs: each row's graph, and how many there are."""

    batch: Tensor
    batch_size: int | None


class Norm(ABC):
    takes_padding = True

    @abstractmethod
    def activated(self, output: Output, activation: Activation, rows_read: int | None = None) -> Tensor:
        """`activation(norm(output))`, or at least its first `rows_read` rows."""

    def footprint(self, elements: int, itemsize: int, on_gpu: bool) -> Footprint:
        """Of a training step, for an output of so many `elements`: the norm's input, and that one's gradient."""
        return Footprint(2 * elements * itemsize, transient=elements * TORCH_TEMPORARY_BYTES if on_gpu else 0)


def norm_for(module: nn.Module, ranks: Ranks) -> Norm | None:
    """The kernels stand in for the modules that `GraphSAGE` makes, where nobody would notice."""
    if not fusing.being_traced() and not any(map(fusing.has_hooks, module.modules())):
        if type(module) is nn.Identity:
            return None
        if type(module) is pyg.LayerNorm and module.mode == "node" and module.affine:
            return LayerNorm(module)
        if type(module) is pyg.BatchNorm and _is_usual(module):
            return BatchNorm(cast(nn.BatchNorm1d, module.module), ranks)
    return CalledNorm(module)


class LayerNorm(Norm):
    """Over each node's channels."""

    def __init__(self, module: pyg.LayerNorm) -> None:
        self._module = module

    def activated(self, output: Output, activation: Activation, rows_read: int | None = None) -> Tensor:
        return _normalise(output.compute(), self._module, None, activation, None)


class BatchNorm(Norm):
    """Over the rows of every rank, without padding."""

    def __init__(self, module: nn.BatchNorm1d, ranks: Ranks) -> None:
        self._module = module
        self._ranks = ranks

    def activated(self, output: Output, activation: Activation, rows_read: int | None = None) -> Tensor:
        folded = self._folded(output, rows_read) if isinstance(output, Product) else None
        if folded is not None:
            return folded.compute(activation)
        x = output.compute().contiguous()
        batch = None
        if self._module.training:
            _check_width(x, self._module.weight)
            moments = kernels_for(x).column_moments(x.detach(), activation.nodes)
            batch = Statistics.from_moments(self._ranks.add_up_in_step(moments))
        columns = torch.stack(self._mean_and_spread(batch))
        rows = None if batch is None else _BatchRows(batch.rows, self._ranks)
        return _normalise(x, self._module, columns, activation, rows)

    def _mean_and_spread(self, batch: Statistics | None) -> tuple[Tensor, Tensor]:
        """From a training batch, which is tracked; or with none, or a single row, from the running statistics."""
        mean, variance = running(self._module)
        if batch is not None:
            has_several_rows = batch.rows > 1
            mean = torch.where(has_several_rows, batch.mean, mean)
            variance = torch.where(has_several_rows, batch.variance, variance)
            track(self._module, batch)
        return mean, (variance + self._module.eps).rsqrt()

    def _folded(self, product: Product, rows_read: int | None) -> Product | None:
        """The product with the norm in its weight and bias, if the statistics can be had before it is made.

        The norm then takes no pass over the output, and the gradient keeps the activation's zeros. Without this,
        a reference step under batch norm takes 1.26x as long. Leaving out unread rows gains a PyG script 1.16x.
        """
        module, (x, weight, bias) = self._module, product
        in_float32 = x.dtype == module.weight.dtype == torch.float32
        if not (in_float32 and backends.on_numba(x) and len(weight) == len(module.weight)):
            return None
        batch = None
        if module.training:
            batch = product_statistics(product, module.eps, self._ranks)
            if batch is None:
                return None
        mean, spread = self._mean_and_spread(batch)
        gain = module.weight * spread
        shift = -mean if bias is None else bias - mean
        return Product(x[:rows_read], gain.float()[:, None] * weight, (module.bias + gain * shift).float())


class CalledNorm(Norm):
    """Any other module, or any other activation than ReLU after the norm. The fields are PyG's arguments."""

    takes_padding = False

    def __init__(
        self,
        module: nn.Module,
        act: Callable[[Tensor], Tensor] | None = torch.relu,
        act_first: bool = False,
        graphs: Graphs | None = None,
    ) -> None:
        self._module = module
        self._act = act
        self._act_first = act_first
        self._graphs = graphs

    def activated(self, output: Output, activation: Activation, rows_read: int | None = None) -> Tensor:
        x = output.compute()
        if self._act is not None and self._act_first:
            x = self._act(x)
        x = self._normalised(x)
        if self._act is torch.relu and not self._act_first:
            return ops.activate(x, activation)
        if self._act is not None and not self._act_first:
            x = self._act(x)
        return ops.activate(x, activation._replace(relu=False)) if activation.p else x

    def _normalised(self, x: Tensor) -> Tensor:
        graphs = () if self._graphs is None else (self._graphs.batch[: len(x)], self._graphs.batch_size)
        # In its weights' type: given bf16, the CPU's layer norm would add up their gradients in bf16.
        dtype = next(self._module.parameters(), x).dtype
        return self._module(x.to(dtype), *graphs).to(x.dtype)


def _is_usual(module: pyg.BatchNorm) -> bool:
    inner = module.module
    return (
        type(inner) is nn.BatchNorm1d
        and inner.affine
        and inner.track_running_stats
        and inner.momentum is not None
        and inner.training == module.training
        and module.allow_single_element
    )


class _BatchRows(NamedTuple):
    """How many rows a batch norm's statistics are from, and the ranks that hold them."""

    rows: Tensor
    ranks: Ranks


def _normalise(
    x: Tensor,
    module: pyg.LayerNorm | nn.BatchNorm1d,
    columns: Tensor | None,
    activation: Activation,
    batch: _BatchRows | None,
) -> Tensor:
    _check_width(x, module.weight)
    _check_width(x, module.bias)
    dtype = torch.promote_types(x.dtype, torch.float32)
    columns = None if columns is None else columns.to(dtype)
    weight, bias = module.weight.to(dtype), module.bias.to(dtype)
    return _Normalise.apply(x.contiguous(), weight, bias, module.eps, columns, activation, batch)


def _check_width(x: Tensor, parameter: Tensor) -> None:
    if x.dim() != 2 or parameter.shape != x.shape[1:]:
        raise InputError(f"A norm of {parameter.numel()} channels cannot follow an output of {tuple(x.shape)}.")


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: ops.Context,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        columns: Tensor | None,
        activation: Activation,
        batch: _BatchRows | None,
    ) -> Tensor:
        passed = kernels_for(x).normalise(x, Normalisation(weight, bias, eps, columns), activation)
        ctx.save_for_backward(*passed, weight, bias, columns)
        ctx.eps = eps
        ctx.activation = activation
        ctx.batch = batch
        return passed.out

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out, rows, weight, bias, columns = ops.saved(ctx)
        kernels = kernels_for(x)
        arguments = grad.contiguous(), Normalised(x, out, rows), Normalisation(weight, bias, ctx.eps, columns)
        pull = None
        if ctx.batch is not None:  # the statistics depend on every row, unless there is just one
            sums = ctx.batch.ranks.add_up_in_step(kernels.norm_parameter_gradients(*arguments, ctx.activation))
            pull = torch.where(ctx.batch.rows > 1, sums / ctx.batch.rows, 0)
        gradients = kernels.normalise_backward(*arguments, ctx.activation, pull)
        grad_bias, grad_weight = gradients.parameters
        return gradients.x, grad_weight, grad_bias, None, None, None, None
