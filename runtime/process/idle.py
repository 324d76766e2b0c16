"""Telling a loop that has ended from one that is in a slow step, on a thread that ends with the loop."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

POLL_SECONDS = 1.0
QUIET_SECONDS = 3.0
LONGEST_STEP_SECONDS = 120.0  # beside a longer step, faulting the pool's pages in again costs next to nothing
BUSY_SHARE = 0.1  # of one core, from which the process counts as computing

_loops: dict[object, int] = {}  # the running loops, each with the id of its process, as a forked child copies them


@contextmanager
def looping() -> Iterator[None]:
    """Around a loop, so that a step that waits is not taken for its end."""
    loop = object()
    _loops[loop] = os.getpid()
    try:
        yield
    finally:
        del _loops[loop]


class IdleTimer:
    """Calls `expire` once, when the work that keeps setting `last_use` seems to have ended.

    That is after `QUIET_SECONDS` with no use, no computing and no running loop. While the process computes or is in a
    loop, the next use may be just one slow step away, so it takes `LONGEST_STEP_SECONDS` with no use.
    """

    def __init__(self, expire: Callable[[], None]) -> None:
        self.last_use = time.monotonic()
        self._expire = expire
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="sagehop idle timer", daemon=True)

    def start(self) -> None:
        with suppress(RuntimeError):  # Python starts no thread while it exits, and a spare one is not worth a failure
            self._thread.start()

    def cancel(self) -> None:
        """When it returns the thread has ended, unless that is the caller."""
        self._cancelled.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _watch(self) -> None:
        last_activity = time.monotonic()
        computed = time.process_time()
        while not self._cancelled.wait(POLL_SECONDS):
            now = time.monotonic()
            is_computing = time.process_time() - computed > BUSY_SHARE * POLL_SECONDS
            computed = time.process_time()
            if is_computing or os.getpid() in list(_loops.values()):
                last_activity = now
            is_quiet = now - max(last_activity, self.last_use) > QUIET_SECONDS
            if is_quiet or now - self.last_use > LONGEST_STEP_SECONDS:
                self._expire()
                return
