"""The stacked model."""

from collections.abc import Sequence
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.graph import Graph, SparseRows
from sagehop.model import norms, ops, sparse
from sagehop.model.conv import Messages, SAGEConv, being_traced, has_hooks, is_plain_linear
from sagehop.model.inference import infer
from sagehop.model.kernels import Activation
from sagehop.model.modes import evaluating
from sagehop.model.norms import NORMS
from sagehop.runtime import InputError, backends
from sagehop.runtime.arguments import whole
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.hashing import Key, Purpose, derive, fresh_seed
from sagehop.runtime.memory import pinned
from sagehop.sampler import Batch, Block
from sagehop.sampler.adjacency import as_block, is_sparse, trimmed
from sagehop.sampler.batch import Hop, relabel


class GraphSAGE(nn.Module):
    """`SAGEConv` layers, each but the last followed by a norm, ReLU, dropout and a residual.

    Its `state_dict` is that of `torch_geometric.nn.GraphSAGE`. Residuals add a weight, so that PyG,
    which has none, refuses to load such a model.

    Args:
        in_channels: Features of a node, or -1 to learn it from the first input.
        hidden_channels: Width of the hidden layers.
        num_layers: Layers, and so hops.
        out_channels: Width of the output. By default `hidden_channels`.
        dropout: The share of hidden activations dropped in training.
        normalize_features: Whether each row of input is first divided by its L1 norm, as suits word counts.
        input_dropout: The share of input features dropped in training. Either option copies a batch's features.
        norm: None, "layer" (over each node's channels) or "batch", which may be spelled as in PyG. PyG's
            "layer_norm" is over the whole graph, so it is refused without `norm_kwargs`.
        norm_kwargs: Only `{"mode": "node"}`, which makes PyG's layer norm ours.
        residual: Whether each hidden layer adds its targets' input to its output. The first does
            so through a learned projection.
        **kwargs: For each `SAGEConv`, such as `aggr`.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        normalize_features: bool = False,
        input_dropout: float = 0.0,
        norm: str | None = None,
        norm_kwargs: dict[str, str] | None = None,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        norm = norms.kind_of(norm, norm_kwargs)
        for name, rate in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not 0 <= rate <= 1:
                raise InputError(f"{name} must be between 0 and 1, not {rate}.")
        self.in_channels = whole(in_channels, "in_channels", -1)
        self.hidden_channels = hidden = whole(hidden_channels, "hidden_channels", 1)
        self.num_layers = whole(num_layers, "num_layers", 1)
        self.out_channels = hidden if out_channels is None else whole(out_channels, "out_channels", 1)
        self.dropout, self.input_dropout = dropout, input_dropout
        self.normalize_features = normalize_features
        widths = [self.in_channels, *[hidden] * (num_layers - 1), self.out_channels]
        self.convs = nn.ModuleList(SAGEConv(*widths[i : i + 2], **kwargs) for i in range(num_layers))
        self.norms = nn.ModuleList([*(NORMS[norm](hidden) for _ in widths[2:]), nn.Identity()])
        self.residual = pyg.Linear(in_channels, hidden, bias=False) if residual and num_layers > 1 else None

    def reset_parameters(self) -> None:
        for module in (*self.convs, *self.norms, self.residual):
            if module is not None and hasattr(module, "reset_parameters"):
                module.reset_parameters()

    @torch.compiler.disable
    def forward(
        self,
        x: Tensor | SparseRows,
        batch: Any = None,
        *,
        edge_index: Any = None,
        num_sampled_nodes_per_hop: Sequence[int] | None = None,
        num_sampled_edges_per_hop: Sequence[int] | None = None,
        dropout_key: tuple[Key, ...] | None = None,
    ) -> Tensor:
        """The output for a `Batch`'s seeds, or for every node of a `Graph`, an `edge_index` or an `adj_t`.

        Args:
            x: One row of features for each node of the whole graph.
            batch: What to compute.
            edge_index: PyG's name for `batch`.
            num_sampled_nodes_per_hop, num_sampled_edges_per_hop: Those of a `NeighborLoader`'s batch. As in
                PyG, each layer then leaves out one more hop, and the output is right for the seeds alone.
            dropout_key: Integers that fix the dropout, such as (seed, step). By default it is drawn
                afresh from torch's generator.
        """
        if (batch is None) == (edge_index is None):
            raise InputError("GraphSAGE takes one graph, as its second argument or as edge_index.")
        batch = edge_index if batch is None else batch
        hops, edge_index = self._hops(x, batch), batch if isinstance(batch, Tensor) and not is_sparse(batch) else None
        if num_sampled_nodes_per_hop is not None or num_sampled_edges_per_hop is not None:
            if isinstance(batch, Batch):
                raise InputError("A Batch is trimmed already, and takes no counts for each hop.")
            # Batch norm's statistics cover the rows that the next layer leaves out, too.
            lean = not any(type(norm) is pyg.BatchNorm and norm.training for norm in self.norms)
            counts = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
            hops, edge_index = [(block, None) for block in trimmed(hops[0][0], *counts, self.num_layers, lean)], None
        rate, input_rate = (self.dropout, self.input_dropout) if self.training else (0.0, 0.0)
        if dropout_key is None:
            dropout_key = (fresh_seed(),) if rate or input_rate else ()
        h: Any = x
        rows = hops[0][1]  # the outermost hop reads the whole table by node id
        densify = isinstance(x, SparseRows) and not sparse.serves(self, x)
        if input_rate or self.normalize_features or densify:
            sources = None
            if rows is not None:
                block, sources = relabel(Hop(hops[0][0], rows))
                h = x.take(sources) if isinstance(x, SparseRows) else ops.take(x, sources)
                hops[0], rows = (block, rows), None
            key = derive(Purpose.DROPOUT, *dropout_key, -1) if input_rate else 0
            h, dropout = h.to_dense() if densify else h, Activation(input_rate, key, sources, relu=False)
            h = self._normalized(h) if self.normalize_features else h
            h = sparse.dropped(h, dropout) if isinstance(h, SparseRows) else ops.activate(h, dropout)
        with norms.tracking_in_proportion(self.norms, batch.fullness if isinstance(batch, Batch) else 1):
            for index, (block, nodes) in enumerate(hops):
                activation = Activation(rate, derive(Purpose.DROPOUT, *dropout_key, index) if rate else 0, nodes)
                h = h if rows is not None or len(h) == block.num_src else h[: block.num_src]
                wanted = hops[index + 1][0].num_src if nodes is None and index + 1 < len(hops) else None
                h = self._layer(index, h, block, rows, activation, edge_index=edge_index, wanted=wanted)
                rows = None
        return h

    def inference(
        self, graph: Graph, nodes: Any = None, *, x: Tensor | SparseRows | None = None, scratch: PathLike | None = None
    ) -> Tensor:
        """The exact output for `nodes`, with every neighbour and no dropout, computed layer by layer.

        Each layer is computed in chunks, and only for the nodes that the result depends on. Two layers'
        outputs are held at a time; one that does not fit goes from a GPU to host memory, and on the CPU to disk.
        Threads may share it: the model gets its mode back when the last of them is done.

        Args:
            graph: The graph.
            nodes: Ids, in the order wanted, or a boolean mask. By default every node.
            x: Features to use in place of `graph.x`.
            scratch: The folder for that. By default the temporary one.
        """
        x = graph.x if x is None else x
        _check_table(x, graph.num_nodes)
        with evaluating(self), torch.no_grad():
            return infer(self, graph, nodes, x, scratch=as_path(scratch) if scratch else None)[0]

    def _normalized(self, x: Any) -> Any:
        return x.normalized() if isinstance(x, SparseRows) else nn.functional.normalize(x, p=1)

    def _hops(self, x: Tensor | SparseRows, batch: Any) -> list[tuple[Block, Tensor | None]]:
        """Each layer's block, with its targets' node ids unless they are all the nodes."""
        hops: list[tuple[Block, Tensor | None]]
        if isinstance(batch, Batch):
            padded = isinstance(x, Tensor) and backends.on_triton(x) and self._takes_padding()
            hops = list(batch.padded_hops if padded else batch.hops)
        elif isinstance(batch, Graph):
            batch.check()
            whole_graph = Block.trusted(batch.indptr, batch.indices, batch.num_nodes).hand_out()
            hops = [(whole_graph, None)] * self.num_layers
        elif isinstance(batch, Tensor) or is_sparse(batch):
            block = as_block(batch, len(x), len(x))
            if block is None or block.num_src != block.num_dst:
                raise InputError("GraphSAGE takes a square adj_t with no weights. Stack SAGEConv layers for another.")
            hops = [(block, None)] * self.num_layers
        else:
            raise InputError(
                f"GraphSAGE takes a Batch, a Graph, an edge_index or an adj_t, not {type(batch).__name__}."
            )
        if len(hops) != self.num_layers:
            raise InputError(f"The batch has {len(hops)} hop(s), but the model has {self.num_layers} layer(s).")
        _check_table(x, hops[0][0].num_src)
        if isinstance(batch, Batch):
            batch.check_table(x)
        return hops

    def _takes_padding(self) -> bool:
        """Whether only our own code would see the blocks and the rows."""
        convs: Any = self.convs
        linears = [getattr(conv, name, None) for conv in convs for name in ("lin", "lin_l", "lin_r")]
        return (
            all(type(conv) is SAGEConv and conv._passes_plain_messages() for conv in convs)
            and all(lin is None or type(lin) is pyg.Linear for lin in (*linears, self.residual))
            and all(map(norms.takes_padding, self.norms))
            and not any(has_hooks(module) for module in self.modules() if module is not self)
            and not being_traced(None)
        )

    def _fused(self, index: int, h: Tensor) -> bool:
        """Whether this layer's conv may be driven directly, without calling it."""
        conv: Any = self.convs[index]
        return type(conv) is SAGEConv and not has_hooks(conv) and conv._ready(h, h)

    def _layer(
        self,
        index: int,
        h: Any,
        block: Block,
        rows: Tensor | None,
        activation: Activation,
        messages: Messages | None = None,
        edge_index: Tensor | None = None,
        wanted: int | None = None,
    ) -> Tensor:
        """One layer. The targets are `rows` of `h`, or else its first rows.

        `edge_index` is the block in the user's order, which PyG's edge masks and hooks follow. If only the
        first `wanted` rows will be read, the others may be missing.
        """
        conv: Any = self.convs[index]
        norm, hidden = self.norms[index], index < self.num_layers - 1
        if isinstance(h, SparseRows):
            targets = torch.arange(block.num_dst, dtype=torch.int32, device=h.device) if rows is None else rows
            out = sparse.convolve(conv, h, block, targets, messages, by_id=rows is not None)
            out = norms.activated(norm, out, activation, padded=False) if hidden else out
            return out if self.residual is None else out + sparse.linear(h, targets, self.residual.weight)
        fused = messages is not None or self._fused(index, h)
        if rows is not None and messages is None:
            needs_grad = h.requires_grad and torch.is_grad_enabled()
            # From host memory, each row should cross the link once, however many edges lead to it.
            if not fused or conv.project or needs_grad or not h.is_contiguous() or pinned.holds(h):
                block, sources = relabel(Hop(block, rows))
                h, rows = ops.take(h, sources), None

        padded = block.capacity is not None
        if fused and messages is None:
            messages = conv._messages(h, block.num_dst, block.num_edges)
        if fused and hidden and not conv.normalize:
            both, weight, bias = conv._operands(messages, block, h, rows)
            out = norms.after_linear(norm, both, weight, bias, activation, padded, wanted)
        else:
            edges = block if edge_index is None else edge_index
            out = conv._update(messages, block, h, rows) if fused else conv((h, h[: block.num_dst]), edges)
            out = norms.activated(norm, out, activation, padded) if hidden else out
        if hidden and self.residual is not None:
            own = (ops.prefix(h, len(out)) if rows is None else ops.take(h, rows)).to(out.dtype)
            if index == 0:
                plain = fused and is_plain_linear(self.residual, own)
                own = ops.linear(own, self.residual.weight) if plain else self.residual(own)
            out = ops.add(out, own)
        return out


def _check_table(x: Tensor | SparseRows, num_nodes: int) -> None:
    if not (isinstance(x, SparseRows) or (isinstance(x, Tensor) and x.layout == torch.strided)):
        raise InputError("x must be a dense tensor of features, or a SparseRows.")
    if len(x.shape) != 2 or len(x) != num_nodes:
        raise InputError(
            f"x has the shape {tuple(x.shape)}, but needs one row for each of the graph's {num_nodes:,} nodes. "
            "Pass graph.x, not graph.x[batch.n_id]."
        )
