"""What each column of a table of nodes or labels is for. Here `labels` is None for a table that holds none."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from sagehop.graph.tables import names, split
from sagehop.graph.tables.blame import blaming
from sagehop.graph.tables.cells import plain_type
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.names import listed, plain_name, shown
from sagehop.graph.tables.reading import Expected, Table
from sagehop.graph.tables.request import LabelRequest, NodeRequest
from sagehop.graph.tables.times import is_temporal
from sagehop.runtime import InputError

EXCLUDED = "--exclude names it"
NOT_NAMED = "it is not named as a feature"


@dataclass(frozen=True)
class Roles:
    """Columns by their places. `left_out` has the reason for each that has no role, by its title.

    `others` are the features, and any columns that may turn out to hold the split. `named_features` has the titles
    of those that --features or a run names, or is None if all are wanted.
    """

    id: int | None
    labels: list[int]
    split: int | None
    time: int | None
    label_time: int | None
    links: list[int]
    others: list[int]
    named_features: frozenset[str] | None
    left_out: dict[str, str]

    def to_read(self) -> list[int]:
        """All but those of ids."""
        columns = [*self.labels, *self.others, self.split, self.time, self.label_time]
        return [column for column in dict.fromkeys(columns) if column is not None]


def open_table(request: NodeRequest, labels: LabelRequest | None, what: str = "the node table") -> Table:
    lists_of_names = [*(labels.columns if labels else ()), *(request.features or ()), *request.exclude]
    given = [request.id, request.time, *request.links, *lists_of_names, *",".join(lists_of_names).split(",")]
    remembered = [request.remembered("id"), *(request.like.columns if request.like else ())]
    if labels:
        given += [labels.split, labels.time]
        remembered += labels.like.columns if labels.like else []
    expected = Expected(
        conventions=[names.ID],
        given=names.plain_names(given),
        remembered=names.plain_names(remembered),
        hash_lines=request.options.hash_lines,
    )
    return Table(request.tables, what, expected)


def free_columns(table: Table, request: NodeRequest, labels: LabelRequest | None) -> list[int]:
    """Those that are no label, split, time or link."""
    label_columns, split_column, label_time = _of_the_labels(table, request, labels)
    taken = {*label_columns, split_column, label_time, _time_column(table, request), *_link_columns(table, request)}
    return [column for column in range(len(table.names)) if column not in taken]


def assign(
    table: Table, request: NodeRequest, labels: LabelRequest | None, id_column: int | None, timed: bool
) -> Roles:
    """In a graph that is `timed`, columns of dates are of use."""
    excluded = _excluded(table, request)
    label_columns, split_column, label_time = _of_the_labels(table, request, labels)
    is_guessed = split_column is not None and not (labels and labels.split)
    split_guess = [split.guess_by_name(table.title(split_column))] if split_column is not None and is_guessed else []
    taken = [*label_columns] + ([] if split_column is None else [split_column])
    if len({id_column, *taken}) < 1 + len(taken):
        guesses = split_guess if id_column == split_column else []
        raise InputError(" ".join(["The id, the label and the split must be different columns.", *guesses]))
    for column in taken:
        kind = table.type_of(column)
        if plain_type(kind) is None or (column == split_column and pa.types.is_list(kind)):
            fact = f"{shown(table.title(column))} is of the type {kind}, so it is no label or split."
            raise InputError(" ".join([fact, *split_guess]) if column == split_column else fact)
    chosen = _chosen_features(table, request)
    for column in sorted(set(chosen or ()).intersection([id_column, *taken])):
        fact = f"{shown(table.names[column])} is the id, the label or the split, and cannot be a feature."
        if column == id_column:
            raise Mismatch(fact)
        raise InputError(" ".join([fact, *split_guess]) if column == split_column else fact)
    chosen_yet_excluded = excluded.intersection(chosen or ())
    if request.like and chosen_yet_excluded:
        raise InputError(
            f"--exclude cannot leave out {shown(table.names[min(chosen_yet_excluded)])}: the run needs it."
        )
    time = _time_column(table, request)
    links = _link_columns(table, request)
    _refuse_a_second_role(table, {time, label_time}, "a time", [*taken, *links, *(chosen or ())])
    _refuse_a_second_role(table, links, "a link", [*taken, *(chosen or ())])
    others, left_out = _other_columns(table, chosen, {id_column, *taken, time, label_time, *links}, excluded, timed)
    return Roles(
        id=id_column,
        labels=label_columns,
        split=split_column,
        time=time,
        label_time=label_time,
        links=links,
        others=others,
        named_features=None if chosen is None else frozenset(map(table.title, chosen)),
        left_out=left_out,
    )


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


def _refuse_a_second_role(table: Table, columns: Container[int | None], role: str, others: Sequence[int]) -> None:
    for column in others:
        if column in columns:
            raise InputError(f"{shown(table.title(column))} is {role}, and can have no other role, nor be a feature.")


def _excluded(table: Table, request: NodeRequest) -> set[int]:
    remembered = filter(table.matching, request.like.excluded if request.like else ())
    return set(table.all_named([*request.exclude, *remembered], "--exclude"))


def _time_column(table: Table, request: NodeRequest) -> int | None:
    return table.named(request.time, "--node-time") if request.time else None


def _link_columns(table: Table, request: NodeRequest) -> list[int]:
    return list(dict.fromkeys(table.named(link, "links") for link in request.links))


def _of_the_labels(
    table: Table, request: NodeRequest, labels: LabelRequest | None
) -> tuple[list[int], int | None, int | None]:
    """The columns of the labels, of their split and of their time."""
    if labels is None:
        return [], None, None
    excluded = _excluded(table, request)
    if _has_lost_its_labels(table, labels):
        labels = _as_far_as_it_is_in(table, labels)
    with blaming(labels.place):
        columns = _label_columns(table, labels)
        time = table.named(labels.time, "--time") if labels.time else None
        if labels.split:
            return columns, table.named(labels.split, "--split"), time
        return columns, by_convention(table, re.compile("split"), "--split", {*columns, *excluded}), time


def _has_lost_its_labels(table: Table, labels: LabelRequest) -> bool:
    """Whether the run's own schema describes a later table, which is yet to be labelled."""
    if not (labels.like and labels.place):
        return False
    are_the_runs = names.plain_names(labels.columns) == names.plain_names(labels.like.columns)
    return are_the_runs and not any(map(table.matching, labels.columns))


def _as_far_as_it_is_in(table: Table, labels: LabelRequest) -> LabelRequest:
    """The split and the time may have gone with the labels. A table of labels needs its time all the same."""
    has_the_split = labels.split and table.matching(labels.split)
    needs_the_time = labels.tables or (labels.time and table.matching(labels.time))
    return replace(
        labels, columns=[], split=labels.split if has_the_split else None, time=labels.time if needs_the_time else None
    )


def _label_columns(table: Table, labels: LabelRequest) -> list[int]:
    """A later table needs no labels. Several keep the run's order, and may all have new names."""
    given = table.all_named(labels.columns, "--label")
    if not labels.like:
        return given
    theirs = labels.like.columns
    found = [table.named(name, "the run") for name in theirs if table.matching(name)]
    if not given:
        return found if len(found) == len(theirs) else []
    if len(given) == len(theirs) and set(given) == set(found):
        return found
    if len(given) == len(theirs) and set(given).isdisjoint(found):
        return given
    raise InputError(f"--label does not match the run's label, which is {listed(theirs)}.")


def _chosen_features(table: Table, request: NodeRequest) -> list[int] | None:
    """In the order in which they are named."""
    if request.like:
        return [table.named(name, "the run") for name in request.like.columns]
    if request.features is None:
        return None
    return table.all_named(request.features, "--features")


def _other_columns(
    table: Table, chosen: list[int] | None, taken: set[int | None], excluded: set[int], timed: bool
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
        elif plain_type(table.type_of(column)) is not None or (timed and is_temporal(table.type_of(column))):
            usable.append(column)
        elif is_chosen:
            raise InputError(f"{shown(name)} cannot be a feature: it is of the type {table.type_of(column)}.")
        else:
            left_out[name] = f"it is of the type {table.type_of(column)}"
    in_order = [column for column in chosen or () if column not in excluded]
    return list(dict.fromkeys([*in_order, *usable])), left_out
