"""Filling in a request from a run's schema, which decides the types, their order and all their columns."""

from dataclasses import replace
from typing import NoReturn

from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.request import EdgeRequest, LabelRequest, NodeRequest, Request
from sagehop.graph.tables.schema import EdgeSchema, NodeSchema, Schema
from sagehop.graph.tables.schema_section import Place
from sagehop.runtime import InputError


def following(request: Request, like: Schema) -> Request:
    """A column of weights or times that the request does not name has the name that it had for the run."""
    if len(request.nodes) == len(request.edges) == len(like.nodes) == len(like.edges) == 1:
        request = request.renamed(like.types.labelled, like.edges[0].type)
    nodes = {each.name: each for each in request.nodes}
    edges = {each.type: each for each in request.edges}
    _require_the_same("node", list(nodes), list(like.nodes), request.place)
    _require_the_same("edge", list(map(str, edges)), [str(each.type) for each in like.edges], request.place)
    followed = replace(
        request,
        nodes=[_nodes(nodes[name], schema) for name, schema in like.nodes.items()],
        edges=[_edges(edges[schema.type], schema) for schema in like.edges],
        labels=_labels(request.labels, like),
        like=like,
    )
    _require_the_same("edge", list(map(str, followed.types.edges)), list(map(str, like.types.edges)), request.place)
    return followed


def _nodes(nodes: NodeRequest, like: NodeSchema) -> NodeRequest:
    if not nodes.tables and (like.columns or like.timed):
        cure = "Give theirs." if nodes.place else "Give theirs with --nodes, or in a --schema."
        _refuse(nodes.place, f"The run's nodes of the type {shown(nodes.name)} had a table. {cure}")
    if nodes.time and not like.timed:
        _refuse(nodes.place, "The run's nodes had no time, so these can have none.")
    time = nodes.time or like.names.get("time")
    return replace(nodes, time=time, features=None, keep=[], categories=[], lists=[], numbers=[], like=like)


def _edges(edges: EdgeRequest, like: EdgeSchema) -> EdgeRequest:
    for role, is_given, was_given in (("weight", edges.weight, like.weighted), ("time", edges.time, like.timed)):
        if is_given and not was_given:
            _refuse(edges.place, f"The run's edges had no {role}, so these can have none.")
        if was_given and edges.is_link:
            _refuse(edges.place, f"The run's edges had a {role}, which a link cannot have.")
        if was_given and not (is_given or like.names[role]):
            _refuse(edges.place, f"The run's edges had a {role}, in a column with no name. Give it with --{role}.")
    if edges.directed and not like.directed:
        _refuse(edges.place, "The run's edges were not directed, so these cannot be.")
    weight = edges.weight or like.names.get("weight")
    time = edges.time or like.names.get("time")
    return replace(edges, weight=weight, time=time, directed=like.directed, like=like)


def _labels(labels: LabelRequest | None, like: Schema) -> LabelRequest | None:
    if labels is None:
        return None
    if like.label is None:
        _refuse(labels.place, "The run's graph had no labels, so this one can have none. Leave them out.")
    if labels.nodes != like.types.labelled:
        _refuse(labels.place, f"The run's labels were on {shown(like.types.labelled)}, not {shown(labels.nodes)}.")
    if labels.time and not like.timed:
        _refuse(labels.place, "The run's graph had no time, so these labels can have none.")
    are_where_they_were = bool(labels.columns) and bool(labels.tables) == ("id" in like.label_names)
    time = labels.time or (like.label_names.get("time") if are_where_they_were else None)
    unlabelled = labels.unlabelled or like.unlabelled
    return replace(labels, time=time, task=None, positive=None, unlabelled=unlabelled, like=like.label)


def _require_the_same(kind: str, ours: list[str], theirs: list[str], place: Place | None) -> None:
    lacking = [name for name in theirs if name not in ours]
    extra = [name for name in ours if name not in theirs]
    if lacking:
        cure = "Add them." if place else "Describe such a graph with --schema."
        _refuse(place, f"The run's graph had {kind} types that this one lacks: {listed(lacking)}. {cure}")
    if extra:
        _refuse(place, f"The run's graph did not have the {kind} types {listed(extra)}. Leave them out.")


def _refuse(place: Place | None, fault: str) -> NoReturn:
    raise InputError(f"{place}: {fault}" if place else fault)
