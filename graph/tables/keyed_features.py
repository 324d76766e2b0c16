"""Proposing what the lists of a feature file are: tokens, unless they can only be vectors."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import features, lists
from sagehop.graph.tables.cells import is_few
from sagehop.graph.tables.column import FEATURE_FILE, Column
from sagehop.graph.tables.numbers import numbers
from sagehop.graph.tables.sampling import sample_of
from sagehop.graph.tables.schema import Embedding, Feature
from sagehop.runtime import InputError

SAMPLED_ITEMS = 1 << 20
AS_TOKENS = f"--lists {FEATURE_FILE}"
AS_VECTORS = f"--numbers {FEATURE_FILE}"


def propose_keyed(column: Column, label: str, hashes: np.ndarray, asked: str | None) -> Feature:
    """`label` names the file, `hashes` choose a sample of the nodes, and `asked` is as in `propose_feature`."""
    if asked == "categories":
        raise InputError(f"{label} holds lists, and no categories. Pass {AS_TOKENS} or {AS_VECTORS}.")
    lengths = column.map(lambda cells: pc.list_value_length(cells).fill_null(0).to_numpy())
    if not lengths.any():
        raise InputError(f"In {label}, no node's list has an item.")
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    if asked == "numbers" or (asked is None and _are_vectors(column, label, hashes, lengths, width)):
        return Embedding(width=width, separator=None, flag=not lengths.all())
    try:
        return dataclasses.replace(features.tokens_of(column, None), column=None)
    except features.LeftOut:
        raise InputError(f"In {label}, every item is null or empty.") from None


def _are_vectors(column: Column, label: str, hashes: np.ndarray, lengths: np.ndarray, width: int) -> bool:
    """`width` is the commonest of the `lengths`. Lists that have two readings are refused."""
    given = np.flatnonzero(lengths)
    item_type = column.cells.type.value_type
    have_one_length = is_few(int(np.count_nonzero(lengths[given] != width)), len(given))
    if pa.types.is_boolean(item_type):
        return True
    if pa.types.is_floating(item_type):
        has_a_fraction = column.map(_have_fractions)
        count = int(np.count_nonzero(has_a_fraction))
        if have_one_length and (count == len(given) or not is_few(count, len(given))):
            return True
        if not have_one_length:
            problem = "has a number that is not whole, as a vector does, but the lists differ in length"
            column.refuse(has_a_fraction, problem, f"Give them one length, or pass {AS_TOKENS} if they are tokens.")
    if have_one_length:
        sample = sample_of(given, hashes, 1 + SAMPLED_ITEMS // width)
        sign = _sign_of_vectors(lists.items(column.read(sample), None), width)
        if sign:
            raise InputError(
                f"The lists in {label} could be tokens or vectors, as they have one length, {width:,}, and {sign}. "
                f"Pass {AS_VECTORS} if an item's place counts, or else {AS_TOKENS}."
            )
    return False


def _have_fractions(cells: pa.Array) -> np.ndarray:
    items = lists.items(cells, None)
    return np.bincount(items.rows[_is_fraction(numbers(items.values))], minlength=len(cells)) > 0


def _is_fraction(values: np.ndarray) -> np.ndarray:
    """Infinity is no whole number either. NaN is a missing one."""
    return np.isinf(values) | (np.floor(values) < values)


def _sign_of_vectors(items: lists.Items, width: int) -> str | None:
    """What would be odd in lists of tokens, if anything."""
    values = numbers(items.values)
    if np.isnan(values).sum() > items.values.null_count:  # some are words
        return None
    if pa.types.is_floating(items.values.type) or _is_fraction(values).any():
        return "their numbers are written with a decimal point"
    if width > 1 and np.isin(values, (0, 1)).all():
        return "hold only zeros and ones"
    distinct = len(np.unique(np.column_stack([items.rows, values]), axis=0))
    return "most of their items are repeats, as counts are" if 2 * distinct < len(values) else None
