"""A DuckDB connection that keeps to a budget and spills into our scratch folder."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from sagehop.runtime import InputError
from sagehop.runtime.limits import cpu_limit

THREAD_BYTES = 96 << 20  # what a thread needs to read CSV and join


class Database:
    """No user's text enters its queries: columns go by number, and files by links that we name."""

    def __init__(self, scratch: Path, memory: int) -> None:
        self.scratch, self._names = scratch, itertools.count()
        self.connection = duckdb.connect(
            config={
                "memory_limit": f"{memory}B",
                "temp_directory": str(scratch / "spill"),
                "threads": max(1, min(cpu_limit(), memory // THREAD_BYTES)),
                "autoinstall_known_extensions": False,
            }
        )
        # A file's size is unknown to the planner, which could then build its hash table from the edges.
        self.connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        self.connection.execute(
            f"SET enable_progress_bar = false; SET streaming_buffer_size = '{min(memory // 16, 64 << 20)}B'"
        )

    def fresh_name(self) -> str:
        return f"t{next(self._names)}"

    def link(self, path: Path) -> str:
        """SQL for a path to the same file, which DuckDB takes for neither a pattern nor a partition."""
        link = self.scratch / self.fresh_name()
        link.symlink_to(path.absolute())
        literal = "".join(f"[{c}]" if c in "[*?" else c for c in str(link))
        return "'" + literal.replace("'", "''") + "'"

    def register(self, table: pa.Table) -> str:
        self.connection.register(name := self.fresh_name(), table)
        return name

    def rows(self, query: str, *parameters: object) -> list[tuple]:
        return self.connection.execute(query, parameters).fetchall()

    def batches(self, query: str, size: int) -> pa.RecordBatchReader:
        return self.connection.sql(query).to_arrow_reader(size)


@contextmanager
def database(scratch: Path, memory: int) -> Iterator[Database]:
    opened = Database(scratch, memory)
    try:
        yield opened
    except duckdb.OutOfMemoryException as error:
        raise InputError(
            f"The tables need more memory, or more disk space beside the output. Raise --memory. {error}"
        ) from error
    finally:
        opened.connection.close()
