"""The hidden drafts of `files.atomic`, and the removal of those that killed jobs have left.

The draft of `store` is `.store.1a2b3c4d.partial`. For as long as that may exist, its job holds `flock` on
`.store.1a2b3c4d.partial.owner`, which says who the job is. In doubt, a draft stays.
"""

import dataclasses
import fcntl
import json
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import psutil

OWNER = ".owner"
NAME = re.compile(r"(?P<draft>\.(?P<output>.+)\.[0-9a-f]{8}\.partial)(\.owner)?", re.DOTALL)
IDLE_SECONDS = 24 * 3600  # with no write, after which a job that cannot be asked counts as dead

LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "apfs"}
# The mount options of Lustre and NFS under which `flock` holds across machines. Elsewhere it may hold on just one.
SHARED_LOCKS = {"flock", "local_lock=none"}


@dataclass(frozen=True)
class Owner:
    """The process that writes a draft.

    Attributes:
        namespace: Names its machine, boot and container. Only a process with the same one can look up `pid`.
        locks: Whether it holds `flock` on the owner's file.
        lock_scope: Which other processes can see that lock; see `_lock_scope`.
    """

    namespace: str
    pid: int
    locks: bool
    lock_scope: str | None


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A free name beside `path`. Whatever has that name at the end is removed."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        while True:
            with _owner_file(draft).open("w") as file:
                _sign(file)
                if _owner_file(draft).exists():  # another job may have removed it while it was empty
                    yield draft
                    return
    finally:
        _remove(draft)


def remove_abandoned(folder: Path, output: str) -> None:
    """Remove dead jobs' drafts from the folder in which `output` is about to be written. It never fails."""
    with suppress(OSError):
        matches = filter(None, map(NAME.fullmatch, os.listdir(folder)))
        outputs = {folder / match["draft"]: match["output"] for match in matches}
        for draft, its_output in outputs.items():
            with suppress(OSError):  # it is another user's, or its job has just finished
                if _owner_file(draft).exists():
                    _remove_if_owner_is_dead(draft)
                elif _ownerless_is_dead(draft, folder / its_output, is_rewritten=its_output == output):
                    _remove(draft)


def _sign(file: TextIO) -> None:
    """Lock an owner's file if the file system can, and name this process in it."""
    locks = False
    with suppress(OSError):
        fcntl.flock(file.fileno(), fcntl.LOCK_EX)
        locks = True
    owner = Owner(_pid_namespace(), os.getpid(), locks, _lock_scope(Path(file.name)))
    json.dump(dataclasses.asdict(owner), file)
    file.flush()


def _owner_file(draft: Path) -> Path:
    return draft.with_name(draft.name + OWNER)


def _remove(draft: Path) -> None:
    """The owner's file goes last, so that a removal that is cut short is taken up again."""
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    elif draft.exists():
        draft.unlink(missing_ok=True)
    if _owner_file(draft).exists() and not draft.exists():
        _owner_file(draft).unlink(missing_ok=True)


def _remove_if_owner_is_dead(draft: Path) -> None:
    with _owner_file(draft).open("r+") as file:  # NFS locks only a file that is open for writing
        try:
            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            got_lock = True
        except BlockingIOError:
            return
        except OSError:
            got_lock = False
        try:
            owner = Owner(**json.load(file))
        except (ValueError, TypeError):
            # Its job has not signed it yet, and will make another, or was killed just then.
            if not draft.exists():
                _owner_file(draft).unlink()
            elif _is_idle(draft):
                _remove(draft)
            return
        if _is_dead(owner, draft, lock_was_released=got_lock and owner.locks):
            _remove(draft)


def _is_dead(owner: Owner, draft: Path, lock_was_released: bool) -> bool:
    if owner.namespace == _pid_namespace():
        return lock_was_released or not _is_running(owner.pid)
    would_see_its_lock = owner.lock_scope is not None and owner.lock_scope == _lock_scope(draft)
    return (lock_was_released and would_see_its_lock) or _is_idle(draft)


def _lock_scope(path: Path) -> str | None:
    """Jobs for which this is the same see each other's `flock`. A file server does not see its clients'."""
    kind, options = _mount_of(path)
    return kind if kind in LOCAL_FILE_SYSTEMS or options & SHARED_LOCKS else None


def _ownerless_is_dead(draft: Path, output: Path, is_rewritten: bool) -> bool:
    """Earlier releases named no owner, and a user's file may be named alike. So only two kinds of draft ever go.

    One is a store's. The other is that of the very output which is now being written.
    """
    if draft.is_symlink() or draft.stat().st_uid != os.getuid():
        return False
    if not is_rewritten:
        is_a_stores = (draft / "scratch").is_dir() or (draft / "indptr.npy").is_file()
        return is_a_stores and _is_idle(draft)
    kind, _ = _mount_of(draft)
    return _is_idle(draft) or (kind in LOCAL_FILE_SYSTEMS and not _may_be_in_use(draft, output))


def _may_be_in_use(draft: Path, output: Path) -> bool:
    """Whether a process has a file open in it, or was told to write `output` before the draft last changed."""
    changed = _last_change(draft)
    own = {process.pid for process in (psutil.Process(), *psutil.Process().parents())}
    for process in psutil.process_iter(["open_files", "cmdline", "cwd", "create_time"]):
        if any(Path(file.path).is_relative_to(draft) for file in process.info["open_files"] or ()):
            return True
        if process.pid in own or not process.info["cwd"] or process.info["create_time"] > changed:
            continue
        arguments = [Path(process.info["cwd"], word.removeprefix("--out=")) for word in process.info["cmdline"] or ()]
        if any(path.name == output.name and path.resolve() == output for path in arguments):
            return True
    return False


def _is_idle(draft: Path) -> bool:
    return time.time() - _last_change(draft) > IDLE_SECONDS


def _last_change(draft: Path) -> float:
    paths = [_owner_file(draft), draft, *draft.rglob("*")]
    return max((path.lstat().st_mtime for path in paths if os.path.lexists(path)), default=time.time())


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _pid_namespace() -> str:
    """It differs between machines, between boots and between containers."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()


def _mount_of(path: Path) -> tuple[str, set[str]]:
    """The type and the options of the file system that holds `path`."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    if not mounts:
        return "", set()
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))  # a later mount covers an earlier one
    return innermost.fstype, set(innermost.opts.split(","))
