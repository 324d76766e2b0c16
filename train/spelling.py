"""Scores and settings as they are printed. It imports no torch, so that `sagehop info` need not."""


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
