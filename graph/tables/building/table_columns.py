"""A table of nodes or of labels, once it is read: its columns, by their roles."""

import functools

from sagehop.graph.tables import link_features, roles, split
from sagehop.graph.tables.column import FEATURE_FILE, Column
from sagehop.graph.tables.labels import is_one_of
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import LabelRequest, NodeRequest
from sagehop.graph.tables.stored_rows import StoredRows
from sagehop.graph.tables.times import is_temporal
from sagehop.runtime import InputError


class TableColumns:
    """`labels` is None if it holds none. Ask for no column before all nodes have been added.

    Attributes:
        left_out: The reason for each column that is not used, by its title.
        asked_kinds: categories, lists or numbers, for each column that such a flag names.
    """

    def __init__(
        self, rows: StoredRows, assigned: roles.Roles, request: NodeRequest, labels: LabelRequest | None
    ) -> None:
        self.rows = rows
        self.table = rows.table
        self.roles = assigned
        self.left_out = dict(assigned.left_out)
        self.asked_kinds = asked_kinds(request, self.table)
        self._request = request
        self._labels = labels

    @functools.cached_property
    def given_split(self) -> split.Given | None:
        """A column that holds a split is no feature, unless it is named as one."""
        if self._labels is None:
            return None
        columns = list(map(self.rows.column, self.roles.others))
        as_features = {*(self.roles.named_features or ()), *self.asked_kinds}
        candidates = [column for column in columns if column.name not in as_features]
        found = split.find_given([column for column in candidates if not is_temporal(column.cells.type)])
        for given in found:
            self.left_out.update(dict.fromkeys(given.columns, split.HOLDS_A_SPLIT))
        if self.roles.split is not None:
            chosen = self.rows.column(self.roles.split)
            found = [split.named(chosen, columns)] if self._labels.split else [split.by_its_name(chosen, found), *found]
        return split.agreed(found)

    def leave_out_what_links_may_not_see(self) -> None:
        """In a graph with no labels, unless --features or --keep names it. Call it before asking for any column."""
        kept = {*(self.roles.named_features or ()), *titles(self._request.keep, "--keep", self.table)}
        for column in map(self.rows.column, self.roles.others):
            reason = None if column.name in kept else link_features.reason_against(column)
            if reason:
                self.left_out[column.name] = reason

    @functools.cached_property
    def feature_columns(self) -> list[Column]:
        """The dates are among them. In a table of labels, ask for `given_split` first."""
        columns = [column for column in map(self.rows.column, self.roles.others) if column.name not in self.left_out]
        named = self.roles.named_features
        if named is None:
            return columns
        self.left_out.update({column.name: roles.NOT_NAMED for column in columns if column.name not in named})
        return [column for column in columns if column.name in named]

    @functools.cached_property
    def label_columns(self) -> list[Column]:
        columns = list(map(self.rows.column, self.roles.labels))
        if not (self._labels and self._labels.unlabelled):
            return columns
        return [column.blanking(is_one_of(self._labels.unlabelled)) for column in columns]

    @functools.cached_property
    def notation(self) -> Notation:
        like = self._request.like
        semicolons = any(part.separator == ";" for part in self.table.parts)
        columns = [*self.label_columns, *self.feature_columns]
        return Notation(columns, self._request.options.decimal, like.decimal if like else {}, semicolons)


def asked_kinds(request: NodeRequest, table: Table | None) -> dict[str, str]:
    flags = {"categories": request.categories, "lists": request.lists, "numbers": request.numbers}
    return {title: flag for flag, names in flags.items() for title in titles(names, f"--{flag}", table)}


def titles(names: list[str], flag: str, table: Table | None) -> list[str]:
    """The feature file may be named as a column is."""
    of_columns = [name for name in names if name != FEATURE_FILE]
    if table is None and of_columns:
        raise InputError(f"{flag} names the column {shown(of_columns[0])}, but these nodes have no table.")
    found = [table.title(column) for column in table.all_named(of_columns, flag)] if table else []
    return [*found, *(name for name in names if name == FEATURE_FILE)]
