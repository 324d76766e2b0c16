"""What an import did with each row and column, as plain data. `graph/audit.py` turns it into text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sagehop.graph.edge_sorter import EdgeCounts
from sagehop.graph.label_forms import LABEL_SETS, form_of, is_labelled
from sagehop.graph.tables.edges import EdgeTable
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.nodes import Column, Nodes
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.schema import Label
from sagehop.graph.tables.targets import Targets


def of_nodes(nodes: Nodes, id_column: int) -> dict[str, Any]:
    return _of_tables([nodes.table]) | {"id": nodes.table.title(id_column), "added": nodes.count - nodes.listed}


def of_edges(tables: Sequence[EdgeTable], counts: EdgeCounts, directed: bool) -> dict[str, Any]:
    kept = counts.stored if directed else (counts.stored + counts.self_loops) // 2
    unused = [own.table.title(at) for own in tables for at in range(len(own.table.names)) if at not in own.ends]
    return _of_tables([own.table for own in tables]) | {
        "src": _joined(own.table.title(own.ends.source) for own in tables),
        "dst": _joined(own.table.title(own.ends.target) for own in tables),
        "unused": list(dict.fromkeys(unused)),
        "header": all(any(own.table.names) for own in tables),
        "directed": directed,
        "dangling": sum(own.counts.dangling for own in tables),
        "kept": kept,
        "repeated": sum(own.counts.added + own.counts.mirrored for own in tables) - kept,
        "self_loops": counts.self_loops,
        "isolated_nodes": int(np.count_nonzero(~counts.linked)),
    }


def of_label(label: Label, columns: Sequence[Column], targets: Targets) -> dict[str, Any]:
    y = targets.y[is_labelled(targets.y)]
    audit: dict[str, Any] = {
        "columns": [column.name for column in columns],
        "task": label.task,
        "unlabelled": len(targets.y) - len(y),
        "unseen": targets.unseen,
    }
    if label.task != "regression":
        counts = y.sum(0) if form_of(y) is LABEL_SETS else np.bincount(y, minlength=len(label.classes))
        audit["classes"] = [list(pair) for pair in zip(label.classes, counts.tolist(), strict=True)]
    elif len(y):
        unit = float(np.abs(y).max()) or 1.0  # squares of the amounts themselves may overflow
        audit["mean"] = float((y / unit).mean()) * unit
        audit["deviation"] = float((y / unit).std()) * unit
    if label.task == "binary":
        audit["positive"] = label.classes[1]
    return audit


def of_feature(encoder: Encoder) -> dict[str, Any]:
    return {
        "column": encoder.feature.column,
        "kind": encoder.feature.kind,
        "width": encoder.width,
        "missing": encoder.missing,
        "unseen": encoder.unseen,
        "gives_label_away": False,
    }


def _of_tables(tables: Sequence[Table]) -> dict[str, Any]:
    counts = {name: sum(table.counts()[name] for table in tables) for name in ("lines", "rows", "skipped")}
    parts = sum(len(table.parts) for table in tables)
    return {"source": _joined(table.label for table in tables), "parts": parts, **counts}


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))
