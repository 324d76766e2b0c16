"""Where our files go, and writes that are either whole or absent."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sagehop.runtime.errors import BusyError, InputError

PathLike = str | os.PathLike[str]
LOCK = ".sagehop.lock"


def cache_folder() -> Path:
    """The home of compiled kernels and downloads. It may not exist, or be writable."""
    chosen = os.environ.get("SAGEHOP_CACHE")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "sagehop"


def is_writable(folder: Path) -> bool:
    """Whether a file can be made in `folder`, which is created if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def as_path(path: PathLike) -> Path:
    """A user's path, with `~` expanded: no shell does that inside a config file."""
    return Path(os.path.expanduser(path))


def require_vacant(path: Path) -> None:
    """Refuse a path where writing would replace something."""
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    if os.path.lexists(path) and not is_empty_folder:
        raise InputError(f"{path} already exists, and is never overwritten. Choose another path.")
    if os.path.ismount(path) or path.resolve() == Path.cwd():  # `atomic` would have to replace the folder itself
        raise InputError(f"{path} is the working folder or a mount point. Choose a new name inside it.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk, a missing permission or the like as one clear error."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Hold the folder, which is made if need be, or raise `BusyError`. The lock dies with its process."""
    from sagehop.runtime.disk import locks  # it is slow to import, and `--help` comes through this module

    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = locks.acquire(folder / LOCK, wait=False)
        except TimeoutError:
            raise BusyError(f"{refusal} in {folder}. Try again once it has ended.") from None
    with lock:
        yield


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or a folder, which becomes `path` once it is whole and on disk.

    The drafts that killed jobs have left in the same folder are removed first.
    """
    from sagehop.runtime.disk import drafts  # slow to import too

    path = path.resolve()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        drafts.remove_abandoned(path.parent, path.name)
        with drafts.drafting(path) as draft:
            yield draft
            for written in [*draft.rglob("*"), draft]:
                _sync(written)
            draft.replace(path)
            _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
