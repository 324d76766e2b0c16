"""Arrow batches that are kept in a scratch file, and read through a map of it."""

import mmap
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa


class Spill:
    """Making one writes the batches. `table` then has them, in the file's own pages."""

    def __init__(self, path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        with path.open("rb") as written:
            self._mapped = mmap.mmap(written.fileno(), 0, access=mmap.ACCESS_READ)
        self.table = pa.ipc.open_file(pa.py_buffer(self._mapped)).read_all()

    def release_pages(self) -> None:
        """Else the pages that were read of the file would count as our memory."""
        self._mapped.madvise(mmap.MADV_DONTNEED)
