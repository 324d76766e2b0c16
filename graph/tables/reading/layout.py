"""How delimited text is laid out: its separator, its header, and the line on which its rows start.

Only the top of the file is looked at. The reader then holds every line below to this layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sagehop.graph.tables import names
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.records import SPACES, split_cells
from sagehop.graph.tables.reading.sample import MAX_TITLES, Record, Sample, top_of
from sagehop.runtime import InputError

SEPARATORS = "\t;,|" + SPACES  # in a tie the earlier wins: commas between tabs or semicolons are decimal commas


@dataclass(frozen=True)
class Layout:
    """`header` has a name for each column, which is empty where the file gives none.

    Attributes:
        header_lines: How many lines the header takes. It is 0 if there is none.
        first_line: The first line below the titles and the header, counted from 1.
        first_rows: The cells of some rows that have no # in front.
        padding: How many empty cells every row has beyond the header's.
        repeated_header: A line that is the header once more, as where files were joined, and cannot be a row.
    """

    separator: str
    header: Sequence[str]
    header_lines: int
    first_line: int
    first_rows: Sequence[Sequence[str]] = ()
    padding: int = 0
    repeated_header: str = ""


def layout_of(path: Path, expected: Expected) -> Layout:
    top = top_of(path)
    sample = max((Sample(str(path), top, separator, expected) for separator in SEPARATORS), key=Sample.merit)
    if not (sample.rows or sample.comments):
        raise InputError(f"{path} is empty.")
    header = _header(sample)
    first_line = sample.first_row().line if header is None else header.line + header.line_count
    _refuse_quoted_rows(sample, first_line)
    rows = [row.cells for row in sample.rows if row.line >= first_line and not row.cells[0].startswith("#")]
    if header is None:
        return Layout(sample.separator, [""] * sample.width, 0, first_line, rows)

    cells = header.cells
    if rows and not any(cells[sample.width :]):
        cells = cells[: sample.width]
    is_padded = bool(rows) and sample.width > len(cells) and not any(any(row[len(cells) :]) for row in rows)
    padding = sample.width - len(cells) if is_padded else 0
    repeated = "" if header.ids else header.text
    return Layout(sample.separator, cells, header.line_count, first_line, rows, padding, repeated)


def _header(sample: Sample) -> Record | None:
    if sample.expected.ids is not None:
        return _header_above_ids(sample)
    return _header_above_new_ids(sample) if sample.expected.brings_ids else _header_by_names(sample)


def _header_above_new_ids(sample: Sample) -> Record | None:
    """Of edges whose nodes are not known yet. One usual name, such as `to`, may as well be a node's."""
    full_rows = [row for row in sample.rows[:MAX_TITLES] if sample.is_full(row)]
    for row in full_rows:
        if row.names >= sample.expected.ids_in_a_row:
            return _uncommented(sample, row)
        if sample.is_like_the_rows_below(row) and not sample.is_above_row_numbers(row):
            break
    first = full_rows[0] if full_rows else sample.first_row()
    if sample.is_above_row_numbers(first) or not sample.is_like_the_rows_below(first):
        return first
    return _commented_header(sample)


def _header_by_names(sample: Sample) -> Record:
    """Of a table that must have one: the row with the most names, if need be one that is written as a comment."""
    top = sample.rows[:MAX_TITLES]
    named = [row for row in [*top, _commented_header(sample)] if row and row.names]
    if not named:
        return sample.first_row()
    header = max(named, key=lambda row: (row.names, sample.is_full(row)))
    full_rows_above = [row for row in top if row.line < header.line and sample.is_full(row)]
    rival = next((row for row in full_rows_above if row.names), None)
    if rival is None:
        return _uncommented(sample, header)
    if rival is not full_rows_above[-1]:  # rows lie between them, so the later one has those names as values
        return _uncommented(sample, rival)
    raise InputError(
        f"{sample.label}: both line {rival.line} and line {header.line} could be the header. If it is the first, "
        "name the id's column with --id. Else remove the lines above it."
    )


def _header_above_ids(sample: Sample) -> Record | None:
    """Of a table that refers to nodes, and may have none."""
    short_header = _header_one_cell_short(sample)
    if short_header:
        return short_header
    given = sample.expected.given
    needed = sample.expected.ids_in_a_row
    for row in sample.rows[:MAX_TITLES]:
        if len(given) >= needed and given <= names.plain_names(row.cells):
            return _uncommented(sample, row)
        if row.names >= needed and row.ids < needed and sample.is_full(row):
            return _uncommented(sample, row)
        if min(row.names, row.ids) >= needed > 1:
            raise InputError(
                f"{sample.label}, line {row.line}: {names.shown(row.text.strip())} could be the header or an edge "
                "between nodes of those names. Name the columns with --src and --dst, or add a header."
            )
        if row.ids >= needed and sample.is_full(row):
            break
    first = sample.first_row()
    if sample.is_above_row_numbers(first):
        return first
    if sample.width > 1 and sample.is_full(first) and sample.is_in_words(first):
        return _last_of_the_words(sample, first)
    return _commented_header(sample)


def _last_of_the_words(sample: Sample, first: Record) -> Record:
    """A title may have as many cells as the header. But where ids are text, the next row may be an edge."""
    assert sample.expected.ids is not None
    header = first
    for row in (row for row in sample.rows if row.line > first.line):
        has_merged_cells = not all(header.cells[1:])  # as a row of the names of groups of columns does
        is_title = has_merged_cells or sample.expected.ids.are_integers
        if not (is_title and sample.is_full(row) and sample.is_in_words(row)):
            break
        header = row
    return header


def _header_one_cell_short(sample: Sample) -> Record | None:
    """R writes no cell above its row numbers. Without those numbers, such a header makes every row ragged."""
    first_line = sample.first_row().line
    above = [row for row in sample.rows if row.line == first_line - 1 and len(row.cells) == sample.width - 1 > 1]
    if not (above and sample.first_row().ids):
        return None
    numbers = [row.cells[0] for row in sample.rows if row.line >= first_line]
    are_row_numbers = numbers == [str(number) for number in range(1, len(numbers) + 1)]
    has_names = above[0].names >= sample.expected.ids_in_a_row
    if are_row_numbers and has_names:
        return above[0]._replace(cells=["", *above[0].cells])
    could_be_one = are_row_numbers and sample.is_in_words(above[0]) and len(numbers) > 2
    return above[0] if has_names or could_be_one else None


def _commented_header(sample: Sample) -> Record | None:
    """The last comment above the rows, if it can be their header. Any sentence has spaces, so they prove little."""
    first_line = sample.first_row().line
    above = [comment for comment in sample.comments if comment.line < first_line]
    if not above or sample.width == 1:
        return None
    header = _uncommented(sample, above[-1])
    is_likely = header.names or (sample.separator != SPACES and sample.width > 2)
    return header if is_likely and len(header.cells) == sample.width else None


def _uncommented(sample: Sample, record: Record) -> Record:
    """Without a mark that stands alone. One in front of a name stays, as in `# of posts`."""
    first, *others = record.cells
    if not first or first.strip("#%") or "" in sample.expected.given:
        return record
    return record._replace(cells=others if sample.separator == SPACES else ["", *others])


def _refuse_quoted_rows(sample: Sample, first_line: int) -> None:
    """A title's quote that happens to be closed further down would take the lines between for its own."""
    for record in (row for row in sample.rows if row.line < first_line):
        inner_lines = record.text.split("\n")[1:-2]
        for cells in (split_cells(line + "\n", sample.separator) for line in inner_lines):
            if sample.expected.count_ids(cells) or sample.expected.count_names(cells):
                raise InputError(
                    f"{sample.label}, line {record.line}: a quote is opened that is closed only on line "
                    f"{record.line + record.line_count - 1}, below what look like rows. Close it on its own line."
                )
