"""A pandas script that makes a store's arrays from two CSV files, with Arrow's parser and hash join."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from sagehop.bench.workers.protocol import Job, serve


def from_tables(job: Job) -> Iterator[None]:
    yield None
    nodes = pd.read_csv(f"{job.inputs}/nodes.csv", engine="pyarrow")
    edges = pd.read_csv(f"{job.inputs}/edges.csv", engine="pyarrow")
    indptr, indices = _undirected_csr(nodes, edges)
    splits = _split_by_class(nodes)
    x = nodes.drop(columns=["id", "label"])
    standardised = (x - x[splits["train"]].mean()) / x[splits["train"]].std()
    y, _ = pd.factorize(nodes["label"], sort=True)
    arrays = {"indptr": indptr, "indices": indices, "x": standardised.to_numpy(np.float32), "y": y}
    arrays |= {name: np.flatnonzero(chosen) for name, chosen in splits.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        nodes[["id"]].to_feather(Path(folder, "ids.arrow"))
    yield None


def _undirected_csr(nodes: pd.DataFrame, edges: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """`indptr` and `indices` of each edge in both directions, without repeats. It empties `edges` to free memory."""
    assert nodes["id"].is_unique
    # The nodes come first, so each one's code is its row.
    codes, _ = pd.factorize(pd.concat([nodes["id"], edges.pop("src"), edges.pop("dst")], ignore_index=True))
    assert codes.max() < len(nodes)  # no edge dangles
    source, target = codes[len(nodes) :].reshape(2, -1)

    # An edge's key has its target in the high 32 bits and its source in the low 32.
    keys = np.concatenate([target << 32 | source, source << 32 | target])
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    indptr = np.searchsorted(keys, np.arange(len(nodes) + 1) << 32)
    return indptr, keys.astype(np.int32)


def _split_by_class(nodes: pd.DataFrame) -> dict[str, pd.Series]:
    """Masks that take 80%, 10% and 10% of each class at random."""
    rank = nodes.sample(frac=1, random_state=0).groupby("label").cumcount().sort_index()
    share = rank / nodes.groupby("label")["label"].transform("size")
    return {"train": share < 0.8, "valid": share.between(0.8, 0.9, "left"), "test": share >= 0.9}


if __name__ == "__main__":
    serve(from_tables)
