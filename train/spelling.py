"""Scores, settings and users' text as they are printed. It imports no torch, so that `sagehop info` need not."""

import re

# Control characters, those that reorder or break a line, and the surrogates of a path that is not UTF-8.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def format_score(score: float) -> str:
    """With four decimals, or with an exponent where those would be too few or too many."""
    return f"{score:.4f}" if score == 0 or 1e-3 <= abs(score) < 1e9 else f"{score:.4e}"


def as_typed(value: object) -> str:
    """A setting's value as one would type it on the command line."""
    if value is None:
        return ""
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def printable(value: object) -> str:
    """With what a terminal or a browser would act on written as Python's escape for it."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))
