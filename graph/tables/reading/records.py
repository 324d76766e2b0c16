"""Cutting text into records. A record is one line, or several where a cell in quotes holds a line break.

Every record keeps its line number, so that whatever becomes of it can be counted and placed.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.cells import has
from sagehop.graph.tables.reading.part import block_size
from sagehop.runtime import InputError

MAX_RECORD = 2_000_000  # bytes; an embedding of 50,000 numbers fits
SPACES = " "  # as a separator: any run of spaces and tabs, with no quoting
LINES = "\n"  # as a separator: each line is one record, whatever it holds
PADDING = " \t\xa0"  # what is taken off both ends of a cell
QUOTED = r'"[^"]*(?:""[^"]*)*"'


@dataclass(frozen=True)
class Block:
    """Consecutive records.

    Attributes:
        records: Text, each with its line feed.
        lines: The line on which each starts, and last the line that follows the block.
        misquoted: The records, by position, that have a quote which is not closed where a cell ends.
    """

    records: pa.Array
    lines: np.ndarray
    misquoted: np.ndarray

    def matching(self, pattern: str, initials: str) -> np.ndarray:
        """The positions of the records that match. To be quick, only those that start with one of `initials` may."""
        possible = np.zeros(256, bool)
        possible[[character.encode()[0] for character in initials]] = True
        first_bytes = np.frombuffer(self.records.buffers()[2], np.uint8)[_offsets(self.records)[:-1]]
        candidates = np.flatnonzero(possible[first_bytes])
        return candidates[has(self.records.take(candidates), pattern)]


def read_blocks(
    text: IO[str], label: str, separator: str, *, first_line: int = 1, width: int = 1, hashes_quote: bool = False
) -> Iterator[Block]:
    """All the records from where `text` stands, which is at `first_line`. `width` is their count of cells.

    Unless `hashes_quote`, a quote on a line that starts with # never reaches into the next line.
    """
    line = first_line
    undecided = b""
    while True:
        fresh = text.read(block_size(width)) + text.readline(MAX_RECORD + 1)
        if fresh and not fresh.endswith("\n"):
            fresh += "\n"
        data = undecided + (_single_spaced(fresh) if separator == SPACES else fresh).encode()
        if not data:
            return
        block = _cut(data, separator, line, hashes_quote, more_follows=bool(fresh))
        too_long = np.flatnonzero(np.diff(_offsets(block.records)) > MAX_RECORD)
        if len(too_long):
            raise InputError(f"{label}, line {block.lines[too_long[0]]}: a line may have at most {MAX_RECORD:,} bytes.")
        undecided = data[_offsets(block.records)[-1] :]
        line = int(block.lines[-1])
        if len(block.records):
            yield block


def joined(records: pa.Array) -> pa.Buffer:
    """The records' bytes, one after another."""
    return records.buffers()[2][: _offsets(records)[-1]]


def split_cells(record: str, separator: str) -> list[str]:
    """The cells of one record, for a look at a header or a comment. Misplaced quotes stay as they are."""
    if separator == SPACES:
        return record.rstrip("\n").split(" ")
    if '"' not in record:
        return [cell.strip(PADDING) for cell in record.rstrip("\n").split(separator)]
    found = re.findall(rf" *(?:({QUOTED}) *|([^{separator}\n]*))[{separator}\n]", record)
    return [(quoted[1:-1].replace('""', '"') or bare).strip(PADDING) for quoted, bare in found]


def _cut(data: bytes, separator: str, line: int, hashes_quote: bool, more_follows: bool) -> Block:
    """The records of `data`, up to a quote that may be closed in what follows."""
    offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1).astype(np.int32)
    starts_a_record = np.ones(len(offsets), bool)
    misquoted = []
    whole_record = _record_pattern(separator)
    for first in _unbalanced_lines(data, offsets, separator):
        if not starts_a_record[first]:
            continue
        start = int(offsets[first])
        is_hashed = data[start : offsets[first + 1]].lstrip().startswith(b"#")
        if is_hashed and not hashes_quote:
            misquoted.append(first)
        elif record := whole_record.match(data, start):
            starts_a_record[first + 1 : np.searchsorted(offsets, record.end())] = False
        elif more_follows and len(data) - start <= MAX_RECORD:
            starts_a_record[first + 1 :] = False
            break
        else:
            misquoted.append(first)
    first_lines = np.flatnonzero(starts_a_record)
    return Block(_slices(data, offsets[first_lines]), line + first_lines, np.searchsorted(first_lines, misquoted))


def _unbalanced_lines(data: bytes, offsets: np.ndarray, separator: str) -> list[int]:
    """The lines that are no whole record by themselves."""
    if separator in (SPACES, LINES) or b'"' not in data:
        return []
    is_whole = has(_slices(data, offsets), f"^{_record_pattern(separator).pattern.decode()}")
    return np.flatnonzero(~is_whole).tolist()


@functools.cache
def _record_pattern(separator: str) -> re.Pattern[bytes]:
    """RFC 4180, but that spaces may stand around a cell, and quotes inside one that does not start with a quote."""
    cell = rf' *(?:{QUOTED} *|[^ "{separator}\n][^{separator}\n]*)?'
    return re.compile(rf"{cell}(?:[{separator}]{cell})*\n".encode())


def _single_spaced(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")


def _slices(data: bytes, offsets: np.ndarray) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def _offsets(records: pa.Array) -> np.ndarray:
    return np.frombuffer(records.buffers()[1], np.int32, len(records) + 1)
