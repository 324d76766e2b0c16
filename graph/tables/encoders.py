"""Carrying out an encoding. It is the same code for the graph that it was chosen on and for a later one."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from sagehop.graph.tables import lists
from sagehop.graph.tables.features import Encoding
from sagehop.graph.tables.nodes import Column
from sagehop.graph.tables.numbers import Style, is_given, mask, numbers, truths, values_of
from sagehop.graph.tables.source import shown
from sagehop.runtime import InputError
from sagehop.runtime.files import as_path

DEGREE_BUCKETS = 16
LARGEST = float(np.finfo(np.float32).max)


def width_of(encoding: Encoding) -> int:
    if encoding["kind"] == "degree":
        return 1 + DEGREE_BUCKETS
    return len(encoding["values"]) if "values" in encoding else encoding.get("width", 1) + encoding.get("flag", 0)


class Encoder:
    """Writes its features for some rows, and counts the cells that were missing or that it had never seen."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self.width = encoding, width_of(encoding)
        self.missing = self.unseen = 0

    def fill(self, out: np.ndarray, start: int, group: int) -> None:
        """`out` is zeros, for the rows from `start` on, which lie in one group."""
        raise NotImplementedError

    def sparse(self, count: int, start: int, group: int) -> scipy.sparse.csr_array:
        """The same, for `count` rows."""
        self.fill(out := np.zeros((count, self.width), np.float32), start, group)
        return scipy.sparse.csr_array(out)

    def most_nonzeros(self, nodes: int) -> int:
        return nodes * self.width


class ColumnEncoder(Encoder):
    def __init__(self, encoding: Encoding, column: Column, counts: Counter[str], style: Style) -> None:
        super().__init__(encoding)
        self._column, self._held, self._mark = column, (-1, None), None  # type: ignore[var-annotated]
        self._values, self._separator = pa.array(encoding.get("values", []), pa.string()), encoding.get("separator")
        kind, text = encoding["kind"], pa.types.is_string(column.kind)
        if pa.types.is_list(column.kind) and kind not in ("tokens", "embedding"):
            raise InputError(f"The column {shown(column.name)} holds lists, but it is encoded as a {kind}.")
        if kind in ("number", "boolean") and text and not (kind == "boolean" and counts["truth"] == counts["given"]):
            self._mark = style.mark(column, counts)
        if kind in ("tokens", "embedding") and text:
            found = lists.shape_of(cells for _, cells in column.chunks())
            # Tokens keep the run's separator, as another may be inside one. Only brackets say otherwise.
            inside = found.separator and mask(pc.match_substring(self._values, found.separator)).any()
            unknown = self._separator is None and found.separator != " "
            if kind == "embedding" or (not inside and (found.bracketed or unknown)):
                self._separator = found.separator

    def sparse(self, count: int, start: int, group: int) -> scipy.sparse.csr_array:
        if "values" not in self.encoding:
            return super().sparse(count, start, group)
        ones = self._ones(self._cells(count, start, group))
        return scipy.sparse.csr_array((np.ones(len(ones[0]), bool), ones), (count, self.width)).astype(np.float32)

    def most_nonzeros(self, nodes: int) -> int:
        if self.encoding["kind"] == "tokens":
            return sum(len(lists.items(cells, self._separator).values) for _, cells in self._column.chunks())
        return nodes if self.encoding["kind"] == "category" else super().most_nonzeros(nodes)

    def _cells(self, count: int, start: int, group: int) -> pa.Array:
        if self._held[0] != group:
            self._held = group, self._column.chunk(group)
        return self._held[1].slice(start - self._column.nodes.starts[group], count)  # type: ignore[attr-defined]

    def _ones(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each category or token."""
        single = self.encoding["kind"] == "category"
        values, rows = (cells, np.arange(len(cells))) if single else lists.items(cells, self._separator)[:2]
        places = pc.index_in(values := values.cast(pa.string()), self._values)
        if places.null_count > values.null_count:  # a later table may spell 1 as 1.0, or True as true
            known_values = pa.array(values_of(self._values), from_pandas=True)
            alike = pc.index_in(pa.array(values_of(values), from_pandas=True), known_values, skip_nulls=True)
            places = pc.coalesce(places, alike)
        self.missing += cells.null_count
        self.unseen += places.null_count - values.null_count
        return rows[mask(places.is_valid())], places.drop_null().to_numpy()

    def fill(self, out: np.ndarray, start: int, group: int) -> None:
        cells, kind = self._cells(len(out), start, group), self.encoding["kind"]
        if "values" in self.encoding:
            out[self._ones(cells)] = 1
            return
        values = self._vectors(cells) if kind == "embedding" else self._scalars(cells)[:, None]
        if (np.abs(values) > LARGEST).any():
            self._refuse(self._too_large, "is infinite or too large for float32")
        missing = np.isnan(values)
        out[:, : values.shape[1]] = np.where(missing, 0, values)
        if self.encoding["flag"]:
            out[:, -1] = missing.all(1)
        self.missing += int(missing.any(1).sum())

    def _scalars(self, cells: pa.Array) -> np.ndarray:
        words = self._mark is None and pa.types.is_string(cells.type)
        values = truths(cells) if words else numbers(cells, self._mark or "point")
        with np.errstate(all="ignore"):
            scaled = (values - self.encoding.get("mean", 0)) / self.encoding.get("scale", 1)
        return np.where(np.abs(values) > LARGEST, np.inf, scaled)

    def _vectors(self, cells: pa.Array) -> np.ndarray:
        width = self.encoding["width"]
        if self._misshapen(cells).any():
            self._refuse(self._misshapen, f"is not a list of {width} numbers, as the column's others are")
        values, _, lengths = self._items(cells)
        vectors = np.full((len(cells), width), np.nan)
        vectors[lengths > 0] = numbers(values).reshape(-1, width)
        return vectors

    def _items(self, cells: pa.Array) -> lists.Items:
        given = pc.if_else(is_given(cells), cells, None) if pa.types.is_string(cells.type) else cells
        return lists.items(given, self._separator)

    def _misshapen(self, cells: pa.Array) -> np.ndarray:
        values, rows, lengths = self._items(cells)
        bad = (lengths > 0) & (lengths != self.encoding["width"])
        if pa.types.is_string(values.type) and (unread := np.isnan(numbers(values))).any():
            bad[rows[unread & is_given(values)]] = True
        return bad

    def _too_large(self, cells: pa.Array) -> np.ndarray:
        values = self._vectors(cells) if self.encoding["kind"] == "embedding" else self._scalars(cells)[:, None]
        return (np.abs(values) > LARGEST).any(1)

    def _refuse(self, test: Any, problem: str) -> None:
        self._column.refuse(((start, cells, test(cells)) for start, cells in self._column.chunks()), problem)


class ArrayEncoder(Encoder):
    """A `.npy` file or an array, with a row for each node. Its values are kept as they are, but NaN becomes 0."""

    def __init__(self, source: Any, count: int) -> None:
        on_disk = isinstance(source, str | os.PathLike)
        self._source = source if on_disk else np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
        self._label = str(source) if on_disk else "The feature array"
        shape, dtype = (array := self._open()).shape, array.dtype
        if dtype.kind not in "biuf" or len(shape) not in (1, 2) or shape[0] != count or 0 in shape:
            raise InputError(
                f"{self._label} must hold a row of numbers for each of the {count:,} nodes, but is {dtype} of {shape}."
            )
        super().__init__({"column": None, "kind": "file", "width": shape[1] if len(shape) == 2 else 1})

    def _open(self) -> np.ndarray:
        """Afresh for each piece, so that the pages of a file do not add up in memory."""
        if isinstance(self._source, np.ndarray):
            return self._source
        try:
            return np.lib.format.open_memmap(as_path(self._source), "r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {Path(self._source)} as a .npy file of numbers: {error}") from error

    def fill(self, out: np.ndarray, start: int, group: int) -> None:
        with np.errstate(over="ignore"):
            out[:] = self._open()[start : start + len(out)].reshape(out.shape)
        if np.isinf(out).any():
            row, column = np.argwhere(np.isinf(out))[0]
            raise InputError(f"{self._label}: [{start + row}, {column}] is infinite or too large for float32.")
        self.missing += int((missing := np.isnan(out)).any(1).sum())
        out[missing] = 0


class DegreeEncoder(Encoder):
    """The standardised logarithm of a node's degree, and which power of two it has reached."""

    def __init__(self, encoding: Encoding, degree: np.ndarray) -> None:
        super().__init__(encoding)
        self._degree = degree

    def fill(self, out: np.ndarray, start: int, group: int) -> None:
        logarithm = np.log2(1 + self._degree[start : start + len(out)])
        out[:, 0] = (logarithm - self.encoding["mean"]) / self.encoding["scale"]
        out[np.arange(len(out)), 1 + np.minimum(logarithm.astype(int), DEGREE_BUCKETS - 1)] = 1
