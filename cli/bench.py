def bench() -> None:
    """Time sagehop."""
