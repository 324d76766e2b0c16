"""Saying which guess a refusal may follow from, and which column would have matched."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sagehop.graph.tables.advising.edge_sample import EdgeSample
from sagehop.graph.tables.advising.rivals import SAMPLE_ROWS, Match, Matches, References, possible_ids
from sagehop.graph.tables.edges import ends
from sagehop.graph.tables.edges.edge_table import EdgeTable, expected_of_edges
from sagehop.graph.tables.guesses import Choice, Finding, Mismatch
from sagehop.graph.tables.id_column import ROW_NUMBERS
from sagehop.graph.tables.keyed_lists import KeyedLists
from sagehop.graph.tables.names import as_typed, plain_name, shown
from sagehop.graph.tables.reading import Table
from sagehop.graph.tables.request import EdgeRequest
from sagehop.runtime import InputError

MAX_EDGE_TABLES = 8


class Rival(NamedTuple):
    """A column of the node table, and what it matches far better and far worse than the id does."""

    column: int
    better: dict[str, Match]
    worse: list[str]
    is_row_number: bool

    @property
    def merit(self) -> tuple[float, bool]:
        """A row number loses a tie, as it holds any ids that count from 0."""
        return sum(match.share for match in self.better.values()) - len(self.worse), not self.is_row_number


class Others(NamedTuple):
    """What refers to the nodes, besides the edges between two of them."""

    single_ends: list[References]
    keys: list[References]


class Adviser:
    """For one node table. The importer sets the attributes as it comes to know them. Only a doubt costs any work.

    Attributes:
        edge_tables: Those of `within` that are open. Both their ends are nodes of this table.
        referring: The other columns that hold its ids, each with its table.
    """

    def __init__(self, table: Table, within: Sequence[EdgeRequest]) -> None:
        self._edge_sources = [(request, source) for request in within for source in request.tables]
        self._table = table
        self.id: Choice | None = None
        self.edge_tables: list[EdgeTable] = []
        self.referring: list[tuple[Table, int]] = []
        self.keyed: KeyedLists | None = None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds the guesses to a mismatch, and a better column to any refusal, as a wrong id has many effects."""
        try:
            yield
        except Mismatch as error:
            finding = self._finding()
            sentences = [error.fact, finding.text] if finding else [str(error), *self._id_guess(), *error.guesses]
            raise InputError(" ".join(sentences)) from error.__cause__
        except InputError as error:
            finding = self._finding() if self.id else None
            if finding and finding.overrules_a_guess:
                raise InputError(f"{error} {finding.text}") from error.__cause__
            raise

    def refuse_a_poor_guess(self, fact: str) -> None:
        """For when a flag lets unknown ids pass, which `fact` counts. It must not hide a wrong guess."""
        finding = self._finding()
        if finding and finding.overrules_a_guess:
            raise Mismatch(fact)

    def _id_guess(self) -> list[str]:
        return self.id.guess(self._table.title(self.id.column), "the id") if self.id else []

    def _finding(self) -> Finding | None:
        with suppress(InputError):  # the fault that was found first is the one to tell
            return self._search()
        return None

    def _search(self) -> Finding | None:
        taken = self.id.column if self.id else None
        rivals = [column for column in possible_ids(self._table) if column != taken]
        samples = self._edge_samples()
        if not rivals and (taken is None or all(len(sample.columns) <= 2 for sample in samples)):
            return None
        keys = [References.of(self.keyed.keys)] if self.keyed else []
        referring = self.referring[:MAX_EDGE_TABLES]
        single_ends = [References.of(*table.top([column], SAMPLE_ROWS)) for table, column in referring]
        references = [each for sample in samples for each in sample.columns.values()] + single_ends + keys
        if not references:
            return None
        matches = Matches(self._table, rivals if taken is None else [taken, *rivals], references)
        sound = [column for column in rivals if column not in matches.faulty]
        findings = [self._better_id(matches, sound, samples, Others(single_ends, keys))]
        if taken is not None:
            findings += [sample.better_ends(matches, taken) for sample in samples]
        return next(filter(None, findings), None)

    def _edge_samples(self) -> list[EdgeSample]:
        dangling_first = sorted(self.edge_tables, key=lambda edges: not edges.dangling.count)
        samples = [EdgeSample.of(edges.table, edges.ends) for edges in dangling_first[:MAX_EDGE_TABLES]]
        for request, source in self._edge_sources[len(self.edge_tables) :][:1]:  # the one that was next to be opened
            table = Table([source], "the edge table", expected_of_edges(request, None))
            samples.append(EdgeSample.of(table, ends.named_ends(table, request)))
        return samples

    def _better_id(
        self, matches: Matches, columns: Sequence[int], samples: Sequence[EdgeSample], others: Others
    ) -> Finding | None:
        rivals = [self._compared(column, matches, samples, others) for column in columns]
        rivals = [rival for rival in rivals if rival.better]
        if not rivals:
            return None
        most = max(rival.merit for rival in rivals)
        best, *equals = [rival for rival in rivals if rival.merit == most]
        name = self._table.names[best.column]
        guess = self._id_guess()
        held = " and ".join(_portion(match, what) for what, match in best.better.items())
        sentences = [*guess, f"The column {shown(self._table.title(best.column))} holds {held}."]
        if best.worse:
            sentences.append(f"But it does not hold {best.worse[0]}. Use the same ids in both files.")
        elif equals:
            sentences.append(f"So does {shown(self._table.title(equals[0].column))}. Choose with --id.")
        else:
            sentences.append(f"Pass --id {as_typed(name)}." if name else "Give it a name, and pass that with --id.")
        if guess:
            sentences.append("If the guess is right, confirm it with --id.")
        return Finding(" ".join(sentences), bool(guess))

    def _compared(self, column: int, matches: Matches, samples: Sequence[EdgeSample], others: Others) -> Rival:
        of_edges = [each for sample in samples for each in sample.references(matches, column)] + others.single_ends
        is_row_number = plain_name(self._table.names[column]) in ROW_NUMBERS
        rival = Rival(column, {}, [], is_row_number)
        for what, references in (("the edges' ids", of_edges), ("the feature file's keys", others.keys)):
            theirs = matches.of(column, references)
            ours = matches.of(self.id.column if self.id else None, references)
            is_better = theirs.is_beyond_doubt(ours) if is_row_number else theirs.is_far_better(ours)
            if is_better:
                rival.better[what] = theirs
            elif ours.is_far_better(theirs):
                rival.worse.append(what)
        return rival


def _portion(match: Match, what: str) -> str:
    amount = "all" if match.held == match.total else f"{min(match.share, 0.99):.0%} of"
    return f"{amount} {what}" if match.is_whole else f"{amount} {what} (in the first {SAMPLE_ROWS:,} rows)"
