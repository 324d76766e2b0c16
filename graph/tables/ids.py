"""From users' ids, as text, to the nodes' numbers.

The hash table is our own, as Arrow's `index_in` builds its table anew for each block of edges: with 2.4 M nodes,
that alone takes tens of times as long as the block's lookups.
"""

import decimal
import functools
import hashlib
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba.extending import register_jitable
from numpy import ndarray

from sagehop.graph.tables.cells import INTEGER, has, mask, normalised
from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import compiled

UNKNOWN = -1
EMPTY = -1  # a slot. A full one has 31 bits of its id's hash above the node's number.
NODE_BITS = (1 << 32) - 1
GROUP = 64  # ids whose reads of memory are started together
WHOLE_FLOAT = r"^(-?\d{1,15})\.0+$"  # with more digits it may have been rounded
EXPONENT = r"^-?\d(\.\d+)?[eE]\+?\d\d?$"  # as R writes 100000, and NumPy's `savetxt` every number


class IdIndex:
    """A node's number is its place in `ids`.

    Attributes:
        hashes: A quick uint64 of each id, for taking a sample that does not depend on the rows' order.
        repeats: The nodes whose id an earlier one has.
    """

    def __init__(self, ids: pa.Array) -> None:
        self.ids = _on_huge_pages(ids.cast(pa.large_string()))
        self._text = _buffers(self.ids)
        self.hashes = _hashes(*self._text)
        self._slots = np.full(2 * len(ids) + 1, EMPTY, np.int64)
        self.repeats = np.flatnonzero(_insert(*self._text, self.hashes, self._slots))
        self.any_starts_with = functools.cache(self._any_starts_with)

    def find(self, cells: pa.Array) -> ndarray:
        """Each cell's node, as int32, or UNKNOWN."""
        nodes = self._find_exactly(cells)
        unknown = np.flatnonzero(nodes == UNKNOWN)
        if len(unknown):
            nodes[unknown] = self._find_exactly(self.respelled(cells.take(unknown)))
        return nodes

    def count_among(self, cells: Sequence[str]) -> int:
        return int(np.count_nonzero(self.find(pa.array(cells, pa.string())) != UNKNOWN))

    def respelled(self, cells: pa.Array) -> pa.Array:
        """As these ids are written, where they all keep to one way: 7 or 7.0, and accents joined or apart."""
        if self._point_count == 0:
            cells = pc.replace_substring_regex(cells, WHOLE_FLOAT, r"\1")
        elif self._are_whole_floats:
            cells = pc.replace_substring_regex(cells, r"^(-?\d{1,15})$", r"\1.0")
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
        for some in np.array_split(nodes, 1 + len(nodes) // (1 << 16)):
            ids = self.ids.take(some)
            ids = pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1") if self._are_whole_floats else ids
            texts = ids.cast(pa.large_binary()).to_pylist()
            digests += b"".join([hashlib.md5(salt + text, usedforsecurity=False).digest() for text in texts])
        return np.frombuffer(digests, "<u8")[1::2].copy()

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
    def _unicode_form(self) -> str | None:
        accented = self.ids.filter(~mask(pc.string_is_ascii(self.ids))).to_pylist()
        text = "\n".join(accented)
        return next((form for form in ("NFC", "NFD") if unicodedata.is_normalized(form, text)), None)

    def _any_starts_with(self, prefix: str) -> bool:
        return pc.starts_with(self.ids, prefix).true_count > 0

    def _find_exactly(self, cells: pa.Array) -> ndarray:
        wanted = _buffers(cells)
        return _find(*wanted, _hashes(*wanted), *self._text, self._slots)


def text_hashes(cells: pa.Array) -> ndarray:
    return _hashes(*_buffers(cells))


def _on_huge_pages(cells: pa.Array) -> pa.Array:
    """NumPy asks Linux for them, and Arrow does not. They speed up reads at random."""
    buffers = [buffer and pa.py_buffer(np.frombuffer(buffer, np.uint8).copy()) for buffer in cells.buffers()]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def _expanded(text: str) -> str:
    """The integer, unless it may have been rounded: spreadsheets and %g keep six digits, and R writes 1.2e+07."""
    number = decimal.Decimal(text)
    digits = len(number.as_tuple().digits)
    is_exact = number.adjusted() < max(6, digits) or digits <= 2
    return str(int(number)) if is_exact and number == int(number) and number.adjusted() < 15 else text


def _buffers(cells: pa.Array) -> tuple[ndarray, ndarray]:
    """The offsets and the bytes, where a null is the empty text. Read-only, so that one compiled form serves."""
    cells = cells.fill_null("") if cells.null_count else cells
    _, offsets, data = cells.buffers()
    offsets = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(cells.type) else np.int32)
    own_offsets = offsets[cells.offset : cells.offset + len(cells) + 1].astype(np.int64, copy=False)
    arrays = own_offsets, np.frombuffer(data or b"", np.uint8)
    for array in arrays:
        array.flags.writeable = False
    return arrays


@compiled
def _hashes(offsets: ndarray, data: ndarray) -> ndarray:
    """FNV-1a, with a last multiplication that spreads its bits."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for cell in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for position in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
            state = (state ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
        hashes[cell] = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


@compiled
def _insert(offsets: ndarray, data: ndarray, hashes: ndarray, slots: ndarray) -> ndarray:
    """Fills the slots, and says of each node whether its id was there already."""
    is_repeat = np.empty(len(hashes), np.bool_)
    for node in range(len(hashes)):
        slot = _slot_of(offsets, data, node, hashes[node], offsets, data, slots)
        is_repeat[node] = slots[slot] != EMPTY
        if not is_repeat[node]:
            slots[slot] = _tag(hashes[node]) << 32 | node
    return is_repeat


@compiled
def _find(
    offsets: ndarray, data: ndarray, hashes: ndarray, id_offsets: ndarray, id_data: ndarray, slots: ndarray
) -> ndarray:
    """A lookup reads a slot, an offset and an id, each likely a cache miss. A group's are started side by side."""
    nodes = np.empty(len(hashes), np.int32)
    for first in range(0, len(hashes), GROUP):
        group = range(first, min(first + GROUP, len(hashes)))
        for cell in group:
            prefetch(slots, _home(hashes[cell], slots))
        for cell in group:
            slot = slots[_next_tagged(_home(hashes[cell], slots), hashes[cell], slots)]
            nodes[cell] = 0 if slot == EMPTY else slot & NODE_BITS
            prefetch(id_offsets, np.int64(nodes[cell]))
        for cell in group:
            prefetch(id_data, id_offsets[nodes[cell]])
            prefetch(id_data, id_offsets[nodes[cell] + 1] - 1)
        for cell in group:
            slot = slots[_slot_of(offsets, data, cell, hashes[cell], id_offsets, id_data, slots)]
            nodes[cell] = UNKNOWN if slot == EMPTY else slot & NODE_BITS
    return nodes


@register_jitable(_nrt=False)
def _slot_of(
    offsets: ndarray, data: ndarray, cell: int, code: np.uint64, id_offsets: ndarray, id_data: ndarray, slots: ndarray
) -> int:
    """The slot that holds the cell's text, or else the empty one where it belongs."""
    start = np.uint64(offsets[cell])
    length = offsets[cell + 1] - offsets[cell]
    slot = _next_tagged(_home(code, slots), code, slots)
    while slots[slot] != EMPTY:
        node = slots[slot] & NODE_BITS
        if id_offsets[node + 1] - id_offsets[node] == length:
            id_start = np.uint64(id_offsets[node])
            differs = False
            for at in range(np.uint64(length)):
                differs |= data[start + np.uint64(at)] != id_data[id_start + np.uint64(at)]
            if not differs:
                break
        slot = _next_tagged((slot + 1) % len(slots), code, slots)
    return slot


@register_jitable(_nrt=False)
def _next_tagged(slot: int, code: np.uint64, slots: ndarray) -> int:
    """The first slot from here on that is empty, or has this hash's tag."""
    while slots[slot] != EMPTY and slots[slot] >> 32 != _tag(code):
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@register_jitable(_nrt=False)
def _home(code: np.uint64, slots: ndarray) -> int:
    return np.int64((code >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32))  # type: ignore[return-value]


@register_jitable(_nrt=False)
def _tag(code: np.uint64) -> int:
    return np.int64(code & np.uint64((1 << 31) - 1))  # type: ignore[return-value]
