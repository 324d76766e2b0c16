"""PyG's `in_channels`: one width, or a pair for sources and targets. -1 is learned from the first input."""

from collections.abc import Sequence

from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole

Widths = int | tuple[int, int]


def checked_widths(in_channels: int | Sequence[int]) -> Widths:
    if not isinstance(in_channels, tuple | list):
        return whole(in_channels, "in_channels", -1)
    if len(in_channels) != 2:
        raise InputError(f"in_channels must be one width or a pair, not {in_channels}.")
    return whole(in_channels[0], "in_channels[0]", -1), whole(in_channels[1], "in_channels[1]", -1)


def as_pair(widths: Widths) -> tuple[int, int]:
    return widths if isinstance(widths, tuple) else (widths, widths)
