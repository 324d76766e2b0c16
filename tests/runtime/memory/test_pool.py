import threading
import time

import numpy as np
import pytest
import torch

from sagehop.runtime.memory import pool
from sagehop.runtime.process import idle
from sagehop.sampler import BlockLoader

MEGABYTE = 1 << 20
QUIET = 0.1  # seconds


@pytest.fixture(autouse=True)
def _empty_pool():
    pool.release()
    yield
    pool.release()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(idle, "POLL_SECONDS", QUIET / 4)
    monkeypatch.setattr(idle, "QUIET_SECONDS", QUIET)


def step(buffers=1):
    """Borrow buffers of a megabyte all at once, and return them."""
    tensors = [pool.empty(MEGABYTE, dtype=torch.uint8) for _ in range(buffers)]
    tensors.clear()


def timers():
    return [thread for thread in threading.enumerate() if thread.name == "sagehop idle timer"]


def wait_for_the_timers():
    for timer in timers():
        timer.join(60)


def test_a_view_of_an_array_keeps_its_buffer():
    kept = torch.from_numpy(pool.array(2, 100_000, dtype=np.int32)[1, 5:]).fill_(7)
    pool.array(2, 100_000, dtype=np.int32).fill(0)
    assert (kept == 7).all()


def test_memory_is_reused_only_once_nothing_refers_to_it():
    first = pool.empty(1000, 100, dtype=torch.float32)
    address = first.data_ptr()
    survivor = first[5:].numpy()
    del first
    second = pool.empty(1000, 100, dtype=torch.float32)
    assert second.data_ptr() != address
    del survivor
    assert pool.empty(1000, 101, dtype=torch.float32).data_ptr() == address


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 3 * MEGABYTE)
    step(buffers=10)
    assert 0 < pool.idle_bytes() <= 3 * MEGABYTE


def test_the_limit_grows_to_what_a_step_needs_again(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 3 * MEGABYTE)
    for _ in range(3):
        step(buffers=10)
    assert pool.idle_bytes() >= 10 * MEGABYTE * pool.HEADROOM


def test_a_release_leaves_no_thread_and_keeps_no_buffer_that_dies_later():
    outliving = pool.empty(MEGABYTE, dtype=torch.uint8)
    step()
    assert len(timers()) == 1
    pool.release()
    del outliving
    assert pool.idle_bytes() == 0
    assert timers() == []


def test_a_pool_that_is_left_alone_empties_itself_each_time(impatient):
    for _ in range(2):
        with idle.looping():
            step()
            assert pool.idle_bytes() > 0
        wait_for_the_timers()
        assert pool.idle_bytes() == 0
        assert timers() == []


def test_buffers_stay_through_a_step_that_waits(impatient, awkward):
    for _ in BlockLoader(awkward, [2], batch_size=awkward.num_nodes):
        step()
        time.sleep(4 * QUIET)
        assert pool.idle_bytes() > 0


def test_buffers_stay_while_the_process_computes(impatient, monkeypatch):
    monkeypatch.setattr(time, "process_time", time.monotonic)  # one core, busy all the time
    step()
    time.sleep(4 * QUIET)
    assert pool.idle_bytes() > 0


def test_a_loop_that_is_never_finished_keeps_its_buffers_only_for_the_longest_step(impatient, monkeypatch):
    monkeypatch.setattr(idle, "LONGEST_STEP_SECONDS", 2 * QUIET)
    with idle.looping():
        step()
        wait_for_the_timers()
        assert pool.idle_bytes() == 0
