"""The two layouts of OGB's raw files: gzipped CSV, and NumPy's archives for its largest graph."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sagehop.graph import checks, ogb_binary, ogb_csv
from sagehop.runtime import InputError

MAX_COUNT = 2**62


class Layout(ABC):
    """The graph in one dataset's folder.

    Attributes:
        files: All that it reads, from the dataset's folder.
        edge_file, feature_file: Those to blame for a value that the caller refuses.
    """

    files: ClassVar[tuple[str, ...]]
    edge_file: Path
    feature_file: Path
    num_nodes: int
    num_features: int

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    @abstractmethod
    def edges(self) -> Iterator[np.ndarray]:
        """(edges, 2) blocks of unchecked sources and targets."""

    @abstractmethod
    def features(self) -> Iterator[np.ndarray]:
        """Blocks of unchecked rows."""

    @abstractmethod
    def labels(self, classes: int) -> np.ndarray:
        """int64. Each node's class, checked."""


class Text(Layout):
    files = tuple(
        f"raw/{name}.csv.gz" for name in ("edge", "node-feat", "node-label", "num-node-list", "num-edge-list")
    )

    def __init__(self, folder: Path) -> None:
        self.edge_file, self.feature_file, self._label_file, *counts = (folder / file for file in self.files)
        self.num_nodes, self._num_edges = (int(ogb_csv.read_integers(file, MAX_COUNT, count=1)[0]) for file in counts)
        self.num_features = ogb_csv.width_of(self.feature_file)

    def edges(self) -> Iterator[np.ndarray]:
        return ogb_csv.read_blocks(self.edge_file, pa.int64(), width=2, count=self._num_edges)

    def features(self) -> Iterator[np.ndarray]:
        """Parsed as float64, as pandas does for ogb, so that both round alike."""
        return ogb_csv.read_blocks(self.feature_file, pa.float64(), self.num_features, count=self.num_nodes)

    def labels(self, classes: int) -> np.ndarray:
        return ogb_csv.read_integers(self._label_file, classes, count=self.num_nodes)


class Binary(Layout):
    files = ("raw/data.npz", "raw/node-label.npz")

    def __init__(self, folder: Path) -> None:
        data, self._label_file = (folder / file for file in self.files)
        self.edge_file = self.feature_file = data
        self.num_nodes = _count_in(data, "num_nodes_list", checks.MAX_NODES)
        self._num_edges = _count_in(data, "num_edges_list", MAX_COUNT)
        self.num_features = int(np.prod(ogb_binary.shape_of(data, "node_feat")[1:]))

    def edges(self) -> Iterator[np.ndarray]:
        return ogb_binary.read_pairs(self.edge_file, "edge_index", self._num_edges)

    def features(self) -> Iterator[np.ndarray]:
        return ogb_binary.read_rows(self.feature_file, "node_feat", self.num_nodes)

    def labels(self, classes: int) -> np.ndarray:
        """They are floats, with NaN for the many nodes that have none."""
        blocks = []
        for block in ogb_binary.read_rows(self._label_file, "node_label", self.num_nodes):
            is_known = ~np.isnan(block)
            ogb_csv.check_range(self._label_file, block[is_known], classes)
            if block.shape[1] != 1 or (block[is_known] % 1).any():
                raise InputError(f"{self._label_file} is damaged: a node's label must be one whole number.")
            blocks.append(np.where(is_known, block, checks.UNLABELLED)[:, 0].astype(np.int16))
        return np.concatenate(blocks, dtype=np.int64)


def _count_in(file: Path, name: str, limit: int) -> int:
    (count,) = ogb_binary.read_rows(file, name, count=1)
    ogb_csv.check_range(file, count, limit)
    return int(count[0, 0])
