"""What the caller knows of a table before it is read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sagehop.graph.tables import names
from sagehop.graph.tables.ids import IdIndex


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What tells a header, a title and a comment from a row.

    Attributes:
        conventions: Patterns of the names that such a table usually has.
        given: Plain names that flags give.
        remembered: Plain names that the tables of an earlier run had.
        ids: The nodes, for a table that refers to them. Such a table may lack a header.
        brings_ids: Whether its first two columns are all that says which nodes there are. It may lack one too.
        ids_in_a_row: How many of a row's cells name a node.
        hash_lines: `comments` or `rows`, if the user has said what the lines that start with # are.
    """

    conventions: Sequence[re.Pattern[str]]
    given: frozenset[str] = frozenset()
    remembered: frozenset[str] = frozenset()
    ids: IdIndex | None = None
    brings_ids: bool = False
    ids_in_a_row: int = 0
    hash_lines: str | None = None

    def count_names(self, cells: Sequence[str]) -> int:
        """How many of the names that a header would have are among these cells."""
        plain = names.plain_names(cells)
        usual = {name for name in plain if any(pattern.fullmatch(name) for pattern in self.conventions)}
        return len(usual | (plain & self.given) | (plain & self.remembered))

    def count_ids(self, cells: Sequence[str]) -> int:
        return 0 if self.ids is None else self.ids.count_among(cells)
