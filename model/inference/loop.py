"""Exact inference as a loop over layers, each computed only for the nodes that the result depends on."""

from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.model.inference.passes import passes_over
from sagehop.model.inference.planning import plan_layers
from sagehop.model.inference.storage import Storage
from sagehop.model.inference.targets import hop_sizes, needed_nodes
from sagehop.model.network import Input, Network
from sagehop.model.tables import DenseTable, FeatureTable, FeatureTables, Table
from sagehop.runtime import InputError
from sagehop.runtime.distributed.ranks import Ranks


class Inferred(NamedTuple):
    """A row for each wanted node. `hidden` is the last hidden layer's output, or None without `with_hidden`."""

    outputs: Tensor
    hidden: Table | None


def infer(
    network: Network,
    graph: Graph,
    nodes: ArrayLike | Tensor | None,
    features: FeatureTables,
    *,
    with_hidden: bool = False,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
) -> Inferred:
    """For `nodes`, or with None for all. `ranks` share the work, and each gets all of the result.

    The caller has turned off gradients, and made the network in evaluation mode.
    """
    graph.check()
    if graph.is_timed:
        raise InputError("Under time each seed has its own past, so there is no exact inference. Use predict.")
    tables = network.tables(features)
    wanted = None if nodes is None else checks.as_nodes(nodes, len(graph.y), "nodes")
    needed = needed_nodes(graph, wanted, len(network.stages))
    plans = plan_layers(network, tables, hop_sizes(graph, needed), with_hidden=with_hidden)
    storage = Storage([plan.table_bytes for plan in plans], graph, tables, ranks or Ranks(), scratch)

    # One table for each type, unless the plan passes on messages.
    layer_input = {name: [_first_input(network.inputs[name], table, storage)] for name, table in tables.items()}
    hidden = None
    for passes in passes_over(graph, needed, plans, storage):
        if with_hidden and passes[graph.labelled].stage.is_last:
            hidden = passes[graph.labelled].own_rows(layer_input[graph.labelled][0])
        layer_input = {name: each.run(layer_input) for name, each in passes.items()}
    (outputs,) = layer_input[graph.labelled]
    return Inferred(outputs.dense(), hidden)


def _first_input(how: Input, features: FeatureTable, storage: Storage) -> Table:
    if features.is_sparse:  # it is small, and must stay sparse
        return how.transformed(features)
    if how.transforms:

        def transformed(rows: Table) -> Tensor:
            return how.transformed(DenseTable(rows.dense())).dense()

        return storage.rowwise(transformed, features, on_disk=False)
    return DenseTable(features.dense().contiguous())
