"""Which nodes train, validate and test."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.nodes import Column
from sagehop.graph.tables.numbers import is_given, mask

NONE, TRAIN, VALID, TEST = -1, 0, 1, 2
NAMES = ("train", "valid", "test")
WORDS = {"train": TRAIN, "training": TRAIN, "valid": VALID, "val": VALID, "validation": VALID, "test": TEST}
HELD_OUT = 0.1  # for each of valid and test
STRATA = 10  # of a regression's values


class Split(NamedTuple):
    """`parts` has one of NONE, TRAIN, VALID and TEST for each node, and `method` says how, for the audit."""

    parts: np.ndarray
    method: str


def labelled(y: np.ndarray) -> np.ndarray:
    return ~np.isnan(y) if y.dtype.kind == "f" else y.reshape(len(y), -1)[:, 0] >= 0


def drawn(y: np.ndarray, hashes: np.ndarray, seed: int) -> Split:
    parts = np.where(labelled(y), TRAIN, NONE).astype(np.int8)
    _hold_out(parts, y, hashes, (VALID, TEST))
    return Split(parts, f"drawn from the ids with the seed {seed}, stratified")


def from_column(column: Column, y: np.ndarray, hashes: np.ndarray, complete: bool) -> Split:
    """With `complete`, a column that has no validation nodes gets some of its training nodes."""

    def places(cells: pa.Array) -> pa.Array:
        return pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string()))), pa.array(list(WORDS)))

    faults = (
        (start, cells, is_given(cells.cast(pa.string())) & mask(places(cells).is_null()))
        for start, cells in column.chunks()
    )
    column.refuse(faults, "is none of train, valid, val, validation and test", "An empty cell is in no split.")
    codes = np.array([*WORDS.values(), NONE], np.int8)
    parts = np.concatenate([codes[places(cells).fill_null(len(WORDS)).to_numpy()] for _, cells in column.chunks()])
    method = f"from the column '{column.name}'"
    if count := np.count_nonzero((parts != NONE) & ~labelled(y)):
        method += f", less {count:,} unlabelled node(s)"
        parts[~labelled(y)] = NONE
    if complete and not (parts == VALID).any():
        _hold_out(parts, y, hashes, (VALID,))
        method += "; it has no validation nodes, so a tenth of its training nodes are"
    return Split(parts, method)


def _hold_out(parts: np.ndarray, y: np.ndarray, hashes: np.ndarray, held: tuple[int, ...]) -> None:
    """Move a share of each stratum's training nodes to each part in `held`, and one at least if it can spare it."""
    nodes = np.flatnonzero(parts == TRAIN)
    if not len(nodes):
        return
    strata = _strata(y[nodes])
    order = np.lexsort((hashes[nodes], strata))
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    rank = np.arange(len(nodes)) - np.repeat(starts, sizes)
    share = np.repeat(np.maximum(np.round(HELD_OUT * sizes), sizes > len(held)), sizes)
    for number, part in enumerate(held):
        parts[nodes[order[(number * share <= rank) & (rank < (number + 1) * share)]]] = part


def _strata(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind == "f":
        count = min(STRATA, max(1, round(HELD_OUT * len(y))))
        return np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)
    if y.ndim == 1:
        return y
    strata = np.full(len(y), -1)
    for label in np.argsort(-y.sum(0), kind="stable"):  # a node goes by its rarest label
        strata[y[:, label] > 0] = label
    return strata
