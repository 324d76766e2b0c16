"""`--bipartite`: the two columns of one edge table name two node types, and the node table is that of one of them."""

import os
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from sagehop.graph.tables import roles
from sagehop.graph.tables.edges.edge_table import expected_of_edges
from sagehop.graph.tables.edges.ends import CHOOSE, count_matches, find_ends
from sagehop.graph.tables.edges.split_column import find_split
from sagehop.graph.tables.guesses import BY_PLACE
from sagehop.graph.tables.id_column import find_id
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import as_typed, listed, shown
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.reading.sample import NUMBER
from sagehop.graph.tables.request import NodeRequest, Request
from sagehop.graph.tables.schema import Schema
from sagehop.graph.types import EDGE, EdgeType
from sagehop.runtime import InputError

LEAST_SHARE = 0.01  # of an end's cells, where a flag lets the others dangle
NAMED_BY_COLUMNS = "--bipartite names the node types by the edges' columns"


def was_bipartite(like: Schema) -> bool:
    """Whether the flags can describe a later graph of this run's."""
    return len(like.nodes) == 2 and len(like.edges) == 1 and like.edges[0].type.src != like.edges[0].type.dst


def as_bipartite(plain: Request, nodes_of: str | None, like: Schema | None) -> Request:
    """`plain` has one type of each. `nodes_of` names the end whose nodes the node table lists."""
    (nodes,) = plain.nodes
    (edges,) = plain.edges
    remembering = replace(edges, like=like.edges[0] if like else None)
    if like:
        remembering = replace(remembering, weight=edges.weight or remembering.remembered("weight"))
        remembering = replace(remembering, time=edges.time or remembering.remembered("time"))
    table = Table(edges.tables[:1], "the edge table", expected_of_edges(remembering, None, not nodes.tables))
    if not any(table.names):
        raise InputError(f"{NAMED_BY_COLUMNS}, but {table.label} has no header. Add one, such as user,item.")
    if not (edges.src and edges.dst) and any(map(NUMBER.fullmatch, table.names)):
        raise _no_header(table)
    split = find_split(table, remembering)
    ends = list(find_ends(table, remembering, None, split.columns if split else []).columns)
    src, dst = (table.names[end] for end in ends)
    if not (src + dst).isprintable():
        raise InputError(f"In {table.label}, {listed([src, dst])} cannot name node types, as they cannot be printed.")
    edge_type = like.edges[0].type if like else EdgeType(src, EDGE.name, dst)
    described = _described_in(like) if like else None
    if described is None:
        end, id_name = _described_end(plain, table, ends, nodes_of)
        described = edge_type.src if end == src else edge_type.dst
        nodes = replace(nodes, id=id_name)
    by_name = {name: NodeRequest(name=name, options=plain.options) for name in (edge_type.src, edge_type.dst)}
    by_name[described] = replace(nodes, name=described)
    return replace(
        plain,
        nodes=list(by_name.values()),
        edges=[replace(edges, type=edge_type, src=src, dst=dst)],
        labels=replace(plain.labels, nodes=described) if plain.labels else None,
    )


def _described_in(like: Schema) -> str | None:
    """The type that had the run's labels, node table or feature file, if any did."""
    if like.label:
        return like.types.labelled
    return next((name for name, nodes in like.nodes.items() if nodes.names or nodes.features), None)


def _described_end(plain: Request, table: Table, ends: list[int], nodes_of: str | None) -> tuple[str, str | None]:
    """As `_guessed` gives them. With no node table and no feature file, either end will do."""
    (nodes,) = plain.nodes
    if nodes_of:
        return _named_end(table, ends, nodes_of), nodes.id
    if nodes.tables:
        return _guessed(plain, table, ends)
    if nodes.feature_file is not None:
        raise InputError(f"Say which of the two node types --feature-file describes, with {_choices(table, ends)}.")
    return table.names[ends[0]], None


def _choices(table: Table, ends: list[int]) -> str:
    return " or ".join(f"--nodes-of {as_typed(table.names[end])}" for end in ends)


def _named_end(table: Table, ends: list[int], name: str) -> str:
    column = table.named(name, "--nodes-of")
    if column not in ends:
        raise InputError(f"--nodes-of must name one of the edges' ends, {listed([table.names[end] for end in ends])}.")
    return table.names[column]


def _guessed(plain: Request, table: Table, ends: list[int]) -> tuple[str, str | None]:
    """The end that the node table lists, and that table's id if it is not to be guessed. Names decide, else values."""
    (nodes,) = plain.nodes
    names = [table.names[end] for end in ends]
    node_table = roles.open_table(nodes, plain.labels)
    choice = find_id(node_table, nodes, plain.labels)
    assert choice is not None
    files = [Path(source).name.partition(".")[0] for source in nodes.tables if isinstance(source, str | os.PathLike)]
    for clue in (node_table.names[choice.column], *files[:1]):
        fitting = [name for name in names if words.are_about_one_thing(name, clue)]
        if len(fitting) == 1:
            return fitting[0], nodes.id
    shared = [name for name in names if node_table.matching(name)]
    if choice.reason == BY_PLACE and len(shared) == 1:
        return shared[0], shared[0]
    blocks = [node_table.ids_in(rows.columns[0], choice.column) for rows in node_table.read([choice.column])]
    ids = IdIndex(pa.chunked_array(blocks, pa.string()).cast(pa.large_string()).combine_chunks())
    if ids.count_among(names):
        raise _no_header(table)
    some_dangle = plain.options.drop_dangling or plain.options.add_missing_nodes
    matches = count_matches(table, ends, ids)
    possible = [end for end in ends if matches[end].share >= (LEAST_SHARE if some_dangle else 1)]
    if len(possible) == 2:
        possible = [end for end in ends if matches[end].nodes == len(ids.ids) and matches[end].share == 1]
    if len(possible) == 1:
        return table.names[possible[0]], nodes.id
    shares = " and ".join(f"{matches[end].share:.1%} of {shown(table.names[end])}" for end in ends)
    raise InputError(
        f"It is not clear which of the two node types {node_table.label} lists: the ids in "
        f"{shown(node_table.title(choice.column))} make up {shares} in {table.label}. "
        f"Choose with {_choices(table, ends)}."
    )


def _no_header(table: Table) -> InputError:
    return InputError(
        f"{NAMED_BY_COLUMNS}, but {listed(table.names)} in {table.label} looks "
        f"like an edge. Add a header. If it is one: {CHOOSE}"
    )
