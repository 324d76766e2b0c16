"""From a user's list of ids to the nodes' numbers."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import names, roles
from sagehop.graph.tables.edges.ends import NEARLY_ALL, count_matches
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.reading import Expected, Table
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError


class UnknownId(NamedTuple):
    """`text` gives its place and the id."""

    text: str
    column: int
    may_be_a_header: bool


def select_rows(source: object, index: IdIndex, id_name: str | None) -> np.ndarray:
    """`source` is a sequence of ids, a table with or without a header, or a list of `Path`s of such tables.

    `id_name` is the name of the node table's own column.
    """
    expected = Expected(conventions=[names.ID], remembered=names.plain_names([id_name]), ids=index, ids_in_a_row=1)
    given = tables_in(source) or [{"id": as_list(source)}]
    tables = [Table([table], "the list of nodes", expected) for table in given]
    return np.concatenate([_nodes_in(table, _id_column(table, id_name, index), index) for table in tables])


def index_of(ids: pa.ChunkedArray) -> IdIndex:
    return IdIndex(ids.cast(pa.large_string()).combine_chunks())


def tables_in(source: object) -> list[object] | None:
    """None if `source` holds bare ids."""
    if isinstance(source, str | os.PathLike | dict) or hasattr(source, "columns"):
        return [source]
    if isinstance(source, list) and source and isinstance(source[0], os.PathLike):
        return source
    return None


def as_list(values: object) -> object:
    """An array's values as Python's own."""
    return values.tolist() if hasattr(values, "tolist") else values


def look_up(table: Table, indexes: Mapping[int, IdIndex]) -> tuple[np.ndarray, UnknownId | None]:
    """The int64 (columns, rows) nodes that these columns name, each in its index, and the first that is UNKNOWN."""
    columns = list(indexes)
    found = [np.empty((len(columns), 0), np.int64)]
    first = None
    for rows in table.read(columns):
        wanted = [table.ids_in(cells, column) for cells, column in zip(rows.columns, columns, strict=True)]
        nodes = np.stack([_find(ids, indexes[column]) for ids, column in zip(wanted, columns, strict=True)])
        if first is None and (nodes == UNKNOWN).any():
            row, which = np.argwhere(nodes.T == UNKNOWN)[0]
            may_be_a_header = row == 0 and len(found) == 1 and not any(table.names)
            text = f"{rows.place(row)}: {shown(wanted[which][row].as_py() or '')}"
            first = UnknownId(text, columns[which], may_be_a_header)
        found.append(nodes)
    return np.concatenate(found, axis=1), first


def _find(ids: pa.Array, index: IdIndex) -> np.ndarray:
    """Our own CSV files put an apostrophe before an id that a spreadsheet would run, such as @ann."""
    nodes = index.find(ids)
    unknown = np.flatnonzero(nodes == UNKNOWN)
    if len(unknown):
        nodes[unknown] = index.find(pc.replace_substring_regex(ids.take(unknown), r"^'(['\s]*[-=+@])", r"\1"))
    return nodes


def _nodes_in(table: Table, column: int, index: IdIndex) -> np.ndarray:
    (nodes,), unknown = look_up(table, {column: index})
    if not len(nodes):
        raise InputError(f"{table.label} names no node.")
    if unknown:
        count = np.count_nonzero(nodes == UNKNOWN)
        hint = " If it is a header, make it id." if unknown.may_be_a_header else ""
        hint += _on_the_guess(table, column, index)
        raise InputError(f"{unknown.text} is not a node of the graph. Unknown ids: {count:,}.{hint}")
    return nodes


def _on_the_guess(table: Table, column: int, index: IdIndex) -> str:
    """For a table of several columns: which one was read, and any that holds more ids."""
    if len(table.names) == 1:
        return ""
    text = f" The ids were read from {shown(table.title(column))}."
    named = [other for other, name in enumerate(table.names) if name or other == column]
    matches = count_matches(table, named, index, blocks=1)
    best = max(matches, key=lambda other: matches[other].nodes)
    if matches[best].share > max(NEARLY_ALL, matches[column].share):
        text += f" The column {shown(table.names[best])} holds the graph's ids: give only that one."
    return text


def _id_column(table: Table, id_name: str | None, index: IdIndex) -> int:
    """By name, else the only one that holds ids. An unnamed row number is never taken for them."""
    matching = table.matching(id_name or "id")
    if matching:
        return matching[0]
    usual = roles.by_convention(table, names.ID, "--id")
    if usual is not None:
        return usual
    if len(table.names) > 1 and not any(table.names):
        raise InputError(f"{table.label} has {len(table.names)} columns and no header. Give one id on each line.")
    named = [column for column, name in enumerate(table.names) if name] or [0]
    if len(named) == 1:
        return named[0]
    candidates = [column for column, matches in count_matches(table, named, index).items() if matches.cells]
    if len(candidates) > 1:
        either = listed([table.names[column] for column in candidates])
        raise InputError(f"In {table.label}, the ids could be any of {either}. Name their column id.")
    return candidates[0] if candidates else named[0]
