"""PyG's inference: each layer in turn, over all the batches of a `NeighborLoader`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from sagehop.graph.types import EDGE, NODE
from sagehop.model.base import Model
from sagehop.model.kernels import Activation
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.modes import evaluating
from sagehop.model.network import Network
from sagehop.model.tables import DenseTable, as_tables
from sagehop.runtime import InputError
from sagehop.sampler import Block
from sagehop.sampler.adjacency import as_block

Device = torch.device | str


class _Piece(NamedTuple):
    """The edges into a batch's seeds, which are the first of its `nodes`."""

    nodes: Tensor
    block: Block


def infer_by_loader(
    model: Model,
    loader: torch.utils.data.DataLoader,
    device: Device | None = None,
    embedding_device: Device = "cpu",
    progress_bar: bool = False,
    cache: bool = False,
) -> Tensor:
    """A row for each node, in the order of their ids, whichever order the loader has."""
    from rich.progress import track

    data = getattr(loader, "data", None)
    if not isinstance(data, Data) or data.x is None:
        raise InputError(
            f"inference takes a Graph, or a NeighborLoader over a Data with x, not this {type(loader).__name__}."
        )
    if "n_id" in data and not torch.equal(data.n_id.cpu().long(), torch.arange(len(data.x))):
        raise InputError("inference finds a batch's rows by its n_id, which data.n_id replaces. Rename data.n_id.")
    h = data.x.to(embedding_device)
    device = device or next(model.parameters()).device
    cached = list(_pieces(loader, device)) if cache else None

    with evaluating(model), torch.no_grad():
        network = model.network(as_tables(h, widen=False))
        outputs: list[Tensor] = []
        for depth in range(model.num_layers):
            pieces: Iterable[_Piece] = cached or _pieces(loader, device)
            if progress_bar:
                pieces = track(pieces, f"Inference, layer {depth + 1}", total=len(loader))
            h = _layer_output(network, depth, h, pieces, device)
            outputs = [*outputs, h][-network.layers_read :]
        if network.readout is None:
            return h
        chunks = zip(*(output.split(loader.batch_size or len(h)) for output in outputs), strict=True)
        return torch.cat([network.readout([rows.to(device) for rows in chunk]).to(h.device) for chunk in chunks])


def _pieces(loader: Iterable[Data], device: Device) -> Iterator[_Piece]:
    for batch in loader:
        if "batch_size" not in batch:
            raise InputError("inference takes a loader of nodes, whose batches have a batch_size, not one of links.")
        count = len(batch.n_id)
        whole = as_block(batch.adj_t if "adj_t" in batch else batch.edge_index, count, count)
        if whole is None:
            raise InputError("inference takes an adj_t with no weights.")
        into_seeds = whole.cut(batch.batch_size, int(whole.indptr[batch.batch_size]), count)
        yield _Piece(batch.n_id, into_seeds.to(device))


def _layer_output(network: Network, depth: int, h: Tensor, pieces: Iterable[_Piece], device: Device) -> Tensor:
    stage = network.stages[depth][NODE]
    out = h.new_empty(len(h), stage.out_channels)
    is_done = torch.zeros(len(h), dtype=torch.bool, device=h.device)
    for nodes, block in pieces:
        nodes = nodes.to(h.device)
        table = DenseTable(h.index_select(0, nodes).to(device))
        rows = {NODE: network.inputs[NODE].transformed(table) if depth == 0 else table}
        stage.check(rows)
        seeds = nodes[: block.num_dst]
        out[seeds] = stage.forward(rows, Neighbourhood({EDGE: block}), Activation()).dense().to(out)
        is_done[seeds] = True
    if not is_done.all():
        raise InputError("inference needs every node as a seed. Make the loader with no input_nodes or drop_last.")
    return out
