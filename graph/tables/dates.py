"""A node table's other columns of dates. In a graph with time they are kept as they are, for a model to take ages."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sagehop.graph import npy
from sagehop.graph.tables import schema
from sagehop.graph.tables.clock import TimeReader
from sagehop.graph.tables.column import Column, Selection
from sagehop.graph.tables.encoders import NumericEncoder
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.times import holds_dates, is_temporal


def is_of_dates(column: Column, notation: Notation) -> bool:
    if not column.is_text:
        return is_temporal(column.cells.type)
    survey = notation.survey(column)
    if survey.all_are_numbers:
        return False
    with_values = (cells for cells in column.chunks() if cells.null_count < len(cells))
    return 2 * survey.dates > survey.given or holds_dates(next(with_values))


class DateColumn:
    """`missing` counts the nodes that have no date, once it is written."""

    def __init__(self, column: Column, reader: TimeReader) -> None:
        self.column = column
        self.reader = reader
        self.missing = 0


class DatesSeen(NumericEncoder):
    """The dates as a seed at each node sees them, for the search for leaks: one that is not earlier is missing."""

    def __init__(self, dates: DateColumn, seed_times: np.ndarray) -> None:
        super().__init__(schema.Feature(column=dates.column.name), 1, dates.column.chunk_rows)
        self._dates = dates
        self._seed_times = seed_times

    def values(self, nodes: Selection) -> np.ndarray:
        dates = self._dates.reader.format.read(self._dates.column.read(nodes))
        return np.where(dates < self._seed_times[nodes], dates, np.nan)[:, None]


def write_dates(folder: Path, columns: Sequence[DateColumn]) -> None:
    count = columns[0].column.count
    step = min(dates.column.chunk_rows for dates in columns)
    with npy.appending(folder / "dates.npy", np.float64, len(columns)) as append:
        for start in range(0, count, step):
            pieces = []
            for dates in columns:
                cells = dates.column.read(slice(start, start + step))
                pieces.append(dates.reader.read(cells, dates.column.places_from(start)))
                dates.missing += int(np.count_nonzero(np.isnan(pieces[-1])))
            append(np.column_stack(pieces))
