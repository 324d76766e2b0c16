"""A hash table from text to its place in an Arrow array.

It is our own, as Arrow's `index_in` builds its table anew for each block of edges: with 2.4 M nodes,
that alone takes tens of times as long as the block's lookups.
"""

import numpy as np
import pyarrow as pa
from numba.extending import register_jitable
from numpy import ndarray

from sagehop.runtime.cpu.intrinsics import prefetch
from sagehop.runtime.cpu.jit import compiled

UNKNOWN = -1
EMPTY = -1  # a slot. A full one has 31 bits of its id's hash above the node's number.
NODE_BITS = (1 << 32) - 1
GROUP = 64  # ids whose reads of memory are started together


class TextTable:
    """Finds each of `texts`, byte for byte.

    Attributes:
        hashes: A uint64 of each text.
        repeats: The places of the texts that have occurred earlier.
    """

    def __init__(self, texts: pa.Array) -> None:
        self.texts = _on_huge_pages(texts.cast(pa.large_string()))
        self._offsets, self._data = _buffers(self.texts)
        self.hashes = hash_texts(self._offsets, self._data)
        self._slots = np.full(2 * len(texts) + 1, EMPTY, np.int64)
        is_repeat = _insert(self._offsets, self._data, self.hashes, self._slots)
        self.repeats = np.flatnonzero(is_repeat)

    def find(self, cells: pa.Array) -> ndarray:
        """Each cell's first place, as int32, or UNKNOWN."""
        offsets, data = _buffers(cells)
        return _find(offsets, data, hash_texts(offsets, data), self._offsets, self._data, self._slots)


def text_hashes(cells: pa.Array) -> ndarray:
    return hash_texts(*_buffers(cells))


def _on_huge_pages(cells: pa.Array) -> pa.Array:
    """NumPy asks Linux for them, and Arrow does not. They speed up reads at random."""
    buffers = [
        None if buffer is None else pa.py_buffer(np.frombuffer(buffer, np.uint8).copy()) for buffer in cells.buffers()
    ]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def _buffers(cells: pa.Array) -> tuple[ndarray, ndarray]:
    """The offsets and the bytes, where a null is the empty text. Read-only, so that one compiled form serves."""
    if cells.null_count:
        cells = cells.fill_null("")
    _, offsets, data = cells.buffers()
    offsets = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(cells.type) else np.int32)
    own_offsets = offsets[cells.offset : cells.offset + len(cells) + 1].astype(np.int64, copy=False)
    arrays = own_offsets, np.frombuffer(data or b"", np.uint8)
    for array in arrays:
        array.flags.writeable = False
    return arrays


@compiled
def hash_texts(offsets: ndarray, data: ndarray) -> ndarray:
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
    """The slot where a search starts: the hash's upper half, scaled to the count of slots."""
    return np.int64((code >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32))  # type: ignore[return-value]


@register_jitable(_nrt=False)
def _tag(code: np.uint64) -> int:
    """The hash's lowest 31 bits, which a slot keeps so that most other texts need not be compared."""
    return np.int64(code & np.uint64((1 << 31) - 1))  # type: ignore[return-value]
