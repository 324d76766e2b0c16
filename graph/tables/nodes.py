"""The ids of one node type: those of its table's rows, or those that the edges name."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph import store
from sagehop.graph.checks import MAX_NODES
from sagehop.graph.tables.cells import INTEGER, has, mask, normalised
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.ids import COMMA_FLOAT, EXPONENT, WHOLE_FLOAT, IdIndex
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.numbers import is_given
from sagehop.graph.tables.stored_rows import StoredRows
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError

TOTALS = ("total", "totals", "grand total", "sum")
INT64 = r"^(0|-?[1-9]\d{0,17})$"  # text that is the same again after a cast to int64
FLOAT = r"^-?\d+(\.0+|(\.\d+)?[eE]\+\d+)$"
IDS_AT_ONCE = 1 << 20
UNLIKE_THE_IDS = "It is unlike the other ids, so it is not added. List it among the nodes, or pass --drop-dangling."


class Nodes:
    """A node's number is its place among the ids. Nodes that are added follow the others.

    Attributes:
        index: The ids.
        label: Names, in messages, where they are from.
        listed: How many of the nodes were there from the start.
        has_table: Whether those are a table's rows.
        time: When each came to be, if the table says.
    """

    def __init__(self, ids: pa.Array, label: str, given_types: Sequence[pa.DataType], has_table: bool) -> None:
        """`given_types` are those that the ids have in their files."""
        self.label = label
        self.listed = len(ids)
        self.has_table = has_table
        self.time: np.ndarray | None = None
        self._given_types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in given_types]
        self._set_ids(ids)

    @classmethod
    def of_table(cls, rows: StoredRows, id_column: int | None) -> "Nodes":
        """With no column of ids, the rows are numbered from 1."""
        table = rows.table
        if id_column is None:
            numbers = pa.array(np.arange(1, rows.count + 1))
            return cls(numbers.cast(pa.large_string()), table.label, [numbers.type], has_table=True)
        given_types = [table.parts[0].types[id_column]] * len(table.parts)
        nodes = cls(rows.take_ids(), table.label, given_types, has_table=True)
        _check_ids(nodes.index, table.title(id_column), rows.place_of)
        return nodes

    @classmethod
    def named_by(
        cls, ids: pa.Array, node_type: str, given_types: Sequence[pa.DataType], columns: Sequence[str]
    ) -> "Nodes":
        """From the distinct ids in these `columns`. They are sorted as text, so no new id reorders the others."""
        ids = normalised(ids.filter(is_given(ids)))
        if has(ids, f"{INTEGER}|{WHOLE_FLOAT}|{COMMA_FLOAT}|{EXPONENT}").all():
            ids = IdIndex(pa.array(["0"])).respelled(ids)  # 7 and 7.0 are one node
            ids = ids.filter(has(ids, INTEGER))  # `find` refuses the others, which may have been rounded
        elif has(ids, WHOLE_FLOAT)[has(ids, r"\.")].all():  # so they are among words too, unless those have points
            ids = pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1")
        if not len(ids):
            raise InputError(
                f"The node type {shown(node_type)} has no table, and no id of it is in {', '.join(columns)}. "
                "Check that this is the right column, and that it is filled in."
            )
        return cls(ids.unique().sort(), f"the node type {shown(node_type)}", given_types, has_table=False)

    @property
    def count(self) -> int:
        return len(self.index.ids)

    def add(self, ids: pa.Array) -> None:
        """New nodes, whose cells are all missing."""
        self._set_ids(pa.concat_arrays([self.index.ids, ids.cast(pa.large_string())]))

    def find(self, ids: pa.Array, place: Callable[[int], str]) -> np.ndarray:
        """Each id's node, or UNKNOWN. An id that may have been rounded is refused, lest it be dropped or added."""
        nodes = self.index.find(ids)
        unknown = np.flatnonzero(nodes == UNKNOWN)
        if len(unknown) and self.index.are_integers:
            floats = unknown[has(self.index.respelled(ids.take(unknown)), FLOAT)]
            if len(floats):
                row = floats[0]
                raise Mismatch(
                    f"{place(row)}: the id {shown(ids[row])} was written as a float, and may have been rounded.",
                    "Save ids as integers or text.",
                )
        return nodes

    def new_ids(self, unknown: pa.Array, header: Sequence[str] = ()) -> pa.Array:
        """Those that may be added, spelled as the nodes' ids are.

        Not NA, which would become a hub, nor a word of a stray header, comment or total. Those stay dangling.
        """
        ids = self.index.respelled(unknown.unique())
        if self.index.are_integers:
            return ids.filter(has(ids, INTEGER))
        is_stray = mask(pc.is_in(pc.utf8_lower(ids), pa.array(["", *(name.lower() for name in header)])))
        if not self.index.any_starts_with("#"):
            is_stray |= has(ids, "^#")
        return ids.filter(is_given(ids) & ~is_stray)

    def refuse_a_total(self, place_of: Callable[[int], str]) -> None:
        """For when the last row has no edge: a spreadsheet's row of totals is no node."""
        last = self.index.ids[self.listed - 1].as_py()
        if last.casefold().rstrip(":") in TOTALS:
            raise InputError(f"{place_of(self.listed - 1)}: {shown(last)} looks like a row of totals. Remove it.")

    def write_ids(self, folder: Path) -> None:
        ids = self.index.ids
        kind = self._stored_id_type()
        chunks = (ids[start : start + IDS_AT_ONCE].cast(kind) for start in range(0, len(ids), IDS_AT_ONCE))
        store.write_ids(folder, chunks, kind)

    def _stored_id_type(self) -> pa.DataType:
        """Integers stay integers, if the table's format had them so."""
        first, *others = self._given_types
        if pa.types.is_integer(first) and not others and self.count == self.listed:
            return first
        were_numbers = pa.types.is_integer(first) or pa.types.is_floating(first)
        return pa.int64() if were_numbers and has(self.index.ids, INT64).all() else pa.string()

    def _set_ids(self, ids: pa.Array) -> None:
        if not 0 < len(ids) <= MAX_NODES:
            raise InputError(f"{self.label} has {len(ids):,} rows, and may have 1 to {MAX_NODES:,}.")
        self.index = IdIndex(ids)


def distinct_ids(batches: Iterable[pa.Array]) -> pa.Array:
    """Sorted."""
    pieces: list[pa.Array] = [pa.array([], pa.string())]
    held = 0
    for ids in batches:
        pieces.append(ids)
        held += len(ids)
        if held > 2 * len(pieces[0]):  # so that memory follows the nodes, and not the edges
            pieces = [pc.unique(pa.chunked_array(pieces))]
            held = len(pieces[0])
    return pc.unique(pa.chunked_array(pieces)).sort()


def _check_ids(index: IdIndex, title: str, place_of: Callable[[int], str]) -> None:
    ids = index.ids
    name = shown(title)
    cure = f"If {name} is not the id, name the column with --id."
    if ids.null_count:
        first = ids.is_null().index(True).as_py()
        raise Mismatch(f"{place_of(first)}: the id in {name} is empty. Rows with no id: {ids.null_count:,}.", cure)
    if len(index.repeats):
        originals = index.find(ids.take(index.repeats))
        again = index.repeats[originals.argmin()]
        raise Mismatch(
            f"{place_of(again)}: the id {shown(ids[again])} is repeated, from "
            f"{place_of(originals.min())}. Rows that repeat an id: {len(index.repeats):,}.",
            cure,
        )
