"""What `atomic` removes from the folder that it writes in, and what it leaves."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from sagehop.runtime.disk import drafts
from sagehop.runtime.disk.files import atomic

WRITER = """
import fcntl, os, pathlib, psutil, sys
from unittest import mock
from sagehop.runtime.disk import files
if "no-flock" in sys.argv:
    fcntl.flock = mock.Mock(side_effect=OSError(524, ""))
if "elsewhere" in sys.argv:
    readlink = os.readlink
    os.readlink = lambda path: "another container" if path == "/proc/self/ns/pid" else readlink(path)
if "MOUNT" in os.environ:
    kind, options = os.environ["MOUNT"].split(",", 1)
    psutil.disk_partitions = lambda all: [mock.Mock(mountpoint="/", fstype=kind, opts=options)]
with files.atomic(pathlib.Path("theirs")) as draft:
    draft.mkdir()
    (draft / "rows").write_text("whole")
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def job(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


def hidden_after_a_write():
    """The hidden files that are left in the folder once this process has written there."""
    with atomic(Path("ours")) as draft:
        draft.write_text("")
    return sorted(name for name in os.listdir() if name.startswith("."))


def mount(monkeypatch, kind, options="rw"):
    mounts = [
        mock.Mock(mountpoint="/", fstype="ext4", opts="rw"),
        mock.Mock(mountpoint=os.getcwd(), fstype=kind, opts=options),
        mock.Mock(mountpoint=os.getcwd()[:-1], fstype="ext4", opts="rw"),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    monkeypatch.setenv("MOUNT", f"{kind},{options}")  # for the jobs that start from now on


def age():
    """Make every file look as if it had been idle for too long."""
    long_ago = time.time() - drafts.IDLE_SECONDS - 60
    for path in Path().rglob("*"):
        os.utime(path, (long_ago, long_ago))


@pytest.mark.parametrize("arguments", [[], ["no-flock"], ["elsewhere"]])
def test_a_live_jobs_draft_stays_even_if_it_is_suspended_and_old(arguments):
    with job(WRITER, *arguments) as writer:
        writer.send_signal(signal.SIGSTOP)
        age()
        hidden_after_a_write()
        writer.send_signal(signal.SIGCONT)
    assert Path("theirs/rows").read_text() == "whole"
    assert sorted(os.listdir()) == ["ours", "theirs"]


@pytest.mark.parametrize(
    ("arguments", "kind", "options", "known_dead"),
    [
        ([], "gpfs", "rw", True),
        (["no-flock"], "lustre", "rw,noflock", True),
        (["elsewhere"], "xfs", "rw", True),
        (["elsewhere"], "lustre", "rw,flock", True),
        (["elsewhere"], "nfs4", "rw,local_lock=none", True),
        (["elsewhere"], "lustre", "rw,localflock", False),
        (["elsewhere", "no-flock"], "lustre", "rw,flock", False),
    ],
)
def test_a_killed_jobs_draft_goes_once_it_is_known_dead_or_idle(monkeypatch, arguments, kind, options, known_dead):
    mount(monkeypatch, kind, options)
    with job(WRITER, *arguments) as writer:
        writer.kill()
    assert len(os.listdir()) == 2
    assert len(hidden_after_a_write()) == (0 if known_dead else 2)
    age()
    assert hidden_after_a_write() == []


@pytest.mark.parametrize(
    ("theirs", "ours"), [(("nfs4", "local_lock=none"), ("ext4", "rw")), (("lustre", "localflock"), ("lustre", "flock"))]
)
def test_a_live_jobs_draft_stays_where_its_lock_cannot_be_seen(monkeypatch, theirs, ours):
    mount(monkeypatch, *theirs)
    with job(WRITER, "elsewhere"):
        mount(monkeypatch, *ours)
        monkeypatch.setattr("fcntl.flock", mock.Mock())  # it is granted
        hidden_after_a_write()
    assert Path("theirs/rows").read_text() == "whole"


def test_an_unsigned_owners_file_goes_and_a_live_job_makes_another(monkeypatch):
    def lock_after_another_jobs_write(descriptor, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        assert hidden_after_a_write() == []
        flock(descriptor, operation)

    flock = fcntl.flock  # a job locks its owner's file just before it signs it
    monkeypatch.setattr(fcntl, "flock", lock_after_another_jobs_write)
    with atomic(Path("theirs.csv")) as draft:
        draft.write_text("whole")
        assert hidden_after_a_write() == [draft.name, f"{draft.name}.owner"]
    assert Path("theirs.csv").read_text() == "whole"


def leave_as_the_first_release_did(output):
    Path(f".{output}.0a1b2c3d.partial/scratch").mkdir(parents=True)
    Path(f".{output}.0a1b2c3d.partial/x.npy").touch()


@pytest.mark.parametrize(("output", "kind", "left"), [("ours", "ext4", 0), ("ours", "nfs4", 1), ("other", "ext4", 1)])
def test_a_draft_with_no_owner_goes_at_once_only_if_it_is_local_and_written_again(monkeypatch, output, kind, left):
    mount(monkeypatch, kind)
    leave_as_the_first_release_did(output)
    assert len(hidden_after_a_write()) == left
    age()
    assert hidden_after_a_write() == []


@pytest.mark.parametrize(
    ("work", "arguments"), [("file = open('.ours.0a1b2c3d.partial/x.npy')", []), ("pass", ["--out", "./ours"])]
)
def test_a_draft_with_no_owner_stays_while_a_process_may_be_writing_it(monkeypatch, work, arguments):
    mount(monkeypatch, "ext4")
    leave_as_the_first_release_did("ours")
    with job(f"import sys; {work}; print(flush=True); sys.stdin.read()", *arguments):
        later = time.time() + 5  # a process's start is known only roughly
        os.utime(".ours.0a1b2c3d.partial/x.npy", (later, later))
        assert hidden_after_a_write() == [".ours.0a1b2c3d.partial"]
    assert hidden_after_a_write() == []


def test_a_users_own_files_stay():
    for name in (".ours.partial", ".ours.backup01.partial", "ours.0a1b2c3d.partial", ".sales.csv.20240131.partial"):
        Path(name).write_text("precious")
    for name in (".photos.20240131.partial/cat.jpg", "kept/scratch/rows"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("precious")
    Path(".empty.20240131.partial").mkdir()
    Path(".ours.0a1b2c3d.partial").symlink_to("kept")
    age()
    before = set(Path().rglob("*"))
    hidden_after_a_write()
    assert set(Path().rglob("*")) == before | {Path("ours")}
