"""Proposing what kind of feature each column is. It follows from the bulk of the cells, never from a few odd ones."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.tables import lists, vocabulary
from sagehop.graph.tables.cells import MISSING_WORDS, has, is_few, mask
from sagehop.graph.tables.column import FEATURE_FILE, Column
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.notation import ZERO_LED, Notation
from sagehop.graph.tables.numbers import TRUTH_PAIRS, are_truth_words, is_given, numbers, truths
from sagehop.graph.tables.schema import Boolean, Category, Embedding, Feature, Number, Tokens
from sagehop.graph.tables.text_table import text_hashes
from sagehop.graph.tables.vocabulary import FEW_VALUES
from sagehop.runtime import InputError

MEND = "Mend or empty them, or name the column in --categories."
FARTHEST_MEAN = 1000  # typical distances from the median; float32 then keeps four digits of each


class LeftOut(Exception):
    """Why a column gives no features."""


def propose_feature(column: Column, notation: Notation, train: np.ndarray, asked: str | None) -> Feature:
    """`train` is a mask of the nodes, and `asked` is categories, lists or numbers if that flag names the column."""
    if column.holds_lists:
        return _list(column, None)
    if asked == "categories":
        return Category(column=column.name, values=_sorted_values(column, _tally(column)))
    if asked == "lists":
        return _list(column, lists.separator_of(column))
    survey = notation.survey(column)
    if asked == "numbers":
        return _number(column, notation, train)
    if column.is_categorical and 2 * survey.dates <= survey.given:
        return _declared_category(column, notation, train)
    if survey.all_are_numbers and not _holds_codes(column, notation):
        return _number(column, notation, train)
    if 2 * survey.dates > survey.given:
        raise LeftOut("it holds dates; turn them into numbers to use them")
    return _from_text(column, notation, train)


def tokens_of(column: Column, separator: str | None) -> Tokens:
    words = vocabulary.tally(lists.all_items(column, separator), vocabulary.MAX_CATEGORIES)
    if not words:
        raise LeftOut("it is empty")
    return Tokens(column=column.name, values=_sorted_values(column, words), separator=separator)


def moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation, or 1 for none. They are taken about the first value, so large ones stay exact."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    offsets = values - values[0]
    shift = float(offsets.sum()) / len(values)
    with np.errstate(over="ignore"):
        variance = float(np.square(offsets).sum()) / len(values) - shift * shift
    deviation = variance**0.5 if variance > 0 else 1.0
    return float(values[0]) + shift, deviation


def odd_among_truths(values: Counter[str]) -> list[str]:
    """The values besides a pair such as yes and no, if both of that pair are there."""
    lower = {value.lower() for value in values}
    for pair in TRUTH_PAIRS:
        if lower >= set(pair):
            usual = []
            for word in pair:
                spellings = [value for value, _ in values.most_common() if value.lower() == word]
                usual += spellings[:1] if len(word) == 1 else spellings  # for single letters, letter case counts
            return [value for value in values if value not in usual]
    return []


def _declared_category(column: Column, notation: Notation, train: np.ndarray) -> Feature:
    """Some formats keep any text as a category, so names are still left out."""
    values = _tally(column)
    if column.is_text and _holds_truths(values):
        return _scalar(column, column.map(truths), train)
    return _category(column, values, is_declared=notation.survey(column).most_are_numbers or not column.is_text)


def _holds_truths(values: Counter[str]) -> bool:
    """Beside another word for a missing value, `none` is an answer."""
    missing = {value.lower() for value in values} & set(MISSING_WORDS)
    return are_truth_words(values) and not ("none" in missing and len(missing) > 1)


def _from_text(column: Column, notation: Notation, train: np.ndarray) -> Feature:
    values = _tally(column)
    if _holds_truths(values):
        return _scalar(column, column.map(truths), train)
    odd = [value for value in odd_among_truths(values) if value.lower() not in MISSING_WORDS]
    if odd and is_few(sum(values[value] for value in odd), values.total()):
        is_odd = column.map(lambda cells: mask(pc.is_in(cells, pa.array(odd))))
        column.refuse(is_odd, "is not true or false, as the column's others are", MEND)
    if _holds_codes(column, notation):
        return _category(column, values)
    shape = lists.shape_of(column)
    if shape.bracketed:
        return _list(column, shape.separator)
    for separator in shape.separators:
        if _holds_lists_of_numbers(column, notation, separator):
            return _list(column, separator)
    if notation.survey(column).most_are_numbers:
        return _number(column, notation, train)
    for separator in shape.separators:
        if _holds_lists_of_words(column, values, shape, separator):
            return _list(column, separator)
    return _category(column, values)


def _holds_codes(column: Column, notation: Notation) -> bool:
    """Such as 02134. A few leading zeros show nothing, unless they bring their cells to the width of all others."""
    survey = notation.survey(column)
    if not survey.zero_led_integers or not survey.most_are_numbers:
        return False
    if not is_few(survey.zero_led, survey.given):
        return True
    widths = column.map(lambda cells: pc.binary_length(cells.filter(is_given(cells))).to_numpy())
    if widths.min() == widths.max():
        zero_led = column.map(lambda cells: has(cells, ZERO_LED))
        column.refuse(zero_led, "may be a code or a number", "Name the column in --categories or in --numbers.")
    return False


def _holds_lists_of_numbers(column: Column, notation: Notation, separator: str) -> bool:
    survey = notation.survey(column)
    if separator == "," and survey.commas and survey.most_are_numbers:
        return False
    with_words = 0
    for cells in column.chunks():
        values, rows, _ = lists.items(cells, separator)
        with_words += lists.count_rows(rows[np.isnan(numbers(values)) & is_given(values)])
        if not is_few(with_words, survey.given):
            return False
    return not is_few(survey.given - survey.numbers - with_words, survey.given)


def _holds_lists_of_words(column: Column, values: Counter[str], shape: lists.Shape, separator: str) -> bool:
    """The items of lists come again and again, where those of titles and names do not."""
    is_list_mark = separator in lists.LIST_MARKS
    could_be_lists = lists.share_items(values, separator) if is_list_mark else _mostly_distinct(column, values)
    if not could_be_lists:
        return False
    words = vocabulary.tally(lists.all_items(column, separator), vocabulary.MAX_CATEGORIES)
    if len(words) > vocabulary.MAX_CATEGORIES:
        return is_list_mark and 2 * shape.counts[separator] > shape.given
    most_words = max(FEW_VALUES, words.total() / 2) if is_list_mark else words.total() / 5
    return len(words) <= most_words


def _number(column: Column, notation: Notation, train: np.ndarray) -> Feature:
    mark = notation.mark(column, MEND)
    return _scalar(column, column.map(lambda cells: numbers(cells, mark)), train)


def _scalar(column: Column, values: np.ndarray, train: np.ndarray) -> Feature:
    given = values[~np.isnan(values)]
    flag = len(given) < len(values)
    if not len(given):
        raise LeftOut("it is empty")
    if given.min() == given.max() and not flag:
        raise LeftOut("every node has the same value")
    if np.all((given == 0) | (given == 1)):
        return Boolean(column=column.name, flag=flag)
    mean, scale = moments(values[train])
    return Number(column=column.name, mean=_centre(values[train], mean), scale=scale, flag=flag)


def _centre(values: np.ndarray, mean: float) -> float:
    """The mean, unless outliers have dragged it so far that float32 would merge the other values. Then the median."""
    values = values[np.isfinite(values)]
    if not len(values):
        return mean
    median = float(np.median(values))
    distances = np.abs(values[values != median] - median)
    is_dragged = len(distances) > 0 and abs(mean - median) > FARTHEST_MEAN * np.median(distances)
    return median if is_dragged else mean


def _category(column: Column, values: Counter[str], is_declared: bool = False) -> Feature:
    if not is_declared and _mostly_distinct(column, values):
        raise LeftOut("most of its values occur once, as names and free text do")
    if not values:
        raise LeftOut("it is empty")
    if len(values) == 1 and values.total() == column.count:
        raise LeftOut("every node has the same value")
    return Category(column=column.name, values=_sorted_values(column, values))


def _list(column: Column, separator: str | None) -> Feature:
    width = lists.vector_width(column, separator)
    if width:
        flag = bool(column.map(lambda cells: lists.vector_items(cells, separator).lengths <= 0).any())
        return Embedding(column=column.name, width=width, separator=separator, flag=flag)
    return tokens_of(column, separator)


def _tally(column: Column) -> Counter[str]:
    return vocabulary.tally(column.chunks(), vocabulary.MAX_CATEGORIES)


def _mostly_distinct(column: Column, values: Counter[str]) -> bool:
    if len(values) <= vocabulary.MAX_CATEGORIES:
        return len(values) > max(FEW_VALUES, values.total() / 2)
    hashes = np.sort(column.map(lambda cells: text_hashes(cells.drop_null())))
    distinct = 1 + int(np.count_nonzero(np.diff(hashes)))
    return distinct > len(hashes) / 2


def _sorted_values(column: Column, values: Counter[str]) -> list[str]:
    if len(values) > vocabulary.MAX_CATEGORIES:
        cure = "the rarest out of that file" if column.name == FEATURE_FILE else "the column out with --exclude"
        raise InputError(
            f"The column {shown(column.name)} has over {vocabulary.MAX_CATEGORIES:,} distinct values, which is the "
            f"limit. Group them, or leave {cure}."
        )
    return sorted(values)
