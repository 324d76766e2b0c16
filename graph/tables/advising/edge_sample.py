"""The top of an edge table, and whether other columns would have been better ends."""

from typing import NamedTuple

from sagehop.graph.tables.advising.rivals import MAX_RIVALS, SAMPLE_ROWS, Matches, References
from sagehop.graph.tables.edges import ends
from sagehop.graph.tables.edges.ends import Ends
from sagehop.graph.tables.guesses import Finding
from sagehop.graph.tables.names import as_typed, listed
from sagehop.graph.tables.reading import Table


class EdgeSample(NamedTuple):
    """`columns` are those that are the ends or could be. `taken` is None if the ends were not found."""

    table: Table
    taken: Ends | None
    columns: dict[int, References]

    @classmethod
    def of(cls, table: Table, taken: Ends | None) -> "EdgeSample":
        columns = list(dict.fromkeys([*(taken.columns if taken else ()), *ends.possible_ends(table)[:MAX_RIVALS]]))
        tops = map(References.of, table.top(columns, SAMPLE_ROWS))
        return cls(table, taken, dict(zip(columns, tops, strict=True)))

    def references(self, matches: Matches, id_column: int) -> list[References]:
        """Those of the ends, or else of the two columns that would be the likeliest with this id."""
        if self.taken:
            return [self.columns[end] for end in self.taken.columns]
        return sorted(self.columns.values(), key=lambda each: matches.of(id_column, [each]).held)[-2:]

    def better_ends(self, matches: Matches, id_column: int) -> Finding | None:
        if self.taken is None:
            return None
        guesses = []
        flags = []
        rivals: set[int] = set()
        for end, role, flag in zip(self.taken, ends.ROLES, ("--src", "--dst"), strict=True):
            better = set(self._better_than(end.column, matches, id_column)) - set(self.taken.columns)
            if better:
                guesses += end.guess(self.table.title(end.column), role)
                flags.append(flag)
                rivals |= better
        if not rivals:
            return None
        titles = [self.table.title(column) for column in sorted(rivals)]
        fact = f"In {self.table.label}, {listed(titles)} {'holds' if len(titles) == 1 else 'hold'} the nodes' ids."
        sentences = [*guesses, fact, self._cure(flags, sorted(rivals))]
        if guesses and any(self.table.names):
            sentences.append("If the guess is right, confirm it with --src and --dst.")
        return Finding(" ".join(sentences), bool(guesses))

    def _better_than(self, end: int, matches: Matches, id_column: int) -> list[int]:
        """Row numbers, and a quantity's few values, are ids by chance."""
        ours = matches.of(id_column, [self.columns[end]])
        better = []
        for column, references in self.columns.items():
            theirs = matches.of(id_column, [references])
            is_row_number = ends.is_named_as_row_number(self.table, column) and theirs.total == references.rows
            if theirs.is_beyond_doubt(ours) and 2 * theirs.held > ours.total and not is_row_number:
                better.append(column)
        return better

    def _cure(self, flags: list[str], rivals: list[int]) -> str:
        names = [self.table.names[column] for column in ends.source_first(self.table, rivals)]
        if not all(names):
            return "Add a header that names the ends src and dst."
        if len(names) != len(flags):
            return "Name the ends with --src and --dst."
        arguments = " ".join(f"{flag} {as_typed(name)}" for flag, name in zip(flags, names, strict=True))
        return f"Pass {arguments}."
