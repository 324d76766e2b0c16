"""Triton's compiled kernels and launchers on disk, checked before they are loaded."""

import atexit
import json
import os
import shutil
import tempfile
from pathlib import Path

import xxhash
from triton import knobs
from triton.runtime.cache import FileCacheManager

from sagehop.runtime.disk.files import cache_folder, is_writable

CHECKSUM = ".xxh3"  # added to a file's name


def set_up() -> None:
    """Give Triton a folder and our checks, each unless the user has chosen otherwise."""
    if knobs.cache.manager_class is None:
        knobs.cache.manager_class = CheckedFiles
    if "TRITON_CACHE_DIR" in os.environ or "TRITON_HOME" in os.environ:
        return
    folder = str(cache_folder() / "triton")  # Triton's default needs a home folder
    if not is_writable(Path(folder)):  # it cannot work without one
        folder = tempfile.mkdtemp(prefix="sagehop-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ["TRITON_CACHE_DIR"] = folder


class CheckedFiles(FileCacheManager):
    """Reports a damaged file as absent, so that Triton compiles it again."""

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


def _is_whole(path: str) -> bool:
    """A file with no checksum passes: it is another program's, such as one of `torch.compile`'s workers."""
    checksum = Path(path + CHECKSUM)
    try:
        content = Path(path).read_bytes()
        return not checksum.exists() or checksum.read_bytes() == xxhash.xxh3_128_digest(content)
    except OSError:
        return False
