"""Finding the links. One needs a name and values that agree, or values that are telling."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow.compute as pc

from sagehop.graph.tables.names import plain_name
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.draft import Guess, either
from sagehop.graph.tables.proposing.keys import Key
from sagehop.graph.tables.proposing.labelling import Labels
from sagehop.graph.tables.proposing.links import Links
from sagehop.graph.tables.proposing.samples import ColumnSample, TableSample
from sagehop.graph.tables.toml_text import toml_string

MOST = 0.5  # of a column's values must be a table's ids, if its name says that they are
FEWEST_TELLING = 10  # distinct values. Fewer are among a table's ids, or span them, by chance.
MOST_CATEGORIES = 1000  # ids with more values are better nodes than categories


def find_links(tables: Sequence[TableSample], keys: Mapping[TableSample, Key], labels: Labels | None) -> Links:
    """The surest signs are tried first, in all the tables, as the later ones depend on what is still unlinked."""
    links = Links(tables, keys, labels)
    for find in (_by_name, _by_values, _by_elimination):
        for table in tables:
            for column in links.free(table):
                guess = find(links, table, column)
                if guess:
                    links.add(table, column, guess)
    _add_types_without_table(links)
    return links


def _by_name(links: Links, table: TableSample, column: ColumnSample) -> Guess | None:
    scores = {key: _name_score(column, key) for key in links.keys.values()}
    named = [key for key, score in scores.items() if any(score)]
    fitting = [key for key in named if key.share_of(column) >= MOST or not key.is_scanned]
    best = [key for key in fitting if scores[key] == max(scores[other] for other in fitting)]
    if len(best) > 1:
        return _choice_among(column, best)
    return _checked(column, best[0]) if best else None


def _by_values(links: Links, table: TableSample, column: ColumnSample) -> Guess | None:
    """Small integers are among every table's ids, so they need some hint from a name."""
    holders = links.holders(column)
    if not holders:
        return None
    is_an_end = column in links.possible_ends(table)
    is_named = is_an_end or words.is_named_as_id(column.name) or "by" in words.words_of(column.name)
    is_varied = len(column.distinct) >= FEWEST_TELLING
    telling = [key for key in holders if not key.matches_by_chance()]
    if telling and (is_named or is_varied):
        return _checked(column, telling[0]) if len(telling) == 1 else _choice_among(column, telling)
    if links.keys.get(table) in holders and words.has_any(column.name, words.SAME_TABLE_WORDS):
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


def _by_elimination(links: Links, table: TableSample, column: ColumnSample) -> Guess | None:
    """Ids that fit a table which would else play no part, or labels that would else be of no node."""
    if not (words.is_named_as_id(column.name) or column in links.possible_ends(table)):
        return None
    holders = [key for key in links.holders(column) if key.table is not table]
    is_shared = any(other.column(column.name) for other in links.tables if other is not table)
    if table is not links.label_table or is_shared:
        holders = [key for key in holders if links.is_apart(key.table) and not links.repeated_ids(key.table)]
    return _choice_among(column, holders) if holders else None


def _add_types_without_table(links: Links) -> None:
    """For ids that several columns share, that are too many for categories, or that a table needs to join in."""
    groups: dict[str, dict[ColumnSample, TableSample]] = defaultdict(dict)
    needed = set()
    for table in links.tables:
        is_apart = links.is_apart(table)
        lacks_ends = is_apart or (table not in links.keys and sum(not each.is_split for each in table.columns) == 2)
        ends = [column for column in links.possible_ends(table) if column in links.free(table)]
        if not lacks_ends:
            ends = [column for column in ends if words.is_named_as_id(column.name) and not column.is_nearly_unique]
        for column in [*ends, *links.loose_ids(table)]:
            groups[_type_name(links, column, ends)][column] = table
        needed.update(ends)
        if is_apart:
            needed.update(links.repeated_ids(table))
    for name, columns in groups.items():
        if all(table is links.label_table for table in columns.values()):  # no edge would name its nodes
            continue
        is_many = any(len(each.distinct) > MOST_CATEGORIES and not each.is_nearly_unique for each in columns)
        if needed.intersection(columns) or is_many or _share_values(list(columns)):
            links.without_table.append(name)
            for column, table in columns.items():
                links.add(table, column, Guess(name))


def _type_name(links: Links, column: ColumnSample, ends: Sequence[ColumnSample]) -> str:
    """Two ends that hold the same text, as `payer` and `payee` may, are of one type."""
    name = "_".join(word for word in words.subject(column.name) if word != "name") or "node"
    if column in ends and len(ends) == 2 and not column.is_integers and _share_values(ends):
        name = name if words.subject(ends[0].name) == words.subject(ends[1].name) else "node"
    while any(table.name == name for table in links.tables):
        name += "_ids"
    return name


def _name_score(column: ColumnSample, key: Key) -> tuple[int, int]:
    """The affinity to the table's name or to that of its ids, or 4 for the very name of its ids.

    The longer name wins a tie, so `sales_order_id` is of sales_orders, and not of orders.
    """
    score = words.affinity(column.name, key.table.name)
    if not words.is_bare_id(key.column.name):
        about = words.subject(key.column.name)
        is_telling = words.is_named_as_id(key.column.name) or not key.matches_by_chance()
        is_namesake = plain_name(column.name) == plain_name(key.column.name)
        if is_namesake and (is_telling or (not column.is_nearly_unique and key.is_spanned_by(column))):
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
