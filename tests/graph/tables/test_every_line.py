"""Known tables, written in every form with awkward titles, comments and cells, are read back whole."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import re
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from sagehop.graph.tables.reading import delimited, part
from sagehop.runtime import InputError
from tests.graph.tables.conftest import pairs

ROUNDS = int(os.environ.get("SAGEHOP_TEST_TABLES", 150))
PIECES = ['"', '""', "#", "# ", "%", ",", ";", "|", "\t", " ", "'", "\\", "\u00e9", "x", "1", "2.5", "note"]
# The refusals of a file that has two readings.
DOUBTS = "could be a comment or|a quote is opened"


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", data)
        archive.writestr("__MACOSX/._table.csv", "")
    return buffer.getvalue()


COLUMNAR_WRITERS = {"parquet": pq.write_table, "arrow": pyarrow.feather.write_feather}
PACKERS = [bytes] * 4 + [gzip.compress, bz2.compress, lzma.compress, zipped, lambda d: pa.compress(d, "zstd", True)]


def noise(rng, pieces=PIECES):
    return "".join(rng.choices(pieces, k=rng.randint(0, 5)))


def cell(rng, tag, spaced):
    """Unique by its tag, and with no space at its ends."""
    pieces = [piece for piece in PIECES if not set(piece) & set(" \t")] if spaced else [*PIECES, "\n"]
    return (noise(rng, pieces) + tag + noise(rng, pieces)).strip() if rng.random() < 0.6 else tag


def as_text(rng, header, rows, separator):
    """The text, and how many of its lines are neither the header nor of a row."""
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    line_ends = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])

    def written(row):
        if separator == " ":
            return rng.choice([" ", "  "]).join(row)
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerow(row)
        return buffer.getvalue()[:-1]

    def filler():
        return rng.choice(["", "  ", separator * (len(rows[0]) - 1), f"# {noise(rng)}", f"# a {noise(rng)} remark"])

    lines = []
    if header:
        titles = rng.choice([0, 0, 1, 3])
        lines += [rng.choice([filler(), f"My {noise(rng)} title"]) for _ in range(titles)]
    skipped = len(lines)
    if header:
        lines.append(written(header))
    for row in rows:
        fillers = rng.choice([0, 0, 0, 0, 1, 2])
        lines += [filler() for _ in range(fillers)]
        skipped += fillers
        lines.append(written(row))
    text = "".join(line + rng.choice(line_ends) for line in lines)
    return rng.choice([text, "\ufeff" + text, text.rstrip("\r\n")]), skipped


def write(rng, path, header, rows, separator, needs_header):
    """Returns the count of lines to be skipped."""
    form = "text" if separator == " " else rng.choice(["text"] * 7 + ["json", "parquet", "arrow"])
    table = pa.table(list(zip(*rows, strict=True)), header)
    if form in COLUMNAR_WRITERS:
        COLUMNAR_WRITERS[form](table, path)
        return 0
    if form == "json":
        text = "".join(json.dumps(row) + "\n\n" for row in table.to_pylist())
        skipped = len(rows)
    else:
        has_header = needs_header or rng.random() < 0.7
        text, skipped = as_text(rng, header if has_header else None, rows, separator)
    Path(path).write_bytes(rng.choice(PACKERS)(text.encode()))
    return skipped


def test_every_line_is_a_row_or_is_counted_as_skipped(load, monkeypatch):
    monkeypatch.setattr(part, "COLUMN_BYTES", 1)
    refused = 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        monkeypatch.setattr(part, "BLOCK_BYTES", rng.choice([1, 40, 1 << 20]))
        separators = rng.choices(",,;\t| ", k=2)
        ids = [cell(rng, f"n{node}_", " " in separators) for node in range(rng.randint(8, 14))]
        towns = [cell(rng, f"town{town}_", " " in separators) for town in range(3)]
        nodes = [[own, f"{node}.5", towns[node % 3], "ab"[node % 2]] for node, own in enumerate(ids)]
        edges = [rng.choices(ids, k=2) for _ in range(rng.randint(1, 12))]
        skipped = [
            write(rng, "nodes", ["id", "x", "town", "label"], nodes, separators[0], True),
            write(rng, "edges", ["src", "dst"], edges, separators[1], False),
        ]
        try:
            graph = load("nodes", "edges", directed=True, categories="town")
        except InputError as error:
            assert re.search(DOUBTS, str(error)), (seed, error)
            refused += 1
            continue
        assert graph.ids.to_pylist() == ids, seed
        assert pairs(graph) == sorted(set(map(tuple, edges))), seed
        assert graph.encoding["features"][1]["values"] == sorted(towns), seed
        assert [graph.audit[table]["rows"] for table in ("nodes", "edges")] == [len(nodes), len(edges)], seed
        assert [graph.audit[table]["skipped"] for table in ("nodes", "edges")] == skipped, seed
    assert refused < ROUNDS / 4  # many ids start as comments do


def test_a_row_that_goes_astray_stops_the_import(load, monkeypatch):
    read = delimited.DelimitedPart.read

    def losing(self, columns):
        for rows in read(self, columns):
            yield rows._replace(columns=[cells[1:] for cells in rows.columns], numbers=rows.numbers[1:])

    monkeypatch.setattr(delimited.DelimitedPart, "read", losing)
    with pytest.raises(InputError, match="its rows do not add up to its lines"):
        load()
