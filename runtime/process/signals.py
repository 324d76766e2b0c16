"""Replacing signal handlers for the length of a block. It imports no torch."""

import functools
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], object]

_replaced: dict[int, Handler | int | None] = {}  # the program's own handlers, while `handled_by` has their signals


def on_main_thread() -> bool:
    """Python runs handlers on no other thread, and lets no other set them."""
    return threading.current_thread() is threading.main_thread()


def is_unhandled(number: int) -> bool:
    """Whether the program neither handles nor ignores the signal."""
    return signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)


@contextmanager
def handled_by(handler: Handler, numbers: Iterable[int]) -> Iterator[None]:
    """Send these signals to `handler`, though not in a forked child. For the main thread, and not to be nested."""
    _give_back_in_children()
    try:
        for number in numbers:
            _replaced[number] = signal.getsignal(number)
            signal.signal(number, handler)
        yield
    finally:
        _give_back()


@contextmanager
def deferred() -> Iterator[None]:
    """Run every signal's Python handler, ours or the program's, only after the block, as any of them may raise.

    Masking would not do: another thread would receive the signal, and Python would still run its handler here.
    """
    if not on_main_thread():
        yield
        return
    deferring = True
    with ExitStack() as arrived, ExitStack() as undo:

        def defer(handler: Handler, number: int, frame: FrameType | None) -> None:
            if deferring:
                arrived.callback(handler, number, frame)
            else:
                handler(number, frame)

        try:
            for number in signal.valid_signals():
                handler = signal.getsignal(number)
                if callable(handler):
                    undo.callback(signal.signal, number, handler)
                    signal.signal(number, functools.partial(defer, handler))
            yield
        finally:
            deferring = False


def _give_back() -> None:
    for number, handler in _replaced.items():
        signal.signal(number, handler)
    _replaced.clear()


@functools.cache
def _give_back_in_children() -> None:
    os.register_at_fork(after_in_child=_give_back)
