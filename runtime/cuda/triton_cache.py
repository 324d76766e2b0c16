"""Triton's compiled kernels and launchers on disk, checked before they are loaded."""

import atexit
import functools
import json
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

import xxhash
from triton.runtime.cache import FileCacheManager

from sagehop.runtime.disk.files import cache_folder, is_writable
from sagehop.runtime.process import triton_knobs

CHECKSUM = ".xxh3"  # added to a file's name


def in_use() -> AbstractContextManager[None]:
    """Inside, Triton uses our checks and our folder, each unless the program has chosen otherwise."""
    return triton_knobs.cache_manager(CheckedFiles)


class CheckedFiles(FileCacheManager):
    """Reports a damaged file as absent, so that Triton compiles it again."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        with triton_knobs.cache_dir(_folder):
            super().__init__(key, override, dump)

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        content = data if isinstance(data, bytes) else str(data).encode()
        super().put(xxhash.xxh3_128_digest(content), filename + CHECKSUM)  # first, so that no file of ours lacks it
        return str(super().put(content, filename))

    def get_file(self, filename: str) -> str | None:
        path = super().get_file(filename)
        return path if path and _is_whole(path) else None

    def get_group(self, filename: str) -> dict[str, str] | None:
        """The paths of one kernel's files, by their names."""
        listing = self.get_file(f"__grp__{filename}")
        if listing is None:
            return None
        try:
            paths: dict[str, str] = json.loads(Path(listing).read_bytes())["child_paths"]
        except (OSError, ValueError, KeyError):
            return None
        return paths if all(map(_is_whole, paths.values())) else None


def _folder() -> str:
    """Triton's default needs a home folder, and it cannot work with no folder at all."""
    folder = cache_folder() / "triton"
    return str(folder) if is_writable(folder) else _temporary_folder()


@functools.cache
def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="sagehop-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _is_whole(path: str) -> bool:
    """A file with no checksum passes: it is another program's, such as one of `torch.compile`'s workers."""
    checksum = Path(path + CHECKSUM)
    try:
        content = Path(path).read_bytes()
        return not checksum.exists() or checksum.read_bytes() == xxhash.xxh3_128_digest(content)
    except OSError:
        return False
