"""One import, from finding the columns to the audit."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sagehop.graph import store
from sagehop.graph.checks import UNLABELLED
from sagehop.graph.edge_sorter import EdgeCounts, EdgeSorter
from sagehop.graph.tables import features, leaks, roles, split
from sagehop.graph.tables.database import Database
from sagehop.graph.tables.dialect import Expected
from sagehop.graph.tables.edges import read_edges
from sagehop.graph.tables.encoders import ArrayEncoder, ColumnEncoder, DegreeEncoder, Encoder
from sagehop.graph.tables.feature_files import write_features
from sagehop.graph.tables.labels import LabelReader
from sagehop.graph.tables.nodes import Nodes, is_usable
from sagehop.graph.tables.numbers import Style, survey
from sagehop.graph.tables.source import Table, is_text, shown
from sagehop.runtime import InputError


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `import_tables`, checked. `like` is a run's encoding."""

    edges: Any
    nodes: Any
    label: list[str]
    id: str | None
    src: str | None
    dst: str | None
    split: str | None
    features: list[str] | None
    feature_file: Any
    categories: list[str]
    lists: list[str]
    directed: bool
    task: str | None
    positive: Any
    decimal: str | None
    drop_dangling: bool
    seed: int
    memory: int
    like: dict[str, Any] | None


class Importer:
    """Each step leaves its part of the store in the draft, and its part of the audit."""

    def __init__(self, request: Request, database: Database, draft: store.Draft) -> None:
        self._request, self._database, self._draft, self._like = request, database, draft, request.like
        self._audit: dict[str, Any] = {"left_out": {}}

    def run(self) -> None:
        request, like = self._request, self._like
        self._read_nodes()
        label, y, parts = self._read_labels()
        directed = like["directed"] if like else request.directed
        encoders = self._column_encoders(parts == split.TRAIN)
        counts, columns = self._read_edges(directed)
        if not encoders:
            moments = features.Moments().add(np.log2(1.0 + counts.degree[parts == split.TRAIN]))
            degree = like["features"][0] if like else {"column": None, "kind": "degree", **moments.encoding()}
            encoders = [DegreeEncoder(degree, counts.degree)]
        rows = leaks.sample_rows(split.labelled(y), self._hashes, sum(encoder.width for encoder in encoders))
        self._audit["features"] = write_features(self._draft, self._nodes, encoders, rows, y[rows], request.memory)
        self._draft.save(y=y, **{name: np.flatnonzero(parts == part) for part, name in enumerate(split.NAMES)})
        found = {"id": self._nodes.table.names[self._id], **columns}
        encoding = {"directed": directed, "label": label, "features": [encoder.encoding for encoder in encoders]}
        self._draft.encoding, self._draft.audit = (
            like or {**encoding, "names": found, "decimal": self._style.used},
            self._audit,
        )

    def _remembered(self, table: Table, role: str) -> str | None:
        """The column that had this role in the run's own tables, if this table has it too."""
        name = self._like and self._like["names"][role]
        return name if name and roles.matching(table, name) else None

    def _read_nodes(self) -> None:
        request, like = self._request, self._like
        labels = request.label or (like["label"]["columns"] if like else [])
        wanted = [item["column"] for item in like["features"] if item["column"]] if like else request.features
        names = roles.names_in(roles.ID_NAMES, labels, wanted or (), [request.id, like and like["names"]["id"]])  # type: ignore[list-item]
        table = Table(self._database, request.nodes, "the node table", Expected(names))
        if len(labels) == 1 and not roles.matching(table, labels[0]):
            labels = [name.strip() for name in labels[0].split(",")]
        if not request.label and not all(roles.matching(table, name) for name in labels):
            labels = []
        self._labels = [roles.named(table, name, "--label") for name in labels]
        self._split = roles.named(table, request.split, "--split") if request.split else None
        if self._split is None:
            self._split = roles.usual(table, ["split"], "--split", self._labels)
        taken = {*self._labels, *([] if self._split is None else [self._split])}
        self._id = roles.id_column(table, request.id or self._remembered(table, "id"), taken)
        if self._id in taken or len(taken) < len(self._labels) + (self._split is not None):
            raise InputError("The id, the label and the split must be different columns.")
        for at in taken:
            if pa.types.is_nested(kind := table.type_of(at)) and (at == self._split or not is_usable(kind)):
                raise InputError(f"{shown(table.names[at])} is of the type {kind}, so it is no label or split.")
        self._features = self._feature_columns(table, wanted, taken | {self._id})

        read = [*self._features, *taken]
        self._nodes = nodes = Nodes(table, self._id, read, self._draft.folder, request.memory // 32)
        text = [at for at in read if pa.types.is_string(nodes.column(at).kind) and at != self._split]
        self._surveys: dict[int, Counter[str]] = {at: Counter() for at in read}
        self._surveys |= {at: survey(cells for _, cells in nodes.column(at).chunks()) for at in text}
        self._style = Style(request.decimal, table.separators, self._surveys.values(), like["decimal"] if like else {})
        self._hashes = nodes.hashes(request.seed)
        self._audit["nodes"] = _about(table) | {"rows": nodes.count, "id": roles.title(table, self._id)}
        self._audit["nodes"]["skipped"] += nodes.skipped

    def _feature_columns(self, table: Table, wanted: list[str] | None, taken: set[int]) -> list[int]:
        flag = "the run" if self._like else "--features"
        chosen = None if wanted is None else list(dict.fromkeys(roles.named(table, name, flag) for name in wanted))
        for at in taken.intersection(chosen or ()):
            raise InputError(f"{shown(table.names[at])} is the id, the label or the split, and cannot be a feature.")
        columns = []
        for at in sorted(set(range(len(table.names))) - taken):
            if chosen is not None and at not in chosen:
                self._audit["left_out"][roles.title(table, at)] = f"{flag} does not name it"
            elif not table.names[at]:
                self._audit["left_out"][roles.title(table, at)] = "it has no name, as a row number does"
            elif not is_usable(kind := table.type_of(at)):
                self._leave_out(table.names[at], f"it is of the type {kind}")
            else:
                columns.append(at)
        return chosen or columns

    def _leave_out(self, name: str, reason: str) -> None:
        if self._like or self._request.features is not None:
            raise InputError(f"The column {shown(name)} cannot be a feature: {reason}.")
        self._audit["left_out"][name] = reason

    def _read_labels(self) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
        request, nodes, unseen = self._request, self._nodes, 0
        if self._labels:
            reader = LabelReader([nodes.column(at) for at in self._labels], self._surveys, self._style)
            label = self._like["label"] if self._like else reader.choose(request.task, request.positive)
            y, unseen = reader.encode(label)
        else:
            label = self._like["label"]  # type: ignore[index]
            y = _unlabelled(label, nodes.count)
        known = split.labelled(y)
        if self._split is None:
            parts, method = split.drawn(y, self._hashes, request.seed)
        else:
            parts, method = split.from_column(nodes.column(self._split), y, self._hashes, not self._like)
        sizes = {name: int(np.count_nonzero(parts == part)) for part, name in enumerate(split.NAMES)}
        if not self._like and not (sizes["train"] and sizes["valid"]):
            raise InputError(f"Training needs labelled nodes to train and to validate on, but the split has {sizes}.")
        self._audit["split"] = {"method": method, **sizes}
        self._audit["label"] = {
            "columns": [nodes.table.names[at] for at in self._labels],
            "task": label["task"],
            "unlabelled": int(np.count_nonzero(~known)),
            "unseen": unseen,
            **_balance(label, y[known]),
        }
        return label, y, parts

    def _read_edges(self, directed: bool) -> tuple[EdgeCounts, dict[str, str]]:
        request, nodes, like = self._request, self._nodes, self._like
        given = [request.src, request.dst, *(like["names"][end] for end in ("src", "dst") if like)]
        names = roles.names_in(roles.SOURCE_NAMES, roles.TARGET_NAMES, given)
        expected = Expected(names, functools.cache(nodes.has_id), roles.names_in(given[:2]))
        table = Table(self._database, request.edges, "the edge table", expected)
        source, target = request.src or self._remembered(table, "src"), request.dst or self._remembered(table, "dst")
        ends = roles.end_columns(table, source, target)
        sorter = EdgeSorter(
            self._draft.scratch, nodes.count, request.memory // 3, both_ways=not directed, distinct=True
        )
        rows = read_edges(table, ends, nodes, sorter, request.drop_dangling)
        if rows["rows"] == 2 and len(table.names) > 8 and not (source and target):
            raise InputError(f"{table.label} has two rows and many columns. Transpose it, to one edge in each row.")
        counts = sorter.write(self._draft.folder)
        if not counts.linked[-1]:
            nodes.refuse_a_total()
        kept = counts.stored if directed else (counts.stored + counts.self_loops) // 2
        about = _about(table)
        self._audit["edges"] = (
            about
            | rows
            | {
                "skipped": about["skipped"] + rows["skipped"],
                "src": roles.title(table, ends[0]),
                "dst": roles.title(table, ends[1]),
                "unused": [roles.title(table, at) for at in range(len(table.names)) if at not in ends],
                "directed": directed,
                "header": any(table.names),
                "kept": kept,
                "repeated": rows["rows"] - rows["dangling"] - kept,
                "self_loops": counts.self_loops,
                "isolated_nodes": int(np.count_nonzero(~counts.linked)),
            }
        )
        return counts, {"src": table.names[ends[0]], "dst": table.names[ends[1]]}

    def _column_encoders(self, train: np.ndarray) -> list[Encoder]:
        request, table = self._request, self._nodes.table
        forced = {
            at: "category" for at in self._features if table.is_categorical(at) and not is_text(table.type_of(at))
        }
        forced |= {roles.named(table, name, "--categories"): "category" for name in request.categories}
        forced |= {roles.named(table, name, "--lists"): "tokens" for name in request.lists}
        encoders: list[Encoder] = []
        for number, at in enumerate(self._features):
            column, facts = self._nodes.column(at), (self._surveys[at], self._style)
            try:
                encoding = self._like["features"][number] if self._like else None
                encoding = encoding or {"column": column.name, **features.choose(column, *facts, train, forced.get(at))}
                encoders.append(ColumnEncoder(encoding, column, *facts))
            except features.LeftOut as reason:
                self._leave_out(column.name, str(reason))
        if request.feature_file is not None:
            encoders.append(ArrayEncoder(request.feature_file, self._nodes.count))
        if self._like:
            theirs, ours = (
                [e["width"] for e in group if e["kind"] == "file"]
                for group in (self._like["features"], [e.encoding for e in encoders])
            )
            if theirs != ours:
                had = f"a --feature-file of {theirs[0]} columns" if theirs else "no --feature-file"
                raise InputError(f"The run's graph had {had}, and this one must too.")
        return encoders


def _about(table: Table) -> dict[str, Any]:
    titles = sum(part.layout.titles for part in table.parts if part.layout)
    return {"source": table.label, "parts": len(table.parts), "skipped": titles}


def _unlabelled(label: dict[str, Any], count: int) -> np.ndarray:
    if label["task"] == "multi-label":
        return np.full((count, len(label["classes"])), UNLABELLED, np.int8)
    return np.full(count, np.nan if label["task"] == "regression" else UNLABELLED)


def _balance(label: dict[str, Any], y: np.ndarray) -> dict[str, Any]:
    if label["task"] == "regression":
        return {"mean": float(y.mean()), "deviation": float(y.std())} if len(y) else {}
    counts = y.sum(0) if y.ndim == 2 else np.bincount(y, minlength=len(label["classes"]))
    positive = {"positive": label["classes"][1]} if label["task"] == "binary" else {}
    return {"classes": [list(pair) for pair in zip(label["classes"], counts.tolist(), strict=True)], **positive}
