"""Which table has the labels, and in which column."""

from collections.abc import Sequence
from typing import NamedTuple

from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.draft import Guess, either
from sagehop.graph.tables.proposing.samples import ColumnSample, TableSample
from sagehop.graph.tables.toml_text import toml_string
from sagehop.runtime import InputError
from sagehop.runtime.errors import did_you_mean

MOST_CLASSES = 1000  # a column that is not named as the label, and has more values, is likelier an edge's end
MOST_CHOICES = 12  # columns that a comment lists
NO_LABEL = "none"  # in place of a column's name
OR_LINKS = f"To learn the links instead, propose the schema again with --label {NO_LABEL}."


class Labels(NamedTuple):
    """`is_apart` says whether `table` holds labels for another table's nodes, and no nodes of its own."""

    table: TableSample
    column: Guess
    is_apart: bool

    @property
    def reserved(self) -> list[ColumnSample]:
        return [column for column in self.table.columns if column.name == self.column.value]


def find_labels(tables: Sequence[TableSample], asked: str | None) -> Labels | None:
    """As asked; else by a table's name, a split, a column's name, or a table that holds nothing but one column."""
    if asked == NO_LABEL:
        return None
    if asked is not None:
        table, column = _asked_for(tables, asked)
        return Labels(table, Guess(column.name), _is_apart(table, tables))
    others = [table for table in tables if not _is_edges(table)]
    found = (
        [table for table in tables if _is_named_as_labels(table, tables)]
        or list(filter(_has_a_split, others))
        or list(filter(_has_a_label_name, others))
    )
    if found:
        is_apart = _is_apart(found[0], tables)
        guess = _column_in(found[0], is_apart) if len(found) == 1 else _among_tables(found)
        return Labels(found[0], guess, is_apart)
    narrow = [table for table in tables if _is_narrow(table, tables) and len(_values(table)[0].distinct) == 2]
    if len(narrow) != 1:
        return None
    name = _values(narrow[0])[0].name
    doubt = (
        f"{toml_string(name)} is taken as the label, as it is all that its table holds. To name another, see --label."
    )
    return Labels(narrow[0], Guess(name, doubt), is_apart=True)


def _asked_for(tables: Sequence[TableSample], asked: str) -> tuple[TableSample, ColumnSample]:
    wanted = [(table, table.column(asked) or table.column(asked.removeprefix(f"{table.name}."))) for table in tables]
    found = [(table, column) for table, column in wanted if column]
    if not found:
        known = dict.fromkeys(column.name for table in tables for column in table.columns if column.name.isprintable())
        raise InputError(f"No table has the column {shown(asked)}, which --label names. {did_you_mean(asked, known)}")
    if len(found) > 1:
        choices = listed([f"{table.name}.{column.name}" for table, column in found])
        raise InputError(f"Several tables have the column {shown(asked)}. Give --label one of {choices}.")
    return found[0]


def _column_in(table: TableSample, is_apart: bool) -> Guess:
    values = _values(table)
    named = [column for column in values if words.is_label_name(column.name)]
    if is_apart and len(values) == 1:
        return Guess(values[0].name)
    if len(values) == 1 and not named:
        return Guess(
            values[0].name, f"{toml_string(values[0].name)} is taken as the label, as no other column could be."
        )
    if len(named) == 1:
        return Guess(named[0].name, f"{toml_string(named[0].name)} is taken as the label because of its name.")
    choices = [column.name for column in named or values or table.columns]
    more = ", or another" if len(choices) > MOST_CHOICES else ""
    return Guess.undecided(
        f"The label could be {either(choices[:MOST_CHOICES])}{more}. Name it, or give a list for several labels. "
        f"{OR_LINKS}"
    )


def _among_tables(found: Sequence[TableSample]) -> Guess:
    return Guess.undecided(
        f"The labels could be in {either([table.name for table in found])}. For the first, name the column, and see "
        "that the others do not give it away. Else propose the schema again, with --label TABLE.COLUMN."
    )


def _values(table: TableSample) -> list[ColumnSample]:
    """The columns that are neither ids, times nor a split."""
    named_ids = [column for column in table.columns if words.is_named_as_id(column.name)]
    ids = named_ids or [column for column in table.columns if not _is_a_time(column)][:1]
    return [column for column in table.columns if not (column in ids or column.is_split or _is_a_time(column))]


def _is_a_time(column: ColumnSample) -> bool:
    return column.is_dates or words.has_only(column.name, words.TIME_WORDS | words.PERIOD_WORDS)


def _is_named_as_labels(table: TableSample, tables: Sequence[TableSample]) -> bool:
    """But not a table of record labels or school classes, whose rows other tables name."""
    return words.is_label_name(table.name) and not _is_named_by_others(table, tables)


def _is_named_by_others(table: TableSample, tables: Sequence[TableSample]) -> bool:
    names = (column.name for other in tables if other is not table for column in other.columns)
    return any(
        words.is_named_as_id(name) and words.subject(name) and words.affinity(name, table.name) > 1 for name in names
    )


def _has_a_split(table: TableSample) -> bool:
    return table.joins_a_split or any(column.is_split for column in table.columns)


def _has_a_label_name(table: TableSample) -> bool:
    """A column such as `label` that differs in every row is a caption."""
    return any(words.is_label_name(column.name) and not _is_caption(column) for column in _values(table))


def _is_caption(column: ColumnSample) -> bool:
    return column.is_unique and not len(column.numbers)


def _is_edges(table: TableSample) -> bool:
    """Whether its rows have no ids of their own, and two columns that are named as ends or look like them."""
    first = table.columns[0]
    if first.is_unique and not words.is_named_as_end(first.name):
        return False
    if sum(words.is_named_as_end(each.name) or words.is_named_as_id(each.name) for each in table.columns) > 1:
        return True
    values = _values(table)
    if len(values) != 1 or _has_a_label_name(table):
        return False
    repeats_untimed = not first.is_unique and not any(map(_is_a_time, table.columns))  # as labels never do
    return repeats_untimed or (values[0].may_hold_ids and len(values[0].distinct) > MOST_CLASSES)


def _foreign_ids(table: TableSample, tables: Sequence[TableSample]) -> ColumnSample | None:
    """The table's only column of ids, unless it is named as the table's own or no other table has its like."""
    ids = [column for column in table.columns if words.is_named_as_id(column.name)] or table.columns[:1]
    if len(ids) > 1 or words.affinity(ids[0].name, table.name) > 1:
        return None
    name = ids[0].name
    others = [other for other in tables if other is not table]
    if any(words.affinity(name, other.name) > words.affinity(name, table.name) for other in others):
        return ids[0]
    namesakes = [other.column(name) for other in others]
    if words.is_bare_id(name):
        is_shared = any(column and column.is_unique and len(column.cells) >= table.rows for column in namesakes)
        is_shared = is_shared or not ids[0].is_nearly_unique
        return ids[0] if is_shared and not _is_named_by_others(table, tables) else None
    is_shared = any(column and (column.is_unique or not ids[0].is_unique) for column in namesakes)
    return ids[0] if is_shared else None


def _is_narrow(table: TableSample, tables: Sequence[TableSample]) -> bool:
    """Whether it has another table's ids, one column of values, and perhaps a time and a split."""
    return len(_values(table)) == 1 and _foreign_ids(table, tables) is not None


def _is_apart(table: TableSample, tables: Sequence[TableSample]) -> bool:
    """Of a table that has the labels."""
    splits_anothers_nodes = _has_a_split(table) and _foreign_ids(table, tables) is not None
    return len(tables) > 1 and (
        _is_named_as_labels(table, tables) or _is_narrow(table, tables) or splits_anothers_nodes
    )
