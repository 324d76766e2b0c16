"""A feature file of `{id: [items]}`, which becomes one more column of the nodes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from sagehop.graph.tables.column import FEATURE_FILE, Column
from sagehop.graph.tables.guesses import Mismatch
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.nodes import UNLIKE_THE_IDS, Nodes
from sagehop.graph.tables.reading.keyed import FORM, read_entries
from sagehop.graph.tables.request import Options
from sagehop.graph.tables.spill import Spill
from sagehop.graph.tables.text_table import UNKNOWN
from sagehop.runtime import InputError

NO_ENTRY = -1


class KeyedLists:
    """Making one reads the lists to disk, in their own order. `join` puts them in that of the nodes.

    Attributes:
        label: Names the file in messages.
        keys: Each entry's, as text.
        dangling: How many keys `join` has left out, as they are no nodes.
    """

    def __init__(self, source: Path | Mapping[object, object], options: Options, nodes: Nodes, scratch: Path) -> None:
        self.label = str(source) if isinstance(source, Path) else "the feature dict"
        self.dangling = 0
        self._options = options
        self._nodes = nodes
        self._scratch = scratch
        self._batches: list[Path] = []
        self._starts = [0]  # each batch's first entry, and then the count of all
        keys = []
        item_types = set()
        for entries in read_entries(source, self.label):
            path = scratch / f"lists-{len(self._batches)}.arrow"
            with pa.ipc.new_file(str(path), pa.schema({"lists": entries.lists.type})) as writer:
                writer.write_batch(pa.record_batch({"lists": entries.lists}))
            self._batches.append(path)
            self._starts.append(self._starts[-1] + len(entries.keys))
            keys.append(entries.keys.cast(pa.large_string()))
            item_types.add(entries.lists.type.value_type)
        if not keys:
            raise InputError(f"There is no key in {self.label}. {FORM}")
        self.keys = pa.concat_arrays(keys)
        self._type = pa.list_(_common_type(item_types))

    def unknown_ids(self) -> Iterator[pa.Array]:
        """The keys that could be added as nodes, spelled as the nodes' ids are."""
        is_unknown = self._find() == UNKNOWN
        if is_unknown.all():
            self._refuse_unknown_keys(is_unknown)
        yield self._nodes.new_ids(self.keys.filter(is_unknown).cast(pa.string()))

    def join(self) -> Column:
        """A node that has no entry gets a missing cell."""
        nodes = self._find()
        self._refuse_unknown_keys(nodes == UNKNOWN)
        known = np.flatnonzero(nodes != UNKNOWN)
        entry_of_node = np.full(self._nodes.count, NO_ENTRY)
        entry_of_node[nodes[known]] = known
        self._refuse_repeats(known, entry_of_node[nodes[known]])
        schema = pa.schema({"lists": self._type})
        self._joined = Spill(self._scratch / "lists.arrow", schema, self._in_order(entry_of_node))
        for path in self._batches:
            path.unlink()
        return Column(FEATURE_FILE, False, self._joined.table["lists"], self)

    def place_of(self, node: int) -> str:
        return f"{self.label}, key {shown(self._nodes.index.ids[node])}"

    def release_pages(self) -> None:
        self._joined.release_pages()

    def _find(self) -> np.ndarray:
        return self._nodes.find(self.keys, lambda entry: self.label)

    def _refuse_unknown_keys(self, is_unknown: np.ndarray) -> None:
        self.dangling = int(np.count_nonzero(is_unknown))
        if not self.dangling or (self._options.drop_dangling and not is_unknown.all()):
            return
        cure = "--drop-dangling leaves such keys out, and --add-missing-nodes adds their nodes, unlabelled."
        if is_unknown.all():
            cure = "The keys must be the nodes' ids. Check --id."
        elif self._options.add_missing_nodes:
            cure = UNLIKE_THE_IDS
        raise Mismatch(
            f"In {self.label}, the key {shown(self.keys[is_unknown.argmax()])} is not an id in "
            f"{self._nodes.label}. Keys that are no node: {self.dangling:,} of {len(self.keys):,}.",
            cure,
        )

    def _refuse_repeats(self, entries: np.ndarray, kept: np.ndarray) -> None:
        """`kept` has, for each of `entries`, the one that its node was given."""
        repeats = np.flatnonzero(entries != kept)
        if len(repeats):
            key = self.keys[entries[repeats[0]]]
            other = self.keys[kept[repeats[0]]]
            spelling = "" if key == other else f", once as {shown(other)}"
            raise InputError(
                f"In {self.label}, the key {shown(key)} is given twice{spelling}. Keys that repeat one: "
                f"{len(repeats):,}. Give each node one list."
            )

    def _in_order(self, entry_of_node: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Each piece goes over all the batches, so it is as large as the memory allows."""
        size = sum(path.stat().st_size for path in self._batches)
        piece_bytes = min(self._options.memory // 16, 1 << 28)
        for entries in np.array_split(entry_of_node, min(len(entry_of_node), 1 + size // piece_bytes)):
            rising = np.sort(entries[entries != NO_ENTRY])
            places = pa.array(np.searchsorted(rising, entries), mask=entries == NO_ENTRY)
            yield pa.record_batch({"lists": self._lists_of(rising).take(places)})

    def _lists_of(self, rising: np.ndarray) -> pa.Array:
        """Those of these entries."""
        by_batch = np.split(rising, np.searchsorted(rising, self._starts[1:-1]))
        pieces = [pa.array([], self._type)]
        for path, start, entries in zip(self._batches, self._starts[:-1], by_batch, strict=True):
            if len(entries):
                with pa.memory_map(str(path)) as file:
                    lists = pa.ipc.open_file(file).get_batch(0)["lists"]
                    pieces.append(lists.take(entries - start).cast(self._type, safe=False))
        return pa.concat_arrays(pieces)


def _common_type(item_types: set[pa.DataType]) -> pa.DataType:
    given = item_types - {pa.null()}
    if len(given) == 1:
        return given.pop()
    are_numbers = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in given)
    return pa.float64() if are_numbers and any(map(pa.types.is_floating, given)) else pa.string()
