"""Saying where in a schema file a refusal comes from, and which key stands for each flag that it names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sagehop.graph.tables.schema_section import Place
from sagehop.runtime import InputError

SAME_NAMES = ("id", "src", "dst", "weight", "time", "directed", "split", "features", "exclude", "keep")
KEY_OF_FLAG = {
    **{name: name for name in (*SAME_NAMES, "categories", "lists", "numbers")},
    "label": "column",
    "node-time": "time",
    "edge-split": "split",
    "feature-file": "feature_file",
}


class PlacedError(InputError):
    """One that names its place already."""


@contextmanager
def blaming(place: Place | None) -> Iterator[None]:
    """With no place, as when flags describe the graph, it does nothing."""
    try:
        yield
    except InputError as error:
        if place is None or isinstance(error, PlacedError):
            raise
        flags = [flag for flag in dict.fromkeys(re.findall(r"(?<= --)[a-z-]+", str(error))) if flag in KEY_OF_FLAG]
        keys = ", and ".join(f"--{flag} is the key {KEY_OF_FLAG[flag]}" for flag in flags)
        note = f" In a schema, {keys}." if keys else ""
        raise PlacedError(f"{place}: {error}{note}") from error.__cause__
