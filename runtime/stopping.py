"""Stopping a job on a signal or at the end of its time, at a point from which it can go on. It imports no torch."""

import _thread  # noqa: PLC2701
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

import psutil

from sagehop.runtime.errors import RESUMABLE, RankLostError
from sagehop.runtime.process import signals

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


class Stopped(SystemExit, KeyboardInterrupt):
    """The job was stopped, and the same call goes on from there. Uncaught, it exits with 75."""

    def __init__(self, reason: str) -> None:
        super().__init__(RESUMABLE)
        self.reason = reason

    def advice(self) -> str:
        return f"Stopped by {self.reason}. The same command goes on from here."


class Stopper:
    """Raises `Stopped` as soon as it is asked to, except inside `held`, where `check` does."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._held = False
        self._raised = False
        self._abrupt = False

    def ask(self, reason: str) -> None:
        """Have the next `check` stop the job. The first reason stands."""
        if not self.reason:
            self.reason = reason

    def check(self) -> None:
        if self.reason:
            self._raised = True
            raise Stopped(self.reason)

    @contextmanager
    def held(self, hold: bool = True) -> Iterator[None]:
        """Inside, a signal only asks for a stop, if `hold`."""
        before = self._held
        self._held = before or hold
        try:
            yield
        finally:
            self._held = before

    @contextmanager
    def abrupt(self) -> Iterator[None]:
        """A stop ends the process on the spot. It is for imports, which can swallow an exception or crash on one."""
        self._abrupt = True
        try:
            yield
        finally:
            self._abrupt = False

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        self.ask(signal.Signals(number).name)
        if self._abrupt:
            os.write(2, f"{Stopped(str(self.reason)).advice()}\n".encode())
            os._exit(RESUMABLE)
        if not (self._held or self._raised):  # a second signal must not cut into the saving
            self.check()


_enclosing: dict[int, Stopper] = {}  # the main thread's, by process id: a forked child is no part of its parent's job


@contextmanager
def stopping(seconds: float = 0, *, every_signal: bool = False) -> Iterator[Stopper]:
    """A stopper for the signals, and for a budget of `seconds` if that is not 0. An enclosing one is shared.

    A signal that the program handles or ignores is left to it, unless `every_signal`.
    """
    process = os.getpid()
    if signals.on_main_thread() and process in _enclosing:
        yield _enclosing[process]
        return
    stopper = Stopper()
    with ExitStack() as undo:
        taken = []
        if signals.on_main_thread():
            _enclosing[process] = stopper
            undo.callback(_enclosing.pop, process)
            taken = [number for number in SIGNALS if every_signal or signals.is_unhandled(number)]
            undo.enter_context(signals.handled_by(stopper.on_signal, taken))

        def time_is_up() -> None:
            stopper.ask("the time budget")
            if taken:
                _thread.interrupt_main(taken[0])

        if seconds:
            timer = threading.Timer(min(seconds - spent_by_launcher(), threading.TIMEOUT_MAX), time_is_up)
            undo.callback(timer.join)
            undo.callback(timer.cancel)
            timer.start()
        try:
            yield stopper
        except RankLostError:  # a job that is being stopped may lose a rank that had nothing to save
            stopper.check()
            raise


def spent_by_launcher() -> float:
    """Seconds of the budget that are gone: torchrun starts a failed job again within the same allocation."""
    if "TORCHELASTIC_RESTART_COUNT" not in os.environ:
        return 0.0
    return time.time() - psutil.Process(os.getppid()).create_time()
