"""Each layer's neighbourhood, from any of the graphs that `GraphSAGE` takes."""

from collections.abc import Sequence

from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.types import EDGE, NODE
from sagehop.model.layers.neighbourhood import Neighbourhood, Neighbourhoods
from sagehop.model.network import Network
from sagehop.model.norms.norm import BatchNorm
from sagehop.model.tables import FeatureTables, as_table
from sagehop.runtime import InputError, backends
from sagehop.sampler import Batch, Block
from sagehop.sampler.adjacency import as_block, is_sparse, trimmed
from sagehop.sampler.hop import Hop, whole_block


def of_batch(batch: Batch, network: Network, features: FeatureTables) -> list[Neighbourhoods]:
    """The outermost hop reads the whole tables of features by node id. Padding spares a GPU's host its waits."""
    if len(batch.padded_hops) != len(network.stages):
        raise InputError(
            f"The batch has {len(batch.padded_hops)} hop(s), but the model has {len(network.stages)} layer(s)."
        )
    tensors = [tensor for name in network.inputs for tensor in features[name].tensors]
    padded = backends.on_triton(*tensors) and network.takes_padding
    outermost, *inner = batch.padded_hops if padded else batch.hops
    return [of_hop(outermost, by_id=True), *(of_hop(hop, by_id=False) for hop in inner)]


def of_hop(hop: Hop, *, by_id: bool) -> Neighbourhoods:
    """`by_id` says that the layer's input is whole tables, as it is for the outermost hop."""
    by_type = {}
    for name, nodes in hop.targets.items():
        blocks = {edge_type: block for edge_type, block in hop.blocks.items() if edge_type.dst == name}
        means = {edge_type: as_table(table) for edge_type, table in hop.means.items() if edge_type in blocks}
        by_type[name] = Neighbourhood(blocks, nodes if by_id else None, nodes, hop.ages.get(name), means=means)
    return by_type


def of_whole_graph(graph: object, num_nodes: int) -> Neighbourhood:
    """For a plain `Graph`, an `adj_t`, or an `edge_index` among `num_nodes`."""
    if isinstance(graph, Graph):
        graph.check()
        return Neighbourhood({EDGE: whole_block(graph.relation).hand_out()})
    if not (isinstance(graph, Tensor) or is_sparse(graph)):
        raise InputError(f"GraphSAGE takes a Batch, a Graph, an edge_index or an adj_t, not {type(graph).__name__}.")
    block = as_block(graph, num_nodes, num_nodes)
    if block is None or block.num_src != block.num_dst:
        raise InputError("GraphSAGE takes a square adj_t with no weights. Stack SAGEConv layers for another.")
    if isinstance(graph, Tensor) and not is_sparse(graph):
        return Neighbourhood({EDGE: block}, edge_index=graph)
    return Neighbourhood({EDGE: block})


def sparing_edgeless(each_layers: Sequence[Neighbourhood], network: Network) -> list[Neighbourhoods]:
    """For a whole plain graph. A layer before a batch norm keeps its one product, into which the norm is folded."""
    return [
        {NODE: around._replace(may_end_edgeless=not isinstance(stages[NODE].norm, BatchNorm))}
        for around, stages in zip(each_layers, network.stages, strict=True)
    ]


def of_trimmed(
    whole: Block,
    nodes_by_hop: Sequence[int] | None,
    edges_by_hop: Sequence[int] | None,
    num_layers: int,
    *,
    every_row_counts: bool,
) -> list[Neighbourhood]:
    """For a `NeighborLoader`'s subgraph, of which each layer leaves out one more hop.

    A layer also leaves out the targets that the next one does not read, unless `every_row_counts` in a statistic.
    """
    blocks = trimmed(whole, nodes_by_hop, edges_by_hop, num_layers, not every_row_counts)
    rows_read = [*(block.num_src for block in blocks[1:]), None]
    return [Neighbourhood({EDGE: block}, rows_read=count) for block, count in zip(blocks, rows_read, strict=True)]
