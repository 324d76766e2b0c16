"""One GraphSAGE layer, as a module that takes PyG's arguments and graph types."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, Size

from sagehop.graph.types import EDGE
from sagehop.model import fusing
from sagehop.model.layers import sums
from sagehop.model.layers.general import LSTMSAGE, Densified, UnfusedSAGE
from sagehop.model.layers.layer import IGNORES_WEIGHTS, Layer, Messages
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.layers.sage import FusedSAGE, Projection, SAGEWeights, SparseSAGE
from sagehop.model.lstm import LastNeighbourLSTM
from sagehop.model.pyg_compat import compiled
from sagehop.model.tables import DenseTable
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.sampler import Block
from sagehop.sampler.adjacency import as_block

REDUCTIONS = {pyg.MeanAggregation: "mean", pyg.SumAggregation: "sum", pyg.MaxAggregation: "max"}
# (edges + sources) x channels, below which PyG's path is done before the kernels are prepared. On 1,000 nodes with
# 32 channels they take 1.6x as long.
TINY = 300_000


class SAGEConv(pyg.SAGEConv):
    """`out[t] = lin_l(aggr(x_src[s] for each edge s -> t)) + lin_r(x_dst[t])`.

    The arguments and parameters are those of `torch_geometric.nn.SAGEConv`. Mean, sum and max run on
    fused kernels; under a tie in max, the first maximal neighbour takes the gradient. Other aggregators,
    a torch sparse tensor with weights, hooks, `explain`, another `flow` and overridden message passing
    take PyG's path, as do `torch.export` and TorchScript. `aggr="lstm"` is PyG's, and `aggr="lstm-last"` is
    `LastNeighbourLSTM`.

    Given a `BlockLoader`'s block, a sum is multiplied by `block.scale`, so that it estimates the exact one.

    Shapes:
        x: A pair `(x_src, x_dst)` of (num_src, in_src) and (num_dst, in_dst), where `x_dst` may be
            None. Or one tensor, which stands for `(x, x[: block.num_dst])` and has a faster backward.
        edge_index: A `Block`, (2, edges) pairs, an `EdgeIndex`, or an `adj_t` of torch's or torch_sparse's.
        Output: (num_dst, out_channels).
    """

    # PyG keeps the `propagate` that it finds on a class for `explain`. Once one of its own layers has been made, the
    # inherited one is generated code that ignores an explainer's mask.
    propagate = pyg.MessagePassing.propagate

    def __init__(
        self, in_channels: int | tuple[int, int], out_channels: int, aggr: Any = "mean", *args: Any, **kwargs: Any
    ) -> None:
        if aggr == "lstm-last":
            width = in_channels if isinstance(in_channels, int) else in_channels[0]
            aggr = LastNeighbourLSTM(width, width)
        super().__init__(in_channels, out_channels, aggr, *args, **kwargs)

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if torch.jit.is_scripting():  # which has no `super`
            pair: OptPairTensor = (x, x) if isinstance(x, Tensor) else x
            return self._combined(self._aggregated(pair, edge_index, size), pair[1])
        return self._forward(x, edge_index, size)

    def _forward(self, x: Any, edge_index: Any, size: Size) -> Tensor:
        x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
        block = edge_index if isinstance(edge_index, Block) else None
        if block is None and self._is_tiny(x_src, x_dst, edge_index, size):
            return super().forward(x, edge_index, size)

        reduce = self._compiled_reduction(x_src, edge_index) if fusing.being_compiled() else None
        if reduce is not None:
            return self._compiled_forward(x_src, x_dst, edge_index, size, reduce)

        weights = None
        if not fusing.being_traced(x_dst) and _is_matrix(x_src) and (x_dst is None or _is_matrix(x_dst)):
            weights = self._fused_weights(x_src.size(1), None if x_dst is None else x_dst.size(1))
        if block is None and weights is not None:
            block = as_block(edge_index, *_counts(x_src, x_dst, size))
            if block is not None and self._is_tiny_in_another_form(x_src, x_dst, edge_index, block):
                return super().forward(x, block.edge_index, block.size)
        elif block is not None and size is not None and tuple(size) != block.size:
            raise InputError(f"size is {tuple(size)}, which does not match {block}.")
        if block is None:
            return super().forward(x, edge_index, size)

        _check_rows(x_src, block.num_src, "x_src", block)
        targets_come_first = x_dst is x_src and block.num_dst <= block.num_src
        if x_dst is not None and not targets_come_first:
            _check_rows(x_dst, block.num_dst, "x_dst", block)
        if weights is not None:
            return _fused_forward(weights, x_src, x_dst, block)
        if targets_come_first:
            x_dst = x_src[..., : block.num_dst, :]
        return self._pyg_forward((x_src, x_dst), block)

    def as_layer(self, in_channels: int, *, sparse_input: bool) -> Layer:
        """How a `GraphSAGE` computes this layer. It skips the module's call where nobody would notice."""
        can_skip_call = type(self) is SAGEConv and not fusing.has_hooks(self) and not fusing.being_traced()
        weights = self._fused_weights(in_channels, in_channels) if can_skip_call else None
        if weights is None:
            kind = LSTMSAGE if can_skip_call and self._is_plain_lstm(in_channels) else UnfusedSAGE
            return kind(self, in_channels, self.out_channels)
        if not sparse_input:
            return FusedSAGE(weights)
        return SparseSAGE(weights) if weights.is_linear else Densified(FusedSAGE(weights))

    def _fused_weights(self, src_channels: int, dst_channels: int | None) -> SAGEWeights | None:
        """All that the kernels need to give what PyG's path would, or None if they cannot. Lazy weights are made."""
        reduce = REDUCTIONS.get(type(self.aggr_module))
        if reduce is None or not fusing.passes_plain_messages(self):
            return None
        if not fusing.is_plain_linear(self.lin_l, src_channels):
            return None
        projection = root = None
        if self.project:
            if not fusing.is_plain_linear(self.lin, src_channels):
                return None
            projection = Projection(self.lin.weight, self.lin.bias)
        if self.root_weight and dst_channels is not None:
            if not fusing.is_plain_linear(self.lin_r, dst_channels):
                return None
            root = self.lin_r.weight
        return SAGEWeights(reduce, self.lin_l.weight, self.lin_l.bias, root, projection, self.normalize)

    def _compiled_reduction(self, x_src: Tensor, edge_index: object) -> str | None:
        """The kernels' name for the aggregator, if `torch.compile` may be given their operator for this call."""
        if not _is_cpu_matrix(edge_index, torch.int64) or not _is_matrix(x_src) or not x_src.is_floating_point():
            return None
        return REDUCTIONS.get(type(self.aggr_module)) if fusing.passes_plain_messages(self) else None

    def _compiled_forward(
        self, x_src: Tensor, x_dst: Tensor | None, edge_index: Tensor, size: Size, reduce: str
    ) -> Tensor:
        targets = x_src if x_dst is None else x_dst
        num_src, num_dst = size or (None, None)
        if num_src not in (None, x_src.size(0)) or (x_dst is not None and num_dst not in (None, x_dst.size(0))):
            raise InputError(f"size is {size}, which does not match the rows of features.")
        num_dst = targets.size(0) if num_dst is None else num_dst
        aggregated, _ = compiled.aggregate(self._projected(x_src), edge_index, num_dst, reduce)
        return self._combined(aggregated, x_dst)

    def _is_plain_lstm(self, channels: int) -> bool:
        has_default_options = self.root_weight and self.lin_l.bias is not None and not (self.project or self.normalize)
        return (
            type(self.aggr_module) is LastNeighbourLSTM
            and self.aggr_module.out_channels == channels
            and has_default_options
            and all(fusing.is_plain_linear(linear, channels) for linear in (self.lin_l, self.lin_r))
        )

    def _is_tiny(self, x_src: Tensor, x_dst: Tensor | None, edge_index: Tensor, size: Size) -> bool:
        """Whether PyG's path is the faster, and gives the same result. Bad input is left to the fused path's checks."""
        if fusing.being_traced(x_dst) or not _is_cpu_matrix(x_src, torch.float32):
            return False
        if not _is_cpu_matrix(edge_index, torch.int64) or edge_index.size(0) != 2:
            return False
        num_src, channels = x_src.shape
        num_edges = edge_index.size(1)
        if num_edges == 0 or (num_edges + num_src) * channels >= TINY:
            return False
        # PyG's max shares the gradient among ties, and under autocast its sums are not kept in float32.
        if self.aggr not in ("mean", "sum", "add") or torch.is_autocast_enabled("cpu"):
            return False
        if not _takes(self.lin_l, x_src) or (self.root_weight and x_dst is not None and not _takes(self.lin_r, x_dst)):
            return False
        num_dst = num_src if x_dst is None else x_dst.size(0)
        if x_dst is None and size is not None and type(size[1]) is int:
            num_dst = size[1]
        last_source, last_target = edge_index.numpy().view("uint64").max(axis=1).tolist()  # a negative id is too large
        return last_source < num_src and last_target < num_dst and size in (None, (num_src, num_dst))

    def _is_tiny_in_another_form(self, x_src: Tensor, x_dst: Tensor | None, graph: object, block: Block) -> bool:
        """Such as an `adj_t`. It goes the way of its `edge_index`, so that the two round alike."""
        if _is_cpu_matrix(graph, torch.int64) or not x_src.is_cpu or block.num_edges * x_src.size(1) >= TINY:
            return False
        return self._is_tiny(x_src, x_dst, block.edge_index, block.size)

    def _pyg_forward(self, x: OptPairTensor, block: Block) -> Tensor:
        """PyG's path on a block, with its sums scaled."""
        if block.shares is not None:
            raise InputError(IGNORES_WEIGHTS)
        if self.flow != "source_to_target":
            raise InputError(f"A Block runs from sources to targets, so it cannot serve flow='{self.flow}'.")
        has_sum = any(isinstance(module, pyg.SumAggregation) for module in self.aggr_module.modules())
        if not has_sum or block.scale is None:
            return super().forward(x, block.edge_index, block.size)

        is_sum = [isinstance(part, pyg.SumAggregation) for part in sums.parts_of(self.aggr_module)]
        overrides_update = "update" in vars(self) or type(self).update is not pyg.SAGEConv.update
        if not any(is_sum) or overrides_update:
            raise InputError(
                f"{self} changes a sum before it can be scaled by degree over sample size, in its update or in an "
                "aggregator's mode other than 'cat'. Use fanouts of -1, or pass block.edge_index for unscaled sums."
            )
        aggregated = self._aggregated(x, block.edge_index, block.size)
        return self._combined(sums.scaled(aggregated, is_sum, block.scale[:, None]), x[1])

    def _aggregated(self, x: OptPairTensor, edge_index: Adj, size: Size) -> Tensor:
        # propagate_type: (x: OptPairTensor)
        return self.propagate(edge_index, x=(self._projected(x[0]), x[1]), size=size)

    def _projected(self, x_src: Tensor) -> Tensor:
        return self.lin(x_src).relu() if hasattr(self, "lin") and self.project else x_src

    def _combined(self, aggregated: Tensor, x_dst: Tensor | None) -> Tensor:
        out = self.lin_l(aggregated)
        if hasattr(self, "lin_r") and self.root_weight and x_dst is not None:
            out = out + self.lin_r(x_dst)
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out


def _fused_forward(weights: SAGEWeights, x_src: Tensor, x_dst: Tensor | None, block: Block) -> Tensor:
    sources = DenseTable(x_src)
    roots = sources if x_dst is None else DenseTable(x_dst)
    weights.check(sources, roots)
    neighbourhood = Neighbourhood({EDGE: block}, may_end_edgeless=True)
    layer = FusedSAGE(weights).fastest_for(neighbourhood.size)
    messages = Messages(layer.messages(sources).sources, roots)
    return layer.update(messages, neighbourhood).compute()


def _is_matrix(x: object) -> bool:
    return isinstance(x, Tensor) and x.dim() == 2 and x.layout == torch.strided


def _is_cpu_matrix(x: object, dtype: torch.dtype) -> bool:
    return type(x) is Tensor and x.dtype == dtype and x.is_cpu and x.dim() == 2 and x.layout == torch.strided


def _takes(linear: pyg.Linear, x: Tensor) -> bool:
    """Whether `linear` can be applied to `x` as it is."""
    return _is_cpu_matrix(x, linear.weight.dtype) and x.size(1) == linear.in_channels and linear.weight.is_cpu


def _counts(x_src: Tensor, x_dst: Tensor | None, size: Size) -> tuple[int, int]:
    """The numbers of sources and targets: those in `size`, or else the rows of features."""
    num_src, num_dst = size or (None, None)
    targets = x_src if x_dst is None else x_dst
    return (
        len(x_src) if num_src is None else whole(num_src, "size[0]"),
        len(targets) if num_dst is None else whole(num_dst, "size[1]"),
    )


def _check_rows(x: Tensor, count: int, name: str, block: Block) -> None:
    if x.dim() < 2 or x.size(-2) != count:
        raise InputError(f"{name} has the shape {tuple(x.shape)}, but {block} needs {count} rows of features.")
