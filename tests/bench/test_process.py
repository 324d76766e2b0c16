import signal
import sys
import time
from pathlib import Path

import pytest

from sagehop.bench.process import WorkerError, run_side_by_side, worker
from sagehop.bench.workers.protocol import Job

SLOW_TESTS = """
import time

def test_fails():
    assert 1 == 2

def test_hangs():
    open("started", "w")
    time.sleep(999)
"""


@pytest.fixture
def as_a_background_job():
    """A shell starts those with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, before)


def wait_until_started():
    while not Path("started").exists():
        time.sleep(0.05)


def test_a_program_that_takes_too_long_says_how_far_it_got(as_a_background_job):
    Path("test_slow.py").write_text(SLOW_TESTS)

    with pytest.raises(WorkerError) as caught:
        run_side_by_side([["pytest", "test_slow.py"], ["this"]], seconds=0, meanwhile=wait_until_started)

    assert "assert 1 == 2" in caught.value.output
    assert "Out of time" in caught.value.output
    assert "$ this" in caught.value.output


def test_a_worker_that_takes_too_long_is_stopped():
    with (
        worker(sys.executable, "torch", Job("epoch"), seconds=0) as ask,
        pytest.raises(WorkerError, match="out of time"),
    ):
        ask(1)
