"""Locks between processes that do not outlive their holder, on file systems with and without `flock`."""

import errno
import fcntl
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import filelock

from sagehop.runtime.errors import RESUMABLE

# From NFS with no lock daemon, Lustre mounted `noflock`, FUSE, and Cray's DVS, whose ENOTSUPP has no name in libc.
NO_FLOCK = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524}

LEASE_SECONDS = 30.0  # far longer than a busy file server stalls
RENEWAL_SECONDS = 1.0


def acquire(file: Path, *, wait: bool = True) -> filelock.AcquireReturnProxy:
    """The lock, which a `with` block releases. If a live process has it: a wait, or else a `TimeoutError`."""
    if _has_flock(file):
        return filelock.FileLock(file).acquire(timeout=-1 if wait else 0)
    return _acquire_lease(file, wait)


def _has_flock(file: Path) -> bool:
    """Tried on another file whose name begins with this one's, as an empty lock file would look taken to a lease."""
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=file.name) as probe:
        try:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in NO_FLOCK:
                return False
            raise
    return True


def _acquire_lease(file: Path, wait: bool) -> filelock.AcquireReturnProxy:
    """The holder of a lease keeps touching its file, so watching the file tells a live one from a dead one.

    A dead holder's lease is taken at once on its own host, and elsewhere after `LEASE_SECONDS`.
    No two machines' clocks are compared.
    """
    lease = filelock.SoftFileLease(
        file, lease_duration=LEASE_SECONDS, heartbeat_interval=RENEWAL_SECONDS, on_compromise=_end_process
    )
    renewal = _last_renewal(file)
    unchanged_since = time.monotonic()
    while True:
        with suppress(filelock.Timeout):
            return lease.acquire(timeout=RENEWAL_SECONDS / 4)
        latest = _last_renewal(file)
        if latest is None:  # it has just been released
            continue
        if latest != renewal:
            if not wait:
                raise filelock.Timeout(str(file))
            renewal = latest
            unchanged_since = time.monotonic()
        elif time.monotonic() - unchanged_since > LEASE_SECONDS + 2 * RENEWAL_SECONDS:
            # A lease would have expired by now. This is another kind of lock's file, which filelock never takes over.
            file.unlink(missing_ok=True)


def _last_renewal(file: Path) -> int | None:
    try:
        with file.open("rb") as opened:  # NFS answers a plain `stat` from its cache
            return os.fstat(opened.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None


def _end_process(loss: "filelock.LeaseCompromise") -> None:
    """For a job that wakes from a long suspension. An orderly exit would save over the new holder's files."""
    with suppress(OSError):
        message = f"error: This job has lost the lock {loss.lock_file}, and another may have taken over its work.\n"
        os.write(2, os.fsencode(message))
    os._exit(RESUMABLE)
