"""What `predict` keeps between its calls on one `Graph`, so that a few nodes cost little more than their inference."""

import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from sagehop.graph import Graph
from sagehop.model.layers.building import MakeConv
from sagehop.train.runs import model_file

if TYPE_CHECKING:
    from sagehop.graph.tables.ids import IdIndex


@dataclass
class Kept:
    """The last model that was built, and the index of the graph's ids."""

    _digest: str | None = None
    _saved: model_file.SavedModel | None = None
    _index: "IdIndex | None" = None

    @staticmethod
    def beside(graph: Graph) -> "Kept":
        """It lives as long as the graph does."""
        return _by_graph.setdefault(graph, Kept())

    def model(self, file: Path, conv: MakeConv | None) -> model_file.SavedModel:
        """The file is read and checked each time, and its model is built again unless it is the same."""
        contents = model_file.read(file)
        digest = contents.metadata.get("digest")
        if self._saved is not None and digest == self._digest and conv is None:
            return self._saved
        saved = model_file.build(file, contents, conv)
        # Learned rows are replaced to match each graph, and a user's layers may keep a state.
        if digest is not None and conv is None and not saved.model.embeddings:
            self._digest, self._saved = digest, saved
        return saved

    def index(self, ids: pa.ChunkedArray) -> "IdIndex":
        """`ids` are always those of the graph's labelled nodes."""
        from sagehop.graph.tables.selection import index_of

        if self._index is None:
            self._index = index_of(ids)
        return self._index


_by_graph: weakref.WeakKeyDictionary[Graph, Kept] = weakref.WeakKeyDictionary()
