"""A timed graph's labelled nodes as they stand at one time, which is what `predict` scores."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch

from sagehop.graph import Graph, label_forms
from sagehop.graph.structure import Seeds
from sagehop.graph.tables.times import read_time, time_as_text
from sagehop.runtime import InputError


class AsOf(NamedTuple):
    """`graph` has one row of `y` for each node, and `nodes` are those to score, or None for all."""

    graph: Graph
    nodes: np.ndarray | None


def as_of(graph: Graph, at: object, nodes: np.ndarray | None) -> AsOf:
    """With no `at`, that is after the last event; but a node that is labelled as of its own time is scored as of that.

    Nodes that are later than `at` are left out, or if `nodes` names them, refused.
    """
    if not graph.is_timed:
        if at is not None:
            raise InputError("--at needs a graph with times, and this one has none. Leave it out.")
        return AsOf(graph, nodes)
    own_times = graph.nodes[graph.labelled].time
    if at is None and graph.label_rows is None:
        return AsOf(graph, nodes)

    time = graph.end if at is None else read_time(at, graph.dated)
    every = torch.arange(len(graph.nodes[graph.labelled]), device=graph.device)
    times = torch.full_like(every, time, dtype=torch.float64)
    if own_times is not None:
        nodes = _existing(graph, (own_times <= time).numpy(force=True), nodes, time)
        times = torch.maximum(times, own_times)  # for those that are not scored
    return AsOf(dataclasses.replace(_with_labels_at(graph, time), label_rows=Seeds(every, times)), nodes)


def _existing(graph: Graph, exists: np.ndarray, nodes: np.ndarray | None, time: float) -> np.ndarray:
    when = time_as_text(time, graph.dated)
    if nodes is None and not exists.any():
        raise InputError(f"Every node of the type {graph.labelled} is later than {when}. Pass a later --at.")
    if nodes is None:
        return np.flatnonzero(exists)
    later = nodes[~exists[nodes]]
    if len(later):
        first = later[0] if graph.ids is None else graph.ids[later[0]]
        raise InputError(f"{len(later):,} of the wanted nodes are later than {when}, the first being {first}.")
    return nodes


def _with_labels_at(graph: Graph, time: float) -> Graph:
    """Where labels have times, a node keeps the label and the split that it has for this very time, if any."""
    if graph.label_rows is None:
        return graph
    nodes, times = graph.label_rows
    count = len(graph.nodes[graph.labelled])
    rows = torch.arange(len(nodes), device=graph.device)[times == time]
    row_of_node = torch.full((count,), -1, device=graph.device).scatter_reduce_(0, nodes[rows], rows, "amax")
    has_row = row_of_node >= 0
    y = graph.y.new_full((count, *graph.y.shape[1:]), label_forms.form_of(graph.y).unlabelled)
    y[has_row] = graph.y[row_of_node[has_row]]
    train, valid, test = (torch.isin(row_of_node, split).nonzero()[:, 0] for split in graph.splits.values())
    return dataclasses.replace(graph, y=y, train=train, valid=valid, test=test)
