"""What an import did with each row and column, as plain data. `graph/audit.py` turns it into text."""

from collections.abc import Iterable, Sequence

import numpy as np

from sagehop.graph.edge_sorter import EdgeCounts
from sagehop.graph.label_forms import LABEL_SETS, form_of, is_labelled
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.edges import EdgeTable
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.keyed_lists import KeyedLists
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.schema import Label
from sagehop.graph.tables.targets import Targets
from sagehop.runtime.disk.manifest import Json


def of_nodes(nodes: Nodes, id_column: int) -> Json:
    return _of_tables([nodes.table]) | {"id": nodes.table.title(id_column), "added": nodes.count - nodes.listed}


def of_edges(tables: Sequence[EdgeTable], counts: EdgeCounts, directed: bool) -> Json:
    # An undirected edge is stored twice, but a self-loop once.
    kept = counts.stored if directed else (counts.stored + counts.self_loops) // 2
    unused = [title for edges in tables for title in edges.unused_columns()]
    return _of_tables([edges.table for edges in tables]) | {
        "src": _joined(edges.table.title(edges.ends.source.column) for edges in tables),
        "dst": _joined(edges.table.title(edges.ends.target.column) for edges in tables),
        "unused": list(dict.fromkeys(unused)),
        "header": all(any(edges.table.names) for edges in tables),
        "directed": directed,
        "dangling": sum(edges.counts.dangling for edges in tables),
        "kept": kept,
        "repeated": sum(edges.counts.added + edges.counts.mirrored for edges in tables) - kept,
        "self_loops": counts.self_loops,
        "isolated_nodes": int(np.count_nonzero(~counts.linked)),
    }


def of_label(label: Label, columns: Sequence[Column], targets: Targets) -> Json:
    y = targets.y[is_labelled(targets.y)]
    audit: Json = {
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


def of_keyed_lists(keyed: KeyedLists) -> Json:
    return {"source": keyed.label, "keys": len(keyed.keys), "dangling": keyed.dangling}


def of_feature(encoder: Encoder) -> Json:
    return {
        "column": encoder.feature.column,
        "kind": encoder.feature.kind,
        "width": encoder.width,
        "missing": encoder.missing,
        "unseen": encoder.unseen,
        "gives_label_away": False,
    }


def _of_tables(tables: Sequence[Table]) -> Json:
    parts = [part for table in tables for part in table.parts]
    return {
        "source": _joined(table.label for table in tables),
        "parts": len(parts),
        "lines": sum(part.counts.lines for part in parts),
        "rows": sum(part.counts.rows for part in parts),
        "skipped": sum(part.counts.skipped for part in parts),
    }


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))
