"""Cells that hold lists: Parquet's own, or text such as `[0.1, 0.2]`, `['a', 'b']`, `a|b` and `3 17 40`."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.cells import INTEGER, has, is_few, mask, normalised, without_nulls
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.numbers import is_given, numbers

BRACKETED = r"(?s)^(?:\[.*\]|\{.*\})$"
TRUTH_LIST = r"(?i)^\[\s*((true|false)[,\s]*)+\]$"
CUT_SHORT = r"(?s)^\[.*[\d.],?\s+\.\.\.,?\s+-?\d.*\]$"  # as NumPy prints over 1,000 numbers
SEPARATORS = "|;, "
LIST_MARKS = "|;"  # the separators that are seldom in ordinary text
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")


class Items(NamedTuple):
    """All the cells' items, with the row of each, and each row's length. A missing cell's length is -1."""

    values: pa.Array
    rows: np.ndarray
    lengths: np.ndarray


class Shape(NamedTuple):
    """How a column of text could be split. `counts` has the cells that hold each separator."""

    given: int
    bracketed: bool
    counts: dict[str, int]

    @property
    def separators(self) -> list[str]:
        """Those that more than a few cells have, the likeliest first."""
        return [mark for mark in SEPARATORS if not is_few(self.counts[mark], self.given)]

    @property
    def separator(self) -> str | None:
        """For a column that is known to hold lists. None if no cell has any."""
        possible = [mark for mark in (", " if self.bracketed else SEPARATORS) if self.counts[mark]]
        common = [mark for mark in possible if mark in self.separators]
        likeliest_first = common or possible
        return likeliest_first[0] if likeliest_first else None


def shape_of(column: Column) -> Shape:
    given = 0
    bracketed = 0
    counts = dict.fromkeys(SEPARATORS, 0)
    for cells in column.chunks():
        given += len(cells) - cells.null_count
        bracketed += int(has(cells, BRACKETED).sum())
        for mark in SEPARATORS:
            counts[mark] += pc.match_substring(cells, mark).true_count
    return Shape(given, 2 * bracketed > given, counts)


def separator_of(column: Column) -> str | None:
    """For a column that is known to hold lists. None unless they are text of several items."""
    return shape_of(column).separator if column.is_text else None


def items(cells: pa.Array, separator: str | None) -> Items:
    missing = mask(cells.is_null())
    if not pa.types.is_list(cells.type):
        cells = _split(cells.cast(pa.string()), separator)
    values = cells.flatten()
    rows = np.repeat(np.arange(len(cells)), pc.list_value_length(cells).fill_null(0).to_numpy())
    if pa.types.is_string(values.type):
        values = normalised(pc.utf8_trim_whitespace(values))
        kept = mask(pc.not_equal(values, ""))
        values = without_nulls(values.filter(kept))
        rows = rows[kept]
    lengths = np.bincount(rows, minlength=len(cells))
    return Items(values, rows, np.where(missing, -1, lengths))


def vector_items(cells: pa.Array, separator: str | None) -> Items:
    """As `items`, but a cell such as NA is a missing vector, and no list of one item."""
    if pa.types.is_string(cells.type):
        cells = pc.if_else(is_given(cells), cells, None)
    return items(cells, separator)


def count_rows(rows: np.ndarray) -> int:
    """How many distinct rows these items are in."""
    return int(np.count_nonzero(np.bincount(rows)))


def all_items(column: Column, separator: str | None) -> Iterator[pa.Array]:
    return (items(cells, separator).values for cells in column.chunks())


def share_items(values: Iterable[str], separator: str) -> bool:
    """Whether two of these distinct values have an item in common, as lists do and names with a mark in them do not."""
    counts = Counter(item for value in values for item in set(map(str.strip, value.split(separator))))
    return max(counts.values(), default=0) > 1


def vector_width(column: Column, separator: str | None) -> int | None:
    """The length of the lists if they are vectors, where an item's place counts, and not sets of tokens.

    Vectors hold fractions, or are alike in length and hold only zeros and ones, or repeat their integers.
    """
    if column.is_text:
        is_cut = column.map(lambda cells: has(cells, CUT_SHORT))
        column.refuse(is_cut, "was cut short when it was written", "Save such arrays as Parquet.")
    lengths: Counter[int] = Counter()
    with_fractions = 0
    with_words = 0
    like_counts = 0
    for cells in column.chunks():
        values, rows, sizes = vector_items(cells, separator)
        parsed = numbers(values)
        lengths.update(sizes[sizes > 0].tolist())
        if pa.types.is_string(values.type):
            is_word = np.isnan(parsed) & is_given(values)
            is_fraction = ~np.isnan(parsed) & ~has(values, INTEGER)
        else:
            is_word = np.zeros(len(values), bool)
            is_fraction = np.full(len(values), pa.types.is_floating(values.type))
        with_fractions += count_rows(rows[is_fraction])
        with_words += count_rows(rows[is_word])
        if not (is_fraction | is_word).all():
            like_counts += _rows_like_counts(parsed, rows)
    if not lengths:
        return None
    total = lengths.total()
    width, alike = lengths.most_common(1)[0]
    holds_fractions = with_fractions > with_words and (with_fractions == total or not is_few(with_fractions, total))
    holds_counts = width > 1 and is_few(total - alike, total) and 2 * like_counts > total
    return width if holds_fractions or holds_counts else None


def _rows_like_counts(values: np.ndarray, rows: np.ndarray) -> int:
    """How many rows have a number twice, or only zeros and ones."""
    order = np.lexsort((values, rows))
    is_repeat = (np.diff(values[order]) == 0) & (np.diff(rows[order]) == 0)
    has_other_numbers = np.bincount(rows, (values != 0) & (values != 1)) > 0
    with_a_repeat = rows[order][1:][is_repeat]
    with_only_bits = rows[~has_other_numbers[rows]]
    return count_rows(np.concatenate([with_a_repeat, with_only_bits]))


def _split(cells: pa.Array, separator: str | None) -> pa.Array:
    if mask(pc.starts_with(cells, "[np.")).any():  # how Python writes a list of NumPy's scalars
        cells = pc.replace_substring_regex(cells, r"np\.\w+\(([^()]*)\)", r"\1")
    of_truths = has(cells, TRUTH_LIST)
    if of_truths.any():
        bits = pc.replace_substring(pc.replace_substring(pc.ascii_lower(cells), "true", "1"), "false", "0")
        cells = pc.if_else(of_truths, bits, cells)
    bracketed = has(cells, BRACKETED)
    inner = pc.if_else(bracketed, pc.utf8_slice_codeunits(cells, 1, -1), cells)
    if (bracketed & has(inner, r"""^\s*['"]""")).any():
        split = [None if text is None else list(map(_unquoted, QUOTED.findall(text))) for text in inner.to_pylist()]
        return pa.array(split, pa.list_(pa.string()))
    return pc.utf8_split_whitespace(inner) if separator == " " else pc.split_pattern(inner, separator or "|")


def _unquoted(item: str) -> str:
    if item[0] not in "'\"" or item[0] != item[-1]:
        return item
    if "\\" not in item:
        return item[1:-1]
    try:
        # JSON escapes some characters as a surrogate pair, which going through UTF-16 joins.
        return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16")
    except (SyntaxError, ValueError):
        return item[1:-1]
