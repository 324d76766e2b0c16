"""Which column of a table of nodes or labels holds the ids."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import names, roles
from sagehop.graph.tables.cells import as_ids, has
from sagehop.graph.tables.guesses import AS_IN_THE_RUN, BY_NAME, BY_PLACE, Choice, Mismatch
from sagehop.graph.tables.names import plain_name, shown
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import LabelRequest, NodeRequest
from sagehop.runtime import InputError

ROW_NUMBERS = ("", "index")  # the names that pandas gives a frame's index
FRACTION_OR_LIST = r"^\[|^[-+]?\d*[.,]\d+([eE][-+]?\d+)?$"


def find_id(table: Table, request: NodeRequest, labels: LabelRequest | None) -> Choice | None:
    """By the flag, the run's name, a conventional one or the type's, else by its place. None if it has none."""
    if request.id:
        return Choice(table.named(request.id, "--id"), None)
    remembered = request.remembered("id")
    if remembered and table.matching(remembered):
        return Choice(table.named(remembered, "--id"), AS_IN_THE_RUN)
    free = roles.free_columns(table, request, labels)
    found = roles.by_convention(table, names.ID, "--id", taken=set(range(len(table.names))) - set(free))
    if found is None and request.noun:
        found = next((column for column in free if _is_id_of(request.noun, table.names[column])), None)
    if found is not None:
        return Choice(found, BY_NAME)
    if request.needs_ids or (free and _seems_an_id(table, free[0], request, has_labels=labels is not None)):
        return Choice(_id_by_place(table, free), BY_PLACE)
    return None


def as_distinct_ids(cells: pa.Array) -> pa.Array | None:
    """None if one is empty, repeated, a fraction or a list."""
    try:
        ids = as_ids(cells)
    except ValueError:
        return None
    return ids if _are_distinct(ids) and not has(ids, FRACTION_OR_LIST).any() else None


def _is_id_of(noun: str, name: str) -> bool:
    """As `driverId` is of `drivers`."""
    return plain_name(name).endswith(("id", "key")) and words.affinity(name, noun) == words.PLAINLY


def _seems_an_id(table: Table, column: int, request: NodeRequest, has_labels: bool) -> bool:
    """For the first column of a table that nothing refers to. Predictions are the better for an id."""
    named = [*(request.features or ()), *request.exclude, *request.categories, *request.numbers, *request.lists]
    named += request.like.columns if request.like else []
    if any(column in table.matching(name) for name in named):
        return False
    return words.is_named_as_id(table.names[column]) or (has_labels and bool(_could_be_ids(table, [column])))


def _id_by_place(table: Table, free: list[int]) -> int:
    """The first of the columns that have no other role. A row number is the id only if no other could be."""
    indexes = [column for column in free if plain_name(table.names[column]) in ROW_NUMBERS]
    others = [column for column in free if column not in indexes]
    if not free:
        raise InputError(f"{table.label} has no column for the ids. Name one with --id.")
    if free[0] in others:
        return free[0]
    index = indexes[0]
    possible = _could_be_ids(table, [index, *others])
    rivals = [column for column in others if column in possible]
    holds_names = index in possible and not has(possible[index], r"^\d+$").all()
    if holds_names or not rivals:
        return index
    if rivals[0] != others[0]:
        choice = f"its row number or {shown(table.names[rivals[0]])}"
        raise Mismatch(f"In {table.label}, the id could be {choice}.", "Give the column a name, and choose with --id.")
    return others[0]


def _could_be_ids(table: Table, columns: Sequence[int]) -> dict[int, pa.ChunkedArray]:
    """The cells of those columns that are never empty, repeated, a fraction or a list."""
    id_types = (pa.string(), pa.int64(), pa.uint64(), pa.float64())
    columns = [column for column in columns if table.type_of(column) in id_types]
    if not columns:
        return {}
    held: dict[int, list[pa.Array]] = {column: [] for column in columns}
    for rows in table.read(columns):
        for column, cells in zip(columns, rows.columns, strict=True):
            ids = as_distinct_ids(cells) if column in held else None
            if ids is None:
                held.pop(column, None)
            else:
                held[column].append(ids)
    whole = {column: pa.chunked_array(pieces, pa.string()) for column, pieces in held.items()}
    return {column: cells for column, cells in whole.items() if _are_distinct(cells)}


def _are_distinct(cells: pa.Array | pa.ChunkedArray) -> bool:
    return pc.count_distinct(cells).as_py() == len(cells)
