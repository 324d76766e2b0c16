"""Which nodes train, validate and test."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.label_forms import AMOUNTS, CLASSES, form_of, is_labelled
from sagehop.graph.tables.cells import is_few, mask
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import listed, plain_name
from sagehop.graph.tables.nodes import Column
from sagehop.graph.tables.numbers import is_given, values_of
from sagehop.runtime import InputError

NONE, TRAIN, VALID, TEST = -1, 0, 1, 2
NAMES = ("train", "valid", "test")
WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}
MASK_NAME = re.compile(rf"(is|in|mask|split|set)?({'|'.join(WORDS)})(masks?\d*|set|node)?(:bool(ean)?)?")
COLUMN_NAME = re.compile(r"(data)?(split|set|subset|partition|fold)")
HELD_OUT = 0.1  # for each of valid and test
STRATA = 10  # of a regression's values


class Split(NamedTuple):
    """`parts` has one of NONE, TRAIN, VALID and TEST for each node, and `method` says how, for the audit."""

    parts: np.ndarray
    method: str


class Given(NamedTuple):
    """A split that the node table has, in these columns."""

    parts: np.ndarray
    columns: list[str]


def is_named_as_one(name: str) -> bool:
    """Whether a column of this name is worth a look, even if it is not wanted as a feature."""
    return bool(MASK_NAME.fullmatch(plain_name(name)) or COLUMN_NAME.fullmatch(plain_name(name)))


def from_words(column: Column) -> Given:
    places = column.map(_places)
    column.refuse(
        places > len(WORDS), "is none of train, valid, val, validation, dev and test", "An empty cell is in no split."
    )
    return Given(np.array([*WORDS.values(), NONE], np.int8)[places], [column.name])


def named(column: Column, others: Sequence[Column]) -> Given:
    """The split that this column holds, or of which it is one mask."""
    if MASK_NAME.fullmatch(plain_name(column.name)):
        for masks in _mask_groups([column, *others]):
            if any(own is column for own in masks.values()):
                return _from_masks(masks)
    return from_words(column)


def find_given(columns: Sequence[Column]) -> list[Given]:
    """The splits among these columns: one of words such as train and test, or a mask for each part."""
    worded = [from_words(column) for column in columns if _holds_split_words(column)]
    return worded + [_from_masks(masks) for masks in _mask_groups(columns)]


def agreed(found: Sequence[Given]) -> Given | None:
    for other in found[1:]:
        if not np.array_equal(other.parts, found[0].parts):
            raise InputError(
                f"The nodes have one split in {listed(found[0].columns)} and another in {listed(other.columns)}. "
                "Choose with --split, or leave one out with --exclude."
            )
    return found[0] if found else None


def settle(given: Given | None, y: np.ndarray, ids: IdIndex, seed: int, needs_validation: bool) -> Split:
    """The given split of the labelled nodes, or a drawn one."""
    if given is None:
        parts = np.where(is_labelled(y), TRAIN, NONE).astype(np.int8)
        _hold_out(parts, y, ids, seed, (VALID, TEST))
        return Split(parts, f"drawn from the ids with the seed {seed}, stratified")
    parts = np.where(is_labelled(y), given.parts, NONE).astype(np.int8)
    method = f"from the column{'s' if len(given.columns) > 1 else ''} {listed(given.columns)}"
    unlabelled = np.count_nonzero(parts != given.parts)
    if unlabelled:
        method += f", less {unlabelled:,} unlabelled node(s)"
    if needs_validation and not (parts == VALID).any():
        _hold_out(parts, y, ids, seed, (VALID,))
        method += "; it has no validation nodes, so a tenth of its training nodes are"
    return Split(parts, method)


def _places(cells: pa.Array) -> np.ndarray:
    """Each cell's place in WORDS. One past the last is a missing cell, and two past it any other text."""
    text = cells.cast(pa.string())
    places = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), pa.array(list(WORDS)))
    return np.where(mask(places.is_valid()), places.fill_null(0).to_numpy(), len(WORDS) + is_given(text))


def _holds_split_words(column: Column) -> bool:
    """Train, and another part. One odd cell does not make it a feature: `from_words` refuses that."""
    if not column.is_text or not np.any(_places(column.read(slice(1000))) <= len(WORDS)):
        return False
    counts = np.bincount(column.map(_places), minlength=len(WORDS) + 2)
    parts = {part for part, count in zip(WORDS.values(), counts, strict=False) if count}
    return TRAIN in parts and len(parts) > 1 and is_few(counts[-1], counts.sum())


def _mask_groups(columns: Sequence[Column]) -> list[dict[int, Column]]:
    """Columns of truth values whose names differ only in the part, as train_mask and val_mask do, by that part."""
    groups: dict[str, dict[int, Column]] = {}
    for column in columns:
        name = MASK_NAME.fullmatch(plain_name(column.name))
        if name and not column.holds_lists:
            is_truth = column.map(lambda cells: np.isin(_truths(cells), (0, 1)))
            if "mask" in name[0] or is_few(int(np.sum(~is_truth)), len(is_truth)):
                column.refuse(~is_truth, "is neither true nor false")
                groups.setdefault(f"{name[1] or ''}{name[3] or ''}", {})[WORDS[name[2]]] = column
    # Alone, `train` may be a way to travel, and `is_valid` says nothing of training.
    return [masks for form, masks in groups.items() if "mask" in form or (TRAIN in masks and (form or len(masks) > 1))]


def _from_masks(masks: dict[int, Column]) -> Given:
    names = [column.name for column in masks.values()]
    parts = np.full(len(next(iter(masks.values())).cells), NONE, np.int8)
    for part, column in masks.items():
        is_member = column.map(_truths) == 1
        column.refuse(is_member & (parts != NONE), f"puts a node in two of {listed(names)}")
        parts[is_member] = part
    if TRAIN not in masks:
        parts[parts == NONE] = TRAIN
    return Given(parts, names)


def _truths(cells: pa.Array) -> np.ndarray:
    """A missing cell is false."""
    text = cells.cast(pa.string())
    return np.where(is_given(text), values_of(text), 0)


def _hold_out(parts: np.ndarray, y: np.ndarray, ids: IdIndex, seed: int, held: tuple[int, ...]) -> None:
    """Move a share of each stratum's training nodes to each part in `held`, and one at least if it can spare it."""
    nodes = np.flatnonzero(parts == TRAIN)
    if not len(nodes):
        return
    strata = _strata(y[nodes])
    order = np.lexsort((ids.seeded_hashes(nodes, seed), strata))
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    rank = np.arange(len(nodes)) - np.repeat(starts, sizes)
    share = np.repeat(np.maximum(np.round(HELD_OUT * sizes), sizes > len(held)), sizes)
    for number, part in enumerate(held):
        parts[nodes[order[(number * share <= rank) & (rank < (number + 1) * share)]]] = part


def _strata(y: np.ndarray) -> np.ndarray:
    if form_of(y) is AMOUNTS:
        count = min(STRATA, max(1, round(HELD_OUT * len(y))))
        return np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)
    if form_of(y) is CLASSES:
        return y
    strata = np.full(len(y), -1)
    for label in np.argsort(-y.sum(0), kind="stable"):  # a node goes by its rarest label
        strata[y[:, label] > 0] = label
    return strata
