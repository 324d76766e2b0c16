"""The graphs that the tasks run on."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import assert_never

import torch

from sagehop.bench.tasks import Subject
from sagehop.graph import Graph, NodeSet, Relation, SparseRows, generate, generate_events, generate_mag, load_dataset
from sagehop.graph.generating import MIN_SCALE
from sagehop.graph.generator import NODES
from sagehop.runtime import InputError
from sagehop.runtime.memory import pool

log = logging.getLogger(__name__)

GROWTH = 10  # of a history, and of the learned rows
# With twice the usual events, even the least active nodes fill the fanouts, so both histories give a step the same
# work. With a twentieth of the usual nodes, the long history has as many events as the usual graph.
SHORT_HISTORY = 2
HISTORY_SCALE = 1 / (SHORT_HISTORY * GROWTH)
MILLION_SCALE = 1_000_000 / NODES  # at which the products-shaped graph has so many nodes


class Stores:
    """The store of each subject: the one `given`, or else one that is written in `scratch` when it is first needed."""

    def __init__(self, given: Mapping[Subject, Path], scale: float, data_root: Path | None, scratch: Path) -> None:
        for subject, store in given.items():
            _check_for_peers(subject, store)
        self._paths = {subject: store.absolute() for subject, store in given.items()}
        self._scale = scale
        self._data_root = data_root
        self._scratch = scratch

    def path(self, subject: Subject) -> Path:
        if subject not in self._paths:
            log.info(f"Preparing the graph '{subject}'.")
            self._paths[subject] = self._scratch / subject
            self._make(subject).save(self._paths[subject])
            pool.release()  # the workers need the memory
        return self._paths[subject]

    def _make(self, subject: Subject) -> Graph:
        match subject:
            case "cora":
                return load_dataset("cora", self._data_root)
            case "products":
                return generate(self._scale)
            case "million":
                return generate(max(MIN_SCALE, self._scale * MILLION_SCALE))
            case "mag":
                return generate_mag(self._scale)
            case "spread-mag":
                return spread_out(Graph.open(self.path("mag")), GROWTH)
            case "events":
                return generate_events(self._scale)
            case "short-history":
                return self._with_history(SHORT_HISTORY)
            case "long-history":
                return self._with_history(SHORT_HISTORY * GROWTH)
            case _:
                assert_never(subject)

    def _with_history(self, history: int) -> Graph:
        return generate_events(max(MIN_SCALE, self._scale * HISTORY_SCALE), history=history)


def spread_out(graph: Graph, factor: int) -> Graph:
    """The same edges, with `factor` times the nodes of each type that has neither features nor labels.

    The new nodes have no edges and lie between the old, so a step touches as many learned rows, further apart.
    """
    random = torch.Generator().manual_seed(0)
    nodes = dict(graph.nodes)
    new_ids = {}
    for name, old in graph.nodes.items():
        new_ids[name] = torch.arange(len(old))
        if old.num_features == 0 and name != graph.labelled:
            new_ids[name] = new_ids[name] * factor + torch.randint(factor, (len(old),), generator=random)
            nodes[name] = NodeSet(torch.empty(len(old) * factor, 0))

    edges = {}
    for edge_type, relation in graph.edges.items():
        sizes = torch.zeros(1 + len(nodes[edge_type.dst]), dtype=torch.int64)
        sizes[1 + new_ids[edge_type.dst]] = relation.indptr.diff()
        indices = new_ids[edge_type.src].int()[relation.indices]
        edges[edge_type] = Relation(sizes.cumsum(0), indices, len(nodes[edge_type.src]))
    return dataclasses.replace(graph, nodes=nodes, edges=edges)


def _check_for_peers(subject: Subject, store: Path) -> None:
    graph = Graph.open(store)
    graph.check()  # the peers read its arrays unchecked
    if any(isinstance(x, SparseRows) for x in graph.x_dict.values()):
        raise InputError(f"{store} has sparse features, which the peers lack. Time it with bench scaling.")
    if any(x.dtype == torch.float16 for x in graph.x_dict.values()):
        raise InputError(f"{store} has features in half precision, which the peers do not read.")
    if graph.is_weighted:
        raise InputError(f"{store} has edge weights, which the peers do not read. Import it without them.")
    if _shape_of(graph) != subject:
        raise InputError(
            f"{store} is not like the graph of `sagehop generate --shape {subject}`. --store takes a plain graph, "
            "--typed-store one with several node types and no time, and --timed-store one with several node types "
            "in which all edges and labels, and no nodes, have whole numbers as times."
        )


def _shape_of(graph: Graph) -> Subject | None:
    """The generated graph whose tasks can run on this one, if there is one."""
    if graph.is_plain:
        return "products"
    if len(graph.nodes) == 1:
        return None
    if not graph.is_timed:
        return "mag"
    if graph.label_rows is None or any(nodes.time is not None or nodes.num_dates for nodes in graph.nodes.values()):
        return None
    times = [graph.label_rows.times, *(relation.time for relation in graph.edges.values())]
    return "events" if all(each is not None and not each.frac().any() for each in times) else None
