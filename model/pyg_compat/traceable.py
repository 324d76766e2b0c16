"""`GraphSAGE`'s forward pass as calls of its modules and of torch, for whatever must record it.

That is `to_hetero`, `torch.export`, `torch.compile` and TorchScript, none of which can see into a `Network`. The code
keeps to what all four accept. To `torch.fx` every argument is a proxy, so a test of one is in a function that it wraps.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj, OptPairTensor, OptTensor
from torch_geometric.utils._trim_to_layer import trim_adj, trim_feat  # noqa: PLC2701

from sagehop.model.layers.degrees import MAY_BE_A_SAMPLE
from sagehop.model.pyg_compat.activations import Act
from sagehop.model.scaling import FeatureScaling
from sagehop.runtime import InputError

Counts = list[int] | None  # for each hop


class NoNorm(nn.Identity):
    """Stands for the last layer's norm. TorchScript compiles its call too, with the arguments of the others."""

    def forward(self, input: Tensor, batch: OptTensor = None, batch_size: int | None = None) -> Tensor:
        return input


class Traceable(nn.Module):
    """The attributes are `GraphSAGE`'s."""

    __constants__ = ("supports_norm_batch",)

    if TYPE_CHECKING:  # TorchScript refuses a module that is annotated
        convs: nn.ModuleList
        norms: nn.ModuleList
        act: Act | None
        act_first: bool
        supports_norm_batch: bool
        normalize_features: bool
        hidden_dropout: nn.Dropout
        feature_dropout: nn.Dropout
        jk: nn.Module | None
        lin: nn.Module | None
        residual: nn.Module | None
        degree: nn.Module | None
        scaling: FeatureScaling | None

    def traceable_forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        batch: OptTensor,
        batch_size: int | None,
        nodes_by_hop: Counts,
        edges_by_hop: Counts,
    ) -> Tensor:
        if isinstance(x, tuple):
            h = self._input(x[0])
            targets = x[1]
            if targets is not None:
                targets = self._input(targets)
        else:
            h = self._input(x)
            targets = h

        outputs: list[Tensor] = []
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms)):  # noqa: B905
            if not torch.jit.is_scripting() and depth > 0:
                edge_index = trimmed_edges(edge_index, depth, nodes_by_hop, edges_by_hop)
                targets = h = trimmed_rows(h, depth, nodes_by_hop)
                batch = trimmed_rows(batch, depth, nodes_by_hop)
            if torch.jit.is_scripting():
                h = conv((h, targets), edge_index)
            else:  # `to_hetero` makes the pairs itself
                h = conv(h if isinstance(h, torch.fx.Proxy) else (h, targets), edge_index)
            if self.degree is not None and depth == 0:
                h = h + self.degree(self._log_degrees(edge_index, h))

            if self.lin is not None or depth < len(self.convs) - 1:
                if self.act is not None and self.act_first:
                    h = self.act(h)
                h = norm(h, batch, batch_size) if self.supports_norm_batch else norm(h)
                if self.act is not None and not self.act_first:
                    h = self.act(h)
                h = self.hidden_dropout(h)
                if self.residual is not None:
                    assert targets is not None
                    h = h + (self.residual(targets) if depth == 0 else targets)
                outputs.append(h)
            targets = h

        if self.jk is not None:
            if not torch.jit.is_scripting():
                outputs = [first_rows(output, h) for output in outputs]
            h = self.jk(outputs)
        if self.lin is not None:
            h = self.lin(h)
        return h

    def _input(self, x: Tensor) -> Tensor:
        if self.scaling is not None:
            columns = self.scaling.columns
            x = x.index_copy(1, columns, self.scaling(x.index_select(1, columns)))
        if self.normalize_features:
            x = nn.functional.normalize(x, p=1.0, dim=-1)
        return self.feature_dropout(x)

    def _log_degrees(self, edge_index: Adj, like: Tensor) -> Tensor:
        """An exported model takes its edges for the whole graph's. A compiled one checks them, as an eager one does."""
        assert isinstance(edge_index, Tensor), "A model that reads degrees is traced on an edge_index."
        zeros = like.new_zeros(like.size(0), dtype=torch.float32)
        ones = torch.ones_like(edge_index[1], dtype=torch.float32)
        degrees = zeros.scatter_add(0, edge_index[1], ones)
        if not torch.jit.is_scripting():
            _require_undirected(degrees, zeros.scatter_add(0, edge_index[0], ones))
        return degrees.log1p().to(like.dtype).unsqueeze(1)


def _require_undirected(edges_in: Tensor, edges_out: Tensor) -> None:
    if not (torch.compiler.is_exporting() or torch.jit.is_tracing()):
        torch._assert_async((edges_in == edges_out).all(), MAY_BE_A_SAMPLE)  # noqa: SLF001


@torch.fx.wrap
def without_values(edge_index: Adj, edge_weight: OptTensor, edge_attr: OptTensor) -> Adj:
    """It returns the edges because `to_hetero` leaves out a call whose result is not used."""
    if edge_weight is not None or edge_attr is not None:
        raise InputError(
            "GraphSAGE reads neither edge_weight nor edge_attr, and PyG's ignores them. Leave them out, or for a "
            "weighted mean give it a Graph with weights."
        )
    return edge_index


@torch.fx.wrap
def trimmed_rows(x: OptTensor, depth: int, nodes_by_hop: Counts) -> OptTensor:
    return x if x is None or nodes_by_hop is None else trim_feat(x, depth, nodes_by_hop)


@torch.fx.wrap
def trimmed_edges(
    edge_index: Adj, depth: int, nodes_by_hop: Counts | tuple[Counts, Counts], edges_by_hop: Counts
) -> Adj:
    """Between two types of node, `to_hetero` gives it the counts of both."""
    sources, targets = nodes_by_hop if isinstance(nodes_by_hop, tuple) else (nodes_by_hop, nodes_by_hop)
    if (sources is None) != (edges_by_hop is None):
        raise InputError("Trimming needs both num_sampled_nodes_per_hop and num_sampled_edges_per_hop.")
    return edge_index if edges_by_hop is None else trim_adj(edge_index, depth, sources, targets, edges_by_hop)


@torch.fx.wrap
def first_rows(x: Tensor, like: Tensor) -> Tensor:
    return x.narrow(-2, 0, like.size(-2))
