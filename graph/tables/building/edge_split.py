"""The split that the tables of one edge type give, and what is refused of it."""

from collections.abc import Sequence

from sagehop.graph.edge_sorter import SplitConflict
from sagehop.graph.store_layout import SPLITS
from sagehop.graph.tables.building import link_period
from sagehop.graph.tables.edges.edge_table import EdgeTable
from sagehop.graph.tables.edges.split_column import SplitColumns
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.nodes import Nodes
from sagehop.runtime import InputError


class EdgeSplit:
    """`columns` are those of the first of the `tables`."""

    def __init__(self, tables: Sequence[EdgeTable], columns: SplitColumns) -> None:
        self._tables = tables
        self.columns = columns

    @classmethod
    def of(cls, tables: Sequence[EdgeTable]) -> "EdgeSplit | None":
        columns = next((each.split for each in tables if each.split), None)
        if columns is None:
            return None
        for each in tables:
            if each.split is None:
                raise columns.explained(f"{columns.table.label} has a split, but {each.table.label} has none. Add one.")
        return cls(tables, columns)

    @property
    def sizes(self) -> dict[str, int]:
        """The rows of each part, once all have been read."""
        return {name: sum(int(each.split_sizes[part]) for each in self._tables) for part, name in enumerate(SPLITS)}

    def require_training_edges(self) -> None:
        if not self.sizes["train"]:
            raise self.columns.explained(f"Training needs edges to train on, but the edges' split has {self.sizes}.")

    def require_order_of_time(self, pieces: link_period.Pieces) -> None:
        try:
            link_period.require_split_to_follow_time(pieces)
        except InputError as error:
            raise self.columns.explained(str(error)) from None

    def refusal_of(self, conflict: SplitConflict, sources: Nodes, targets: Nodes) -> InputError:
        """It reads the tables again, to find the lines."""
        places: dict[str, str] = {}
        for each in self._tables:
            places = each.rows_between(sources, targets, (conflict.source, conflict.target)) | places
        between = f"{shown(sources.index.ids[conflict.source])} and {shown(targets.index.ids[conflict.target])}"
        lines = ", but ".join(f"{name} in {places[name]}" for name in SPLITS if name in places)
        return self.columns.explained(
            f"The edge between {between} is {lines}. An edge, its reverse and its repeats must be in one split, or "
            "the one would give the other away. Give them one."
        )
