"""What each column of the node table is for."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import names, split
from sagehop.graph.tables.cells import as_ids, has, plain_type
from sagehop.graph.tables.guesses import AS_IN_THE_RUN, BY_NAME, BY_PLACE, Choice, Mismatch
from sagehop.graph.tables.names import listed, plain_name, shown
from sagehop.graph.tables.reading import Expected, Table
from sagehop.graph.tables.request import Request
from sagehop.runtime import InputError

EXCLUDED = "--exclude names it"
NOT_NAMED = "it is not named as a feature"
ROW_NUMBERS = ("", "index")  # the names that pandas gives a frame's index
FRACTION_OR_LIST = r"^\[|^[-+]?\d*[.,]\d+([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Roles:
    """Columns by their places. `left_out` has the reason for each that has no role, by its title.

    `others` are the features, and any columns that may turn out to hold the split. `named_features` has the titles
    of those that --features or a run names, or is None if all are wanted.
    """

    id: int
    labels: list[int]
    split: int | None
    others: list[int]
    named_features: frozenset[str] | None
    left_out: dict[str, str]

    def to_read(self) -> list[int]:
        return [*self.labels, *self.others] + ([] if self.split is None else [self.split])


def open_node_table(request: Request) -> Table:
    lists_of_names = [*request.label, *(request.features or ()), *request.exclude]
    given = [request.id, request.split, *lists_of_names, *",".join(lists_of_names).split(",")]
    like = request.like
    remembered = []
    if like:
        remembered = [like.names["id"], *like.label.columns, *(feature.column for feature in like.features)]
    expected = Expected(
        conventions=[names.ID],
        given=names.plain_names(given),
        remembered=names.plain_names(remembered),
        hash_lines=request.hash_lines,
    )
    return Table(request.nodes, "the node table", expected)


def find_id(table: Table, request: Request) -> Choice:
    """By the flag, the run's name or a conventional one, else by its place."""
    if request.id:
        return Choice(table.named(request.id, "--id"), None)
    remembered = request.remembered("id")
    if remembered and table.matching(remembered):
        return Choice(table.named(remembered, "--id"), AS_IN_THE_RUN)
    labels = _label_columns(table, request)
    taken = {*labels, _split_column(table, request, labels)}
    free = [column for column in range(len(table.names)) if column not in taken]
    found = by_convention(table, names.ID, "--id", taken)
    return Choice(_id_by_place(table, free), BY_PLACE) if found is None else Choice(found, BY_NAME)


def assign(table: Table, request: Request, id_column: int) -> Roles:
    excluded = _excluded(table, request)
    labels = _label_columns(table, request)
    split_column = _split_column(table, request, labels)
    split_guess = [] if split_column is None or request.split else [split.guess_by_name(table.title(split_column))]
    taken = [*labels] + ([] if split_column is None else [split_column])
    if len({id_column, *taken}) < 1 + len(taken):
        guesses = split_guess if id_column == split_column else []
        raise InputError(" ".join(["The id, the label and the split must be different columns.", *guesses]))
    for column in taken:
        kind = table.type_of(column)
        if plain_type(kind) is None or (column == split_column and pa.types.is_list(kind)):
            fact = f"{shown(table.title(column))} is of the type {kind}, so it is no label or split."
            raise InputError(" ".join([fact, *split_guess]) if column == split_column else fact)
    chosen = _chosen_features(table, request)
    for column in sorted({id_column, *taken}.intersection(chosen or ())):
        fact = f"{shown(table.names[column])} is the id, the label or the split, and cannot be a feature."
        if column == id_column:
            raise Mismatch(fact)
        raise InputError(" ".join([fact, *split_guess]) if column == split_column else fact)
    chosen_yet_excluded = excluded.intersection(chosen or ())
    if request.like and chosen_yet_excluded:
        raise InputError(
            f"--exclude cannot leave out {shown(table.names[min(chosen_yet_excluded)])}: the run needs it."
        )
    others, left_out = _other_columns(table, chosen, {id_column, *taken}, excluded)
    named = None if chosen is None else frozenset(map(table.title, chosen))
    return Roles(id_column, labels, split_column, others, named, left_out)


def by_convention(table: Table, pattern: re.Pattern[str], flag: str, taken: Container[int | None] = ()) -> int | None:
    """The one column, if any, whose plain name matches."""
    found = [
        column for column, name in enumerate(table.names) if pattern.fullmatch(plain_name(name)) and column not in taken
    ]
    if len(found) > 1:
        either = " or ".join(shown(table.names[column]) for column in found)
        fact = f"In {table.label}, {flag[2:]} could be {either}."
        raise Mismatch(fact, "Choose with --id.") if flag == "--id" else InputError(f"{fact} Choose with {flag}.")
    return found[0] if found else None


def as_distinct_ids(cells: pa.Array) -> pa.Array | None:
    """None if one is empty, repeated, a fraction or a list."""
    try:
        ids = as_ids(cells)
    except ValueError:
        return None
    return ids if _are_distinct(ids) and not has(ids, FRACTION_OR_LIST).any() else None


def _excluded(table: Table, request: Request) -> set[int]:
    remembered = filter(table.matching, request.like.excluded if request.like else ())
    return set(table.all_named([*request.exclude, *remembered], "--exclude"))


def _split_column(table: Table, request: Request, labels: list[int]) -> int | None:
    if request.split:
        return table.named(request.split, "--split")
    return by_convention(table, re.compile("split"), "--split", {*labels, *_excluded(table, request)})


def _label_columns(table: Table, request: Request) -> list[int]:
    """A later table needs no labels. Several keep the run's order, and may all have new names."""
    given = table.all_named(request.label, "--label")
    if not request.like:
        return given
    theirs = request.like.label.columns
    found = [table.named(name, "the run") for name in theirs if table.matching(name)]
    if not given:
        return found if len(found) == len(theirs) else []
    if len(given) == len(theirs) and set(given) == set(found):
        return found
    if len(given) == len(theirs) and set(given).isdisjoint(found):
        return given
    raise InputError(f"--label does not match the run's label, which is {listed(theirs)}.")


def _chosen_features(table: Table, request: Request) -> list[int] | None:
    """In the order in which they are named."""
    if request.like:
        return [table.named(feature.column, "the run") for feature in request.like.features if feature.column]
    if request.features is None:
        return None
    return table.all_named(request.features, "--features")


def _other_columns(
    table: Table, chosen: list[int] | None, taken: set[int], excluded: set[int]
) -> tuple[list[int], dict[str, str]]:
    named = set(chosen or ())
    usable = []
    left_out = {}
    for column, name in enumerate(table.names):
        if column in taken:
            continue
        is_chosen = column in named
        if column in excluded:
            left_out[name] = EXCLUDED
        elif not name:
            left_out[table.title(column)] = "it has no name, as a row number does"
        elif chosen is not None and not is_chosen and not split.is_named_as_one(name):
            left_out[name] = NOT_NAMED
        elif plain_type(table.type_of(column)) is not None:
            usable.append(column)
        elif is_chosen:
            raise InputError(f"{shown(name)} cannot be a feature: it is of the type {table.type_of(column)}.")
        else:
            left_out[name] = f"it is of the type {table.type_of(column)}"
    in_order = [column for column in chosen or () if column not in excluded]
    return list(dict.fromkeys([*in_order, *usable])), left_out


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
