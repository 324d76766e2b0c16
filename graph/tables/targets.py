"""Encoding the label's cells as the model's targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sagehop.graph.checks import UNLABELLED
from sagehop.graph.label_forms import MAX_CLASSES
from sagehop.graph.tables import lists
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.numbers import are_truth_words, numbers, truths, values_of
from sagehop.graph.tables.schema import Label
from sagehop.graph.tables.vocabulary import UNSEEN, Vocabulary, tally
from sagehop.runtime import InputError

MEND = "Mend or empty them, or name such a value with --unlabelled."


class Targets(NamedTuple):
    """`y` is as in `Graph`. `unseen` counts the labels that the schema has no class for, which are left out."""

    y: np.ndarray
    unseen: int = 0


def encode_labels(label: Label, columns: Sequence[Column], notation: Notation) -> Targets:
    if label.task == "regression":
        return Targets(label_numbers(columns[0], notation))
    if label.task == "multi-label":
        return _indicator_columns(columns, notation) if len(columns) > 1 else _sets(label, columns[0])
    _refuse_lists(columns[0])
    if label.truth or not isinstance(label.classes[0], str):
        places = _places_by_number(label, columns[0], notation)
    else:
        classes = Vocabulary(list(map(str, label.classes)), tally(columns[0].chunks(), MAX_CLASSES))
        places = columns[0].map(classes.find)
    return Targets(np.where(places < 0, UNLABELLED, places), int(np.count_nonzero(places == UNSEEN)))


def unlabelled(label: Label, count: int) -> Targets:
    if label.task == "multi-label":
        return Targets(np.full((count, len(label.classes)), UNLABELLED, np.int8))
    return Targets(np.full(count, np.nan if label.task == "regression" else UNLABELLED))


def label_numbers(column: Column, notation: Notation) -> np.ndarray:
    """float64, with NaN for a missing cell."""
    _refuse_lists(column)
    if column.is_text and not notation.survey(column).numbers and are_truth_words(tally(column.chunks(), 100)):
        return column.map(truths)
    mark = notation.mark(column, MEND)
    values = column.map(lambda cells: numbers(cells, mark))
    column.refuse(np.isinf(values), "is infinite")
    return values


def _refuse_lists(column: Column) -> None:
    if column.holds_lists:
        raise InputError(f"The label {shown(column.name)} holds lists, and not one value for each node.")


def _places_by_number(label: Label, column: Column, notation: Notation) -> np.ndarray:
    known = values_of(pa.array(label.classes)).tolist() if label.truth else label.classes
    places = {float(value): place for place, value in enumerate(known)}
    distinct, inverse = np.unique(label_numbers(column, notation), return_inverse=True)
    return np.array([UNLABELLED if np.isnan(value) else places.get(value, UNSEEN) for value in distinct])[inverse]


def _indicator_columns(columns: Sequence[Column], notation: Notation) -> Targets:
    y = np.empty((columns[0].count, len(columns)), np.int8)
    for place, column in enumerate(columns):
        values = label_numbers(column, notation)
        is_empty = np.isnan(values)
        is_faulty = ~(is_empty | np.isin(values, (0, 1)))
        if place:
            is_faulty |= is_empty != (y[:, 0] == UNLABELLED)
        column.refuse(is_faulty, "must be 0 or 1, or empty in every label column")
        y[:, place] = np.where(is_empty, UNLABELLED, values)
    return Targets(y)


def _sets(label: Label, column: Column) -> Targets:
    width = len(label.classes)
    separator = label.separator
    if separator is None:
        found = lists.separator_of(column)
        separator = None if found == " " else found  # a class may have spaces in it
    if label.indicators:
        misshapen = column.map(lambda cells: _are_not_indicators(lists.items(cells, separator), width))
        column.refuse(misshapen, f"is not a list of {width} zeros and ones")
    classes = Vocabulary(list(map(str, label.classes)), tally(lists.all_items(column, separator), MAX_CLASSES))
    y = np.zeros((column.count, width), np.int8)
    start = 0
    unseen = 0
    for cells in column.chunks():
        values, rows, lengths = lists.items(cells, separator)
        chunk = y[start : start + len(cells)]
        if label.indicators:
            chunk[lengths >= 0] = numbers(values).reshape(-1, width)
        else:
            places = classes.find(values)
            chunk[rows[places >= 0], places[places >= 0]] = 1
            unseen += int(np.count_nonzero(places == UNSEEN))
        chunk[lengths < 0] = UNLABELLED
        start += len(cells)
    return Targets(y, unseen)


def _are_not_indicators(items: lists.Items, width: int) -> np.ndarray:
    is_faulty = (items.lengths >= 0) & (items.lengths != width)
    is_faulty[items.rows[~np.isin(numbers(items.values), (0, 1))]] = True
    return is_faulty
