"""An edge table's split: a column of train, valid and test, or a mask for each. It is spelled as the nodes' is."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sagehop.graph.tables import split
from sagehop.graph.tables.cells import plain_type
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.edges.attributes import as_column, attribute_named
from sagehop.graph.tables.guesses import AS_IN_THE_RUN, BY_NAME, BY_VALUES, taken_as
from sagehop.graph.tables.names import listed, plain_name, shown
from sagehop.graph.tables.reading import Rows, Table
from sagehop.graph.tables.request import EdgeRequest
from sagehop.runtime import InputError

NO_SPLIT = "none"  # in place of a column's name
PLAIN_NAMES = ("split", "edgesplit")  # such a column is the split, whatever it holds


class SplitColumns(NamedTuple):
    """`reason` says why they were guessed, and is None if a flag names one."""

    table: Table
    columns: list[int]
    reason: str | None

    @property
    def titles(self) -> list[str]:
        return list(map(self.table.title, self.columns))

    def read(self, blocks: Sequence[pa.Array], rows: Rows) -> np.ndarray:
        """The int8 split of each row, from a block of each of the columns."""
        pairs = zip(self.titles, blocks, strict=True)
        first, *others = (self._as_column(title, cells, rows) for title, cells in pairs)
        try:
            parts = split.named(first, others).parts
            first.refuse(parts == split.NONE, "leaves its edge in no split", "Give it one, or remove the row.")
        except InputError as error:
            raise self.explained(str(error)) from None
        return parts

    def explained(self, fault: str) -> InputError:
        """With the guess that it may follow from."""
        if self.reason is None:
            return InputError(fault)
        guess = taken_as(self.titles, "the edges' split", self.reason)
        return InputError(f"{fault} {guess} To have training draw a split instead, pass --edge-split {NO_SPLIT}.")

    def _as_column(self, title: str, cells: pa.Array, rows: Rows) -> Column:
        kind = plain_type(cells.type)
        if kind is None or pa.types.is_list(kind):
            raise self.explained(f"In {rows.part.label}, {shown(title)} is {cells.type}, so it is no split.")
        return as_column(title, cells, kind, rows)


def find_split(table: Table, request: EdgeRequest) -> SplitColumns | None:
    """By the flag or the run's name, else if the request allows a guess, by the top of the table."""
    name = request.split
    if name == NO_SPLIT:
        return None
    remembered = request.remembered("split")
    if remembered and name in (None, remembered):  # a later table need not have it
        if table.matching(remembered):
            return _named(table, remembered, None if name else AS_IN_THE_RUN)
    elif name:
        return _named(table, name, None)
    return _guessed(table, request) if request.guesses_split and len(table.names) > 2 else None


def _named(table: Table, name: str, reason: str | None) -> SplitColumns:
    column = attribute_named(table, name, "--edge-split")
    masks = _masks(_tops(table, [each for each, title in enumerate(table.names) if split.is_named_as_one(title)]))
    return SplitColumns(table, next((group for group in masks if column in group), [column]), reason)


def _guessed(table: Table, request: EdgeRequest) -> SplitColumns | None:
    given = (request.src, request.dst, request.weight, request.time)
    taken = {column for name in given if name for column in table.matching(name)}
    tops = _tops(table, [column for column in range(len(table.names)) if column not in taken])
    found = [SplitColumns(table, group, BY_NAME) for group in _masks(tops)]
    for column, top in tops.items():
        parts = split.parts_named(top) if top.is_text else set()
        if plain_name(top.name) in PLAIN_NAMES or (parts and split.is_named_as_one(top.name)):
            found.append(SplitColumns(table, [column], BY_NAME))
        elif split.TRAIN in parts:  # a sorted table starts with one part alone
            found.append(SplitColumns(table, [column], BY_VALUES))
    if len(found) > 1:
        choices = listed([each.titles[0] for each in found])
        raise InputError(f"In {table.label}, the edges' split could be any of {choices}. Choose with --edge-split.")
    return found[0] if found else None


def _masks(tops: dict[int, Column]) -> list[list[int]]:
    """The columns of each group of them."""
    places = {top.name: column for column, top in tops.items()}
    return [[places[mask.name] for mask in group.values()] for group in split.mask_groups(list(tops.values()))]


def _tops(table: Table, columns: list[int]) -> dict[int, Column]:
    """The first block of each of these that has a plain type."""
    with closing(table.read(columns)) as blocks:
        rows = next(blocks, None) if columns else None
    if rows is None:
        return {}
    tops = {}
    for column, cells in zip(columns, rows.columns, strict=True):
        if kind := plain_type(cells.type):
            tops[column] = as_column(table.title(column), cells, kind, rows)
    return tops
