"""Proposing what task the label sets, and its classes. Where its values have two readings, the user is asked."""

import dataclasses
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.label_forms import MAX_CLASSES
from sagehop.graph.tables import lists, targets
from sagehop.graph.tables.cells import MISSING_WORDS, is_few, mask
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.features import odd_among_truths
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.notation import ZERO_LED, Notation
from sagehop.graph.tables.numbers import are_truth_words, numbers, truths, values_of
from sagehop.graph.tables.schema import ClassName, Label
from sagehop.graph.tables.vocabulary import FEW_VALUES, tally
from sagehop.runtime import InputError

MAX_LABELS = 10_000  # of a multi-label task, which holds a byte for each node and label
# How programs and people write that there is no label. Beside numbers or truth values, so do NON_ANSWERS.
BLANKS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "-1", "?", "unlabelled", "unlabeled"}
NON_ANSWERS = {"none", "unknown"}


def propose_label(
    columns: Sequence[Column], notation: Notation, task: str | None, positive: object, in_numbers: bool
) -> Label:
    """`in_numbers` is whether --numbers names the label, so that 1 and 1.0 are one class."""
    name = shown(columns[0].name)
    if len(columns) > 1:
        names = [column.name for column in columns]
        label = Label(columns=names, task="multi-label", classes=list(names))
    else:
        label = LabelColumn(columns[0], notation, task, in_numbers).propose()
    if label.task == "multi-class" and len(label.classes) < 2:
        raise InputError(f"The label {name} has {len(label.classes)} distinct value(s), and training needs two.")
    if label.task == "multi-class" and len(label.classes) == 2:
        label = dataclasses.replace(label, task="binary")
    fits = task in (None, label.task) or (task == "multi-class" and label.task == "binary")
    if not fits:
        hint = " If a value stands for no label, name it with --unlabelled." if task == "binary" else ""
        raise InputError(f"--task {task} does not fit the label {name}, which is {label.task}.{hint}")
    if label.task == "binary":
        chosen = _positive_class(label, columns, notation, positive)
        positive_last = sorted(label.classes, key=lambda value: value == chosen)
        return dataclasses.replace(label, classes=positive_last)
    if positive is not None:
        raise InputError(f"--positive is for two classes, but the label {name} is {label.task}.")
    return label


def is_one_of(values: Sequence[str]) -> Callable[[pa.Array], np.ndarray]:
    """A test of cells for --unlabelled, where -1 is also -1.0."""
    texts = pa.array([unicodedata.normalize("NFC", value) for value in values], pa.string())
    markers = [float(value) for value in values if re.fullmatch(r"(0|[1-9]\d*)(\.0+)?|-\d+(\.\d+)?", value)]

    def test(cells: pa.Array) -> np.ndarray:
        if pa.types.is_list(cells.type):
            raise InputError("--unlabelled does not apply to a label of lists. Leave such a node's cell null.")
        return mask(pc.is_in(cells.cast(pa.string()), texts)) | np.isin(numbers(cells), markers)

    return test


class LabelColumn:
    """`task` is the one asked for, which settles every doubt. Two classes are proposed as multi-class too."""

    def __init__(self, column: Column, notation: Notation, task: str | None, in_numbers: bool) -> None:
        self._column = column
        self._notation = notation
        self._task = task
        self._in_numbers = in_numbers

    def propose(self) -> Label:
        column = self._column
        if column.holds_lists:
            return self._sets(None)
        if self._task == "regression":
            return self._label("regression")
        if pa.types.is_boolean(column.cells.type):
            return self._classes([value == "true" for value in sorted(self._values())])
        if not column.is_text or self._in_numbers:
            return self._from_numbers()
        if self._task == "multi-label":
            return self._sets(lists.shape_of(column).separator)

        survey = self._notation.survey(column)
        values = tally(column.chunks(), MAX_CLASSES)
        if not any(value.lower() == "none" for value in values):  # which may be a class
            if are_truth_words(values):
                return self._from_truth_words(values)
            if survey.all_are_numbers and is_few(survey.zero_led_integers, survey.given):
                return self._from_numbers()
        return self._from_text(values)

    def _from_truth_words(self, values: Counter[str]) -> Label:
        """Each class has its commonest spelling."""
        words = sorted(values, key=lambda word: (values[word], word))
        spellings = dict(zip(truths(pa.array(words)).tolist(), words, strict=True))
        classes = [spellings[truth] for truth in (0, 1) if truth in spellings]
        return dataclasses.replace(self._classes(classes), truth=True)

    def _from_numbers(self) -> Label:
        values = targets.label_numbers(self._column, self._notation)
        values = values[~np.isnan(values)]
        distinct = np.unique(values)
        fractions = int(np.count_nonzero(values != values.round()))
        if self._task is None:
            self._refuse_a_marker(values, distinct, are_amounts=fractions > 0)
            if not self._column.is_categorical and self._are_amounts(values, distinct, fractions):
                return self._label("regression")
        spellings = [value for value in self._values() if value.lower() not in MISSING_WORDS]
        is_asked_binary = self._task == "binary" and len(distinct) == 2
        are_numbers = self._in_numbers or not self._column.is_text or is_asked_binary
        if len(spellings) > len(distinct) and not are_numbers:
            return self._text_classes(self._values())  # 1.1 and 1.10 may be two things
        if len(distinct) and np.abs(distinct).max() >= 2**53:
            return self._classes(sorted(spellings))  # exact as text
        if not fractions:
            distinct = distinct.astype(np.int64)
        return self._classes(distinct.tolist())

    def _are_amounts(self, values: np.ndarray, distinct: np.ndarray, fractions: int) -> bool:
        """Raises if they could as well be classes. `fractions` counts the values that are not whole."""
        if fractions and len(distinct) > 2:
            if is_few(fractions, len(values)) and len(distinct) <= FEW_VALUES:
                odd = values[values != values.round()][0]
                raise self._doubt(f"holds whole numbers but for a few such as {odd}", "classes or amounts")
            return True
        if len(distinct) > FEW_VALUES:
            are_codes = distinct[0] in (0, 1) and distinct[-1] < 1.2 * len(distinct)  # numbered with few gaps
            are_repeated = 3 * len(distinct) < self._column.count
            if not (are_codes and are_repeated):
                raise self._doubt(f"has {len(distinct):,} distinct whole numbers", "classes or amounts")
        return False

    def _refuse_a_marker(self, values: np.ndarray, distinct: np.ndarray, are_amounts: bool) -> None:
        """A single negative number, such as -1 or -999, is how many programs mark a node that has no label."""
        negative = distinct[distinct < 0]
        if len(negative) != 1 or negative[0] % 1 or distinct.tolist() == [-1, 1]:
            return
        if not are_amounts or np.count_nonzero(values < 0) > 1:
            raise self._maybe_blank(str(int(negative[0])), "regression" if are_amounts else "multi-class")

    def _from_text(self, values: Counter[str]) -> Label:
        if self._task is None:
            shape = lists.shape_of(self._column)
            separator = None if self._column.is_categorical else self._list_separator(values, shape)
            blanks = values.keys() & BLANKS
            if blanks:
                raise self._maybe_blank(min(blanks), "multi-label" if shape.bracketed or separator else "multi-class")
            if shape.bracketed or separator:
                return self._sets(separator or shape.separator)
            self._refuse_strays(values)
        return self._text_classes(self._values())

    def _list_separator(self, values: Counter[str], shape: lists.Shape) -> str | None:
        """That of a label which clearly holds lists without brackets."""
        if shape.bracketed:
            return None
        for mark in filter(shape.counts.get, lists.SEPARATORS):
            joined = [value for value in values if mark in value]
            are_combinations = _are_combinations(joined, values, mark)
            if mark in lists.LIST_MARKS and mark in shape.separators and lists.share_items(values, mark):
                is_like_a_note = mark == ";" and (len(joined) == 1 or all("; " in value for value in joined))
                is_common = 4 * shape.counts[mark] >= shape.given
                if are_combinations or (is_common and not is_like_a_note):
                    return mark
            if joined and (mark in lists.LIST_MARKS or are_combinations):
                raise self._doubt(f"has values such as {shown(joined[0])}", "one class or several labels")
        return None

    def _refuse_strays(self, values: Counter[str]) -> None:
        """Values that may not be meant as classes."""
        survey = self._notation.survey(self._column)
        if 2 * survey.decorated > survey.given:
            raise InputError(
                f"The label {shown(self._column.name)} has values such as {shown(next(iter(values)))}. Write amounts "
                "as plain numbers, or keep these as classes with --task multi-class."
            )
        is_word = np.isnan(numbers(pa.array(list(values), pa.string())))
        words = [value for value, word in zip(values, is_word, strict=True) if word]
        if len(values) - len(words) >= 2 and words and (survey.most_are_numbers or len(words) == 1):
            if len(values) > FEW_VALUES and not survey.zero_led:
                targets.label_numbers(self._column, self._notation)  # names the line of stray text
            if len(words) == 1 or is_few(sum(values[word] for word in words), values.total()):
                raise self._maybe_blank(words[0])
        odd = [value for value in odd_among_truths(values) if np.isnan(truths(pa.array([value])))[0]]
        if odd and (odd[0].lower() in NON_ANSWERS or is_few(sum(values[value] for value in odd), values.total())):
            raise self._maybe_blank(odd[0])

    def _text_classes(self, values: Counter[str]) -> Label:
        if self._task is None:
            self._refuse_twins(values)
        return self._classes(sorted(values))

    def _refuse_twins(self, values: Counter[str]) -> None:
        """Two spellings that may be meant as one class. Codes such as 01 and 1 are two, if both are common."""
        classes = sorted(values)
        spellings: dict[str | float, str] = {}
        for value, number in zip(classes, numbers(pa.array(classes, pa.string())).tolist(), strict=True):
            is_code = re.match(ZERO_LED, value) and not is_few(values[value], values.total())
            is_number = abs(number) < 2**53 and not is_code
            loosely = unicodedata.normalize("NFKC", value).casefold().strip().rstrip(".")
            twin = spellings.setdefault(number if is_number else loosely, value)
            if twin != value:
                name = self._column.name
                merge = f"Read them as one with --numbers {shlex.quote(name)}" if is_number else "Spell them alike"
                raise InputError(
                    f"The label {shown(name)} has both {shown(twin)} and {shown(value)}. {merge}, or keep them apart "
                    "with --task multi-class."
                )

    def _sets(self, separator: str | None) -> Label:
        width = lists.vector_width(self._column, separator)
        if width:
            return dataclasses.replace(self._label("multi-label", range(width)), separator=separator, indicators=True)
        words = tally(lists.all_items(self._column, separator), MAX_LABELS)
        if not 0 < len(words) <= MAX_LABELS:
            raise InputError(f"The label {shown(self._column.name)} must have 1 to {MAX_LABELS:,} distinct values.")
        are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word) for word in words)
        classes = sorted(map(int, words)) if are_integers else sorted(words)
        return dataclasses.replace(self._label("multi-label", classes), separator=separator)

    def _values(self) -> Counter[str]:
        values = tally(self._column.chunks(), MAX_CLASSES)
        if len(values) > MAX_CLASSES:
            raise InputError(f"The label {shown(self._column.name)} has over {MAX_CLASSES:,} classes, the limit.")
        return values

    def _classes(self, classes: Sequence[ClassName]) -> Label:
        return self._label("multi-class", classes)

    def _label(self, task: str, classes: Sequence[ClassName] = ()) -> Label:
        return Label(columns=[self._column.name], task=task, classes=list(classes))

    def _doubt(self, fact: str, readings: str) -> InputError:
        other = "regression" if "amounts" in readings else "multi-label"
        return InputError(
            f"The label {shown(self._column.name)} {fact}, which may be {readings}. "
            f"Choose with --task multi-class or --task {other}."
        )

    def _maybe_blank(self, value: str, task: str = "multi-class") -> InputError:
        return InputError(
            f"The label {shown(self._column.name)} has the value {shown(value)}, which may mean that a node has none. "
            f"Say so with --unlabelled {shlex.quote(value)}, or keep it with --task {task}."
        )


def _positive_class(label: Label, columns: Sequence[Column], notation: Notation, positive: object) -> ClassName:
    """The one asked for, else 1 or true, else the rarer."""
    texts = [str(value) for value in label.classes]
    wanted = "1" if positive is None else unicodedata.normalize("NFC", str(positive))
    if wanted in texts:
        return label.classes[texts.index(wanted)]
    same_number = np.flatnonzero(values_of(pa.array(texts)) == values_of(pa.array([wanted])))
    if len(same_number):
        return label.classes[same_number[0]]
    if positive is not None:
        raise InputError(f"--positive is {shown(positive)}, but the classes are {label.classes}.")
    y = targets.encode_labels(label, columns, notation).y
    first, second = label.classes
    return second if np.count_nonzero(y == 1) <= np.count_nonzero(y == 0) else first


def _are_combinations(joined: Sequence[str], values: Counter[str], separator: str) -> bool:
    """Whether most of the values that have the separator are made of others that occur alone."""
    made_of_others = sum(all(item.strip() in values for item in value.split(separator)) for value in joined)
    return 2 * made_of_others > len(joined)
