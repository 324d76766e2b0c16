"""JSON Lines: an object on each line, whose keys are the columns."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

from sagehop.graph.tables.reading import files, records
from sagehop.graph.tables.reading.part import Part, Rows
from sagehop.runtime import InputError

STRING_OR_NAN = rb'"(?:[^"\\\n]|\\.)*"|NaN'


class JsonLinesPart(Part):
    """The file is read twice, as a column's type follows from all its cells."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.label = str(path)
        schemas = [self._parse(texts, lines).schema for texts, lines, _ in self._blocks() if len(lines)]
        schemas = [pa.schema(field.with_type(_undated(field.type)) for field in schema) for schema in schemas]
        with files.reporting(path):
            self._schema = pa.unify_schemas(schemas, promote_options="permissive")
        super().__init__(str(path), self._schema.names, self._schema.types)

    def read(self, columns: Sequence[int]) -> Iterator[Rows]:
        for texts, lines, skipped in self._blocks():
            self.counts.lines += len(lines) + skipped
            self.counts.skipped += skipped
            if len(lines):
                table = self._parse(texts, lines, self._schema)
                yield Rows(self, [table.column(column).combine_chunks() for column in columns], lines)

    def _blocks(self) -> Iterator[tuple[pa.Array, np.ndarray, int]]:
        """The text and the number of each line that is not empty, and the count of those that are."""
        with files.open_text(self._path) as text:
            for block in records.read_blocks(text, self.label, records.LINES):
                is_row = np.ones(len(block.records), bool)
                is_row[block.matching(r"^\s*$", " \t\n")] = False
                yield block.records.filter(is_row), block.lines[:-1][is_row], int(np.count_nonzero(~is_row))

    def _parse(self, texts: pa.Array, lines: np.ndarray, schema: pa.Schema | None = None) -> pa.Table:
        data = records.joined(texts).to_pybytes()
        if b"NaN" in data:  # Python writes it, though JSON has no such word
            data = re.sub(STRING_OR_NAN, lambda found: b"null" if found[0] == b"NaN" else found[0], data)
        try:
            return pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema),
            )
        except pa.ArrowException as error:
            faulty = (line for line, text in zip(lines, texts.to_pylist(), strict=True) if not _is_an_object(text))
            first = next(faulty, None)
            place = self.label if first is None else self.place(first)
            raise InputError(
                f"Cannot read {place} as JSON Lines, with an object on each line and one type for each key. {error}"
            ) from error


def _is_an_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _undated(kind: pa.DataType) -> pa.DataType:
    """Arrow takes text that looks like a time for one. Here it stays text, as in CSV."""
    return pa.string() if pa.types.is_timestamp(kind) else kind
