"""From a user's list of ids to the nodes' numbers."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import roles
from sagehop.graph.tables.database import database
from sagehop.graph.tables.dialect import Expected
from sagehop.graph.tables.source import Table, shown
from sagehop.runtime import InputError

MEMORY = 1 << 30


def select_rows(source: Any, ids: pa.ChunkedArray, scratch: Path, id_name: str | None) -> np.ndarray:
    """`source` is a sequence of ids, or a table with or without a header. `id_name` is the node table's own."""
    if not (isinstance(source, str | os.PathLike | dict) or hasattr(source, "columns")):
        source = {"id": source.tolist() if hasattr(source, "tolist") else source}
    known = ids.cast(pa.string())
    expected = Expected(roles.names_in(roles.ID_NAMES, [id_name]), lambda text: pc.index(known, text).as_py() >= 0)
    with database(scratch, MEMORY) as opened:
        table = Table(opened, source, "the list of nodes", expected)
        column = _id_column(table, id_name)
        with table.reading():
            query = f"SELECT {roles.id_text(table, column)} FROM {table.relation()}"
            wanted = opened.batches(query, 1 << 20).read_all()[0].drop_null()
        rows = pc.index_in(wanted, known)
        unknown = wanted.filter(rows.is_null())
        if table.separators:
            unknown = unknown.filter(pc.invert(pc.starts_with(unknown, "#")))
        if len(unknown):
            place, _ = table.where([column], lambda _, cells: cells[0] == unknown[0].as_py())
            hint = " If it is a header, make it id." * (not any(table.names) and unknown[0] == wanted[0])
            raise InputError(
                f"{place}: {shown(unknown[0])} is not a node of the graph. Unknown ids: {len(unknown):,}.{hint}"
            )
    if not len(rows := rows.drop_null()):
        raise InputError(f"{table.label} names no node.")
    return rows.to_numpy().astype(np.int64)


def _id_column(table: Table, id_name: str | None) -> int:
    """By name, else the first that has one. Integer ids look like a row number, so that is never taken."""
    found = roles.matching(table, id_name or "id") or [roles.usual(table, roles.ID_NAMES, "--id")]  # type: ignore[list-item]
    if found[0] is not None:
        return found[0]
    if len(table.names) > 1 and not any(table.names):
        raise InputError(f"{table.label} has {len(table.names)} columns and no header. Give one id on each line.")
    return next((at for at, name in enumerate(table.names) if name), 0)
