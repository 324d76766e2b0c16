"""From a user's list of pairs of ids to the nodes' numbers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.edges.ends import count_matches, possible_ends, source_first
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import SOURCE, TARGET, listed, plain_name, plain_names, shown
from sagehop.graph.tables.proposing.words import are_about_one_thing
from sagehop.graph.tables.reading import Expected, Table
from sagehop.graph.tables.schema import Schema
from sagehop.graph.tables.selection import as_list, index_of, look_up, tables_in
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.graph.types import EdgeType
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json

ENDS = ("src", "dst")
NAME_THEM = "Name the two columns src and dst."


def edge_column_names(encoding: Json | None, edge_type: EdgeType) -> dict[str, str]:
    """Those of the columns that held these edges' `src` and `dst` at the import, as far as they had names."""
    if not encoding or "features" not in encoding:
        return {}
    schema = Schema.from_json(encoding)
    for edges in schema.edges:
        if edge_type in (edges.type, edges.type.reversed()):
            own_id = schema.nodes[edges.type.src].names.get("id", "")  # a link starts at its row
            columns = [edges.names.get("src", own_id), edges.names.get("dst", "")]
            in_order = columns if edge_type == edges.type else columns[::-1]
            return {end: name for end, name in zip(ENDS, in_order, strict=True) if name}
    return {}


def read_pairs(
    source: object, src_ids: pa.ChunkedArray, dst_ids: pa.ChunkedArray, names: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """The int64 sources and targets, in the order given.

    Args:
        source: A table with or without a header, a list of `Path`s of such tables, or a sequence of pairs of ids.
        src_ids, dst_ids: Those of the two node types.
        names: As `edge_column_names` gives them.
    """
    sources = targets = either = index_of(src_ids)
    if not src_ids.equals(dst_ids):
        targets = index_of(dst_ids)
        either = IdIndex(pa.concat_arrays([sources.ids, targets.ids]).unique())
    remembered = plain_names(names.get(end) for end in ENDS)
    expected = Expected(conventions=[SOURCE, TARGET], remembered=remembered, ids=either, ids_in_a_row=len(ENDS))
    tables = [Table([table], "the list of pairs", expected) for table in tables_in(source) or [_as_columns(source)]]
    found = [_pairs_in(table, _ends(table, names, either), sources, targets) for table in tables]
    src, dst = np.concatenate(found, axis=1)
    return src, dst


def _as_columns(source: object) -> dict[str, list[object]]:
    given = as_list(source)
    if not isinstance(given, Iterable):
        raise InputError(f"The pairs must be a file, a table or a sequence of pairs of ids, not {shown(source)}.")
    columns: dict[str, list[object]] = {end: [] for end in ENDS}
    for number, pair in enumerate(map(as_list, given), 1):
        if not isinstance(pair, list | tuple) or len(pair) != len(ENDS):
            raise InputError(f"Row {number} of the pairs is {shown(pair)}. Give one source and one target in each row.")
        for end, node in zip(ENDS, pair, strict=True):
            columns[end].append(as_list(node))
    return columns


def _pairs_in(table: Table, ends: Sequence[int], sources: IdIndex, targets: IdIndex) -> np.ndarray:
    nodes, unknown = look_up(table, dict(zip(ends, (sources, targets), strict=True)))
    if not nodes.size:
        raise InputError(f"There is no pair in {table.label}. Give a source and a target in each row.")
    if unknown is None:
        return nodes
    role = "source" if unknown.column == ends[0] else "target"
    what = "a node of the graph" if sources is targets else f"a node of the {role}s' type"
    hint = " If it is a header, make it src and dst." if unknown.may_be_a_header else ""
    if sources is not targets and look_up(table, dict(zip(ends, (targets, sources), strict=True)))[1] is None:
        hint = f" The columns fit the other way round. {NAME_THEM}"
    raise InputError(
        f"{unknown.text} in {shown(table.title(unknown.column))} is not {what}. "
        f"Unknown ids: {np.count_nonzero(nodes == UNKNOWN):,}.{hint}"
    )


def _ends(table: Table, names: Mapping[str, str], ids: IdIndex) -> list[int]:
    """The source's column and the target's: by their names, else by their places or values."""
    if len(table.names) < len(ENDS):
        raise InputError(f"{table.label} has one column, and a pair needs a source and a target.")
    if not any(table.names):
        return [0, 1]
    by_name = list(_by_name(table, names))
    for as_source, as_target in by_name:
        if len(as_source) == len(as_target) == 1 and as_source != as_target:
            return as_source + as_target
    first, second = _holding_ids(table, ids)
    for as_source, as_target in by_name:  # one name is enough to tell their order
        is_in_order = first in as_source or second in as_target
        is_swapped = second in as_source or first in as_target
        if is_in_order != is_swapped:
            return [first, second] if is_in_order else [second, first]
    return source_first(table, [first, second])


def _by_name(table: Table, names: Mapping[str, str]) -> Iterator[list[list[int]]]:
    """The columns that could be the source, and those that could be the target, by ever weaker signs."""
    named = {column: name for column, name in enumerate(table.names) if name}
    of_the_run = [names.get(end, "") for end in ENDS]
    yield [table.matching(end) for end in ENDS]
    yield [table.matching(name) for name in of_the_run]
    yield [[column for column in named if usual.fullmatch(plain_name(named[column]))] for usual in (SOURCE, TARGET)]
    yield [[column for column in named if are_about_one_thing(named[column], name)] for name in of_the_run]


def _holding_ids(table: Table, ids: IdIndex) -> list[int]:
    """The only two columns that could."""
    columns = possible_ends(table)
    if len(columns) > len(ENDS):
        columns = [column for column, matches in count_matches(table, columns, ids).items() if matches.share > 0.5]
    if len(columns) != len(ENDS):
        raise InputError(
            f"In {table.label}, it is not clear which of {listed(table.names)} hold the pairs. {NAME_THEM}"
        )
    return columns
