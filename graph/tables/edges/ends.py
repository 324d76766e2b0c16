"""Which two columns of an edge table are the source and the target."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sagehop.graph.tables import names
from sagehop.graph.tables.cells import as_ids
from sagehop.graph.tables.guesses import BY_NAME, BY_PLACE, BY_VALUES, Choice, Mismatch
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import SHOWN_NAMES, listed, plain_name, shown
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import EdgeRequest
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError

# The plain names of an edge's other attributes. `id`, `index` and `row` may be ends, as in `row, col, data`.
ATTRIBUTES = re.compile(
    r"edgeid|eid|weight|amount|count|rating|score|time|timestamp|date|type|label|split|~id|~label|.*:type"
)
ROW_NUMBERS = ("id", "index", "row")
SOURCE_WORDS = {"src", "source", "from", "start", "origin", "sender", "payer"}
TARGET_WORDS = {"dst", "dest", "destination", "target", "to", "end", "receiver", "recipient", "payee"}
NEARLY_ALL = 0.9  # a column with this share of ids may be an end that has some dangling edges
SMALL_NUMBERS = 20  # so few distinct integers may be a quantity or a code, which are ids by chance
ROLES = ("the source", "the target")
BY_ELIMINATION = "because no other column could be"
CHOOSE = "Name them with --src and --dst."


class Ends(NamedTuple):
    source: Choice
    target: Choice

    @property
    def columns(self) -> tuple[int, int]:
        return self.source.column, self.target.column

    def guesses(self, table: Table) -> list[str]:
        """A sentence for each that was guessed."""
        pairs = zip(self, ROLES, strict=True)
        return [sentence for end, role in pairs for sentence in end.guess(table.title(end.column), role)]


class Matches(NamedTuple):
    """How many of a column's cells are ids, their share of all its cells, and how many distinct nodes they name."""

    cells: int
    share: float
    nodes: int


def find_ends(table: Table, request: EdgeRequest, ids: IdIndex | None, of_the_split: Sequence[int]) -> Ends:
    """By flags, by the run's or the conventional names, by place, by elimination, or by their values.

    `ids` is None unless both ends are nodes of one table. Only names can then tell.
    """
    if len(table.names) < 2:
        raise InputError(f"{table.label} has one column, and an edge needs a source and a target.")
    source, target = _given(table, request)
    is_given = source is not None or target is not None
    ends = named_ends(table, request)
    if ends and (is_given or ids is None or not _may_be_a_period(table, ends.columns, ids)):
        return ends
    named = [column for column, name in enumerate(table.names) if name]
    is_numbered = [table.names[column] for column in named] == list(map(str, range(len(named))))  # by pandas
    if not is_given and is_numbered and len(named) != 1:
        _refuse_another_shape(table, ids, request.options.add_missing_nodes)
        first, second = named[:2] or (0, 1)
        return Ends(Choice(first, BY_PLACE), Choice(second, BY_PLACE))
    return _by_elimination(table, request, ids, of_the_split)


def named_ends(table: Table, request: EdgeRequest) -> Ends | None:
    """The ends, if flags, the run's names or the conventional ones give both."""
    source, target = _given(table, request)
    free = _free_columns(table, request, source, target)
    sources = _by_name(table, free, request.remembered("src"), names.SOURCE) if source is None else [source]
    targets = _by_name(table, free, request.remembered("dst"), names.TARGET) if target is None else [target]
    if not len(sources) == len(targets) == 1:
        return None
    return Ends(
        Choice(sources[0], BY_NAME if source is None else None),
        Choice(targets[0], BY_NAME if target is None else None),
    )


def possible_ends(table: Table) -> list[int]:
    """The columns that no name marks as something else."""
    return _unclaimed_columns(table) if any(table.names) else list(range(len(table.names)))


def source_first(table: Table, columns: list[int]) -> list[int]:
    """Of two columns the left one is the source, unless their names say otherwise."""
    directions = [_direction(table.names[column]) for column in columns]
    return columns[::-1] if directions[0] - directions[-1] >= 2 else columns


def is_named_as_row_number(table: Table, column: int) -> bool:
    return plain_name(table.names[column]) in ROW_NUMBERS


def _given(table: Table, request: EdgeRequest) -> tuple[int | None, int | None]:
    source = table.named(request.src, "--src") if request.src else None
    target = table.named(request.dst, "--dst") if request.dst else None
    if source is not None and source == target:
        raise InputError("--src and --dst name the same column.")
    return source, target


def _free_columns(table: Table, request: EdgeRequest, source: int | None, target: int | None) -> list[int]:
    attributes = [column for name in (request.weight, request.time) if name for column in table.matching(name)]
    return [column for column in range(len(table.names)) if column not in (source, target, *attributes)]


def _by_elimination(table: Table, request: EdgeRequest, ids: IdIndex | None, of_the_split: Sequence[int]) -> Ends:
    """The flags give at most one end."""
    source, target = _given(table, request)
    free = [column for column in _free_columns(table, request, source, target) if column not in of_the_split]
    wanted = 2 if source is None and target is None else 1
    candidates = _unclaimed(table, free, wanted)
    reason = BY_ELIMINATION
    if len(candidates) > wanted:
        if ids is None:
            titles = listed([table.title(column) for column in candidates])
            raise InputError(f"In {table.label}, the edges' ends could be any of {titles}. {CHOOSE}")
        some_dangle = request.options.drop_dangling or request.options.add_missing_nodes
        candidates = _by_values(table, candidates, wanted, ids, some_dangle)
        reason = BY_VALUES
    guessed = [Choice(column, reason) for column in source_first(table, candidates)]
    if source is not None:
        return Ends(Choice(source, None), guessed[0])
    if target is not None:
        return Ends(guessed[0], Choice(target, None))
    return Ends(*guessed)


def _by_name(table: Table, free: Sequence[int], remembered: str | None, usual: re.Pattern[str]) -> list[int]:
    found = [column for column in table.matching(remembered or "") if column in free]
    return found or [column for column in free if usual.fullmatch(plain_name(table.names[column]))]


def _may_be_a_period(table: Table, ends: tuple[int, int], ids: IdIndex) -> bool:
    """`from` and `to` also name the dates between which an edge held. Then two other columns name far more nodes."""
    others = [column for column in _unclaimed_columns(table) if column not in ends]
    if len(others) < 2 or [plain_name(table.names[end]) for end in ends] != ["from", "to"]:
        return False
    matches = count_matches(table, [*ends, *others], ids, blocks=1)
    most = max(matches[end].nodes for end in ends)
    rivals = [column for column in others if matches[column].share == 1 and matches[column].nodes > 2 * most]
    return len(rivals) >= 2


def _unclaimed_columns(table: Table) -> list[int]:
    return [column for column, name in enumerate(table.names) if name and not ATTRIBUTES.fullmatch(plain_name(name))]


def _unclaimed(table: Table, free: list[int], wanted: int) -> list[int]:
    if table.names[:2] == ("", ""):
        raise InputError(f"{table.label} starts with two unnamed columns, which may be the edges' ends. {CHOOSE}")
    unclaimed = [column for column in _unclaimed_columns(table) if column in free]
    if len(unclaimed) < wanted:
        titles = listed([table.title(column) for column in range(len(table.names))])
        raise InputError(f"In {table.label}, no two of {titles} are named as an edge's ends could be. {CHOOSE}")
    return unclaimed


def count_matches(table: Table, columns: list[int], ids: IdIndex, blocks: int | None = None) -> dict[int, Matches]:
    """In the whole table, or in its first `blocks`."""
    total = 0
    known = dict.fromkeys(columns, 0)
    named: dict[int, np.ndarray] = {}
    for rows in itertools.islice(table.read(columns), blocks):
        total += len(rows.numbers)
        for column, cells in zip(columns, rows.columns, strict=True):
            try:
                nodes = ids.find(as_ids(cells))
            except ValueError:
                continue
            nodes = nodes[nodes != UNKNOWN]
            known[column] += len(nodes)
            if column not in named:
                named[column] = np.zeros(len(ids.ids), bool)
            named[column][nodes] = True
    return {
        column: Matches(count, count / max(1, total), int(np.count_nonzero(named.get(column, False))))
        for column, count in known.items()
    }


def _by_values(table: Table, columns: list[int], wanted: int, ids: IdIndex, some_dangle: bool) -> list[int]:
    _refuse_another_shape(table, ids, adds_nodes=False)
    matches = count_matches(table, columns, ids)
    least_share = 0.5 if some_dangle else NEARLY_ALL
    candidates = [column for column in columns if matches[column].share > least_share]
    if len(candidates) == wanted:
        is_doubtful = ids.are_integers and _may_match_by_chance(table, matches, candidates, some_dangle)
        if not is_doubtful:
            return candidates
    if len(candidates) > wanted:
        fact = f"the columns {listed([table.title(column) for column in candidates])} hold node ids"
    else:
        shares = (f"{matches[column].share:.0%} of {shown(table.title(column))}" for column in columns[:SHOWN_NAMES])
        fact = f"node ids make up {', '.join(shares)}"
    raise Mismatch(f"In {table.label}, the edges' ends are not clear: {fact}.", CHOOSE)


def _may_match_by_chance(table: Table, matches: dict[int, Matches], candidates: list[int], some_dangle: bool) -> bool:
    """Whether a candidate may hold small integers that are no ids, and the true end be a column with dangling edges."""
    named = [matches[column].nodes for column in candidates]
    if some_dangle and min(named) <= SMALL_NUMBERS and max(named) > 10 * min(named):
        return True
    for column, match in matches.items():
        is_row_number = is_named_as_row_number(table, column) and match.cells == match.nodes
        is_mostly_ids = match.share > 0.5 and match.nodes >= 0.75 * min(named)
        names_more_nodes = some_dangle and match.nodes > 2 * min(named)
        if column not in candidates and not is_row_number and (is_mostly_ids or names_more_nodes):
            return True
    return False


def _refuse_another_shape(table: Table, ids: IdIndex | None, adds_nodes: bool) -> None:
    """PyG's `edge_index`, an adjacency matrix, and triples with the kind of edge in the middle."""
    width = len(table.names)
    side = width if ids is None else len(ids.ids)  # that an adjacency matrix would have
    if width > 8 or width == side > 3:
        height = sum(len(rows.numbers) for rows in table.read([0]))
        if height == 2:
            raise InputError(f"{table.label} has two rows and many columns. Transpose it, to one edge in each row.")
        if height == width == side:
            raise InputError(f"{table.label} looks like an adjacency matrix. Give a table with one edge in each row.")
    if ids is not None and adds_nodes and width == 3 and not ids.are_integers:
        matches = count_matches(table, [1, 2], ids)
        if matches[2].cells > matches[1].cells:
            raise InputError(f"{table.label} has more nodes in its third column than in its second. Add a header.")


def _direction(name: str) -> int:
    """-2 for a source's conventional name and -1 for one such as `from_account`. A target's are positive."""
    if names.SOURCE.fullmatch(plain_name(name)):
        return -2
    if names.TARGET.fullmatch(plain_name(name)):
        return 2
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # fromAccount is two words
    words = set(re.findall(r"[a-z]+", spaced.lower()))
    direction = 0
    if words & SOURCE_WORDS:
        direction -= 1
    if words & TARGET_WORDS:
        direction += 1
    return direction
