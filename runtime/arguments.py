"""Checks of plain arguments, shared by the classes and the settings. It does not import torch."""

import numbers
from collections.abc import Iterable

from sagehop.runtime.errors import InputError

LARGEST = 2**63 - 1


def whole(value: object, name: str, least: int = 0) -> int:
    """`value` as an int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > LARGEST:
        raise InputError(f"{name} must be at most {LARGEST}, not {value}.")
    return int(value)


def fanout_list(values: object) -> tuple[int, ...]:
    """One fanout for each hop, each positive or -1."""
    if hasattr(values, "tolist"):  # an array or a tensor
        values = values.tolist()
    listed = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else ()
    if not listed:
        raise InputError(f"fanouts must list a number for each hop, such as [15, 10, 5], not {values!r}.")
    fanouts = tuple(whole(fanout, "A fanout", -1) for fanout in listed)
    if 0 in fanouts:
        raise InputError("A fanout of 0 would sample nothing. Use a positive number, or -1 for every neighbour.")
    return fanouts
