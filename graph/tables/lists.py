"""Cells that hold lists: Parquet's own, or text such as `[0.1, 0.2]`, `['a', 'b']`, `a|b` and `3 17 40`."""

import ast
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.numbers import has, mask

BRACKETED = r"(?s)^(?:\[.*\]|\{.*\})$"
SEPARATORS = "|;, "  # a column's is the first of these that any cell has
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")


class Items(NamedTuple):
    """All the cells' items, with the row of each, and each row's length. A missing cell's length is -1."""

    values: pa.Array
    rows: np.ndarray
    lengths: np.ndarray


class Shape(NamedTuple):
    """How a column of text would be split. `separator` is None if no cell has any."""

    bracketed: bool
    separator: str | None


def shape_of(chunks: Iterable[pa.Array]) -> Shape:
    counts: Counter[str] = Counter()
    for cells in chunks:
        counts.update(given=len(cells) - cells.null_count, bracketed=int(has(cells, BRACKETED).sum()))
        counts.update({separator: int(mask(pc.match_substring(cells, separator)).sum()) for separator in SEPARATORS})
    bracketed = 2 * counts["bracketed"] > counts["given"]
    return Shape(bracketed, next((mark for mark in (", " if bracketed else SEPARATORS) if counts[mark]), None))


def items(cells: pa.Array, separator: str | None) -> Items:
    missing = mask(cells.is_null())
    if not pa.types.is_list(cells.type):
        cells = _split(cells.cast(pa.string()), separator)
    values, rows = cells.flatten(), pc.list_parent_indices(cells).to_numpy()
    if pa.types.is_string(values.type):
        values = pc.utf8_trim_whitespace(values)
        kept = mask(pc.not_equal(values, ""))
        values, rows = values.filter(kept), rows[kept]
    return Items(values, rows, np.where(missing, -1, np.bincount(rows, minlength=len(cells))))


def _split(cells: pa.Array, separator: str | None) -> pa.Array:
    if mask(pc.starts_with(cells, "[np.")).any():  # how Python writes a list of NumPy's scalars
        cells = pc.replace_substring_regex(cells, r"np\.\w+\(([^()]*)\)", r"\1")
    bracketed = has(cells, BRACKETED)
    inner = pc.if_else(bracketed, pc.utf8_slice_codeunits(cells, 1, -1), cells)
    if (bracketed & has(inner, r"""^\s*['"]""")).any():
        split = [None if text is None else list(map(_unquoted, QUOTED.findall(text))) for text in inner.to_pylist()]
        return pa.array(split, pa.list_(pa.string()))
    return pc.utf8_split_whitespace(inner) if separator == " " else pc.split_pattern(inner, separator or "|")


def _unquoted(item: str) -> str:
    if item[0] not in "'\"" or item[0] != item[-1]:
        return item
    try:
        return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16") if "\\" in item else item[1:-1]
    except (SyntaxError, ValueError):
        return item[1:-1]
