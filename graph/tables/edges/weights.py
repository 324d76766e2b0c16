"""An edge table's column of weights, which is read a block at a time."""

import numpy as np
import pyarrow as pa

from sagehop.graph.edge_sorter import LARGEST_WEIGHT
from sagehop.graph.tables.cells import as_plain, plain_type
from sagehop.graph.tables.edges.attributes import as_column
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.numbers import numbers
from sagehop.graph.tables.reading import Rows
from sagehop.runtime import InputError

MEND = "Mend them, or remove those rows."


class WeightReader:
    """The decimal mark is `decimal`, or that of the first block that shows one."""

    def __init__(self, title: str, decimal: str | None) -> None:
        self._title = title
        self._mark = decimal

    def read(self, cells: pa.Array, rows: Rows) -> np.ndarray:
        kind = plain_type(cells.type)
        if kind is None or pa.types.is_list(kind):
            raise InputError(f"In {rows.part.label}, {shown(self._title)} is {cells.type}, and a weight is a number.")
        cells = as_plain(cells, kind)
        if self._mark is None and pa.types.is_string(kind):
            column = as_column(self._title, cells, kind, rows)
            notation = Notation([column], None, {}, semicolons=rows.part.separator == ";")
            mark = notation.mark(column, MEND)
            self._mark = mark if notation.used else None
        weights = numbers(cells, self._mark or "point")
        is_sound = (weights >= 0) & (weights <= LARGEST_WEIGHT)
        if not is_sound.all():
            row = int(is_sound.argmin())
            raise InputError(f"{rows.place(row)}: {self._fault(cells[row].as_py(), weights[row])}")
        return weights

    def _fault(self, cell: object, weight: float) -> str:
        if cell is None:
            return f"the weight in {shown(self._title)} is missing. Give one, or remove the row."
        named = f"the weight {shown(cell)} in {shown(self._title)}"
        if weight < 0:
            return f"{named} is negative. A weight is 0 or more."
        if weight > 0:
            return f"{named} is infinite or too large for float32. Scale the weights down."
        if isinstance(cell, str) and any(map(str.isdigit, cell)):
            return f"{named} is not a number with a decimal {self._mark or 'point'}. Mend it, or see --decimal."
        return f"{named} is not a number. Give one, or remove the row."
