"""`locked`, above all where `flock` fails as it does on some clusters' file systems."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from sagehop.runtime import BusyError, InputError
from sagehop.runtime.disk import locks
from sagehop.runtime.disk.files import LOCK, locked
from sagehop.train import fit
from tests.jobs import QUICK

FOLDER = Path("run")
LEASE = 1.5  # seconds
RENEWAL = 0.05
HOLDER = f"""
import fcntl, pathlib, socket, sys
from unittest import mock
from sagehop.runtime.disk import files, locks
locks.LEASE_SECONDS = {LEASE}
locks.RENEWAL_SECONDS = {RENEWAL}
fcntl.flock = mock.Mock(side_effect=OSError(524, ""))
if sys.argv[1] == "elsewhere":
    socket.gethostname = lambda: "elsewhere"
with files.locked(pathlib.Path("run"), ""):
    print(flush=True)
    sys.stdin.read()
"""
KILLED_AS_IT_LOCKS = """
import fcntl, os, pathlib
from sagehop.runtime.disk import files, locks
fcntl.flock = lambda *_: os._exit(9)
files.locked(pathlib.Path("run"), "").__enter__()
"""


@pytest.fixture
def flock_fails(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE)
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", RENEWAL)

    def with_error(number):
        monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(number, "no flock")))

    return with_error


@contextmanager
def holder(host):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, host], **pipes) as job:
        try:
            assert job.stdout.readline(), job.stderr.read()
            yield job
        finally:
            job.kill()


def is_free():
    try:
        with locked(FOLDER, "Taken"):
            return True
    except BusyError:
        return False


@pytest.mark.parametrize("number", [None, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_one_holder_at_a_time(flock_fails, number):
    if number:
        flock_fails(number)
    with locked(FOLDER, "Taken"):
        assert not is_free()
    assert is_free()


def test_another_failure_of_flock_is_reported(flock_fails):
    flock_fails(errno.EIO)
    with pytest.raises(InputError, match="Cannot write run"):
        is_free()


@pytest.mark.parametrize("host", ["here", "elsewhere"])
def test_a_lease_holds_until_its_job_is_killed(flock_fails, host):
    flock_fails(524)
    with holder(host) as job:
        assert not is_free()
        job.kill()
        job.wait()
        assert (FOLDER / LOCK).exists()
        assert is_free()


@pytest.mark.parametrize("marker", ["", "4242\nelsewhere\n"])
def test_the_lock_file_of_an_earlier_release_blocks_nothing(flock_fails, monkeypatch, marker):
    flock_fails(errno.ENOSYS)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    FOLDER.mkdir()
    (FOLDER / LOCK).write_text(marker)
    assert is_free()


def test_a_job_that_wakes_to_find_its_lease_taken_ends(flock_fails):
    flock_fails(524)
    with holder("elsewhere") as job:
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        with locked(FOLDER, "Taken"):
            job.send_signal(signal.SIGCONT)
            assert job.wait(60) == 75
            assert b"lost the lock" in job.stderr.read()
            assert not is_free()


def test_a_job_that_was_killed_as_it_took_the_lock_blocks_nothing(awkward):
    subprocess.run([sys.executable, "-c", KILLED_AS_IT_LOCKS], check=False)
    assert os.listdir(FOLDER)
    assert fit(awkward, QUICK, epochs=1, out=FOLDER).best_epoch == 1


def test_training_needs_no_flock(awkward, monkeypatch):
    def second_job(done, _):
        if done == 1:
            with pytest.raises(BusyError, match="Another job is training"):
                fit(awkward, QUICK)

    expected = fit(awkward, QUICK, out="with-flock")
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    assert fit(awkward, QUICK, on_step=second_job).test == expected.test
    assert not list(FOLDER.rglob(".*"))
