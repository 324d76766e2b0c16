"""Features in half precision, which a store may hold in place of float32."""

from pathlib import Path

import numpy as np

from sagehop.graph import npy
from sagehop.runtime import InputError

LARGEST = float(np.finfo(np.float16).max)
BLOCK = 1 << 22  # numbers converted at once


def halved(rows: np.ndarray) -> np.ndarray:
    """Finite features as float16."""
    largest = np.abs(rows).max(initial=0)
    if largest > LARGEST:
        raise InputError(f"A feature is {largest:g}, and half precision ends at {LARGEST:,.0f}. Leave out --half.")
    return rows.astype(np.float16)


def halve_features_in(folder: Path) -> None:
    """Those of each node type of a store that is being written. Sparse ones stay as they are."""
    for file in list(folder.rglob("x.npy")):
        x = np.load(file, mmap_mode="r")
        if x.size == 0:
            continue
        file.unlink()  # the mapping keeps its content
        rows_at_once = max(1, BLOCK // x.shape[1])
        with npy.appending(file, np.float16, x.shape[1]) as append:
            for start in range(0, len(x), rows_at_once):
                append(halved(x[start : start + rows_at_once]))
