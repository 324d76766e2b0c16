"""What `fit` shows in a Jupyter kernel: one line that updates in place, and the log's other sentences."""

import logging
import math
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sagehop.train.epochs import OnStep

logger = logging.getLogger("sagehop")

EPOCH_LINE = re.compile(r"epoch \d+/\d+ ")  # as `Attempt` logs it
SECONDS_BETWEEN_UPDATES = 0.25
BAR_WIDTH = 20


@contextmanager
def notebook_progress(on_step: OnStep | None, epochs: int, wanted: bool = True) -> Iterator[OnStep | None]:
    """Yields the function to call after each step, which calls `on_step` too.

    It does nothing outside a kernel, where the log's progress is on the screen already, or where the `sagehop`
    logger has been set to a level above INFO.
    """
    is_silenced = logger.level > logging.INFO
    if not (wanted and _is_in_a_kernel()) or is_silenced or _is_on_screen(logging.INFO):
        yield on_step
        return
    line = _StatusLine(epochs)

    def after_step(done: int, total: int) -> None:
        line.set_steps(done, total)
        if on_step:
            on_step(done, total)

    try:
        with _listening(_NotebookHandler(line)):
            yield after_step
    finally:
        line.show()


class _StatusLine:
    """The steps of the present epoch, and the log's line of the last one. It is plain text."""

    def __init__(self, epochs: int) -> None:
        from IPython.display import DisplayHandle

        self._handle = DisplayHandle()
        self._epochs = epochs
        self._steps = ""
        self._last_epoch = ""
        self._shown_at = -math.inf

    def set_steps(self, done: int, total: int) -> None:
        steps_in_epoch = total // self._epochs
        step = (done - 1) % steps_in_epoch + 1
        bar = "\N{FULL BLOCK}" * (BAR_WIDTH * step // steps_in_epoch)
        self._steps = f"{bar:\N{LIGHT SHADE}<{BAR_WIDTH}} step {step:,}/{steps_in_epoch:,}"
        self._show_if_due()

    def set_epoch(self, text: str) -> None:
        self._last_epoch = text
        self._show_if_due()

    def show(self) -> None:
        if not (self._steps or self._last_epoch):
            return
        content = {"text/plain": f"{self._steps}  {self._last_epoch}".strip()}
        if self._shown_at == -math.inf:
            self._handle.display(content, raw=True)
        else:
            self._handle.update(content, raw=True)
        self._shown_at = time.monotonic()

    def _show_if_due(self) -> None:
        if time.monotonic() >= self._shown_at + SECONDS_BETWEEN_UPDATES:
            self.show()


class _NotebookHandler(logging.Handler):
    def __init__(self, line: _StatusLine) -> None:
        super().__init__(logging.INFO)
        self._line = line
        self._shown_by_others = {
            level for level in (logging.WARNING, logging.ERROR, logging.CRITICAL) if _is_on_screen(level)
        }

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if EPOCH_LINE.match(text):
            self._line.set_epoch(text)
        elif record.levelno not in self._shown_by_others:
            self._line.show()  # a long wait may follow
            print(text, file=sys.stdout if record.levelno == logging.INFO else sys.stderr, flush=True)


@contextmanager
def _listening(ours: logging.Handler) -> Iterator[None]:
    """Gives `ours` the log from INFO on, while the user's handlers get just what they did before."""
    level_before = logger.getEffectiveLevel()

    def was_logged_before(record: logging.LogRecord) -> bool:
        source: logging.Logger | None = logging.getLogger(record.name)
        while source is not None and source is not logger and not source.level:
            source = source.parent
        return source is not logger or record.levelno >= level_before

    with ExitStack() as undo:
        for handler in _handlers_of(logger):
            handler.addFilter(was_logged_before)
            undo.callback(handler.removeFilter, was_logged_before)
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(min(level_before, logging.INFO))
        logger.addHandler(ours)
        undo.callback(logger.removeHandler, ours)
        yield


def _is_in_a_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_on_screen(level: int) -> bool:
    """Whether the user's own logging shows the training's lines of this level."""
    source = logging.getLogger("sagehop.train.epochs")
    unseen = logging.FileHandler | logging.NullHandler
    on_screen = [handler for handler in _handlers_of(source) if not isinstance(handler, unseen)]
    return source.isEnabledFor(level) and any(handler.level <= level for handler in on_screen)


def _handlers_of(source: logging.Logger) -> list[logging.Handler]:
    """All that its records reach."""
    inherited = _handlers_of(source.parent) if source.propagate and source.parent else []
    return [*source.handlers, *inherited]
