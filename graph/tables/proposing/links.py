"""The columns that hold another table's ids. A link needs a name and values that agree, or values that are telling."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from sagehop.graph.tables.names import plain_name
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.draft import Guess, either
from sagehop.graph.tables.proposing.keys import Key
from sagehop.graph.tables.proposing.labelling import Labels
from sagehop.graph.tables.proposing.samples import ColumnSample, TableSample
from sagehop.graph.tables.toml_text import toml_string

MOST = 0.5  # of a column's values must be a table's ids, if its name says that they are
NEARLY_ALL = 0.9  # or if its name does not
FEWEST_TELLING = 10  # distinct values. Fewer are among a table's ids, or span them, by chance.
MOST_CATEGORIES = 1000  # ids with more values are better nodes than categories


class Link(NamedTuple):
    """`nodes` is the node type whose ids `column` holds."""

    column: ColumnSample
    nodes: Guess


class Links:
    """The links of all the tables.

    Attributes:
        of: Each table's links, in the order of its columns.
        without_table: The node types that only links name.
    """

    def __init__(self, tables: Sequence[TableSample], keys: Mapping[TableSample, Key], labels: Labels | None) -> None:
        self._tables = tables
        self._keys = keys
        self._label_table = labels.table if labels and labels.is_apart else None
        self._taken = {*(labels.reserved if labels else ()), *(key.column for key in keys.values())}
        self._found: dict[ColumnSample, Guess] = {}
        self.without_table: list[str] = []
        for find in (self._by_name, self._by_values, self._by_elimination):
            for table in tables:
                for column in self._free(table):
                    guess = find(table, column)
                    if guess:
                        self._found[column] = guess
        self._add_types_without_table()
        self.of = {table: self._links_of(table) for table in tables}

    def into(self, target: TableSample) -> list[tuple[TableSample, Link]]:
        """The links from other tables."""
        others = (table for table in self._tables if table is not target)
        return [(table, link) for table in others for link in self.of[table] if link.nodes.value == target.name]

    def naming(self, target: TableSample) -> list[TableSample]:
        """The other tables that link to it, or that may once the user has chosen."""

        def may_name_it(link: Link) -> bool:
            if link.nodes.settled:
                return link.nodes.value == target.name
            return self._keys.get(target) in self._holders(link.column)

        return [table for table in self._tables if table is not target and any(map(may_name_it, self.of[table]))]

    def loose_ids(self, table: TableSample) -> list[ColumnSample]:
        """The columns that are named as ids, and link to nothing."""
        return [column for column in self._free(table) if words.is_named_as_id(column.name)]

    def _holders(self, column: ColumnSample) -> list[Key]:
        """The tables among whose ids nearly all of a column's values are."""
        return [key for key in self._keys.values() if key.share_of(column) >= NEARLY_ALL]

    def _links_of(self, table: TableSample) -> list[Link]:
        return [Link(column, self._found[column]) for column in table.columns if column in self._found]

    def _free(self, table: TableSample) -> list[ColumnSample]:
        unused = (column for column in table.columns if column not in self._taken and column not in self._found)
        return [column for column in unused if column.may_hold_ids and not column.is_split]

    def _by_name(self, table: TableSample, column: ColumnSample) -> Guess | None:
        scores = {key: _name_score(column, key) for key in self._keys.values()}
        named = [key for key, score in scores.items() if any(score)]
        fitting = [key for key in named if key.share_of(column) >= MOST or not key.is_scanned]
        best = [key for key in fitting if scores[key] == max(scores[other] for other in fitting)]
        if len(best) > 1:
            return _choice_among(column, best)
        return _checked(column, best[0]) if best else None

    def _by_values(self, table: TableSample, column: ColumnSample) -> Guess | None:
        """Small integers are among every table's ids, so they need some hint from a name."""
        holders = self._holders(column)
        if not holders:
            return None
        is_an_end = self._may_be_an_end(table, column)
        is_named = is_an_end or words.is_named_as_id(column.name) or "by" in words.words_of(column.name)
        is_varied = len(column.distinct) >= FEWEST_TELLING
        telling = [key for key in holders if not key.matches_by_chance()]
        if telling and (is_named or is_varied):
            return _checked(column, telling[0]) if len(telling) == 1 else _choice_among(column, telling)
        if self._keys.get(table) in holders and words.has_any(column.name, words.SAME_TABLE_WORDS):
            return Guess(table.name, f"{toml_string(column.name)} is taken to name another row of this table.")
        named_by_table = [key for key in holders if _is_in_name(key.table, table)]
        names_no_type = words.is_named_as_end(column.name) or not words.subject(column.name)
        if is_an_end and names_no_type and len(named_by_table or holders) == 1:
            nodes = (named_by_table or holders)[0].table.name
            return Guess(nodes, f"Only its values say that {toml_string(column.name)} holds these ids.")
        is_spanning = is_named and is_varied and any(key.is_spanned_by(column) for key in holders)
        if is_spanning or (is_an_end and (names_no_type or named_by_table)):
            return _choice_among(column, sorted(holders, key=lambda key: not key.is_spanned_by(column)))
        return None

    def _by_elimination(self, table: TableSample, column: ColumnSample) -> Guess | None:
        """Ids that fit a table which would else play no part, or labels that would else be of no node."""
        if not (words.is_named_as_id(column.name) or self._may_be_an_end(table, column)):
            return None
        holders = [key for key in self._holders(column) if key.table is not table]
        is_shared = any(other.column(column.name) for other in self._tables if other is not table)
        if table is not self._label_table or is_shared:
            holders = [key for key in holders if self._is_apart(key.table) and not self._repeated_ids(key.table)]
        return _choice_among(column, holders) if holders else None

    def _repeated_ids(self, table: TableSample) -> list[ColumnSample]:
        return [column for column in self.loose_ids(table) if not column.is_nearly_unique]

    def _is_apart(self, table: TableSample) -> bool:
        return not self._links_of(table) and all(guess.value != table.name for guess in self._found.values())

    def _may_be_an_end(self, table: TableSample, column: ColumnSample) -> bool:
        """Whether it is named as an edge's end or as ids, or comes first, in a table that still lacks ends."""
        wanted = 1 if table is self._label_table else 2
        if len(self._links_of(table)) >= wanted:
            return False
        named_ends = [other for other in table.columns if words.is_named_as_end(other.name)]
        if len(named_ends) > 1:
            return column in named_ends
        if table in self._keys:
            return False
        named = [other for other in table.columns if other in self._found or words.is_named_as_id(other.name)]
        times = words.TIME_WORDS | words.PERIOD_WORDS
        leading = [other for other in table.columns if other.may_hold_ids and not words.has_only(other.name, times)]
        return column in named or (len(named) < wanted and column in leading[:wanted])

    def _add_types_without_table(self) -> None:
        """For ids that several columns share, that are too many for categories, or that a table needs to join in."""
        groups: dict[str, list[ColumnSample]] = defaultdict(list)
        needed = set()
        for table in self._tables:
            is_apart = self._is_apart(table)
            lacks_ends = is_apart or (table not in self._keys and len(table.columns) == 2)
            ends = [column for column in self._free(table) if self._may_be_an_end(table, column)]
            if not lacks_ends:
                ends = [column for column in ends if words.is_named_as_id(column.name) and not column.is_nearly_unique]
            columns = list(dict.fromkeys([*ends, *self.loose_ids(table)]))
            for column in columns:
                groups[self._type_name(column, ends)].append(column)
            needed.update(ends)
            if is_apart:
                needed.update(self._repeated_ids(table))
        for name, columns in groups.items():
            is_many = any(len(each.distinct) > MOST_CATEGORIES and not each.is_nearly_unique for each in columns)
            if needed.intersection(columns) or is_many or _share_values(columns):
                self.without_table.append(name)
                self._found.update(dict.fromkeys(columns, Guess(name)))

    def _type_name(self, column: ColumnSample, ends: Sequence[ColumnSample]) -> str:
        """Two ends that hold the same text, as `payer` and `payee` may, are of one type."""
        name = "_".join(word for word in words.subject(column.name) if word != "name") or "node"
        if column in ends and len(ends) == 2 and not column.is_integers and _share_values(ends):
            name = name if words.subject(ends[0].name) == words.subject(ends[1].name) else "node"
        while any(table.name == name for table in self._tables):
            name += "_ids"
        return name


def _name_score(column: ColumnSample, key: Key) -> tuple[int, int]:
    """The longer name wins a tie, so `sales_order_id` is of sales_orders, and not of orders."""
    score = words.affinity(column.name, key.table.name)
    if not words.is_bare_id(key.column.name):
        about = words.subject(key.column.name)
        is_telling = words.is_named_as_id(key.column.name) or not key.matches_by_chance()
        if is_telling and plain_name(column.name) == plain_name(key.column.name):
            score = 4
        elif is_telling and about:
            score = max(score, min(2, words.affinity(column.name, "_".join(about))))
    return score, len(words.words_of(key.table.name)) if score == 2 else 0


def _checked(column: ColumnSample, key: Key) -> Guess:
    share = key.share_of(column)
    name = toml_string(column.name)
    if share == 1:
        return Guess(key.table.name)
    if not key.is_scanned:
        return Guess(key.table.name, f"The values of {name} were looked for only in the first {key.count:,} rows.")
    cure = "The import refuses them, unless it gets --drop-dangling or --add-missing-nodes."
    return Guess(key.table.name, f"About {max(0.01, 1 - share):.0%} of the values of {name} are no ids there. {cure}")


def _choice_among(column: ColumnSample, keys: Sequence[Key]) -> Guess:
    return Guess.undecided(
        f"The values of {toml_string(column.name)} could be ids of {either([key.table.name for key in keys])}. "
        "Name the node type. For one that has no table, add an empty section [nodes.NAME]."
    )


def _is_in_name(nodes: TableSample, table: TableSample) -> bool:
    """As users is in user_follows."""
    return nodes is not table and any(
        words.affinity(f"{word}_id", nodes.name) == 3 for word in words.words_of(table.name)
    )


def _share_values(columns: Sequence[ColumnSample]) -> bool:
    first, *others = columns
    return any(pc.is_in(other.distinct, first.distinct).true_count for other in others)
