"""What an import did with each row and column, as plain data. `graph/audit.py` turns it into text."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from sagehop.graph.label_forms import LABEL_SETS, form_of, is_labelled
from sagehop.graph.tables import time_split
from sagehop.graph.tables.building.edge_type import EdgeTypeImport
from sagehop.graph.tables.building.label_rows import LabelRows
from sagehop.graph.tables.building.node_features import NodeFeatures
from sagehop.graph.tables.building.node_type import NodeType
from sagehop.graph.tables.cells import INTEGER, has, is_few
from sagehop.graph.tables.edges.edge_table import EdgeTable
from sagehop.graph.tables.edges.links import Link
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import Request
from sagehop.graph.tables.times import time_as_text
from sagehop.runtime.disk.manifest import Json

STRAY_IDS = 2  # that one stray row brings


def of_graph(
    request: Request,
    features: Sequence[NodeFeatures],
    edges: Sequence[EdgeTypeImport],
    labels: LabelRows | None,
    dated: bool,
    until: float | None,
) -> Json:
    """With one type of each, their parts are at the top. `until` is the end of the training period, if it has one."""
    of_node_types = {each.node_type.name: _of_node_type(each) for each in features}
    of_edge_types = {str(each.request.type): _of_edge_type(each) for each in edges}
    audit: Json = {"label": _of_label(labels), "split": _of_split(labels)} if labels else {"split": {}}
    if until is not None:
        audit["split"]["training_period"] = time_as_text(until, dated)
    if not request.has_one_type_of_each:
        if labels:
            audit["label"]["nodes"] = request.labelled
        return {"node_types": of_node_types, "edge_types": of_edge_types, **audit}
    (of_nodes,) = of_node_types.values()
    (of_edges,) = of_edge_types.values()
    isolated = of_nodes.pop("isolated_nodes")
    return {**of_nodes, "edges": of_edges | {"isolated_nodes": isolated}, **audit}


def _of_node_type(features: NodeFeatures) -> Json:
    node_type = features.node_type
    remarks = features.remarks
    audit: Json = {
        "nodes": _of_nodes(node_type),
        "features": [_of_feature(encoder) | remarks.get(encoder.name, {}) for encoder in features.encoders],
        "left_out": features.left_out,
        "isolated_nodes": int(np.count_nonzero(~node_type.has_an_edge)),
    }
    if features.dates:
        dates = [{"column": each.column.name, "missing": each.missing} for each in features.dates]
        audit["dates"] = [each | remarks.get(str(each["column"]), {}) for each in dates]
    keyed = node_type.file.keyed
    if keyed:
        audit["feature_file"] = {"source": keyed.label, "keys": len(keyed.keys), "dangling": keyed.dangling}
    return audit


def _of_nodes(node_type: NodeType) -> Json:
    nodes = node_type.nodes
    added = nodes.count - nodes.listed
    if node_type.columns is None:
        return {"source": None, "rows": nodes.listed, "added": added} | _odd_ids(nodes.index.ids)
    table = node_type.columns.table
    roles = node_type.columns.roles
    audit = _of_tables([table]) | {"id": None if roles.id is None else table.title(roles.id), "added": added}
    return audit if roles.time is None else audit | {"time": table.title(roles.time)}


def _odd_ids(ids: pa.Array) -> Json:
    """A few words among integers may come from a stray row, and no table is there to refuse them."""
    is_odd = ~has(ids, INTEGER)
    count = int(np.count_nonzero(is_odd))
    if not (0 < 2 * count < len(ids) and (count <= STRAY_IDS or is_few(count, len(ids)))):
        return {}
    return {"odd_ids": {"count": count, "first": shown(ids[int(is_odd.argmax())])}}


def _of_edge_type(edges: EdgeTypeImport) -> Json:
    counts = edges.counts
    request = edges.request
    dangling = sum(source.dangling.count for source in edges.sources)
    link = edges.sources[0]
    if isinstance(link, Link):
        return {"link": link.names["dst"], "kept": counts.stored, "empty": link.empty, "dangling": dangling}
    tables = [source for source in edges.sources if isinstance(source, EdgeTable)]
    # A symmetric relation has each edge twice, but a self-loop once.
    kept = (counts.stored + counts.self_loops) // 2 if request.is_symmetric else counts.stored
    audit = _of_tables([each.table for each in tables]) | {
        **{role: _joined(each.titles[role] for each in tables) for role in tables[0].titles},
        "unused": list(dict.fromkeys(title for each in tables for title in each.unused_columns())),
        "header": all(any(each.table.names) for each in tables),
        "directed": request.directed,
        "dangling": dangling,
        "kept": kept,
        "repeated": sum(each.added for each in tables) - kept,
    }
    if edges.split:
        audit["split"] = {
            "columns": edges.split.columns.titles,
            "guess": edges.split.columns.reason,
            **edges.split.sizes,
        }
    if request.type.src == request.type.dst:
        audit["self_loops"] = counts.self_loops
    if request.weight and request.is_symmetric and not request.time:
        audit["listed_both_ways"] = counts.listed_both_ways
    return audit


def _of_split(labels: LabelRows) -> Json:
    split = labels.split
    audit: Json = {"method": split.method, **{name: len(members) for name, members in split.members().items()}}
    if labels.times is not None:
        audit["late_training_rows"] = time_split.count_late_training_rows(split, labels.times)
    return audit


def _of_label(labels: LabelRows) -> Json:
    label = labels.label
    targets = labels.targets
    columns = labels.columns.label_columns if labels.columns else []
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
    if "time" in labels.names:
        audit |= {"time": labels.names["time"], "rows": labels.count}
    table = labels.table
    if table:
        own = {"id": table.id_name, "dangling": table.dangling.count, "unused": table.unused_columns()}
        audit["table"] = _of_tables([table.columns.table]) | own
    return audit


def _of_feature(encoder: Encoder) -> Json:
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
