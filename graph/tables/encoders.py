"""The third stage of an import: from cells to features, by a schema. It serves later tables unchanged."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from torch import Tensor

from sagehop.graph.tables import lists, schema
from sagehop.graph.tables.cells import mask
from sagehop.graph.tables.column import CHUNK_BYTES, FEATURE_FILE, Column, Selection
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.numbers import are_truth_words, is_given, numbers, truths
from sagehop.graph.tables.request import FeatureSource
from sagehop.graph.tables.times import is_temporal
from sagehop.graph.tables.vocabulary import MAX_CATEGORIES, MISSING, UNSEEN, Vocabulary, tally
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import as_path

MEND = "Mend or empty them."
DEGREE_BUCKETS = 16
LARGEST = float(np.finfo(np.float32).max)


class Encoder(ABC):
    """Makes `width` features of each node, and counts the cells that were missing or that the schema lacks.

    Attributes:
        chunk_rows: The most nodes that it should be given at once.
    """

    def __init__(self, feature: schema.Feature, width: int, chunk_rows: int) -> None:
        self.feature = feature
        self.name = feature.column or FEATURE_FILE
        self.width = width
        self.chunk_rows = chunk_rows
        self.missing = 0
        self.unseen = 0

    @abstractmethod
    def encode(self, nodes: slice) -> np.ndarray | csr_array:
        """Call it once for each node, as it counts."""

    def most_nonzeros(self, nodes: int) -> int:
        return nodes * self.width


class NumericEncoder(Encoder):
    """`size` numbers for each node. A missing one becomes the mean, and with `flag` one more feature marks that."""

    def __init__(self, feature: schema.Feature, size: int, chunk_rows: int, flag: bool = False) -> None:
        super().__init__(feature, size + 1 if flag else size, chunk_rows)
        self.size = size
        self._flag = flag

    @abstractmethod
    def values(self, nodes: Selection) -> np.ndarray:
        """(nodes, size) in the user's units, with NaN for a missing one. All fit in float32."""

    def encode(self, nodes: slice) -> np.ndarray:
        values = self._scaled(self.values(nodes))
        is_missing = np.isnan(values)
        self.missing += int(is_missing.any(1).sum())
        filled = np.where(is_missing, 0, values)
        return np.column_stack([filled, is_missing.all(1)]) if self._flag else filled

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return values


class ScalarEncoder(NumericEncoder):
    def __init__(self, feature: schema.Number | schema.Boolean, column: Column, notation: Notation) -> None:
        super().__init__(feature, 1, column.chunk_rows, feature.flag)
        self._column = column
        self._mean = feature.mean if isinstance(feature, schema.Number) else 0.0
        self._scale = feature.scale if isinstance(feature, schema.Number) else 1.0
        survey = notation.survey(column)
        self._in_words = isinstance(feature, schema.Boolean) and column.is_text and not survey.most_are_numbers
        if self._in_words:
            _refuse_untruths(column)
        self._mark = "point" if self._in_words else notation.mark(column, MEND)

    def values(self, nodes: Selection) -> np.ndarray:
        values = self._parsed(self._column.read(nodes))
        if self._too_large(values).any():
            too_large = self._too_large(self._column.map(self._parsed))
            self._column.refuse(too_large, "is infinite or too large for float32")
        return values[:, None]

    def _parsed(self, cells: pa.Array) -> np.ndarray:
        return truths(cells) if self._in_words else numbers(cells, self._mark)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (values - self._mean) / self._scale

    def _too_large(self, values: np.ndarray) -> np.ndarray:
        return (np.abs(values) > LARGEST) | (np.abs(self._scaled(values)) > LARGEST)


class EmbeddingEncoder(NumericEncoder):
    def __init__(self, feature: schema.Embedding, column: Column) -> None:
        super().__init__(feature, feature.width, column.chunk_rows, feature.flag)
        self._column = column
        self._separator = lists.separator_of(column)

    def values(self, nodes: Selection) -> np.ndarray:
        items = lists.vector_items(self._column.read(nodes), self._separator)
        parsed = numbers(items.values)
        if self._faulty(items, parsed).any():
            faulty = self._column.map(self._faulty_cells)
            self._column.refuse(faulty, f"is not a list of {self.size} numbers within float32, as the others are")
        vectors = np.full((len(items.lengths), self.size), np.nan)
        vectors[items.lengths > 0] = parsed.reshape(-1, self.size)
        return vectors

    def _faulty(self, items: lists.Items, parsed: np.ndarray) -> np.ndarray:
        is_faulty = (items.lengths > 0) & (items.lengths != self.size)
        is_faulty[items.rows[np.abs(parsed) > LARGEST]] = True
        if pa.types.is_string(items.values.type) and np.isnan(parsed).any():
            is_faulty[items.rows[np.isnan(parsed) & is_given(items.values)]] = True
        return is_faulty

    def _faulty_cells(self, cells: pa.Array) -> np.ndarray:
        items = lists.vector_items(cells, self._separator)
        return self._faulty(items, numbers(items.values))


class ArrayEncoder(NumericEncoder):
    """A `.npy` file or an array, with a row for each of the `listed` nodes. Added nodes have missing values."""

    def __init__(self, source: FeatureSource, listed: int) -> None:
        self._source: Path | np.ndarray
        if isinstance(source, str | os.PathLike):
            self._source = as_path(source)
            self._label = str(source)
        else:
            self._source = np.asarray(source.detach().cpu() if isinstance(source, Tensor) else source)
            self._label = "The feature array"
        array = self._open()
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or len(array) != listed or not array.size:
            raise InputError(
                f"{self._label} must hold a row of numbers for each of the {listed:,} nodes, but is {array.dtype} of "
                f"{array.shape}."
            )
        width = array.size // listed
        super().__init__(schema.File(width=width), width, chunk_rows=1 + CHUNK_BYTES // (4 * width))

    def values(self, nodes: Selection) -> np.ndarray:
        rows = np.arange(nodes.start, nodes.stop) if isinstance(nodes, slice) else nodes
        array = self._open()
        listed = rows[rows < len(array)]
        values = np.full((len(rows), self.size), np.nan, np.float32)
        with np.errstate(over="ignore"):
            values[: len(listed)] = array[listed].reshape(-1, self.size)
        infinite = np.argwhere(np.isinf(values))
        if len(infinite):
            row, place = infinite[0]
            raise InputError(f"{self._label}: [{rows[row]}, {place}] is infinite or too large for float32.")
        return values

    def _open(self) -> np.ndarray:
        """Afresh for each piece, so that the pages of a file do not add up in memory."""
        if isinstance(self._source, np.ndarray):
            return self._source
        try:
            return np.lib.format.open_memmap(self._source, "r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {self._label} as a .npy file of numbers, or as JSON: {error}") from error


class OneHotEncoder(Encoder):
    """A one for the node's category, or for each of its tokens."""

    def __init__(self, feature: schema.Category | schema.Tokens, column: Column) -> None:
        super().__init__(feature, len(feature.values), column.chunk_rows)
        self._column = column
        self._separator = _token_separator(feature, column) if isinstance(feature, schema.Tokens) else None
        found = tally((self._items(cells)[0] for cells in column.chunks()), 2 * MAX_CATEGORIES)
        self._vocabulary = Vocabulary(feature.values, found)

    def places(self, nodes: Selection) -> tuple[np.ndarray, np.ndarray]:
        """The row among `nodes` of each value, and its place in the vocabulary or UNSEEN."""
        values, rows = self._items(self._column.read(nodes))
        places = self._vocabulary.find(values)
        return rows[places != MISSING], places[places != MISSING]

    def encode(self, nodes: slice) -> csr_array:
        rows, places = self.places(nodes)
        is_known = places != UNSEEN
        self.missing += self._column.cells[nodes].null_count
        self.unseen += int(np.count_nonzero(~is_known))
        return self.ones(rows[is_known], places[is_known], nodes.stop - nodes.start)

    def ones(self, rows: np.ndarray, places: np.ndarray, count: int) -> csr_array:
        return csr_array((np.ones(len(rows), bool), (rows, places)), (count, self.width)).astype(np.float32)

    def most_nonzeros(self, nodes: int) -> int:
        return sum(len(self._items(cells)[0]) for cells in self._column.chunks())

    def _items(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """The values, and the row of each."""
        if isinstance(self.feature, schema.Category):
            return cells, np.arange(len(cells))
        items = lists.items(cells, self._separator)
        return items.values, items.rows


class DegreeEncoder(Encoder):
    """The standardised logarithm of a node's degree, and which power of two it has reached."""

    def __init__(self, feature: schema.Degree, degree: np.ndarray) -> None:
        super().__init__(feature, 1 + DEGREE_BUCKETS, len(degree))
        self._mean = feature.mean
        self._scale = feature.scale
        self._degree = degree

    def encode(self, nodes: slice) -> np.ndarray:
        logarithm = np.log2(1 + self._degree[nodes])
        out = np.zeros((len(logarithm), self.width), np.float32)
        out[:, 0] = (logarithm - self._mean) / self._scale
        buckets = np.minimum(logarithm.astype(int), DEGREE_BUCKETS - 1)
        out[np.arange(len(out)), 1 + buckets] = 1
        return out


def column_encoder(feature: schema.Feature, column: Column, notation: Notation) -> Encoder:
    if column.holds_lists and not isinstance(feature, schema.Tokens | schema.Embedding):
        raise InputError(f"The column {shown(column.name)} holds lists, but it is encoded as a {feature.kind}.")
    if is_temporal(column.cells.type):
        raise InputError(f"The column {shown(column.name)} holds dates, but it is encoded as a {feature.kind}.")
    if isinstance(feature, schema.Number | schema.Boolean):
        return ScalarEncoder(feature, column, notation)
    if isinstance(feature, schema.Embedding):
        return EmbeddingEncoder(feature, column)
    assert isinstance(feature, schema.Category | schema.Tokens)
    return OneHotEncoder(feature, column)


def _refuse_untruths(column: Column) -> None:
    """Each word must make one pair with the commoner ones."""
    usual: list[str] = []
    for word, _ in tally(column.chunks(), 100).most_common():
        if are_truth_words([*usual, word]):
            usual.append(word)
    is_odd = column.map(lambda cells: is_given(cells) & ~mask(pc.is_in(cells, pa.array(usual, pa.string()))))
    column.refuse(is_odd, "is not true or false, as those for training were", MEND)


def _token_separator(feature: schema.Tokens, column: Column) -> str | None:
    """Tokens keep the run's separator, as another may be inside one. Only brackets say otherwise."""
    if not column.is_text:
        return feature.separator
    shape = lists.shape_of(column)
    is_inside = shape.separator is not None and any(shape.separator in value for value in feature.values)
    is_first_seen = feature.separator is None and shape.separator != " "
    return shape.separator if not is_inside and (shape.bracketed or is_first_seen) else feature.separator
