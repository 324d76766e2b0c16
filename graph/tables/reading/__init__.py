"""The first stage of an import: from files and frames to rows of cells, with every line accounted for."""

from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.part import Rows
from sagehop.graph.tables.reading.table import Table

__all__ = ["Expected", "Rows", "Table"]
