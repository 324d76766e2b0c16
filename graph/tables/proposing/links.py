"""The columns that hold another table's ids."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.draft import Guess
from sagehop.graph.tables.proposing.keys import Key
from sagehop.graph.tables.proposing.labelling import Labels
from sagehop.graph.tables.proposing.samples import ColumnSample, TableSample

NEARLY_ALL = 0.9


class Link(NamedTuple):
    """`nodes` is the node type whose ids `column` holds."""

    column: ColumnSample
    nodes: Guess


class _EndSigns(NamedTuple):
    """A table's columns that are named as an edge's ends, those named as ids, and the first that could hold ids."""

    named_ends: list[ColumnSample]
    named_ids: list[ColumnSample]
    leading: list[ColumnSample]

    @classmethod
    def of(cls, table: TableSample) -> "_EndSigns":
        times = words.TIME_WORDS | words.PERIOD_WORDS
        return cls(
            [column for column in table.columns if words.is_named_as_end(column.name)],
            [column for column in table.columns if words.is_named_as_id(column.name)],
            [column for column in table.columns if column.may_hold_ids and not words.has_only(column.name, times)][:2],
        )


class Links:
    """The links that have been found among `tables`.

    Attributes:
        of: Each table's links, in the order of its columns.
        without_table: The node types that only links name.
        label_table: The table that holds labels and no nodes, if there is one.
    """

    def __init__(self, tables: Sequence[TableSample], keys: Mapping[TableSample, Key], labels: Labels | None) -> None:
        self.tables = tables
        self.keys = keys
        self.label_table = labels.table if labels and labels.is_apart else None
        self.of: dict[TableSample, list[Link]] = {table: [] for table in tables}
        self.without_table: list[str] = []
        self._taken = {*(labels.reserved if labels else ()), *(key.column for key in keys.values())}
        self._signs = {table: _EndSigns.of(table) for table in tables}

    def add(self, table: TableSample, column: ColumnSample, nodes: Guess) -> None:
        self._taken.add(column)
        self.of[table].append(Link(column, nodes))
        self.of[table].sort(key=lambda link: table.columns.index(link.column))

    def into(self, target: TableSample) -> list[tuple[TableSample, Link]]:
        """The links from other tables."""
        others = (table for table in self.tables if table is not target)
        return [(table, link) for table in others for link in self.of[table] if link.nodes.value == target.name]

    def naming(self, target: TableSample) -> list[TableSample]:
        """The other tables that link to it, or that may once the user has chosen."""

        def may_name_it(link: Link) -> bool:
            if link.nodes.settled:
                return link.nodes.value == target.name
            return self.keys.get(target) in self.holders(link.column)

        return [table for table in self.tables if table is not target and any(map(may_name_it, self.of[table]))]

    def is_apart(self, table: TableSample) -> bool:
        """Whether no link leaves or enters it."""
        return not self.of[table] and not self.into(table)

    def free(self, table: TableSample) -> list[ColumnSample]:
        """The columns that could hold ids, and have no role yet."""
        unused = (column for column in table.columns if column not in self._taken)
        return [column for column in unused if column.may_hold_ids and not column.is_split]

    def loose_ids(self, table: TableSample) -> list[ColumnSample]:
        """The columns that are named as ids, and link to nothing."""
        return [column for column in self.free(table) if words.is_named_as_id(column.name)]

    def repeated_ids(self, table: TableSample) -> list[ColumnSample]:
        """The loose ids that several rows share."""
        return [column for column in self.loose_ids(table) if not column.is_nearly_unique]

    def holders(self, column: ColumnSample) -> list[Key]:
        """The tables among whose ids nearly all of a column's values are."""
        return [key for key in self.keys.values() if key.share_of(column) >= NEARLY_ALL]

    def possible_ends(self, table: TableSample) -> list[ColumnSample]:
        """In a table that still lacks ends: the columns named as ends, else those named as ids, else the first."""
        wanted = 1 if table is self.label_table else 2
        signs = self._signs[table]
        if len(self.of[table]) >= wanted:
            return []
        if len(signs.named_ends) > 1:
            return signs.named_ends
        if table in self.keys:
            return []
        named = list(dict.fromkeys([*signs.named_ids, *(link.column for link in self.of[table])]))
        return named if len(named) >= wanted else list(dict.fromkeys([*signs.leading[:wanted], *named]))
