"""Numbers and truth values as people write them. A column's way of writing is taken from all its cells."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.dialect import plain_name
from sagehop.graph.tables.nodes import Column

MISSING = pa.array(["na", "n/a", "#n/a", "<na>", "nan", "null", "none", r"\n"])
TRUE, FALSE = pa.array(["true", "yes", "t", "y"]), pa.array(["false", "no", "f", "n"])
MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}  # the decimal mark, and the one that groups thousands
NUMBER = {
    name: rf"^[-+−]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:{group}|[ '\x{{a0}}\x{{202f}}])\d{{3}})+)(?:{mark}\d*)?|{mark}\d+)"  # noqa: RUF001
    r"(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"
    for name, (mark, group) in MARKS.items()
}
DECORATED = r"^[-+(]?[$€£¥]? ?[-+]?\d[\d.,]* ?[%$€£¥)]$|^[-+]?[$€£¥] ?[-+]?\d[\d.,]*$"
ZERO_LED = r"^0\d+$"
DATE = r"^(?:\d{4}-\d\d-\d\d|\d{1,2}[./]\d{1,2}[./]\d{4})(?:$|[ T]\d)"


def has(cells: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, pattern))


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def is_given(cells: pa.Array) -> np.ndarray:
    """Whether each cell of text is neither empty nor a word for a missing number."""
    return mask(cells.is_valid()) & ~mask(pc.is_in(pc.ascii_lower(cells), MISSING))


def survey(chunks: Iterable[pa.Array]) -> Counter[str]:
    """Counts of the text's cells: given, number, truth, decorated, date and zero-led.

    `point` and `comma` count numbers that make sense with that decimal mark alone, and `either-point`
    and `either-comma` those that hold that mark and make sense both ways, as 1,234 does.
    """
    counts: Counter[str] = Counter()
    for cells in chunks:
        if (plain := _cast(cells)) is not None:
            counts.update(dict.fromkeys(("given", "number"), int(np.count_nonzero(~np.isnan(plain)))))
            if counts["point"]:  # nothing more can be learnt, and the patterns below are slow
                continue
            settled = has(cells[:1000], r"^-?0\.|\.\d{4}").any()
            cells = cells[:1000] if settled else cells.filter(has(cells, r"\.|^0\d"))
        point, comma = (has(cells, pattern) for pattern in NUMBER.values())
        flags = {"point": point & ~comma, "comma": comma & ~point, "zero-led": has(cells, ZERO_LED)}
        flags |= {f"either-{name}": point & comma & has(cells, marks[0]) for name, marks in MARKS.items()}
        if plain is None:
            flags |= {"given": is_given(cells), "number": point | comma, "truth": ~np.isnan(truths(cells))}
            flags |= {"decorated": has(cells, DECORATED), "date": has(cells, DATE)}
        counts.update({name: int(flag.sum()) for name, flag in flags.items()})
    return counts


class Style:
    """Which decimal mark a table's columns use: the one asked for, else their own cells', else the one agreed on.

    `known` is the marks of the tables that a run was trained on, by column, and `used` these tables' own.
    """

    def __init__(
        self, asked: str | None, separators: set[str], surveys: Iterable[Counter[str]], known: dict[str, str]
    ) -> None:
        self._asked, self._semicolons, self._known = asked, ";" in separators, known
        self._seen = {name for counts in surveys if is_numeric(counts) for name in MARKS if counts[name]}
        self.used: dict[str, str] = {}

    def mark(self, column: Column, counts: Counter[str]) -> str:
        """The column's mark, once every cell is shown to be missing or a number that is written with it."""
        own = max(MARKS, key=counts.__getitem__) if counts["point"] or counts["comma"] else None
        hints = {*(self._seen if len(self._seen) == 1 else ()), self._known.get(plain_name(column.name))} - {None}
        mark = self._asked or own or (next(iter(hints)) if len(hints) == 1 else None)
        if mark:
            self.used[plain_name(column.name)] = mark
        if mark is None and (counts["either-comma"] or (counts["either-point"] and (self._semicolons or hints))):
            faults = ((start, cells, has(cells, "[.,]")) for start, cells in column.chunks())
            column.refuse(faults, "may have a decimal mark or group thousands", "Choose with --decimal point or comma.")
        mark = mark or "point"
        if counts["number"] < counts["given"] or any(counts[other] for other in MARKS if other != mark):
            faults = ((start, cells, is_given(cells) & ~has(cells, NUMBER[mark])) for start, cells in column.chunks())
            fix = "Mend or empty them, or name the column in --categories."
            column.refuse(faults, f"is not a number with a decimal {mark}, as the column's others are", fix)
        return mark


def is_numeric(counts: Counter[str]) -> bool:
    """Whether at least half of the cells look like numbers, so that the rest are faults."""
    return 2 * (counts["number"] + counts["decorated"]) >= counts["given"] > 0


def numbers(cells: pa.Array, mark: str = "point") -> np.ndarray:
    """float64, with NaN for a missing cell or one that is no number."""
    if not pa.types.is_string(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if mark == "point" and (plain := _cast(cells)) is not None:
        return plain
    cells = pc.if_else(has(cells, NUMBER[mark]), cells, None)
    cells = pc.replace_substring_regex(cells, rf"{MARKS[mark][1]}|[ '\x{{a0}}\x{{202f}}]|^\+", "")
    cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")  # noqa: RUF001
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def truths(cells: pa.Array) -> np.ndarray:
    """1 or 0 for a word of truth, and NaN for anything else."""
    lower = pc.ascii_lower(cells)
    return np.select([mask(pc.is_in(lower, TRUE)), mask(pc.is_in(lower, FALSE))], [1.0, 0.0], np.nan)


def values_of(cells: pa.Array) -> np.ndarray:
    """What makes two spellings the same: 1, 1.0 and True are, as are Yes and yes. It is NaN for other text."""
    return np.where(np.isnan(truth := truths(cells)), numbers(cells), truth)


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        cells[:20].cast(pa.float64())  # Arrow is slow to fail on a long array
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
