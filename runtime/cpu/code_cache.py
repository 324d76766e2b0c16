"""Numba's machine code on disk, in files that are checked before they are loaded.

Numba's own files have no checksum, so a damaged one can crash the process or run as wrong code. They are also
numbered through an index, which a failed or concurrent write can leave pointing at other code.

Numba has no public way to replace its cache. The private names that it takes are all in this file, and are the
reason for the upper bound on its version.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numba
import xxhash
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher

from sagehop.runtime.disk.files import atomic, cache_folder
from sagehop.runtime.errors import InputError

CHECKSUM_BYTES = 16


def keep_on_disk(dispatcher: Dispatcher) -> None:
    """Have it save what it compiles, and load that in later processes. With nowhere to write, nothing is kept."""
    dispatcher._cache = _CheckedCache(dispatcher.py_func)  # type: ignore[attr-defined]  # noqa: SLF001


@functools.cache
def sources_digest() -> str:
    """Of all that a kernel can call outside its own file."""
    package = Path(__file__).parents[2]
    files = sorted([*package.glob("runtime/**/*.py"), *package.glob("*/kernels/**/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class _CheckedCache(caching.NullCache):
    """One function's code, in a file for each signature. The folder is not touched until the function is called."""

    def __init__(self, function: Callable[..., object]) -> None:
        # The sources are read now, as they may be edited or upgraded before the first call.
        self._sources = sources_digest()
        self._root = cache_folder() / "kernels"
        code = function.__code__
        source = Path(code.co_filename)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        self._name = f"{source.stem}.{function.__qualname__}"
        self._identity = _digest(source, source.read_bytes(), code.co_firstlineno, serialize.dumps(closure))

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """None, which has Numba compile, unless the file is just what `save_overload` wrote."""
        context.refresh()  # Numba leaves it to the cache to ready the context
        path = self._path(signature, context)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if checksum != _checksum(path, code):
            return None
        saved_signature, parts = pickle.loads(code)
        if saved_signature != signature:  # two types can print alike
            return None
        return CompileResult._rebuild(context, *parts)  # noqa: SLF001

    def save_overload(self, signature: object, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # addresses, which mean nothing to another process
            return
        path = self._path(signature, result.target_context)
        code = serialize.dumps((signature, result._reduce()))  # noqa: SLF001
        with contextlib.suppress(InputError), atomic(path) as draft:  # a full or read-only disk stops no job
            draft.write_bytes(_checksum(path, code) + code)

    def _path(self, signature: object, context: BaseContext) -> Path:
        """There is a folder for each version of the sources, compiler and processor: machines may share the cache."""
        system, processor, features = context.codegen().magic_tuple()
        versions = _digest(self._sources, sys.implementation.cache_tag, llvmlite.__version__, system, features)
        folder = self._root / f"numba-{numba.__version__}-{processor}-{versions}"
        return folder / f"{self._name}.{_digest(self._identity, signature)}.nbc"


def _digest(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(values).encode())


def _checksum(path: Path, code: bytes) -> bytes:
    """It covers the name too, so that one function's or signature's code cannot pass for another's."""
    state = xxhash.xxh3_128(path.name.encode())
    state.update(code)
    return state.digest()
