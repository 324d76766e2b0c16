"""Exact inference as a loop over layers, each computed only for the nodes that the result depends on."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.model.inference.passes import LayerPass, passes_over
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


class LastLayer(NamedTuple):
    """All that is left to do: its pass for each type, and their input."""

    passes: dict[str, LayerPass]
    tables: dict[str, list[Table]]

    def hidden(self, node_type: str) -> Table:
        return self.passes[node_type].own_rows(self.tables[node_type][0])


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
    wanted = _labelled(graph, nodes)
    by_type = infer_by_type(network, graph, wanted, features, with_hidden=with_hidden, ranks=ranks, scratch=scratch)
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
) -> dict[str, Inferred]:
    """As `infer`, for checked nodes of each type that gets an output. A type that is left out gets no rows."""
    last = _up_to_last_layer(network, graph, wanted, features, with_hidden, ranks, scratch, in_parts=False)
    hidden = {name: last.hidden(name) for name in last.passes if with_hidden}
    return {name: Inferred(each.run(last.tables)[0].dense(), hidden.get(name)) for name, each in last.passes.items()}


def infer_in_parts(
    network: Network,
    graph: Graph,
    nodes: ArrayLike | Tensor | None,
    features: FeatureTables,
    *,
    with_hidden: bool = False,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
) -> Iterator[Inferred]:
    """As `infer`, for one run of the nodes after another, so that no rank ever holds the whole result.

    There is at least one part, and every rank must go through them all.
    """
    wanted = _labelled(graph, nodes)
    last = _up_to_last_layer(network, graph, wanted, features, with_hidden, ranks, scratch, in_parts=True)
    hidden = last.hidden(graph.labelled) if with_hidden else None
    start = 0
    for (outputs,) in last.passes[graph.labelled].pieces(last.tables):
        stop = start + len(outputs)
        yield Inferred(outputs, None if hidden is None else hidden.run(start, stop))
        start = stop


def _labelled(graph: Graph, nodes: ArrayLike | Tensor | None) -> dict[str, Tensor] | None:
    return None if nodes is None else {graph.labelled: checks.as_nodes(nodes, len(graph.y), "nodes")}


def _up_to_last_layer(
    network: Network,
    graph: Graph,
    wanted: Mapping[str, Tensor] | None,
    features: FeatureTables,
    with_hidden: bool,
    ranks: Ranks | None,
    scratch: Path | None,
    *,
    in_parts: bool,
) -> LastLayer:
    graph.check()
    if graph.is_timed:
        raise InputError("Under time each seed has its own past, so there is no exact inference. Use predict.")
    tables = network.tables(features)
    needed = needed_nodes(graph, wanted, len(network.stages))
    plans = plan_layers(network, tables, hop_sizes(graph, needed), with_hidden=with_hidden, in_parts=in_parts)
    storage = Storage([plan.table_bytes for plan in plans], graph, tables, ranks or Ranks(), scratch)

    # One table for each type, unless the plan passes on messages.
    layer_input = {}
    for name, table in tables.items():
        edges = sum(size.edges for edge_type, size in plans[0].hop.items() if edge_type.src == name)
        layer_input[name] = [_first_input(network.inputs[name], storage.nearer(table, edges), storage)]
    layers = passes_over(graph, needed, plans, storage)
    for passes in itertools.islice(layers, len(plans) - 1):
        layer_input = {name: each.run(layer_input) for name, each in passes.items()}
    return LastLayer(next(layers), layer_input)


def _first_input(how: Input, features: FeatureTable, storage: Storage) -> Table:
    if features.is_sparse or features.is_half:  # it must stay so
        return how.transformed(features)
    if how.transforms:

        def transformed(rows: Table) -> Tensor:
            return how.transformed(DenseTable(rows.dense())).dense()

        return storage.rowwise(transformed, features, on_disk=False)
    return features if features.in_host else DenseTable(features.dense().contiguous())
