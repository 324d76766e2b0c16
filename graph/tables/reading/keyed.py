"""Lists by key: a JSON file of `{id: [items]}`, or such a dict."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from sagehop.graph.tables.cells import plain_type
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.reading import files
from sagehop.graph.tables.reading.records import MAX_RECORD
from sagehop.runtime import InputError

FORM = 'A feature file is one JSON object with a list for each id, such as {"17": [3, 40], "18": [7]}.'
ITEMS_AT_ONCE = 1 << 19
NEAR_THE_END = 1000  # characters. A fault there may be the cut through a last token.
SPACE = re.compile(r"[ \t\n]*")

Entry = tuple[object, object]  # a key and its value


class Entries(NamedTuple):
    """Consecutive keys, as text, and their lists. A null is a missing list."""

    keys: pa.Array
    lists: pa.Array


def read_entries(source: Path | Mapping[object, object], label: str) -> Iterator[Entries]:
    """Each batch has the type that its own items need."""
    keys: list[str] = []
    lists: list[list[object] | None] = []
    size = 0
    for key, value in source.items() if isinstance(source, Mapping) else _file_entries(source):
        items = _as_list(key, value, label)
        keys.append(str(key))
        lists.append(items)
        size += 1 + len(items or ())
        if size >= ITEMS_AT_ONCE:
            yield _batch(keys, lists, label)
            keys = []
            lists = []
            size = 0
    if keys:
        yield _batch(keys, lists, label)


def _as_list(key: object, value: object, label: str) -> list[object] | None:
    if value is None or isinstance(value, list):
        return value
    if hasattr(value, "tolist"):  # an array or a tensor
        return _as_list(key, value.tolist(), label)
    if isinstance(value, tuple | set | frozenset):
        return list(value)
    if value != value:  # NaN, as pandas has for a missing list
        return None
    raise InputError(f"{label}, key {shown(key)}: {shown(value)} is not a list. {FORM}")


def _batch(keys: list[str], lists: list[list[object] | None], label: str) -> Entries:
    try:
        return Entries(pa.array(keys, pa.string()), _typed(lists) or _in_text(keys, lists, label))
    except UnicodeEncodeError as error:
        raise InputError(f"{label}: {shown(error.object)} is not valid Unicode text.") from error


def _typed(lists: list[list[object] | None]) -> pa.Array | None:
    """None unless all the items are numbers, or all truth values, or all text."""
    try:
        typed = pa.array(lists, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return None
    if typed.null_count == len(typed):
        return typed.cast(pa.list_(pa.null()))
    return typed if plain_type(typed.type) else None


def _in_text(keys: list[str], lists: Iterable[list[object] | None], label: str) -> pa.Array:
    """For numbers among words, and for integers beyond 64 bits."""
    texts: list[list[str] | None] = []
    for key, items in zip(keys, lists, strict=True):
        given = [item for item in items or () if item is not None]
        for item in given:
            if isinstance(item, Iterable) and not isinstance(item, str):
                raise InputError(f"{label}, key {shown(key)}: the item {shown(item)} is no number or text. {FORM}")
        texts.append(None if items is None else list(map(str, given)))
    return pa.array(texts, pa.list_(pa.string()))


def _file_entries(path: Path) -> Iterator[Entry]:
    if files.has_an_object_on_each_line(files.head_of(path)):
        raise InputError(f"{path} is JSON Lines, with an object on each line. {FORM} A table of nodes goes in --nodes.")
    with files.open_text(path) as text:
        try:
            yield from _ObjectReader(text, str(path)).entries()
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it in UTF-8.") from error


class _ObjectReader:
    """Gives `json` one key or value at a time.

    `json.load` would hold every item as a Python object, 2 GB for a million lists of 50, and lose a repeated key.
    """

    def __init__(self, file: IO[str], label: str) -> None:
        self._file = file
        self._label = label
        self._decoder = json.JSONDecoder()
        self._text = ""
        self._at = 0
        self._lines_before = 0  # those that are no longer in `_text`
        self._has_the_end = False

    def entries(self) -> Iterator[Entry]:
        if not self._next():
            raise InputError(f"{self._label} is empty.")
        self._take("{")
        mark = self._take("}") if self._next() == "}" else ","
        while mark == ",":
            if self._next() != '"':
                raise self._error("a key in double quotes should come here", self._at)
            key = self._value()
            self._take(":")
            yield key, self._value()
            mark = self._take(",}")
        if self._next():
            raise InputError(f"{self._place(self._at)}: more follows the object's end, as in JSON Lines. {FORM}")

    def _next(self) -> str:
        """The next character that is no space, or nothing at the end. The longest value fits in what is held then."""
        while True:
            space = SPACE.match(self._text, self._at)
            assert space is not None
            self._at = space.end()
            if self._has_the_end or len(self._text) - self._at > MAX_RECORD:
                return self._text[self._at : self._at + 1]
            more = self._file.read(2 * MAX_RECORD)
            self._has_the_end = not more
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text = self._text[self._at :] + more
            self._at = 0

    def _take(self, marks: str) -> str:
        mark = self._next()
        if not mark or mark not in marks:
            raise self._error(f"{' or '.join(map(repr, marks))} should come here", self._at)
        self._at += 1
        return mark

    def _value(self) -> object:
        self._next()
        try:
            value, self._at = self._decoder.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            raise self._error("this is not JSON", error.pos) from error
        except (ValueError, RecursionError) as error:  # thousands of digits, or of brackets
            raise self._error("this value cannot be read", self._at) from error
        return value

    def _error(self, problem: str, at: int) -> InputError:
        rest = self._text[at:]
        if self._has_the_end and not rest.rstrip().endswith("}") and len(rest) < NEAR_THE_END:
            return InputError(f"{self._label} is cut off, or is no JSON object: it does not end in a brace. {FORM}")
        if at - self._at > MAX_RECORD // 2:
            problem = f"this value is not JSON, or is longer than the limit of {MAX_RECORD / 1e6:.0f} MB"
            at = self._at
        return InputError(f"{self._place(at)}, at {shown(self._text[at:])}: {problem}. {FORM}")

    def _place(self, at: int) -> str:
        line = 1 + self._lines_before + self._text.count("\n", 0, at)
        return f"{self._label}, line {line}"
