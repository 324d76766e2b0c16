"""A request from a schema file."""

from sagehop.graph.tables.request import EdgeRequest, LabelRequest, NodeRequest, Options, Request
from sagehop.graph.tables.schema import Schema
from sagehop.graph.tables.schema_file import EdgeTable, LabelTable, NodeTable, SchemaFile


def request_from_file(file: SchemaFile, options: Options, like: Schema | None) -> Request:
    """The links come first among its edges."""
    labels = _labels(file, like)
    links = [
        EdgeRequest(type=nodes.edge_type(link), options=options, dst=link.column, place=link.place)
        for nodes in file.nodes.values()
        for link in nodes.links
    ]
    tables = [_edges(edges, options, has_labels=labels is not None) for edges in file.edges.values()]
    referred_to = {edges.type.dst for edges in links + tables} | {edges.type.src for edges in tables}
    if labels and labels.tables:
        referred_to.add(labels.nodes)
    nodes = [_nodes(nodes, options, is_referred_to=name in referred_to) for name, nodes in file.nodes.items()]
    return Request(nodes=nodes, edges=links + tables, labels=labels, options=options, place=file.place)


def _nodes(nodes: NodeTable, options: Options, is_referred_to: bool) -> NodeRequest:
    return NodeRequest(
        name=nodes.name,
        noun=nodes.name,
        options=options,
        tables=list(nodes.tables),
        id=nodes.id,
        time=nodes.time,
        links=[link.column for link in nodes.links],
        features=None if nodes.features is None else list(nodes.features),
        exclude=list(nodes.exclude),
        keep=list(nodes.keep),
        feature_file=nodes.feature_file,
        categories=list(nodes.categories),
        lists=list(nodes.lists),
        numbers=list(nodes.numbers),
        needs_ids=is_referred_to or nodes.feature_file is not None,
        place=nodes.place,
    )


def _edges(edges: EdgeTable, options: Options, has_labels: bool) -> EdgeRequest:
    return EdgeRequest(
        type=edges.edge_type,
        options=options,
        tables=list(edges.tables),
        src=edges.src.column,
        dst=edges.dst.column,
        weight=edges.weight,
        time=edges.time,
        split=edges.split,
        guesses_split=not has_labels,
        directed=edges.directed,
        place=edges.place,
    )


def _labels(file: SchemaFile, like: Schema | None) -> LabelRequest | None:
    labels: LabelTable | None = file.labels
    if labels is None:
        if like is None or like.label is None:
            return None
        is_named_alike = like.types.labelled in file.nodes
        return LabelRequest(nodes=like.types.labelled if is_named_alike else next(iter(file.nodes)))
    return LabelRequest(
        nodes=labels.nodes,
        columns=list(labels.columns),
        tables=list(labels.tables),
        id=labels.id,
        time=labels.time,
        split=labels.split,
        task=labels.task,
        positive=labels.positive,
        unlabelled=list(labels.unlabelled),
        place=labels.place,
    )
