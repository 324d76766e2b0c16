"""One GraphSAGE layer."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import normalize
from torch_geometric.typing import OptPairTensor

from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.lstm import LastNeighbourLSTM
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.sampler import Block
from sagehop.sampler.adjacency import as_block

FUSED = {pyg.MeanAggregation: "mean", pyg.SumAggregation: "sum", pyg.MaxAggregation: "max"}
PYG_METHODS = ("message", "aggregate", "message_and_aggregate", "update")
PYG_HOOKS = [f"_{stage}_forward{when}_hooks" for stage in ("propagate", *PYG_METHODS[:3]) for when in ("", "_pre")]
GATHER_COST = 24  # multiply-adds that a core does in the time it reads one number from memory
TINY = 300_000  # (edges + sources) x channels

_methods, _hooks = operator.attrgetter(*PYG_METHODS), operator.itemgetter(*PYG_HOOKS)

Rowwise = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]  # applies a function to a table, perhaps in chunks


class Messages(NamedTuple):
    """A row to aggregate for each source, and whether `lin_l`'s weight is in it already.

    `own`, if given, stands in for the targets' features, and has `lin_r`'s weight in it.
    """

    rows: Tensor
    multiplied: bool
    own: Tensor | None = None


class SAGEConv(pyg.SAGEConv):
    """`out[t] = lin_l(aggr(x_src[s] for each edge s -> t)) + lin_r(x_dst[t])`.

    The arguments and parameters are those of `torch_geometric.nn.SAGEConv`. Mean, sum and max run on
    fused kernels; under a tie in max, the first maximal neighbour takes the gradient. Other aggregators,
    a torch sparse tensor with weights, hooks, `explain`, another `flow` and overridden message passing
    take PyG's path. `aggr="lstm"` is PyG's, and `aggr="lstm-last"` is `LastNeighbourLSTM`.

    Given a `BlockLoader`'s block, a sum is multiplied by `block.scale`, so that it estimates the exact one.

    Shapes:
        x: A pair `(x_src, x_dst)` of (num_src, in_src) and (num_dst, in_dst), where `x_dst` may be
            None. Or one tensor, which stands for `(x, x[: block.num_dst])` and has a faster backward.
        edge_index: A `Block`, (2, edges) pairs, an `EdgeIndex`, or an `adj_t` of torch's or torch_sparse's.
        Output: (num_dst, out_channels).
    """

    def __init__(self, in_channels: Any, out_channels: int, aggr: Any = "mean", *args: Any, **kwargs: Any) -> None:
        if aggr == "lstm-last":
            width = in_channels if isinstance(in_channels, int) else in_channels[0]
            aggr = LastNeighbourLSTM(width, width)
        super().__init__(in_channels, out_channels, aggr, *args, **kwargs)

    def forward(self, x: Any, edge_index: Any, size: tuple[int, int] | None = None) -> Tensor:
        # propagate_type: (x: OptPairTensor)
        x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
        if self._is_tiny(x_src, x_dst, edge_index, size):
            try:
                return self._tiny(x_src, x_dst, edge_index)
            except (IndexError, RuntimeError):
                pass  # torch has refused an id or a shape, and the checks below name it
        fused = isinstance(x_src, Tensor) and x_src.dim() == 2 and self._ready(x_src, x_dst)
        block = edge_index if isinstance(edge_index, Block) else None
        if fused and block is None:
            num_src, num_dst = size or (None, None)
            num_src = x_src.size(0) if num_src is None else whole(num_src, "size[0]")
            num_dst = (x_src if x_dst is None else x_dst).size(0) if num_dst is None else whole(num_dst, "size[1]")
            block = as_block(edge_index, num_src, num_dst)
        if block is None:
            return super().forward(x, edge_index, size)

        if size is not None and edge_index is block and tuple(size) != block.size:
            raise InputError(f"size is {tuple(size)}, which does not match {block}.")
        _check_rows(x_src, block.num_src, "x_src", block)
        prefix = x_dst is x_src and block.num_dst <= block.num_src
        if x_dst is not None and not prefix:
            _check_rows(x_dst, block.num_dst, "x_dst", block)
        if fused:
            return self._update(self._messages(x_src, block.num_dst, block.num_edges), block, x_dst)
        pair = (x_src, x_src[..., : block.num_dst, :] if prefix else x_dst)
        if self.flow != "source_to_target":
            raise InputError(f"A Block runs from sources to targets, so it cannot serve flow='{self.flow}'.")
        if any(self._sums()) and block.scale is not None:
            return self._with_scaled_sums(pair, block, block.scale)
        return super().forward(pair, block.edge_index, block.size)

    def _sums(self) -> list[bool]:
        """For each of the layer's aggregators, whether it is a sum."""
        several = isinstance(self.aggr_module, pyg.MultiAggregation)
        aggregators = self.aggr_module.aggrs if several else [self.aggr_module]
        return [isinstance(aggregator, pyg.SumAggregation) for aggregator in aggregators]

    def _with_scaled_sums(self, x: OptPairTensor, block: Block, scale: Tensor) -> Tensor:
        """PyG's forward pass, with `scale` applied to the columns that are sums."""
        sums, (x_src, x_dst) = self._sums(), x
        side_by_side = len(sums) == 1 or self.aggr_module.mode == "cat"
        if not side_by_side or "update" in vars(self) or type(self).update is not pyg.SAGEConv.update:
            raise InputError(
                f"{self} changes a sum before it can be scaled by degree over sample size, in its update or in an "
                "aggregator's mode other than 'cat'. Use fanouts of -1, or pass block.edge_index for unscaled sums."
            )
        if self.project:
            x_src = self.lin(x_src).relu()
        aggregated = self.propagate(block.edge_index, x=(x_src, x_dst), size=block.size)
        parts = zip(aggregated.chunk(len(sums), dim=-1), sums, strict=True)
        scaled = [part * scale[:, None] if is_sum else part for part, is_sum in parts]
        out = self.lin_l(torch.cat(scaled, dim=-1).to(aggregated.dtype))
        if self.root_weight and x_dst is not None:
            out = out + self.lin_r(x_dst)
        return normalize(out, dim=-1) if self.normalize else out

    def _is_tiny(self, x_src: Any, x_dst: Any, edge_index: Any, size: Any) -> bool:
        """Whether preparing the kernels would take longer than torch takes for a linear aggregator's whole work."""
        return (
            type(edge_index) is type(x_src) is Tensor
            and not being_traced(x_dst)
            and edge_index.layout == torch.strided
            and (edge_index.dim(), x_src.dim(), x_src.dtype, x_src.is_cpu) == (2, 2, torch.float32, True)
            and edge_index.size(0) == 2
            and (edge_index.size(1) + x_src.size(0)) * x_src.size(1) < TINY
            and (size is None or tuple(size) == (x_src.size(0), (x_src if x_dst is None else x_dst).size(0)))
            and self._is_linear
            and not (self.project or self.normalize or torch.is_autocast_enabled("cpu"))
            and self._passes_plain_messages()
        )

    def _tiny(self, x_src: Tensor, x_dst: Tensor | None, edge_index: Tensor) -> Tensor:
        (sources, targets), count = edge_index.unbind(), (x_src if x_dst is None else x_dst).size(0)
        messages = x_src.index_select(0, sources)
        out = x_src.new_zeros(count, x_src.size(1)).scatter_add_(0, targets[:, None].expand_as(messages), messages)
        if type(self._modules["aggr_module"]) is pyg.MeanAggregation:
            out = out / torch.bincount(targets, minlength=count).clamp_(min=1).unsqueeze_(1)
        out = self.lin_l(out)
        return out + self.lin_r(x_dst) if self.root_weight and x_dst is not None else out

    def _ready(self, x_src: Tensor, x_dst: Tensor | None) -> bool:
        """Whether the fused path gives what PyG's would. If so, lazy weights are made and widths checked."""
        if being_traced(x_dst) or not self._passes_plain_messages():
            return False
        inputs = [(self.lin_l, x_src, "x_src")]
        if self.project:
            inputs.append((self.lin, x_src, "x_src"))
        if self.root_weight and x_dst is not None:
            inputs.append((self.lin_r, x_dst, "x_dst"))
        for lin, x, name in inputs:
            if x.dim() != 2 or x.layout != torch.strided or not is_plain_linear(lin, x):
                return False
            if not x.is_floating_point() or x.size(1) != lin.weight.size(1) or x.device != lin.weight.device:
                raise InputError(
                    f"{self} takes {lin.weight.size(1)} floating-point channels on {lin.weight.device}, but "
                    f"{name} has {x.size(1)} of {x.dtype} on {x.device}."
                )
        return True

    def _passes_plain_messages(self) -> bool:
        """Whether message passing is a fused aggregator's, with nothing hooked or overridden."""
        own, kind, aggregator = vars(self), type(self), self._modules["aggr_module"]
        propagate = getattr(self.propagate, "__module__", None) or ""  # PyG generates one, in a module so named
        return (
            type(aggregator) in FUSED
            and not has_hooks(aggregator)
            and self.flow == "source_to_target"
            and self.node_dim in (0, -2)
            and not self.explain
            and (propagate == pyg.MessagePassing.__module__ or propagate.endswith("_propagate"))
            and own.keys().isdisjoint(PYG_METHODS)
            and _methods(kind) == _methods(pyg.SAGEConv)
            and not any(_hooks(own))
        )

    @property
    def _is_linear(self) -> bool:
        """Whether multiplying and aggregating can change places."""
        return FUSED.get(type(self._modules["aggr_module"])) in ("mean", "sum")

    def _premultiplied(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The `rows` and `own` of `Messages`."""
        both = ops.linear(x.to(ops.compute_dtype(x)), torch.cat([self.lin_l.weight, self.lin_r.weight]))
        return both[:, : self.out_channels].contiguous(), both[:, self.out_channels :].contiguous()

    def _messages(self, x_src: Tensor, num_dst: int, num_edges: int, rowwise: Rowwise = operator.call) -> Messages:
        """The work that is done once for each source, however many blocks then use it."""
        dtype, first = ops.compute_dtype(x_src), self._multiplies_first(len(x_src), num_dst, num_edges)

        def message(x: Tensor) -> Tensor:
            x = ops.linear(x.to(dtype), self.lin.weight, self.lin.bias, Activation()) if self.project else x
            return ops.linear(x.to(dtype), self.lin_l.weight) if first else x

        return Messages(rowwise(message, x_src) if first or self.project else x_src, first)

    def _multiplies_first(self, num_src: int, num_dst: int, num_edges: int) -> bool:
        narrow, wide = self.lin_l.weight.shape
        aggregating_first = (num_edges * GATHER_COST + num_dst * narrow) * wide
        multiplying_first = (num_edges * GATHER_COST + num_dst * narrow) * narrow + num_src * wide * (
            narrow + GATHER_COST
        )
        multiplying_first *= 1 + torch.is_grad_enabled()  # only this order has a gradient for each source's message
        return self._is_linear and multiplying_first < aggregating_first

    def _update(self, messages: Messages, block: Block, x_dst: Tensor | None, rows: Tensor | None = None) -> Tensor:
        """The output for the block's targets, whose own features are `x_dst[rows]` or its first rows."""
        out = ops.linear(*self._operands(messages, block, x_dst, rows))
        return normalize(out, dim=-1).to(out.dtype) if self.normalize else out

    def _operands(
        self, messages: Messages, block: Block, x_dst: Tensor | None, rows: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The input, weight and bias of the one product that `_update` ends with."""
        if block.indptr.device != messages.rows.device:
            raise InputError(f"The graph is on {block.indptr.device}, but the features on {messages.rows.device}.")
        weight = self.lin_l.weight
        if messages.multiplied:
            weight = torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
        if not self.root_weight:
            x_dst = None
        if messages.own is not None:
            x_dst, weight = messages.own, torch.cat([weight, weight], 1)
        elif x_dst is not None:
            weight = torch.cat([weight, self.lin_r.weight], 1)
        reduce, dtype = FUSED[type(self.aggr_module)], ops.compute_dtype(messages.rows)
        return ops.aggregate(messages.rows, block, reduce, x_dst, rows, dtype), weight, self.lin_l.bias


def is_plain_linear(lin: Any, x: Tensor) -> bool:
    """Whether `lin`'s weights say all that it does. A lazy one first gets its width, as a call would give it."""
    if type(lin) is not pyg.Linear:
        return False
    if hasattr(lin, "_hook"):
        lin.initialize_parameters(lin, (x,))
    return not has_hooks(lin)


def being_traced(x: Tensor | None) -> bool:
    """Whether torch is recording or transforming operations, and so would not see into a kernel."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or isinstance(x, torch.fx.Proxy)
        or torch._C._are_functorch_transforms_active()
    )


def has_hooks(module: Module) -> bool:
    """Whether skipping the module's call would skip someone's hook."""
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def _check_rows(x: Tensor, count: int, name: str, block: Block) -> None:
    if x.dim() < 2 or x.size(-2) != count:
        raise InputError(f"{name} has the shape {tuple(x.shape)}, but {block} needs {count} rows of features.")
