"""From users' ids, as text, to the nodes' numbers, whichever way another program has spelled them."""

import decimal
import functools
import hashlib
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray

from sagehop.graph.edge_sorter import inverse
from sagehop.graph.tables.cells import INTEGER, UnicodeForm, has, mask, normalised
from sagehop.graph.tables.text_table import UNKNOWN, TextTable

HASHED_AT_ONCE = 1 << 16
WHOLE_FLOAT = r"^(-?\d{1,15})\.0+$"  # with more digits it may have been rounded
COMMA_FLOAT = r"^(-?\d{1,15}),0$"  # with more zeros, the comma may group thousands
EXPONENT = r"^-?\d(\.\d+)?[eE]\+?\d\d?$"  # as R writes 100000, and NumPy's `savetxt` every number


class IdIndex:
    """A node's number is its place in `ids`.

    Attributes:
        hashes: A quick uint64 of each id, for taking a sample that does not depend on the rows' order.
        repeats: The nodes whose id an earlier one has.
    """

    def __init__(self, ids: pa.Array) -> None:
        self._table = TextTable(ids)
        self.ids = self._table.texts
        self.hashes = self._table.hashes
        self.repeats = self._table.repeats
        self.any_starts_with = functools.cache(self._any_starts_with)

    def find(self, cells: pa.Array) -> ndarray:
        """Each cell's node, as int32, or UNKNOWN."""
        nodes = self._table.find(cells)
        unknown = np.flatnonzero(nodes == UNKNOWN)
        if len(unknown):
            nodes[unknown] = self._table.find(self.respelled(cells.take(unknown)))
        return nodes

    def count_among(self, cells: Sequence[str]) -> int:
        return int(np.count_nonzero(self.find(pa.array(cells, pa.string())) != UNKNOWN))

    def respelled(self, cells: pa.Array) -> pa.Array:
        """As these ids are written, where they all keep to one way: 7 or 7.0, and accents joined or apart."""
        if self._point_count == 0:
            cells = pc.replace_substring_regex(cells, WHOLE_FLOAT, r"\1")
        elif self._are_whole_floats:
            cells = pc.replace_substring_regex(cells, r"^(-?\d{1,15})$", r"\1.0")
        if pc.ends_with(cells, ",0").true_count and self.are_integers:
            cells = pc.replace_substring_regex(cells, COMMA_FLOAT, r"\1")
        in_exponents = has(cells, EXPONENT)
        if in_exponents.any() and self.are_integers:
            expanded = [_expanded(text) for text in cells.filter(in_exponents).to_pylist()]
            cells = pc.replace_with_mask(cells, in_exponents, pa.array(expanded, cells.type))
        if pc.string_is_ascii(cells).false_count and self._unicode_form:
            return normalised(cells, self._unicode_form)
        return cells

    def seeded_hashes(self, nodes: ndarray, seed: int) -> ndarray:
        """A uint64 for each of these nodes. Drawn splits follow from it, so it may never change."""
        salt = f"{seed}:".encode()
        digests = bytearray()
        for piece in np.array_split(nodes, 1 + len(nodes) // HASHED_AT_ONCE):
            ids = self.ids.take(piece)
            if self._are_whole_floats:
                ids = pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1")
            texts = ids.cast(pa.large_binary()).to_pylist()
            digests += b"".join([hashlib.md5(salt + text, usedforsecurity=False).digest() for text in texts])
        return np.frombuffer(digests, "<u8")[1::2].copy()  # the second half of each digest

    @functools.cached_property
    def ranks(self) -> ndarray:
        """Each node's place among the ids, by length and then as text. So 9 is before 10, whatever the others are."""
        keys = pa.table({"length": pc.binary_length(self.ids), "text": self.ids})
        order = pc.sort_indices(keys, sort_keys=[("length", "ascending"), ("text", "ascending")])
        return inverse(order.to_numpy())

    @functools.cached_property
    def are_integers(self) -> bool:
        return bool(has(self.ids, INTEGER).all())

    @functools.cached_property
    def _point_count(self) -> int:
        return pc.match_substring(self.ids, ".").true_count

    @functools.cached_property
    def _are_whole_floats(self) -> bool:
        return self._point_count == len(self.ids) and bool(has(self.ids, WHOLE_FLOAT).all())

    @functools.cached_property
    def _unicode_form(self) -> UnicodeForm | None:
        """The one in which all the ids are written, if there is one."""
        accented = self.ids.filter(~mask(pc.string_is_ascii(self.ids))).to_pylist()
        text = "\n".join(accented)
        if unicodedata.is_normalized("NFC", text):
            return "NFC"
        return "NFD" if unicodedata.is_normalized("NFD", text) else None

    def _any_starts_with(self, prefix: str) -> bool:
        return pc.starts_with(self.ids, prefix).true_count > 0


def _expanded(text: str) -> str:
    """The integer, unless it may have been rounded: spreadsheets and %g keep six digits, and R writes 1.2e+07."""
    number = decimal.Decimal(text)
    digits = len(number.as_tuple().digits)
    is_exact = number.adjusted() < max(6, digits) or digits <= 2
    if is_exact and number == int(number) and number.adjusted() < 15:
        return str(int(number))
    return text
