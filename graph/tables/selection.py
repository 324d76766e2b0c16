"""From a user's list of ids to the nodes' numbers."""

import os

import numpy as np
import pyarrow as pa

from sagehop.graph.tables import names, roles
from sagehop.graph.tables.edges.ends import NEARLY_ALL, count_matches
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.reading import Expected, Table
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError


def select_rows(source: object, ids: pa.ChunkedArray, id_name: str | None) -> np.ndarray:
    """`source` is a sequence of ids, a table with or without a header, or a list of `Path`s of such tables.

    `id_name` is the name of the node table's own column.
    """
    index = IdIndex(ids.cast(pa.large_string()).combine_chunks())
    expected = Expected(conventions=[names.ID], remembered=names.plain_names([id_name]), ids=index, ids_in_a_row=1)
    tables = [Table([table], "the list of nodes", expected) for table in _tables(source)]
    return np.concatenate([_nodes_in(table, _id_column(table, id_name, index), index) for table in tables])


def _tables(source: object) -> list[object]:
    if isinstance(source, str | os.PathLike | dict) or hasattr(source, "columns"):
        return [source]
    if isinstance(source, list) and source and isinstance(source[0], os.PathLike):
        return source
    return [{"id": source.tolist() if hasattr(source, "tolist") else source}]


def _nodes_in(table: Table, column: int, index: IdIndex) -> np.ndarray:
    found: list[np.ndarray] = []
    first_unknown = ""
    hint = ""
    for rows in table.read([column]):
        wanted = table.ids_in(rows.columns[0], column)
        nodes = index.find(wanted)
        unknown = np.flatnonzero(nodes == UNKNOWN)
        if len(unknown) and not first_unknown:
            row = unknown[0]
            first_unknown = f"{rows.place(row)}: {shown(wanted[row].as_py() or '')}"
            is_first_row = row == 0 and not found
            if is_first_row and not any(table.names):
                hint = " If it is a header, make it id."
        found.append(nodes)
    if not found:
        raise InputError(f"{table.label} names no node.")
    nodes = np.concatenate(found).astype(np.int64)
    if first_unknown:
        count = np.count_nonzero(nodes == UNKNOWN)
        hint += _on_the_guess(table, column, index)
        raise InputError(f"{first_unknown} is not a node of the graph. Unknown ids: {count:,}.{hint}")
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
