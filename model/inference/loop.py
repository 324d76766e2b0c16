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
from sagehop.model.network import Network
from sagehop.model.tables import DenseTable, FeatureTable, Table
from sagehop.runtime.distributed.ranks import Ranks


class Inferred(NamedTuple):
    """A row for each wanted node. `hidden` is the last hidden layer's output, or None without `with_hidden`."""

    outputs: Tensor
    hidden: Table | None


def infer(
    network: Network,
    graph: Graph,
    nodes: ArrayLike | Tensor | None,
    features: FeatureTable,
    *,
    with_hidden: bool = False,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
) -> Inferred:
    """For `nodes`, or with None for all. `ranks` share the work, and each gets all of the result.

    The caller has turned off gradients, and made the network in evaluation mode.
    """
    graph.check()
    network.stages[0].layer.check(features)
    wanted = None if nodes is None else checks.as_nodes(nodes, graph.num_nodes, "nodes")
    needed = needed_nodes(graph, wanted, len(network.stages))
    plans = plan_layers(network, features, hop_sizes(graph, needed), with_hidden=with_hidden)
    storage = Storage([plan.table_bytes for plan in plans], graph, features, ranks or Ranks(), scratch)

    layer_input = [_first_input(network, features, storage)]  # one table, unless the plan passes on messages
    hidden = None
    for layer in passes_over(graph, needed, plans, storage):
        if with_hidden and layer.plan.stage.is_last:
            hidden = layer.own_rows(layer_input[0])
        messages = layer.messages(layer_input)
        layer_input = layer.update(messages)
        del messages  # before the next layer's are made
    (outputs,) = layer_input
    return Inferred(outputs.dense(), hidden)


def _first_input(network: Network, features: FeatureTable, storage: Storage) -> Table:
    if features.is_sparse:  # it is small, and must stay sparse
        return network.transformed(features)
    if network.transforms_features:

        def transformed(rows: Table) -> Tensor:
            return network.transformed(DenseTable(rows.dense())).dense()

        return storage.rowwise(transformed, features, on_disk=False)
    return DenseTable(features.dense().contiguous())
