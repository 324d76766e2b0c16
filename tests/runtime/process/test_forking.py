"""Each child is forked from a parent that has used its threads. One that hangs is killed, and fails its test."""

import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock

from sagehop.model import GraphSAGE
from sagehop.runtime.memory import pool
from sagehop.runtime.process import allocator, forking, idle
from sagehop.runtime.stopping import stopping
from sagehop.sampler import BlockLoader
from sagehop.train import Config, fit, predict

PATIENCE = 120
FORK = multiprocessing.get_context("fork")
WITH_AN_OLD_OPENMP = """
import ctypes, os, runpy, signal, sys, torch, numba
from unittest import mock
torch.set_num_threads(2)
with mock.patch.object(ctypes, "CDLL", lambda path: object()):
    runpy.run_path(sys.argv[1])
total = lambda: int(torch.ones(1 << 20).sum())
total()
if os.fork() == 0:
    signal.alarm(60)
    os.write(1, f"{total()} {torch.get_num_threads()}".encode())
    os._exit(0)
os.wait()
"""


def in_a_child(work):
    reader, writer = FORK.Pipe(duplex=False)
    child = FORK.Process(target=lambda: writer.send(work()))
    child.start()
    writer.close()
    try:
        assert reader.poll(PATIENCE), "the child hangs"
        return reader.recv()
    finally:
        child.kill()
        child.join()


def test_a_child_trains_and_predicts_as_its_parent_does(small, set_threads):
    set_threads(2)
    config = Config(fanouts=(3, 3), hidden=32, epochs=2, threads=2, device="cpu")

    def job(out):
        result = fit(small, config, out=out)
        probabilities = predict(result, small, device="cpu")["probability"].to_pylist()
        return [line["loss"] for line in result.history] + probabilities

    expected = job("parent")
    assert in_a_child(lambda: job("child")) == pytest.approx(expected, rel=1e-3)
    assert job("parent again") == expected


def test_a_child_and_its_own_child_keep_torchs_threads(set_threads):
    set_threads(2)

    def multiply():
        return float((torch.ones(512, 512) @ torch.ones(512, 512)).mean()), torch.get_num_threads()

    assert multiply() == (512, 2)
    assert in_a_child(lambda: [multiply(), in_a_child(multiply)]) == [(512, 2)] * 2


def test_with_an_openmp_that_cannot_pause_a_child_has_one_thread():
    output = subprocess.check_output([sys.executable, "-c", WITH_AN_OLD_OPENMP, forking.__file__], text=True)
    assert output == f"{1 << 20} 1"


def test_a_data_loaders_workers_sample_and_run_the_model(small, set_threads):
    set_threads(2)
    model = GraphSAGE(100, 32, 2)

    def outputs(_):
        batch = next(iter(BlockLoader(small, [5, 5], batch_size=4000, seed=1)))
        return model(small.x, batch).detach()

    expected = outputs(None)
    workers = torch.utils.data.DataLoader(
        [0, 1], num_workers=2, collate_fn=outputs, multiprocessing_context=FORK, timeout=PATIENCE
    )
    torch.testing.assert_close(list(workers), [expected, expected])


@pytest.mark.parametrize("lock", [forking.new_lock(), global_compiler_lock], ids=["ours", "compiler"])
def test_a_lock_that_another_thread_holds_is_free_in_the_child(lock):
    held = threading.Event()
    forked = threading.Event()

    def hold():
        with lock:
            held.set()
            forked.wait(0.3)  # a fork may wait for the lock

    def take():
        with lock:
            return "taken"

    holder = threading.Thread(target=hold)
    holder.start()
    held.wait()
    assert in_a_child(take) == "taken"
    forked.set()
    holder.join()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_child_can_use_the_pool_and_the_heap_that_another_thread_was_changing(monkeypatch):
    inside = threading.Barrier(3)
    forked = threading.Event()
    parent = os.getpid()

    def stall(*_):
        if os.getpid() == parent and not forked.is_set():
            inside.wait()
            forked.wait()
        return mock.DEFAULT

    def use_the_pool():
        return len(pool.empty(1 << 20, dtype=torch.uint8))

    def use_the_heap():
        with allocator.Recycler() as recycler:
            recycler.start()
        return "used"

    pool.release()
    monkeypatch.setattr(pool, "IdleTimer", mock.Mock(side_effect=stall))  # each is called with a lock held
    monkeypatch.setattr(allocator, "trim", stall)
    monkeypatch.setattr(allocator, "free_memory", lambda: 10**15)
    with ThreadPoolExecutor() as threads:
        threads.submit(use_the_pool)
        threads.submit(use_the_heap)
        try:
            inside.wait(PATIENCE)
            assert in_a_child(lambda: [use_the_pool(), use_the_heap()]) == [1 << 20, "used"]
        finally:
            forked.set()
    pool.release()


def test_a_child_has_a_pool_and_a_timer_of_its_own(monkeypatch):
    def use_the_pool_and_wait():
        inherited = pool.idle_bytes()
        pool.empty(1 << 20, dtype=torch.uint8)
        (timer,) = [thread for thread in threading.enumerate() if thread.name == "sagehop idle timer"]
        timer.join(PATIENCE / 2)
        return inherited, pool.idle_bytes()

    monkeypatch.setattr(idle, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(idle, "QUIET_SECONDS", 0.3)
    with idle.looping():  # the parent's loop does not run in the child
        pool.empty(1 << 20, dtype=torch.uint8)
        assert in_a_child(use_the_pool_and_wait) == (0, 0)
        assert pool.idle_bytes() > 0
    pool.release()


def test_a_child_is_no_part_of_its_parents_job():
    def look():
        handler = signal.getsignal(signal.SIGTERM)
        with stopping() as own:
            return handler, own is parents

    with stopping() as parents, parents.held():
        assert in_a_child(look) == (signal.SIG_DFL, False)
