"""The label column: what kind of task it sets, and its values as the model's targets.

The encoding has `columns`, `task`, and but for regression `classes`, in the order of the model's
outputs. Of two classes, the second is the positive one.
"""

import unicodedata
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sagehop.graph.checks import MAX_CLASSES, UNLABELLED
from sagehop.graph.tables import lists
from sagehop.graph.tables.features import FEW, Encoding, tally, vector_width
from sagehop.graph.tables.nodes import Column
from sagehop.graph.tables.numbers import Style, is_numeric, mask, numbers, truths, values_of
from sagehop.graph.tables.source import shown
from sagehop.runtime import InputError

TASKS = ("binary", "multi-class", "multi-label", "regression")
BLANKS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"}  # how programs write no value
MAX_LABELS = 10_000  # of a multi-label task, which holds a byte for each node and label


class Labels(NamedTuple):
    """`unseen` counts the labels that the encoding has no class for. They are left out."""

    y: np.ndarray
    unseen: int = 0


class LabelReader:
    """Reads one column, or for a multi-label task several of zeros and ones."""

    def __init__(self, columns: list[Column], surveys: dict[int, Counter[str]], style: Style) -> None:
        self._columns, self._column, self._surveys, self._style = columns, columns[0], surveys, style

    def choose(self, task: str | None, positive: Any) -> Encoding:
        encoding = self._choose(task)
        classes, name = encoding.get("classes"), shown(self._column.name)
        if classes is not None and encoding["task"] != "multi-label":
            if len(classes) < 2:
                raise InputError(f"The label {name} has {len(classes)} distinct value(s), and training needs two.")
            encoding["task"] = "binary" if len(classes) == 2 else "multi-class"
        if task not in (None, encoding["task"]) and (task, encoding["task"]) != ("multi-class", "binary"):
            raise InputError(f"--task {task} does not fit the label {name}, which is {encoding['task']}.")
        if encoding["task"] == "binary":
            encoding["classes"] = self._positive_last(encoding, positive)
        elif positive is not None:
            raise InputError(f"--positive is for two classes, but the label {name} is {encoding['task']}.")
        return {"columns": [column.name for column in self._columns], **encoding}

    def encode(self, encoding: Encoding) -> Labels:
        if encoding["task"] == "regression":
            return Labels(self._numbers(self._column))
        if encoding["task"] == "multi-label":
            return self._indicators() if len(self._columns) > 1 else self._sets(encoding)
        classes = encoding["classes"]
        if not isinstance(classes[0], str) or encoding.get("truth"):
            values, known = self._numbers(self._column), {_key(value): at for at, value in enumerate(classes)}
            distinct, inverse = np.unique(values, return_inverse=True)
            y, given = np.array([known.get(value, UNLABELLED) for value in distinct])[inverse], ~np.isnan(values)
        else:
            texts = pa.array(classes, pa.string())
            found = [(pc.index_in(c.cast(pa.string()), texts), c.is_valid()) for _, c in self._column.chunks()]
            y = np.concatenate([places.fill_null(UNLABELLED).to_numpy() for places, _ in found])
            given = np.concatenate([mask(valid) for _, valid in found])
        return Labels(y.astype(np.int64), int(np.count_nonzero(given & (y == UNLABELLED))))

    def _choose(self, task: str | None) -> Encoding:
        column, counts = self._column, self._surveys[self._column.index]
        if len(self._columns) > 1:
            return {"task": "multi-label", "classes": [column.name for column in self._columns]}
        if pa.types.is_list(column.kind):
            return self._choose_sets(None)
        if not pa.types.is_string(column.kind):
            if pa.types.is_boolean(column.kind):
                return {"task": None, "classes": [value == "true" for value in sorted(self._tally())]}
            return self._choose_numbers(task)
        if counts["given"] == counts["truth"] > 0:
            words = [word for word, _ in sorted(self._tally().items(), key=lambda item: (item[1], item[0]))]
            spelling = {_key(word): word for word in words if _key(word) in (0, 1)}  # the commonest of each
            return {"task": None, "classes": [spelling[truth] for truth in sorted(spelling)], "truth": True}
        all_numbers = counts["number"] == counts["given"] and not counts["zero-led"]
        if task == "regression" or (all_numbers and task != "multi-label"):
            return self._choose_numbers(task)
        shape = lists.shape_of(cells for _, cells in column.chunks())
        if task == "multi-label" or (task is None and (shape.bracketed or shape.separator in ("|", ";"))):
            return self._choose_sets(shape.separator)
        values = self._tally()
        if task is None and shape.separator and _are_combinations(values, shape.separator):
            raise InputError(
                f"The label {shown(column.name)} has values such as "
                f"{shown(next(value for value in values if shape.separator in value))}, which may be one class or "
                "several labels. Choose with --task multi-class or --task multi-label."
            )
        if task is None and is_numeric(counts) and not counts["zero-led"] and len(values) > FEW:
            self._style.mark(column, counts)  # names the stray text
        blanks = sorted(values.keys() & BLANKS)
        if task is None and blanks:
            raise InputError(
                f"The label {shown(column.name)} has the value {shown(blanks[0])}. Empty those cells if they are "
                "unlabelled, or keep it as a class with --task multi-class."
            )
        spellings: dict[str, str] = {}
        for value in sorted(values) if task is None else ():
            if (
                twin := spellings.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
            ) != value:
                raise InputError(
                    f"The label {shown(column.name)} has both {shown(twin)} and {shown(value)}. Spell them alike, or "
                    "keep them apart with --task multi-class."
                )
        return {"task": None, "classes": sorted(values)}

    def _choose_numbers(self, task: str | None) -> Encoding:
        distinct = np.unique((values := self._numbers(self._column))[~np.isnan(values)])
        whole = bool((distinct == distinct.round()).all())
        if task == "regression" or (task is None and not whole and len(distinct) > 2):
            return {"task": "regression"}
        codes = len(distinct) and distinct[0] in (0, 1) and distinct[-1] < 1.2 * len(distinct)
        if task is None and len(distinct) > FEW and not (codes and 3 * len(distinct) < len(values)):
            raise InputError(
                f"The label {shown(self._column.name)} has {len(distinct):,} distinct whole numbers, which may be "
                "classes or amounts. Choose with --task multi-class or --task regression."
            )
        if len(distinct) > MAX_CLASSES or (len(distinct) and np.abs(distinct).max() >= 2**53):
            return {"task": None, "classes": sorted(self._tally())}  # refused if many, and exact as text if large
        return {"task": None, "classes": (distinct.astype(np.int64) if whole else distinct).tolist()}

    def _choose_sets(self, separator: str | None) -> Encoding:
        if width := vector_width(self._column, separator):
            return {"task": "multi-label", "classes": list(range(width)), "separator": separator, "indicators": True}
        words = tally((lists.items(cells, separator).values for _, cells in self._column.chunks()), MAX_LABELS)
        if not 0 < len(words) <= MAX_LABELS:
            raise InputError(f"The label {shown(self._column.name)} must have 1 to {MAX_LABELS:,} distinct values.")
        whole = all(word.removeprefix("-").isdecimal() and len(word) < 19 and str(int(word)) == word for word in words)
        return {"task": "multi-label", "classes": sorted(map(int, words) if whole else words), "separator": separator}  # type: ignore[type-var]

    def _tally(self) -> Counter[str]:
        if len(values := tally((cells for _, cells in self._column.chunks()), MAX_CLASSES)) > MAX_CLASSES:
            raise InputError(f"The label {shown(self._column.name)} has over {MAX_CLASSES:,} classes, the limit.")
        return values

    def _positive_last(self, encoding: Encoding, positive: Any) -> list[Any]:
        classes = encoding["classes"]
        if positive is not None:
            exact = [value for value in classes if str(value) == str(positive)]
            if not (chosen := exact or [value for value in classes if _key(value) == _key(str(positive))]):
                raise InputError(f"--positive is {shown(positive)}, but the classes are {classes}.")
        elif not (chosen := [value for value in classes if _key(value) == 1]):
            y = self.encode(encoding).y
            chosen = [classes[int(np.count_nonzero(y == 1) <= np.count_nonzero(y == 0))]]
        return sorted(classes, key=lambda value: value == chosen[0])

    def _numbers(self, column: Column) -> np.ndarray:
        counts, mark = self._surveys[column.index], "point"
        if pa.types.is_list(column.kind):
            raise InputError(f"The label {shown(column.name)} holds lists, and not one value for each node.")
        if pa.types.is_string(column.kind):
            if counts["given"] == counts["truth"]:
                return np.concatenate([truths(cells) for _, cells in column.chunks()])
            mark = self._style.mark(column, counts)
        column.refuse(((s, cells, np.isinf(numbers(cells, mark))) for s, cells in column.chunks()), "is infinite")
        return np.concatenate([numbers(cells, mark) for _, cells in column.chunks()])

    def _indicators(self) -> Labels:
        y = np.empty((self._column.nodes.count, len(self._columns)), np.int8)
        for at, column in enumerate(self._columns):
            empty = np.isnan(values := self._numbers(column))
            bad = ~(empty | np.isin(values, (0, 1))) | (empty != (y[:, 0] < 0) if at else False)
            if bad.any():
                row = int(bad.argmax())
                column.fail(row, "" if empty[row] else values[row], "must be 0 or 1, or empty in every label column.")
            y[:, at] = np.where(empty, UNLABELLED, values)
        return Labels(y)

    def _sets(self, encoding: Encoding) -> Labels:
        classes = pa.array(list(map(str, encoding["classes"])), pa.string())
        y, unseen, separator = np.zeros((self._column.nodes.count, len(classes)), np.int8), 0, encoding["separator"]
        if separator is None and pa.types.is_string(self._column.kind):
            separator = (lists.shape_of(cells for _, cells in self._column.chunks()).separator or "").strip() or None
        for start, cells in self._column.chunks():
            values, rows, lengths = lists.items(cells, separator)
            if encoding.get("indicators"):
                bad = (lengths >= 0) & (lengths != len(classes))
                bad[rows[~np.isin(bits := numbers(values), (0, 1))]] = True
                self._column.refuse(iter([(start, cells, bad)]), f"is not a list of {len(classes)} zeros and ones")
                y[start : start + len(cells)][lengths >= 0] = bits.reshape(-1, len(classes))
            else:
                places = pc.index_in(values.cast(pa.string()), classes)
                y[start + rows[mask(places.is_valid())], places.drop_null().to_numpy()] = 1
                unseen += places.null_count
            y[start : start + len(cells)][lengths < 0] = UNLABELLED
        return Labels(y, unseen)


def _key(value: Any) -> Any:
    number = values_of(pa.array([value]))[0] if isinstance(value, str) else value
    return value if np.isnan(number) else float(number)


def _are_combinations(values: Counter[str], separator: str) -> bool:
    """Whether most values that have the separator are made of others that occur alone."""
    joined = [[piece.strip() for piece in value.split(separator)] for value in values if separator in value]
    return 2 * sum(all(piece in values for piece in pieces) for pieces in joined) > len(joined)
