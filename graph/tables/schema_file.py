"""A schema file: which tables hold a graph's nodes, edges and labels. Reading it opens none of them.

Each part has a `place`, for messages: `nodes.place.at("exclude").refuse("There is no such column.")`.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sagehop.graph.tables.names import folded_name, shown
from sagehop.graph.tables.schema import TASKS
from sagehop.graph.tables.schema_section import Place, Scalar, Section
from sagehop.graph.tables.times import DATE_ORDERS
from sagehop.graph.types import MAX_EDGE_TYPES, MAX_NODE_TYPES, EdgeType
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.errors import did_you_mean

DECIMAL_MARKS = ("point", "comma")

TOP_KEYS = ("nodes", "edges", "labels", "date_order", "decimal")
FEATURE_FILE_KEYS = ("feature_file", "keep", "lists", "numbers")  # all that a node type with no table may have
NODE_KEYS = ("table", "id", "time", "links", "features", "exclude", "categories", *FEATURE_FILE_KEYS)
EDGE_KEYS = ("table", "src", "dst", "directed", "weight", "time", "split")
END_KEYS = ("column", "nodes")
LABEL_KEYS = ("nodes", "column", "split", "table", "id", "time", "task", "positive", "unlabelled")


@dataclass(frozen=True)
class IdColumn:
    """A column that holds ids of the node type `nodes`: a link, or an end of the edges."""

    place: Place
    column: str
    nodes: str


@dataclass(frozen=True, kw_only=True)
class NodeTable:
    """`[nodes.NAME]`. With no `tables`, the nodes are the ids that edges and links name."""

    place: Place
    name: str
    tables: tuple[Path, ...] = ()
    id: str | None = None
    time: str | None = None
    links: tuple[IdColumn, ...] = ()
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    feature_file: Path | None = None

    def edge_type(self, link: IdColumn) -> EdgeType:
        """From a row to the node that it names. It has the column's name, and always gets its reverse."""
        return EdgeType(self.name, link.column, link.nodes)


@dataclass(frozen=True, kw_only=True)
class EdgeTable:
    """`[edges.NAME]`."""

    place: Place
    name: str
    tables: tuple[Path, ...]
    src: IdColumn
    dst: IdColumn
    directed: bool = False
    weight: str | None = None
    time: str | None = None
    split: str | None = None

    @property
    def edge_type(self) -> EdgeType:
        return EdgeType(self.src.nodes, self.name, self.dst.nodes)


@dataclass(frozen=True, kw_only=True)
class LabelTable:
    """`[labels]`. With no `tables`, the columns are those of the node type's own table."""

    place: Place
    nodes: str
    columns: tuple[str, ...]
    tables: tuple[Path, ...] = ()
    id: str | None = None
    time: str | None = None
    split: str | None = None
    task: str | None = None
    positive: Scalar | None = None
    unlabelled: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SchemaFile:
    """The whole file. `nodes` and `edges` are by name, in the file's order."""

    place: Place
    nodes: dict[str, NodeTable]
    edges: dict[str, EdgeTable]
    labels: LabelTable | None = None
    date_order: str | None = None
    decimal: str | None = None

    def edge_types(self) -> Iterator[tuple[EdgeType, Place]]:
        """Those of the links and then of the edge tables, each followed by its reverse if it gets one."""
        for nodes in self.nodes.values():
            for link in nodes.links:
                yield nodes.edge_type(link), link.place
                yield nodes.edge_type(link).reversed(), link.place
        for edges in self.edges.values():
            yield edges.edge_type, edges.place
            if not edges.directed and edges.src.nodes != edges.dst.nodes:  # else one type holds both directions
                yield edges.edge_type.reversed(), edges.place


def read_schema_file(path: PathLike) -> SchemaFile:
    file = as_path(path)
    top = Section(_parsed(file), Place(file), TOP_KEYS)
    nodes = top.section("nodes")
    edges = top.section("edges")
    node_types = nodes.keys()
    if not 1 <= len(node_types) <= MAX_NODE_TYPES:
        top.place.refuse(f"A graph has from 1 to {MAX_NODE_TYPES} sections [nodes.NAME], not {len(node_types)}.")
    edge_names = edges.keys()
    schema = SchemaFile(
        place=top.place,
        nodes={name: _nodes(_named(nodes, name, NODE_KEYS), name, node_types) for name in node_types},
        edges={name: _edges(_named(edges, name, EDGE_KEYS), name, node_types) for name in edge_names},
        labels=_labels(top.section("labels", LABEL_KEYS), node_types) if top.has("labels") else None,
        date_order=top.choice("date_order", DATE_ORDERS),
        decimal=top.choice("decimal", DECIMAL_MARKS),
    )
    _check_edge_types(schema)
    _check_types_with_no_table(schema)
    return schema


def _parsed(file: Path) -> dict[str, object]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the schema {file}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}.") from error


def _named(parent: Section, name: str, known: tuple[str, ...]) -> Section:
    section = parent.section(name, known)
    if not name.strip() or not name.isprintable():
        section.place.refuse("A type's name must be text that can be printed.")
    return section


def _nodes(section: Section, name: str, node_types: list[str]) -> NodeTable:
    if not section.has("table"):
        allowed = FEATURE_FILE_KEYS if section.has("feature_file") else ()
        for key in NODE_KEYS:
            if section.has(key) and key not in allowed:
                section.place.at(key).refuse('This names columns, but the node type has no table. Add table = "FILE".')
    links = section.inline("links")
    linking = links.keys()
    return NodeTable(
        place=section.place,
        name=name,
        tables=section.paths("table"),
        id=section.text("id"),
        time=section.text("time"),
        links=tuple(IdColumn(links.place.at(key), key, _node_type(links, key, node_types)) for key in linking),
        features=section.texts("features") if section.has("features") else None,
        exclude=section.texts("exclude"),
        keep=section.texts("keep"),
        categories=section.texts("categories"),
        lists=section.texts("lists"),
        numbers=section.texts("numbers"),
        feature_file=section.path("feature_file"),
    )


def _edges(section: Section, name: str, node_types: list[str]) -> EdgeTable:
    section.require("table", "the file of the edges")
    src = _end(section, "src", node_types)
    dst = _end(section, "dst", node_types)
    if folded_name(src.column) == folded_name(dst.column):
        dst.place.refuse(f"The column {shown(dst.column)} is src too. Name one for each end.")
    return EdgeTable(
        place=section.place,
        name=name,
        tables=section.paths("table"),
        src=src,
        dst=dst,
        directed=section.switch("directed"),
        weight=section.text("weight"),
        time=section.text("time"),
        split=section.text("split"),
    )


def _end(section: Section, key: str, node_types: list[str]) -> IdColumn:
    section.require(key, f'one end of the edges, as {key} = {{ column = "COLUMN", nodes = "TYPE" }}')
    end = section.inline(key, END_KEYS)
    return IdColumn(end.place, end.required_text("column", "the column of ids"), _node_type(end, "nodes", node_types))


def _labels(section: Section, node_types: list[str]) -> LabelTable:
    section.require("column", "the column to predict")
    if not section.texts("column"):
        section.place.at("column").refuse("The list names no column.")
    if section.has("id") and not section.has("table"):
        section.place.at("id").refuse('This is the id in a table of labels. Add table = "FILE", or remove it.')
    return LabelTable(
        place=section.place,
        nodes=_node_type(section, "nodes", node_types),
        columns=section.texts("column"),
        tables=section.paths("table"),
        id=section.text("id"),
        time=section.text("time"),
        split=section.text("split"),
        task=section.choice("task", TASKS),
        positive=section.scalar("positive"),
        unlabelled=tuple(str(value).strip() for value in section.scalars("unlabelled")),
    )


def _node_type(section: Section, key: str, node_types: list[str]) -> str:
    name = section.required_text(key, "a node type")
    if name not in node_types:
        section.place.at(key).refuse(f"There is no node type {shown(name)}. {did_you_mean(name, node_types)}")
    return name


def _check_edge_types(schema: SchemaFile) -> None:
    places: dict[str, Place] = {}
    for edge_type, place in schema.edge_types():
        name = str(edge_type)
        if name in places:
            place.refuse(
                f"This gives the edge type {shown(name)}, and so does {places[name].in_file}. "
                "Rename one. An edge type's reverse is named rev_NAME."
            )
        places[name] = place
    if not places:
        schema.place.refuse("The graph has no edges. Add links to a node type, or a section [edges.NAME].")
    if len(places) > MAX_EDGE_TYPES:
        schema.place.refuse(f"A graph has at most {MAX_EDGE_TYPES} edge types, reverses included, not {len(places)}.")


def _check_types_with_no_table(schema: SchemaFile) -> None:
    joined = {end for edge_type, _ in schema.edge_types() for end in (edge_type.src, edge_type.dst)}
    for nodes in schema.nodes.values():
        if not nodes.tables and nodes.name not in joined:
            nodes.place.refuse("This type would have no nodes: it has no table, and no edge or link names it.")
    labels = schema.labels
    if labels and not labels.tables and not schema.nodes[labels.nodes].tables:
        labels.place.refuse(f'The node type {shown(labels.nodes)} has no table to hold labels. Add table = "FILE".')
