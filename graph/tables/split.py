"""Which nodes train, validate and test."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.label_forms import AMOUNTS, CLASSES, form_of, is_labelled
from sagehop.graph.store_layout import SPLITS
from sagehop.graph.tables.cells import is_few, mask
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.guesses import BY_NAME, BY_NAMES, BY_VALUES, taken_as
from sagehop.graph.tables.ids import IdIndex
from sagehop.graph.tables.names import as_typed, listed, plain_name, shown
from sagehop.graph.tables.numbers import is_given, values_of
from sagehop.graph.tables.schema import Label
from sagehop.runtime import InputError

NONE, TRAIN, VALID, TEST = -1, 0, 1, 2  # the last three are places in SPLITS
WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}
MASK_NAME = re.compile(
    rf"(?P<prefix>is|in|mask|split|set)?(?P<part>{'|'.join(WORDS)})(?P<suffix>masks?\d*|set|node)?(:bool(ean)?)?"
)
# Where `_places` puts a cell that is not in WORDS.
MISSING_CELL = len(WORDS)
OTHER_TEXT = len(WORDS) + 1
COLUMN_NAME = re.compile(r"(data|edge)?(split|set|subset|partition|fold)")
MEND = "Mend the split, name another column with --split, or leave it out with --exclude so that one is drawn."
HOLDS_A_SPLIT = "it holds a split"
HELD_OUT = 0.1  # for each of valid and test
STRATA = 10  # of a regression's values


class Split(NamedTuple):
    """`parts` has one of NONE, TRAIN, VALID and TEST for each node, and `method` says how, for the audit."""

    parts: np.ndarray
    method: str

    @property
    def is_train(self) -> np.ndarray:
        return self.parts == TRAIN

    def members(self) -> dict[str, np.ndarray]:
        return {name: np.flatnonzero(self.parts == part) for part, name in enumerate(SPLITS)}


class Given(NamedTuple):
    """A split that the node table has, in these columns. `reason` says why they were guessed, if they were."""

    parts: np.ndarray
    columns: list[str]
    reason: str | None = None


def is_named_as_one(name: str) -> bool:
    """Whether a column of this name is worth a look, even if it is not wanted as a feature."""
    return bool(MASK_NAME.fullmatch(plain_name(name)) or COLUMN_NAME.fullmatch(plain_name(name)))


def from_words(column: Column) -> Given:
    places = column.map(_places)
    column.refuse(
        places == OTHER_TEXT, "is none of train, valid, val, validation, dev and test", "An empty cell is in no split."
    )
    return Given(np.array([*WORDS.values(), NONE], np.int8)[places], [column.name])


def named(column: Column, others: Sequence[Column]) -> Given:
    """The split that this column holds, or of which it is one mask."""
    if MASK_NAME.fullmatch(plain_name(column.name)):
        for masks in mask_groups([column, *others]):
            if any(member is column for member in masks.values()):
                return _from_masks(masks)
    return from_words(column)


def by_its_name(column: Column, found: Sequence[Given]) -> Given:
    """That of the column named split. `found` are the splits in the other columns."""
    try:
        return from_words(column)._replace(reason=BY_NAME)
    except InputError as error:
        if not found:
            raise InputError(f"{error} {guess_by_name(column.name)}") from None
        guess = taken_as([column.name], "the split", BY_NAME)
        better = found[0].columns
        raise InputError(
            f"{error} {guess} There is a split in {listed(better)}. Pass --split {as_typed(better[0])}."
        ) from None


def guess_by_name(title: str) -> str:
    guess = taken_as([title], "the split", BY_NAME)
    return f"{guess} If it is none, rename it, name another with --split, or pass --exclude {as_typed(title)}."


def find_given(columns: Sequence[Column]) -> list[Given]:
    """The splits among these columns: one of words such as train and test, or a mask for each part."""
    found = []
    for column in filter(holds_split_words, columns):
        with _guessing([column], BY_VALUES):
            found.append(from_words(column)._replace(reason=BY_VALUES))
    for masks in mask_groups(columns):
        reason = BY_NAME if len(masks) == 1 else BY_NAMES
        with _guessing(list(masks.values()), reason):
            found.append(_from_masks(masks)._replace(reason=reason))
    return found


def agreed(found: Sequence[Given]) -> Given | None:
    for other in found[1:]:
        if not np.array_equal(other.parts, found[0].parts):
            raise InputError(
                f"The nodes have one split in {listed(found[0].columns)} and another in {listed(other.columns)}. "
                "Choose with --split, or leave one out with --exclude."
            )
    return found[0] if found else None


def as_given(given: Given, y: np.ndarray) -> Split:
    """Without the unlabelled nodes."""
    parts = np.where(is_labelled(y), given.parts, NONE).astype(np.int8)
    method = f"from the column{'s' if len(given.columns) > 1 else ''} {listed(given.columns)}"
    unlabelled = np.count_nonzero(parts != given.parts)
    if unlabelled:
        method += f", less {unlabelled:,} unlabelled node(s)"
    return Split(parts, method)


def settle(given: Given | None, y: np.ndarray, ids: IdIndex, seed: int, needs_validation: bool) -> Split:
    """The given split of the labelled nodes, or a drawn one."""
    if given is None:
        parts = np.where(is_labelled(y), TRAIN, NONE).astype(np.int8)
        _hold_out(parts, y, ids, seed, (VALID, TEST))
        return Split(parts, f"drawn from the ids with the seed {seed}, stratified")
    parts, method = as_given(given, y)
    if needs_validation and not (parts == VALID).any():
        _hold_out(parts, y, ids, seed, (VALID,))
        method += "; it has no validation nodes, so a tenth of its training nodes are"
    return Split(parts, method)


def require_trainable(split: Split, given: Given | None, label: Label, y: np.ndarray) -> None:
    guess = f" {taken_as(given.columns, 'the split', given.reason)}" if given and given.reason else ""
    cure = f"{guess} {MEND}"
    sizes = {name: len(nodes) for name, nodes in split.members().items()}
    if not (sizes["train"] and sizes["valid"]):
        fact = f"Training needs labelled nodes to train and to validate on, but the split has {sizes}."
        raise InputError(fact + cure if given else fact)
    trained = y[split.parts == TRAIN]
    if (trained == trained[0]).all():
        fact = "the same label, and training needs at least two values"
        if label.task in ("binary", "multi-class"):
            fact = f"the class {shown(label.classes[trained[0]])}, and training needs at least two classes"
        raise InputError(f"All the training nodes have {fact}.{cure}")


@contextmanager
def _guessing(columns: Sequence[Column], reason: str) -> Iterator[None]:
    """Adds to a refusal that these columns were only guessed to be a split."""
    try:
        yield
    except InputError as error:
        guess = taken_as([column.name for column in columns], "a split", reason)
        raise InputError(f"{error} {guess} If that is wrong, see --exclude and --categories.") from None


def _places(cells: pa.Array) -> np.ndarray:
    """Each cell's place in WORDS, or MISSING_CELL or OTHER_TEXT."""
    text = cells.cast(pa.string())
    places = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), pa.array(list(WORDS)))
    otherwise = np.where(is_given(text), OTHER_TEXT, MISSING_CELL)
    return np.where(mask(places.is_valid()), places.fill_null(0).to_numpy(), otherwise)


def holds_split_words(column: Column) -> bool:
    """Train, and another part. One odd cell does not make it a feature: `from_words` refuses that."""
    if not column.is_text or not np.any(_places(column.read(slice(1000))) != OTHER_TEXT):
        return False
    parts = parts_named(column)
    return TRAIN in parts and len(parts) > 1


def parts_named(column: Column) -> set[int]:
    """By a column of text. None are, if more than a few of its cells say anything else."""
    counts = np.bincount(column.map(_places), minlength=OTHER_TEXT + 1)
    if not is_few(counts[OTHER_TEXT], counts.sum()):
        return set()
    return {part for part, count in zip(WORDS.values(), counts, strict=False) if count}


def mask_groups(columns: Sequence[Column]) -> list[dict[int, Column]]:
    """Columns of truth values whose names differ only in the part, as train_mask and val_mask do, by that part."""
    groups: dict[str, dict[int, Column]] = {}
    for column in columns:
        name = MASK_NAME.fullmatch(plain_name(column.name))
        if name and not column.holds_lists:
            is_truth = column.map(lambda cells: np.isin(_truths(cells), (0, 1)))
            if "mask" in name[0] or is_few(int(np.sum(~is_truth)), len(is_truth)):
                with _guessing([column], BY_NAME):
                    column.refuse(~is_truth, "is neither true nor false")
                affixes = (name["prefix"] or "") + (name["suffix"] or "")
                groups.setdefault(affixes, {})[WORDS[name["part"]]] = column
    return [masks for affixes, masks in groups.items() if _is_a_split(affixes, masks)]


def _is_a_split(affixes: str, masks: dict[int, Column]) -> bool:
    """Alone, `train` may be a way to travel, and `is_valid` says nothing of training."""
    if "mask" in affixes:
        return True
    return TRAIN in masks and (affixes != "" or len(masks) > 1)


def _from_masks(masks: dict[int, Column]) -> Given:
    names = [column.name for column in masks.values()]
    parts = np.full(next(iter(masks.values())).count, NONE, np.int8)
    for part, column in masks.items():
        is_member = column.map(_truths) == 1
        column.refuse(is_member & (parts != NONE), f"puts its row in two of {listed(names)}")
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
    rank = np.arange(len(nodes)) - np.repeat(starts, sizes)  # within its stratum
    least = np.where(sizes > len(held), 1, 0)
    quota = np.repeat(np.maximum(np.round(HELD_OUT * sizes), least), sizes)
    for number, part in enumerate(held):
        is_moved = (number * quota <= rank) & (rank < (number + 1) * quota)
        parts[nodes[order[is_moved]]] = part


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
