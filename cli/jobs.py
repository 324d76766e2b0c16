"""What the commands that train share: stopping with exit code 75, their imports, and their last lines."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import typer

from sagehop.cli.progress import log_lines
from sagehop.runtime.errors import RESUMABLE
from sagehop.train.spelling import format_score

if TYPE_CHECKING:
    from sagehop.runtime.stopping import Stopper
    from sagehop.train import Result


@contextmanager
def resumable(seconds: float = 0, prints: bool = True) -> Iterator["Stopper"]:
    """Print the log while the block runs. A signal, or the end of `seconds`, saves the job and exits with 75."""
    from sagehop.runtime.stopping import Stopped, stopping

    try:
        with stopping(seconds, every_signal=True) as stopper, log_lines(progress=prints):
            yield stopper
    except Stopped as stop:
        if prints:
            with suppress(OSError):  # after a hang-up there is no terminal to tell
                print(stop.advice(), file=sys.stderr)
        raise typer.Exit(RESUMABLE) from None


@contextmanager
def importing(stopper: "Stopper") -> Iterator[None]:
    """For imports that take seconds. There is nothing to save yet, so a signal may end them at once.

    The collector is off, as it would search their million objects again and again, and find no garbage.
    Those objects stay frozen until the process exits, so this suits only a command that owns its process.
    """
    with stopper.abrupt():
        gc.disable()
        try:
            yield
        finally:
            gc.freeze()
            atexit.register(gc.unfreeze)  # or Triton would report its own objects as leaks
            gc.enable()


def print_scores(result: "Result") -> None:
    scores = f"valid {format_score(result.valid)}"
    if result.test is not None:
        scores += f", test {format_score(result.test)}"
    print(f"{result.metric}: {scores} (epoch {result.best_epoch})")
    print(f"Run folder: {result.folder}")
