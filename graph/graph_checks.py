"""All that a `Graph` promises, checked."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sagehop.graph import checks, label_forms
from sagehop.graph.store_layout import ARRAYS, UNNAMED, name_in
from sagehop.graph.structure import Structure
from sagehop.runtime import InputError


def check(graph: Structure, *, afresh: bool) -> None:
    graph.types.check()
    for path, tensor in graph.tensors().items():
        _check_type(path, tensor, graph.device)
    for name, nodes in graph.nodes.items():
        with _blaming(graph, f"the node type {name}"):
            nodes.check(afresh=afresh)
    for edge_type, relation in graph.edges.items():
        with _blaming(graph, f"the edge type {edge_type}"):
            relation.check(graph.nodes[edge_type.src], graph.nodes[edge_type.dst])
    _check_label_rows(graph)
    label_forms.form_of(graph.y).check(graph.y)
    for name, rows in graph.splits.items():
        _check_split(graph.y, name, rows)
    _check_no_row_twice(graph.splits)


@contextmanager
def _blaming(graph: Structure, part: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if graph.types == UNNAMED:
            raise
        raise InputError(f"In {part}: {error}") from None


def _check_type(path: str, tensor: Tensor, device: torch.device) -> None:
    allowed = ARRAYS[name_in(path)]
    found = str(tensor.dtype).removeprefix("torch."), tensor.dim()
    if found not in allowed or tensor.device != device:
        wanted = " or ".join(f"{dtype} with {dims} dimension(s)" for dtype, dims in allowed)
        raise InputError(
            f"{path} must be {wanted} on {device}, but is "
            f"{tensor.dtype} of the shape {tuple(tensor.shape)} on {tensor.device}."
        )


def _check_label_rows(graph: Structure) -> None:
    labelled = graph.nodes[graph.labelled]
    if graph.label_rows is None:
        if len(graph.y) != len(labelled):
            raise InputError(f"y (the labels) has {len(graph.y):,} rows, but there are {len(labelled):,} nodes.")
        return
    nodes, times = graph.label_rows
    if times is None or not len(graph.y) == len(nodes) == len(times):
        raise InputError(f"y (the labels) has {len(graph.y):,} rows, and each needs a node and a time.")
    checks.check_ids(nodes, len(labelled), "label_nodes")
    checks.check_times(times, "label_times")
    if labelled.time is not None:
        checks.refuse(times, times < labelled.time[nodes], "label_times", "which is before its node's own time")


def _check_split(y: Tensor, name: str, rows: Tensor) -> None:
    checks.check_ids(rows, len(y), name)
    unlabelled = rows[label_forms.form_of(y).is_unlabelled(y[rows])]
    if len(unlabelled):
        raise InputError(
            f"The {name} split has {len(unlabelled):,} unlabelled node(s), the first being {int(unlabelled[0])}."
        )


def _check_no_row_twice(splits: dict[str, Tensor]) -> None:
    times_listed = torch.bincount(torch.cat(list(splits.values())))
    repeated = (times_listed > 1).nonzero()
    if len(repeated) == 0:
        return
    node = int(repeated[0])
    holders = [name for name, nodes in splits.items() if (nodes == node).any()]
    if len(holders) == 1:
        raise InputError(f"The {holders[0]} split repeats node {node}. A mask must be boolean.")
    raise InputError(f"The {' and '.join(holders)} splits overlap: each holds node {node}.")
