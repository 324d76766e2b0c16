"""Deciding how each column becomes features. The decision is plain data, which `encoders` carries out.

Every encoding has a `column` and a `kind`:

    number     mean, scale; flag (whether a second feature marks a missing cell)
    boolean    flag
    category   values
    tokens     values, separator
    embedding  width, separator; flag
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import lists
from sagehop.graph.tables.nodes import Column
from sagehop.graph.tables.numbers import Style, has, is_numeric, numbers, truths
from sagehop.graph.tables.source import shown
from sagehop.runtime import InputError

MAX_CATEGORIES = 50_000  # in one column, for tokens too
FEW = 20  # so few distinct values are categories, even if each is in one row
INTEGER = r"^-?\d+$"

Encoding = dict[str, Any]


class LeftOut(Exception):
    """Why a column gives no features."""


class Moments:
    """The mean and deviation of values that come in chunks, taken about the first so that large ones stay exact."""

    def __init__(self) -> None:
        self._count, self._origin, self._sum, self._squares = 0, 0.0, 0.0, 0.0

    def add(self, values: np.ndarray) -> "Moments":
        values = values[~np.isnan(values)]
        self._origin = self._origin if self._count or not len(values) else float(values[0])
        self._count += len(values)
        self._sum += float((values - self._origin).sum())
        with np.errstate(over="ignore"):
            self._squares += float(np.square(values - self._origin).sum())
        return self

    def encoding(self) -> Encoding:
        shift = self._sum / max(1, self._count)
        variance = self._squares / max(1, self._count) - shift * shift
        return {"mean": self._origin + shift, "scale": variance**0.5 if variance > 0 else 1.0}


def choose(column: Column, counts: Counter[str], style: Style, train: np.ndarray, forced: str | None) -> Encoding:
    """`counts` is the survey of a column of text, `train` a mask of the nodes, and `forced` category or tokens."""
    if pa.types.is_list(column.kind):
        return _list(column, None)
    if forced == "category":
        return {"kind": "category", "values": _vocabulary(column, tally(cells for _, cells in column.chunks()))}
    if not pa.types.is_string(column.kind):
        return _list(column, None) if forced else _number(column, "point", train)
    if not forced:
        if counts["given"] == counts["truth"] > 0:
            return _number(column, None, train)
        if counts["zero-led"] and not counts["point"] and not counts["comma"]:  # codes, such as 02134
            return _categories(column, tally(cells for _, cells in column.chunks()))
        if counts["number"] == counts["given"]:
            return _number(column, style.mark(column, counts), train)
        if 2 * counts["date"] > counts["given"]:
            raise LeftOut("it holds dates; turn them into numbers to use them")
    shape = lists.shape_of(cells for _, cells in column.chunks())
    if forced or shape.bracketed or (shape.separator in ("|", ";") and not is_numeric(counts)):
        return _list(column, shape.separator)
    several = shape.separator and counts["number"] < counts["given"] and _all_numbers(column, shape.separator)
    if several and (shape.separator == " " or not counts["comma"] or counts["number"] < counts["given"] / 2):
        return _list(column, shape.separator)
    if is_numeric(counts):
        return _number(column, style.mark(column, counts), train)
    values = tally(cells for _, cells in column.chunks())
    if shape.separator and _mostly_distinct(column, values):
        words = tally(lists.items(cells, shape.separator).values for _, cells in column.chunks())
        if len(words) <= min(MAX_CATEGORIES, words.total() / 5):
            return _list(column, shape.separator)
    return _categories(column, values)


def tally(chunks: Iterable[pa.Array], limit: int = MAX_CATEGORIES) -> Counter[str]:
    """How often each value occurs, as text. It stops once there are more than `limit`."""
    counts: Counter[str] = Counter()
    for cells in chunks:
        found = pc.value_counts(cells.drop_null())[: limit + 1]
        counts.update(dict(zip(found.field(0).cast(pa.string()).to_pylist(), found.field(1).to_pylist(), strict=True)))
        if len(counts) > limit:
            break
    return counts


def _number(column: Column, mark: str | None, train: np.ndarray) -> Encoding:
    """With no `mark`, the cells are words of truth."""
    moments, seen, missing = Moments(), set(), False
    for start, cells in column.chunks():
        values = truths(cells) if mark is None else numbers(cells, mark)
        given = values[~np.isnan(values)]
        missing |= len(given) < len(values)
        seen.update([given.min(), given.max()] if len(given) else [])
        seen.update([0.5] if ((given != 0) & (given != 1)).any() and len(seen) > 1 else [])
        moments.add(np.where(np.isinf(values), np.nan, values)[train[start : start + len(values)]])
    if len(seen) + missing < 2:
        raise LeftOut("every node has the same value" if seen else "it is empty")
    if seen <= {0, 1}:
        return {"kind": "boolean", "flag": missing}
    return {"kind": "number", **moments.encoding(), "flag": missing}


def _mostly_distinct(column: Column, values: Counter[str]) -> bool:
    if len(values) <= MAX_CATEGORIES:
        return len(values) > max(FEW, values.total() / 2)
    given = sum(len(cells) - cells.null_count for _, cells in column.chunks())
    return column.nodes.count_distinct(column.index) > given / 2


def _categories(column: Column, values: Counter[str]) -> Encoding:
    if _mostly_distinct(column, values):
        raise LeftOut("most of its values occur once, as names and free text do")
    if len(values) + (values.total() < column.nodes.count) < 2:
        raise LeftOut("every node has the same value" if values else "it is empty")
    return {"kind": "category", "values": _vocabulary(column, values)}


def _vocabulary(column: Column, values: Counter[str]) -> list[str]:
    if len(values) > MAX_CATEGORIES:
        raise InputError(
            f"The column {shown(column.name)} has over {MAX_CATEGORIES:,} distinct values, which is the limit. "
            "Group them, or leave the column out with --features."
        )
    return sorted(values)


def _all_numbers(column: Column, separator: str | None) -> bool:
    return all(not np.isnan(numbers(lists.items(cells, separator).values)).any() for _, cells in column.chunks())


def vector_width(column: Column, separator: str | None) -> int | None:
    """The length of the lists if they are vectors: of fractions, or all alike in length with only zeros and ones."""
    lengths: Counter[int] = Counter()
    fractions = total = 0
    bits = True
    for _, cells in column.chunks():
        values, _, sizes = lists.items(cells, separator)
        parsed = numbers(values)
        lengths.update(sizes[sizes > 0].tolist())
        bits &= bool(np.isin(parsed, (0, 1)).all())
        written = ~has(values, INTEGER) if pa.types.is_string(values.type) else pa.types.is_floating(values.type)
        fractions += int(np.count_nonzero(written & ~np.isnan(parsed)))
        total += int(np.count_nonzero(np.isnan(parsed))) if pa.types.is_string(values.type) else 0
    width = lengths.most_common(1)[0][0] if lengths else 0
    return width if fractions > total or (bits and len(lengths) == 1 and width > 1) else None


def _list(column: Column, separator: str | None) -> Encoding:
    if width := vector_width(column, separator):
        missing = any((lists.items(cells, separator).lengths <= 0).any() for _, cells in column.chunks())
        return {"kind": "embedding", "width": width, "separator": separator, "flag": bool(missing)}
    if not (words := tally(lists.items(cells, separator).values for _, cells in column.chunks())):
        raise LeftOut("it is empty")
    return {"kind": "tokens", "values": _vocabulary(column, words), "separator": separator}
