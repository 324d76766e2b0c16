"""Numba's machine code on disk, in files that are checked before they are loaded.

Numba's own files have no checksum, so a damaged one can crash the process or run as wrong code. They are also
numbered through an index, which a failed or concurrent write can leave pointing at other code.
"""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numba
import xxhash
from numba.core import caching, serialize
from numba.core.registry import cpu_target

from sagehop.runtime.disk.files import atomic, cache_folder, is_writable
from sagehop.runtime.errors import InputError

CHECKSUM_BYTES = 16


def cache_for(function: Callable[..., object]) -> caching.Cache | caching.NullCache:
    """What a dispatcher of `function` keeps its code in. With nowhere to write, that keeps nothing."""
    folder = _folder()
    if folder is None:
        return caching.NullCache()
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        return _CheckedCache(function)
    finally:
        numba.config.CACHE_DIR = users_folder


@functools.cache
def sources_digest() -> str:
    """Of all that a kernel can call. Numba itself notices edits to the kernel's own file only."""
    package = Path(__file__).parents[2]
    files = sorted([*package.glob("runtime/**/*.py"), *package.glob("*/kernels/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@functools.cache
def _folder() -> Path | None:
    """One for each version of the sources and the compiler, and for each processor: machines may share the cache."""
    system, processor, features = cpu_target.target_context.codegen().magic_tuple()
    digest = xxhash.xxh3_64_hexdigest(f"{sources_digest()} {llvmlite.__version__} {system} {features}".encode())
    folder = cache_folder() / "kernels" / f"numba-{numba.__version__}-{processor}-{digest}"
    return folder if is_writable(folder) else None


class _CheckedCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _CodeFiles(stem, self._impl.locator.get_source_stamp())

    def save_overload(self, signature: object, compiled: object) -> None:
        with contextlib.suppress(OSError, InputError):  # a full disk stops no job
            super().save_overload(signature, compiled)


class _CodeFiles:
    """One function's code. Numba's `key` stands for a signature and a processor, and names a file of its own."""

    def __init__(self, stem: Path, source_stamp: object) -> None:
        self._stem = stem
        self._source_stamp = source_stamp

    def load(self, key: object) -> object | None:
        """None, which has Numba compile, unless the file is just what `save` wrote for this key and source."""
        path = self._path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if checksum != self._checksum(path, code):
            return None
        saved_key, compiled = pickle.loads(code)
        return compiled if saved_key == key else None  # two types can print alike

    def save(self, key: object, compiled: object) -> None:
        path = self._path(key)
        code = serialize.dumps((key, compiled))
        with atomic(path) as draft:
            draft.write_bytes(self._checksum(path, code) + code)

    def _path(self, key: object) -> Path:
        return Path(f"{self._stem}.{xxhash.xxh3_64_hexdigest(repr(key).encode())}.nbc")

    def _checksum(self, path: Path, code: bytes) -> bytes:
        state = xxhash.xxh3_128(f"{path.name} {self._source_stamp}".encode())
        state.update(code)
        return state.digest()
