"""Numbers and truth values as people write them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables.cells import MISSING_WORDS, has, mask

TRUTH_PAIRS = (("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"))
MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}  # the decimal mark, and the one that groups thousands
MINUS = "\N{MINUS SIGN}"
GROUPING = r"[ '\x{a0}\x{202f}]"  # spaces and an apostrophe group thousands beside either decimal mark


def _number_pattern(mark: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{group}|{GROUPING})\d{{3}})+)"
    finite = rf"(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+{MINUS}]?(?:{finite}|(?i:inf|infinity))$"


NUMBER = {name: _number_pattern(mark, group) for name, (mark, group) in MARKS.items()}


def is_given(cells: pa.Array) -> np.ndarray:
    """Whether each cell of text is neither empty nor a word for a missing number."""
    return mask(cells.is_valid()) & ~mask(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_WORDS)))


def numbers(cells: pa.Array, mark: str = "point") -> np.ndarray:
    """float64, with NaN for a missing cell or one that is no number."""
    if not pa.types.is_string(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    plain = plain_numbers(cells) if mark == "point" else None
    if plain is not None:
        return plain
    cells = pc.if_else(has(cells, NUMBER[mark]), cells, None)
    _, group = MARKS[mark]
    cells = pc.replace_substring_regex(cells, rf"{group}|{GROUPING}|^\+", "")
    cells = pc.replace_substring(cells, ",", ".")
    cells = pc.replace_substring(cells, MINUS, "-")
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def are_truth_words(values: Iterable[str]) -> bool:
    """Whether these distinct values, but for a missing one, are one pair such as yes and no, or one half of it.

    Letter case counts for single letters, as T and t may be two things.
    """
    words = [value for value in values if value.lower() not in MISSING_WORDS]
    lower = {word.lower() for word in words}
    if all(len(word) == 1 for word in words) and len(lower) < len(words):
        return False
    return bool(words) and any(lower <= set(pair) for pair in TRUTH_PAIRS)


def truths(cells: pa.Array) -> np.ndarray:
    """1 or 0 for a word of truth, and NaN for anything else."""
    trues, falses = zip(*TRUTH_PAIRS, strict=True)
    lower = pc.ascii_lower(cells)
    is_true = mask(pc.is_in(lower, pa.array(trues)))
    is_false = mask(pc.is_in(lower, pa.array(falses)))
    return np.select([is_true, is_false], [1.0, 0.0], np.nan)


def values_of(cells: pa.Array) -> np.ndarray:
    """The number that each text stands for: 1, 1.0 and True give 1. It is NaN for other text."""
    truth = truths(cells)
    return np.where(np.isnan(truth), numbers(cells), truth)


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The numbers, if Arrow can read every cell as it stands."""
    try:
        cells[:20].cast(pa.float64())  # Arrow is slow to fail on a long array
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
