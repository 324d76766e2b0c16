"""Where the edges of one type come from: a table of them, or a node table's column of links."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from sagehop.graph.edge_records import Edges
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.references import Dangling, Reference
from sagehop.graph.tables.request import EdgeRequest


class EdgeSource(ABC):
    """The counts are known once `edges` has ended.

    Attributes:
        names: Those of its columns `src`, `dst`, `weight`, `time` and `split`, if it has them.
        added: The edges that it gave.
    """

    table: Table
    names: dict[str, str]

    def __init__(self, request: EdgeRequest, rows: str) -> None:
        self.dangling = Dangling(rows, request.options)
        self.added = 0

    @abstractmethod
    def references(self, node_type: str) -> list[Reference]:
        """Its columns that name nodes of this type."""

    @abstractmethod
    def edges(self, sources: Nodes, targets: Nodes) -> Iterator[Edges]:
        """By the nodes' numbers. It refuses dangling ones at the end, when it has counted them."""
