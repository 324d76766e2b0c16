"""Whose the learned rows are. A model's file keeps the user's ids, so that rows follow nodes into a later graph."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.base import Model
from sagehop.runtime import InputError

if TYPE_CHECKING:
    import pyarrow as pa  # training need not load it

log = logging.getLogger(__name__)

PREFIX = "node_ids."  # of their tensors' names, before the number of the learned table

PackedIds = Mapping[str, Tensor]  # each is an Arrow stream, as uint8


def packed(model: Model, graph: Graph) -> PackedIds:
    """A type with no ids has none: its nodes' ids are their numbers."""
    by_number = enumerate(graph.nodes[name].ids for name in model.embeddings)
    return {f"{PREFIX}{number}": _pack(ids) for number, ids in by_number if ids is not None}


def match_rows(model: Model, saved: PackedIds, graph: Graph) -> None:
    """Give the model a row for each of the graph's nodes: the one that it learned for that id, or else zeros."""
    for number, (name, embedding) in enumerate(model.embeddings.items()):
        if name not in graph.nodes:
            continue  # which the model refuses
        key = f"{PREFIX}{number}"
        old_rows = numbers_among(_unpack(saved[key]) if key in saved else None, len(embedding.weight), graph, name)
        if old_rows is not None:
            weight = embedding.weight.new_zeros(len(old_rows), embedding.weight.size(1))
            weight[old_rows >= 0] = embedding.weight[old_rows[old_rows >= 0]]
            embedding.weight = weight
            new = int((old_rows < 0).sum())
            if new:
                log.info(f"{new:,} of the {len(old_rows):,} nodes of the type {name} are new, and get rows of zeros.")


def numbers_among(old_ids: "pa.ChunkedArray | None", count: int, graph: Graph, node_type: str) -> Tensor | None:
    """Each node's number among the `count` that a run had of its type, or -1. None if nothing has moved."""
    nodes = graph.nodes[node_type]
    if (old_ids is None) != (nodes.ids is None):
        raise InputError(
            f"Learned rows are matched by id, but only one of the run and this graph has ids for {node_type}."
        )
    if old_ids is None or nodes.ids is None:
        numbers = torch.arange(len(nodes))
        return None if len(nodes) == count else numbers.masked_fill(numbers >= count, -1)

    import pyarrow as pa
    import pyarrow.compute as pc

    if old_ids.equals(nodes.ids):
        return None
    found = pc.index_in(nodes.ids.cast(pa.large_string()), old_ids.cast(pa.large_string()).combine_chunks())
    return torch.tensor(found.fill_null(-1).to_numpy(), dtype=torch.int64)


def _unpack(packed_ids: Tensor) -> "pa.ChunkedArray":
    import pyarrow as pa

    return pa.ipc.open_stream(packed_ids.numpy().tobytes()).read_all()["id"]


def _pack(ids: "pa.ChunkedArray") -> Tensor:
    import pyarrow as pa

    table = pa.table({"id": ids})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return torch.tensor(np.frombuffer(sink.getvalue(), np.uint8))
