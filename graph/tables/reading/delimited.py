"""CSV, TSV and lists between spaces. Arrow parses the rows, and is given nothing else."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sagehop.graph.tables.cells import NULLS, mask, without_nulls
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.reading import comments, files, records
from sagehop.graph.tables.reading.expected import Expected
from sagehop.graph.tables.reading.layout import Layout
from sagehop.graph.tables.reading.part import Part, Rows
from sagehop.graph.tables.reading.records import PADDING, QUOTED, SPACES, Block
from sagehop.runtime import InputError


class DelimitedPart(Part):
    def __init__(self, path: Path, layout: Layout, expected: Expected) -> None:
        super().__init__(str(path), layout.header, [pa.string()] * len(layout.header))
        self.separator = layout.separator
        self._path = path
        self._layout = layout
        self._expected = expected
        self._width = len(layout.header) + layout.padding

    def read(self, columns: Sequence[int]) -> Iterator[Rows]:
        blocks = self._row_blocks()
        for texts, lines in blocks:
            try:
                cells = self._parse(texts, [*columns, *range(len(self.names), self._width)])
            except pa.ArrowInvalid as error:
                raise self._ragged_error(texts, lines, blocks) from error
            for padding in cells[len(columns) :]:
                if padding.null_count < len(padding):
                    row = padding.is_valid().index(True).as_py()
                    raise InputError(f"{self.place(lines[row])}: {shown(padding[row])} is beyond the header's columns.")
            yield Rows(self, cells[: len(columns)], lines)

    def _row_blocks(self) -> Iterator[tuple[pa.Array, np.ndarray]]:
        """The text and the line of each record that must be a row. The others are counted."""
        layout = self._layout
        counts = self.counts
        finder = comments.CommentFinder(self.label, layout, self._expected)
        with files.open_text(self._path) as text:
            for _ in range(layout.first_line - 1):
                if text.readline():
                    counts.lines += 1
            counts.header = layout.header_lines
            counts.skipped = layout.first_line - 1 - layout.header_lines
            for block in records.read_blocks(
                text,
                self.label,
                layout.separator,
                first_line=layout.first_line,
                width=self._width,
                hashes_quote=self._expected.hash_lines != "comments",
            ):
                is_row = mask(pc.not_equal(block.records, layout.repeated_header))
                is_row[self._empty(block)] = False
                is_row[finder.find(block)] = False
                self._refuse_misquoted(block, is_row)
                line_counts = np.diff(block.lines)
                counts.lines += int(block.lines[-1] - block.lines[0])
                counts.skipped += int(line_counts[~is_row].sum())
                counts.continued += int((line_counts[is_row] - 1).sum())
                if is_row.all():
                    yield block.records, block.lines[:-1]
                elif is_row.any():
                    yield block.records.filter(is_row), block.lines[:-1][is_row]

    def _empty(self, block: Block) -> np.ndarray:
        """A spreadsheet writes an empty row as separators alone."""
        nothing = f"{PADDING}{self.separator}\n"
        cell = "" if self.separator == SPACES else f'[{PADDING}]*(?:" *")?[{PADDING}]*'
        return block.matching(f"^{cell}(?:[{self.separator}]{cell})*\n", nothing + '"')

    def _refuse_misquoted(self, block: Block, is_row: np.ndarray) -> None:
        misquoted = block.misquoted[is_row[block.misquoted]]
        if len(misquoted):
            first = misquoted[0]
            text = block.records[first].as_py().strip()
            raise InputError(
                f"{self.place(block.lines[first])}: {shown(text)} has a quote that is not closed where a cell ends. "
                f"Inside a cell in quotes, write a quote twice.{_comment_hint(text)}"
            )

    def _parse(self, texts: pa.Array, columns: Sequence[int]) -> list[pa.Array]:
        separator = self._layout.separator
        data = records.joined(texts).to_pybytes()
        # A search for one byte is many times as fast as for two, and a false alarm costs only time.
        is_padded = any(space.encode()[-1] in data for space in PADDING if space != separator)
        if is_padded and separator != SPACES and b' "' in data:  # Arrow sees a quote only at a cell's very start
            data = records.joined(pc.replace_substring_regex(texts, f"(^|[{separator}]) *({QUOTED})", r"\1\2"))
        keys = [str(column) for column in columns]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self._width))), block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=False if separator == SPACES else '"', newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=keys,
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=NULLS,
                strings_can_be_null=True,
                check_utf8=False,  # it was decoded
            ),
        )
        cells = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        return _trimmed(cells) if is_padded else cells

    def _ragged_error(
        self, texts: pa.Array, lines: np.ndarray, rest: Iterator[tuple[pa.Array, np.ndarray]]
    ) -> InputError:
        """Names the first line that has too few or too many cells, and counts them to the end of the file."""
        widths = self._widths(texts)
        first = int(np.argmax(widths != self._width))
        count = np.count_nonzero(widths != self._width)
        count += sum(np.count_nonzero(self._widths(later) != self._width) for later, _ in rest)
        text = texts[first].as_py().strip("\n")
        return InputError(
            f"{self.place(lines[first])}: {shown(text)} has {widths[first]} cell(s), but the table has "
            f"{self._width} columns. Ragged lines: {count:,}.{_comment_hint(text)}"
        )

    def _widths(self, texts: pa.Array) -> np.ndarray:
        if self.separator != SPACES:
            texts = pc.replace_substring_regex(texts, f"(^|[{self.separator}]) *{QUOTED}", r"\1")
        return pc.count_substring(texts, self.separator).to_numpy() + 1


def _trimmed(columns: list[pa.Array]) -> list[pa.Array]:
    """All at once, as a call for each column of a wide table would take longer than its cells do."""
    cells = without_nulls(pc.utf8_trim(pa.concat_arrays(columns), PADDING))
    height = len(columns[0])
    return [cells.slice(start, height) for start in range(0, len(cells), height)]


def _comment_hint(text: str) -> str:
    return f" {comments.CHOOSE}" if text.lstrip().startswith("#") else ""
