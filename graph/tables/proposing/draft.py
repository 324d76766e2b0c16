"""A schema file in the making, with a comment on all in it that has two readings."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sagehop.graph.printing import ShownAsPrinted
from sagehop.graph.tables.schema_section import UNDECIDED, Place
from sagehop.graph.tables.toml_text import printable, toml_key, toml_string

COMMENT_WIDTH = 116
HEADING = "Proposed by `sagehop schema`. Check it, and pass it to `sagehop import --schema`."

Value = str | Sequence[str] | Mapping[str, str]


class Guess(NamedTuple):
    """A key's value, or None to leave the key out. `doubt` gives the other readings, if there are any."""

    value: str | None = None
    doubt: str = ""

    @classmethod
    def undecided(cls, doubt: str) -> "Guess":
        return cls(UNDECIDED, doubt)

    @property
    def settled(self) -> str | None:
        """The value, unless the user has yet to choose it."""
        return None if self.value == UNDECIDED else self.value


class Doubt(NamedTuple):
    """`place` is such as `[nodes.orders] time`. If `must_choose`, the file is refused until it is edited there."""

    place: str
    text: str
    must_choose: bool


@dataclass(frozen=True)
class Proposal(ShownAsPrinted):
    """What `propose_schema` wrote to `path`. `summary` has a line for each section."""

    path: Path
    summary: list[str]
    doubts: list[Doubt]

    @property
    def is_ready(self) -> bool:
        """Whether nothing in the file is left to choose."""
        return not any(doubt.must_choose for doubt in self.doubts)

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}", *(f"  {line}" for line in self.summary)]
        for must_choose, heading in ((False, "To check:"), (True, f'To choose, in place of each "{UNDECIDED}":')):
            doubts = [f"  {doubt.place}: {doubt.text}" for doubt in self.doubts if doubt.must_choose == must_choose]
            if doubts:
                lines += [heading, *doubts]
        return "\n".join(map(printable, lines))


@dataclass
class DraftSection:
    """The lines below one heading. `about` says in a few words what it is."""

    place: Place
    about: str = ""
    lines: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def put(self, key: str | tuple[str, ...], value: Value | None, doubt: str = "") -> None:
        """With no value, only the doubt is written. A tuple is a dotted key."""
        keys = (key,) if isinstance(key, str) else key
        if doubt:
            values = value.values() if isinstance(value, Mapping) else [value]
            self._add(Doubt(self.place.at(*keys).in_file, doubt, UNDECIDED in values))
        if value:
            self.lines.append(f"{'.'.join(map(toml_key, keys))} = {_as_toml(value)}")

    def note(self, doubt: str) -> None:
        """One on the section as a whole."""
        if doubt:
            self._add(Doubt(self.place.in_file or self.place.file.name, doubt, must_choose=False))

    def _add(self, doubt: Doubt) -> None:
        self.doubts.append(doubt)
        self.lines += _comment(doubt.text)


@dataclass
class Draft:
    file: Path
    sections: list[DraftSection] = field(default_factory=list)

    def section(self, *names: str, about: str = "") -> DraftSection:
        """A new one at the end. With no names it has no heading, and so may hold keys only if it is the first."""
        self.sections.append(DraftSection(Place(self.file, names), about))
        return self.sections[-1]

    def text(self) -> str:
        blocks = [_comment(HEADING), *(list(_lines(section)) for section in self.sections)]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def proposal(self) -> Proposal:
        summary = [f"{section.place.in_file} {section.about}" for section in self.sections if section.about]
        return Proposal(self.file, summary, [doubt for section in self.sections for doubt in section.doubts])


def _lines(section: DraftSection) -> Iterator[str]:
    if section.place.in_file:
        yield section.place.in_file
    yield from section.lines


def _comment(text: str) -> list[str]:
    lines = textwrap.wrap(printable(text), COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def _as_toml(value: Value) -> str:
    if isinstance(value, str):
        return toml_string(value)
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml_key(key)} = {toml_string(text)}" for key, text in value.items()) + " }"
    return "[" + ", ".join(map(toml_string, value)) + "]"


def either(names: Sequence[str]) -> str:
    """Such as `"a", "b" or "c"`, each as it would be written in the file."""
    *others, last = map(toml_string, names)
    return f"{', '.join(others)} or {last}" if others else last
