"""Which two columns of an edge table are the source and the target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sagehop.graph.tables import names
from sagehop.graph.tables.cells import as_ids
from sagehop.graph.tables.ids import UNKNOWN, IdIndex
from sagehop.graph.tables.names import listed, plain_name
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import Request
from sagehop.runtime import InputError

# The plain names of an edge's other attributes. A bare `id` is not one, as in `id, parent_id, depth`.
ATTRIBUTES = re.compile(
    r"edgeid|eid|index|row|w|weight|amount|count|rating|score|time|timestamp|date|type|label|split|~id|~label|.*:type"
)
SOURCE_WORDS = {"src", "source", "from", "start", "origin", "sender", "payer"}
TARGET_WORDS = {"dst", "dest", "destination", "target", "to", "end", "receiver", "recipient", "payee"}
NEARLY_ALL = 0.9  # a column with this share of ids may be an end that has some dangling edges
CHOOSE = "Name them with --src and --dst."


class Ends(NamedTuple):
    source: int
    target: int


def find_ends(table: Table, request: Request, ids: IdIndex) -> Ends:
    """By flags, by the run's or the conventional names, by place, by elimination, or by their values."""
    if len(table.names) < 2:
        raise InputError(f"{table.label} has one column, and an edge needs a source and a target.")
    source = table.named(request.src, "--src") if request.src else None
    target = table.named(request.dst, "--dst") if request.dst else None
    given = [end for end in (source, target) if end is not None]
    if len(set(given)) < len(given):
        raise InputError("--src and --dst name the same column.")
    free = [column for column in range(len(table.names)) if column not in given]
    sources = _by_name(table, free, request.remembered("src"), names.SOURCE) if source is None else [source]
    targets = _by_name(table, free, request.remembered("dst"), names.TARGET) if target is None else [target]
    if len(sources) == len(targets) == 1:
        return Ends(sources[0], targets[0])
    if not any(table.names):
        return Ends(0, 1)

    wanted = 2 - len(given)
    candidates = _unclaimed(table, free, wanted)
    if len(candidates) > wanted:
        candidates = _by_values(table, candidates, wanted, ids, request.drop_dangling or request.add_missing_nodes)
    if source is not None:
        return Ends(source, candidates[0])
    if target is not None:
        return Ends(candidates[0], target)
    first, second = candidates
    is_reversed = _direction(table.names[first]) > _direction(table.names[second])
    return Ends(second, first) if is_reversed else Ends(first, second)


def _by_name(table: Table, free: Sequence[int], remembered: str | None, usual: re.Pattern[str]) -> list[int]:
    found = [column for column in table.matching(remembered or "") if column in free]
    return found or [column for column in free if usual.fullmatch(plain_name(table.names[column]))]


def _unclaimed(table: Table, free: list[int], wanted: int) -> list[int]:
    """The columns that no convention claims, or as many more as it takes to have enough."""
    named = [column for column in free if table.names[column]]
    unclaimed = [column for column in named if not ATTRIBUTES.fullmatch(plain_name(table.names[column]))]
    if table.names[:2] == ("", ""):
        raise InputError(f"{table.label} starts with two unnamed columns, which may be the edges' ends. {CHOOSE}")
    if len(unclaimed) >= wanted:
        return unclaimed
    return free


def _by_values(table: Table, columns: list[int], wanted: int, ids: IdIndex, some_dangle: bool) -> list[int]:
    shares = _shares_of_ids(table, columns, ids)
    if table.counts()["rows"] == 2 and len(table.names) > 8:
        raise InputError(f"{table.label} has two rows and many columns. Transpose it, to one edge in each row.")
    candidates = [column for column in columns if shares[column] > (0.5 if some_dangle else NEARLY_ALL)]
    if len(candidates) == wanted:
        return candidates
    fact = "hold node ids" if len(candidates) > wanted else "are left, and too few of them hold only node ids"
    rivals = [table.title(column) for column in (candidates if len(candidates) > wanted else columns)]
    raise InputError(f"In {table.label}, the edges' ends are not clear: the columns {listed(rivals)} {fact}. {CHOOSE}")


def _shares_of_ids(table: Table, columns: list[int], ids: IdIndex) -> dict[int, float]:
    known = dict.fromkeys(columns, 0)
    for rows in table.read(columns):
        for column, cells in zip(columns, rows.columns, strict=True):
            try:
                texts = as_ids(cells)
            except ValueError:
                continue
            known[column] += int(np.count_nonzero(ids.find(texts) != UNKNOWN))
    return {column: count / max(1, table.counts()["rows"]) for column, count in known.items()}


def _direction(name: str) -> int:
    """-1 for a name such as `from_account`, 1 for one such as `toAccount`, else 0."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return bool(words & TARGET_WORDS) - bool(words & SOURCE_WORDS)
