"""One file or frame of a table, and the rows that it yields."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sagehop.runtime import InputError

MAX_COLUMNS = 10_000
BLOCK_BYTES = 1 << 22
COLUMN_BYTES = 1 << 12  # each column of each block costs some calls, so a wide table needs larger blocks


@dataclass
class LineCounts:
    """What became of a part's lines. Each line is in `lines`, and in exactly one of the others.

    Attributes:
        rows: Lines on which a row starts.
        continued: The further lines of rows that have a line break in quotes.
        header: Those of the header.
        skipped: Titles, comments and empty lines.
    """

    lines: int = 0
    rows: int = 0
    continued: int = 0
    header: int = 0
    skipped: int = 0

    def require_balance(self, label: str) -> None:
        if self.lines != self.rows + self.continued + self.header + self.skipped:
            raise InputError(f"Cannot read {label}: its rows do not add up to its lines ({self}). Save it as Parquet.")


class Rows(NamedTuple):
    """Consecutive rows of `part`: an array for each column asked for, and each row's line or row number."""

    part: "Part"
    columns: list[pa.Array]
    numbers: np.ndarray

    def place(self, row: int) -> str:
        return self.part.place(self.numbers[row])


class Part(ABC):
    """A subclass reads one format.

    Attributes:
        label: Names it in messages.
        names: The columns' names. That of a column which has none is empty.
        types: The columns' types. In delimited text all are text, and an empty cell is null.
        categorical: The columns that the format itself declares to be categories.
        separator: That of delimited text.
        symmetric: Whether each row also stands for its mirror image, as in a symmetric matrix.
        counts: Of the last reading.
    """

    unit = "line"
    categorical: frozenset[int] = frozenset()
    separator: str | None = None
    symmetric = False

    def __init__(self, label: str, names: Sequence[str], types: Sequence[pa.DataType]) -> None:
        if not 0 < len(names) <= MAX_COLUMNS:
            raise InputError(
                f"{label} has {len(names):,} columns, and may have 1 to {MAX_COLUMNS:,}. See --feature-file."
            )
        self.label = label
        self.names = tuple("" if _is_made_up(name) else name.strip() for name in names)
        self.types = tuple(types)
        self.counts = LineCounts()

    @abstractmethod
    def read(self, columns: Sequence[int]) -> Iterator[Rows]:
        """Yield all the rows, and count all the lines but those of `rows` in `self.counts`."""

    def place(self, number: int) -> str:
        return f"{self.label}, {self.unit} {number}"


def block_size(width: int) -> int:
    """The bytes to read at once from a table of `width` columns."""
    return max(BLOCK_BYTES, width * COLUMN_BYTES)


def _is_made_up(name: str) -> bool:
    """pandas makes these names up for columns that had none."""
    return name.lower().startswith(("unnamed: ", "__index_level_"))
