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
    assert nodes["id"].is_unique
    codes, _ = pd.factorize(pd.concat([nodes["id"], edges.pop("src"), edges.pop("dst")], ignore_index=True))
    assert codes.max() < len(nodes)  # no edge dangles
    source, target = codes[len(nodes) :].reshape(2, -1)
    keys = np.concatenate([target << 32 | source, source << 32 | target])
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]

    rank = nodes.sample(frac=1, random_state=0).groupby("label").cumcount().sort_index()
    share = rank / nodes.groupby("label")["label"].transform("size")
    splits = {"train": share < 0.8, "valid": share.between(0.8, 0.9, "left"), "test": share >= 0.9}
    x = nodes.drop(columns=["id", "label"])
    arrays = {
        "indptr": np.searchsorted(keys, np.arange(len(nodes) + 1) << 32),
        "indices": keys.astype(np.int32),
        "x": ((x - x[splits["train"]].mean()) / x[splits["train"]].std()).to_numpy(np.float32),
        "y": pd.factorize(nodes["label"], sort=True)[0],
        **{name: np.flatnonzero(chosen) for name, chosen in splits.items()},
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        nodes[["id"]].to_feather(Path(folder, "ids.arrow"))
    yield None


if __name__ == "__main__":
    serve(from_tables)
