"""Stopping a job on a signal or at the end of its time, at a point from which it can go on. It imports no torch."""

import _thread
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from sagehop.runtime.distributed.launch import spent_by_launcher
from sagehop.runtime.errors import RESUMABLE, RankLostError

SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGUSR1
UNHANDLED = signal.SIG_DFL, signal.default_int_handler

Handler = Callable[[int, FrameType | None], object] | int | None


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
        self._held = self._raised = self._abrupt = False

    def ask(self, reason: str) -> None:
        self.reason = self.reason or reason

    def check(self) -> None:
        if self.reason:
            self._raised = True
            raise Stopped(self.reason)

    @contextmanager
    def held(self, hold: bool = True) -> Iterator[None]:
        before, self._held = self._held, self._held or hold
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

    def _on_signal(self, number: int, _: Any) -> None:
        self.ask(signal.Signals(number).name)
        if self._abrupt:
            os.write(2, f"{Stopped(str(self.reason)).advice()}\n".encode())
            os._exit(RESUMABLE)
        if not (self._held or self._raised):  # a second signal must not cut into the saving
            self.check()


_active: list[Stopper] = []  # of the main thread
_replaced: dict[int, Handler] = {}  # the handlers that it took the place of


def _give_signals_back() -> None:
    for number, handler in _replaced.items():
        signal.signal(number, handler)
    _replaced.clear()
    _active.clear()


os.register_at_fork(after_in_child=_give_signals_back)  # a child is no part of its parent's job


@contextmanager
def stopping(seconds: float = 0, *, every_signal: bool = False) -> Iterator[Stopper]:
    """A stopper for the signals, and for a budget of `seconds` if that is not 0. An enclosing one is shared.

    A signal that the program handles or ignores is left to it, unless `every_signal`.
    """
    main = threading.current_thread() is threading.main_thread()
    if main and _active:
        yield _active[0]
        return
    stopper = Stopper()
    with ExitStack() as undo:
        taken = []
        if main:
            undo.callback(_give_signals_back)
            _active.append(stopper)
            taken = [number for number in SIGNALS if every_signal or signal.getsignal(number) in UNHANDLED]
        for number in taken:
            _replaced[number] = signal.getsignal(number)
            signal.signal(number, stopper._on_signal)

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


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Run every signal's Python handler, ours or the program's, only after the block, as any of them may raise.

    Masking would not do: another thread would receive the signal, and Python would still run its handler here.
    """
    deferring = True
    with ExitStack() as arrived, ExitStack() as undo:

        def defer(handler: Callable[[int, FrameType | None], object], number: int, frame: FrameType | None) -> None:
            if deferring:
                arrived.callback(handler, number, frame)
            else:
                handler(number, frame)

        on_main_thread = threading.current_thread() is threading.main_thread()  # handlers run on no other
        try:
            for number in signal.valid_signals() if on_main_thread else ():
                handler = signal.getsignal(number)
                if callable(handler):
                    undo.callback(signal.signal, number, handler)
                    signal.signal(number, functools.partial(defer, handler))
            yield
        finally:
            deferring = False
