"""Exact inference as a loop over layers, each computed only for the nodes that the result depends on."""

from collections.abc import Mapping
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
    for_lead: bool = False,
) -> Inferred:
    """For `nodes`, or with None for all. `ranks` share the work, and each gets all of the result, or `for_lead` only
    the first.

    The caller has turned off gradients, and made the network in evaluation mode.
    """
    wanted = None if nodes is None else {graph.labelled: checks.as_nodes(nodes, len(graph.y), "nodes")}
    by_type = infer_by_type(
        network, graph, wanted, features, with_hidden=with_hidden, ranks=ranks, scratch=scratch, for_lead=for_lead
    )
    return by_type[graph.labelled]


def infer_by_type(
    network: Network,
    graph: Graph,
    wanted: Mapping[str, Tensor] | None,
    features: FeatureTables,
    *,
    with_hidden: bool = False,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
    for_lead: bool = False,
) -> dict[str, Inferred]:
    """As `infer`, for checked nodes of each type that gets an output. A type that is left out gets no rows."""
    graph.check()
    if graph.is_timed:
        raise InputError("Under time each seed has its own past, so there is no exact inference. Use predict.")
    tables = network.tables(features)
    needed = needed_nodes(graph, wanted, len(network.stages))
    plans = plan_layers(network, tables, hop_sizes(graph, needed), with_hidden=with_hidden)
    storage = Storage([plan.table_bytes for plan in plans], graph, tables, ranks or Ranks(), scratch, for_lead=for_lead)

    # One table for each type, unless the plan passes on messages.
    layer_input = {}
    for name, table in tables.items():
        edges = sum(size.edges for edge_type, size in plans[0].hop.items() if edge_type.src == name)
        layer_input[name] = [_first_input(network.inputs[name], storage.nearer(table, edges), storage)]
    hidden = {}
    for passes in passes_over(graph, needed, plans, storage):
        if with_hidden:
            hidden = {name: each.own_rows(layer_input[name][0]) for name, each in passes.items() if each.stage.is_last}
        layer_input = {name: each.run(layer_input) for name, each in passes.items()}
    return {name: Inferred(outputs.dense(), hidden.get(name)) for name, (outputs,) in layer_input.items()}


def _first_input(how: Input, features: FeatureTable, storage: Storage) -> Table:
    if features.is_sparse or features.is_half:  # it must stay so
        return how.transformed(features)
    if how.transforms:

        def transformed(rows: Table) -> Tensor:
            return how.transformed(DenseTable(rows.dense())).dense()

        return storage.rowwise(transformed, features, on_disk=False)
    return features if features.in_host else DenseTable(features.dense().contiguous())
