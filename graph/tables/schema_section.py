"""One section of a schema file: its keys, each read as the kind of value that it must be."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from sagehop.graph.tables.names import shown
from sagehop.graph.tables.toml_text import toml_key
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import as_path
from sagehop.runtime.errors import did_you_mean

# What `sagehop schema` writes where the user must decide. A file that still holds it is refused.
UNDECIDED = "CHOOSE"

Scalar = str | int | float | bool


@dataclass(frozen=True)
class Place:
    """Where a value is in a schema file. As text it is such as `graph.toml: [nodes.results] links.driverId`."""

    file: Path
    section: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()

    def at(self, *keys: str) -> "Place":
        return Place(self.file, self.section, self.keys + keys)

    @property
    def in_file(self) -> str:
        """Without the file's name."""
        section = f"[{'.'.join(map(toml_key, self.section))}]" if self.section else ""
        return f"{section} {'.'.join(map(toml_key, self.keys))}".strip()

    def __str__(self) -> str:
        return f"{self.file}: {self.in_file}" if self.in_file else str(self.file)

    def refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self}: {fault}")


class Section:
    """A TOML table. With `known`, any other key is refused."""

    def __init__(self, values: object, place: Place, known: Sequence[str] | None = None) -> None:
        if not isinstance(values, dict):
            example = f", with the keys {', '.join(known)}" if known else ""
            place.refuse(f"This must be a TOML table{example}, not {_described(values)}.")
        self.place = place
        self._values: dict[str, object] = values
        for key, value in values.items():
            if known is not None and key not in known:
                place.at(key).refuse(f"There is no such key. {did_you_mean(key, known)}")
            if value == UNDECIDED or (isinstance(value, list) and UNDECIDED in value):
                place.at(key).refuse(f'Replace "{UNDECIDED}" with one of the choices in the comment above it.')

    def keys(self) -> list[str]:
        return list(self._values)

    def has(self, key: str) -> bool:
        return key in self._values

    def require(self, key: str, meaning: str) -> None:
        if not self.has(key):
            self.place.refuse(f"The key {key} is missing. It gives {meaning}.")

    def section(self, key: str, known: Sequence[str] | None = None) -> "Section":
        """One that has a heading of its own, such as `[nodes.drivers]`. It is empty if it is not there."""
        return Section(self._values.get(key, {}), Place(self.place.file, (*self.place.section, key)), known)

    def inline(self, key: str, known: Sequence[str] | None = None) -> "Section":
        """One such as `src = { column = "a" }`. It is empty if it is not there."""
        return Section(self._values.get(key, {}), self.place.at(key), known)

    def required_text(self, key: str, meaning: str) -> str:
        self.require(key, meaning)
        value = self._values[key]
        if not isinstance(value, str) or not value.strip():
            self._refuse(key, "a name in quotes")
        return value

    def text(self, key: str) -> str | None:
        return self.required_text(key, "") if self.has(key) else None

    def texts(self, key: str) -> tuple[str, ...]:
        """One or a list."""
        values = self._one_or_several(key)
        texts = tuple(value for value in values if isinstance(value, str) and value.strip())
        if len(texts) < len(values):
            self._refuse(key, 'a name in quotes, or a list of them such as ["a", "b"]')
        return texts

    def choice(self, key: str, choices: Sequence[str]) -> str | None:
        if self.has(key) and self._values[key] not in choices:
            self._refuse(key, f"one of {', '.join(choices)}")
        return self.text(key)

    def switch(self, key: str) -> bool:
        value = self._values.get(key, False)
        if not isinstance(value, bool):
            self._refuse(key, "true or false, with no quotes")
        return value

    def scalar(self, key: str) -> Scalar | None:
        value = self._values.get(key)
        if value is not None and not isinstance(value, Scalar):
            self._refuse(key, "text, a number, true or false")
        return value

    def scalars(self, key: str) -> tuple[Scalar, ...]:
        """One or a list."""
        values = self._one_or_several(key)
        scalars = tuple(value for value in values if isinstance(value, Scalar))
        if len(scalars) < len(values):
            self._refuse(key, "text or a number, or a list of them")
        return scalars

    def paths(self, key: str) -> tuple[Path, ...]:
        """One or a list. Each is absolute or relative to the schema file, and exists."""
        if self._values.get(key) == []:
            self.place.at(key).refuse("The list names no file.")
        return tuple(self._existing(key, text) for text in self.texts(key))

    def path(self, key: str) -> Path | None:
        text = self.text(key)
        return None if text is None else self._existing(key, text)

    def _existing(self, key: str, text: str) -> Path:
        path = self.place.file.parent / as_path(text)
        if not os.path.exists(path):
            is_pattern = re.search(r"[*?]", text)
            cure = "Give a list of files, or their folder." if is_pattern else "A path is relative to the schema file."
            self.place.at(key).refuse(f"There is no file {str(path)!r}. {cure}")
        return path

    def _one_or_several(self, key: str) -> list[object]:
        value = self._values.get(key, [])
        return value if isinstance(value, list) else [value]

    def _refuse(self, key: str, wanted: str) -> NoReturn:
        self.place.at(key).refuse(f"This must be {wanted}, not {_described(self._values[key])}.")


def _described(value: object) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return f"the list {shown(value)[1:-1]}"
    if isinstance(value, bool):
        return str(value).lower()
    return shown(value) if isinstance(value, str) else str(value)
