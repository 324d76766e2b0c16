"""How columns' names are compared, and how users' text is shown in a message."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

SHOWN_CHARACTERS = 60
SHOWN_NAMES = 30

# These match a `plain_name`. Neo4j writes `personId:ID(Person)` and `:START_ID`, and Neptune `~id` and `~from`.
ID = re.compile(r"(node)?id|~id|.*:id(\(.*\))?")
SOURCE = re.compile(r"(src|source|from)(node)?(id)?|start(node|id|nodeid)|~from|.*:startid(\(.*\))?")
TARGET = re.compile(r"(dst|dest|destination|target|to)(node)?(id)?|end(node|id|nodeid)|~to|.*:endid(\(.*\))?")


def folded_name(name: str) -> str:
    """A column's name without its letter case and outer spaces."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def plain_name(name: str) -> str:
    """A column's name without its letter case, spaces, hyphens, underscores, and a comment's mark in front."""
    return re.sub(r"^[#%]+|[\s_-]", "", folded_name(name))


def plain_names(names: Iterable[str | None]) -> frozenset[str]:
    return frozenset(plain_name(name) for name in names if name)


def shown(value: object) -> str:
    """A user's value in a message: quoted, with no control character, and short."""
    text = str(value)
    return repr(text) if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]!r}..."


def as_typed(name: str) -> str:
    """A column's name as a flag's value in a message."""
    return shlex.quote(name) if name.isprintable() else shown(name)


def listed(values: Sequence[object]) -> str:
    more = ", ..." if len(values) > SHOWN_NAMES else ""
    return ", ".join(map(shown, values[:SHOWN_NAMES])) + more
