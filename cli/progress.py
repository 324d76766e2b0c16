"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, as a live bar redirects it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a terminal that has hung up must not stop a job from saving
            print(self.format(record), file=sys.stderr, flush=True)


def is_first_rank(distributed: bool) -> bool:
    """Whether this process is rank 0 or runs alone, and so is the one that prints."""
    from sagehop.runtime.distributed.launch import find_launch

    launch = find_launch() if distributed else None
    return launch is None or launch.rank == 0


@contextmanager
def log_lines(progress: bool = True) -> Iterator[None]:
    """Print sagehop's log while the block runs. Without `progress`, only its warnings."""
    logger = logging.getLogger("sagehop")
    handler = _StderrHandler()
    if not sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    level_before = logger.level
    logger.setLevel(logging.INFO if progress else logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level_before)


@contextmanager
def step_bar(wanted: bool) -> Iterator[Callable[[int, int], None] | None]:
    """Yields the function that moves the bar, or None where there is no terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("steps", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
