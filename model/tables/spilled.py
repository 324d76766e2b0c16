"""A table that exact inference has no memory for."""

import io
import mmap
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from sagehop.model.tables.dense import DenseTable
from sagehop.model.tables.table import Table, strip_widths
from sagehop.runtime.cpu.jit import as_array
from sagehop.runtime.disk.files import writing
from sagehop.runtime.memory import pool

READ_AT_ONCE = 1 << 25  # elements


class SpilledTable(Table):
    """On disk, as strips of columns that each fit in memory. So it can be aggregated with no random read.

    Its files have no names, and vanish with it or with the process.
    """

    on_disk = True

    def __init__(self, folder: Path, count: int, like: Tensor, strip_bytes: int) -> None:
        """An empty table for `count` rows `like` these, whose strips take at most about `strip_bytes` each."""
        self._files: list[io.BufferedRandom] = []
        self._folder = folder
        self.shape = count, like.size(1)
        self.dtype = like.dtype
        self.device = like.device
        self._strip_widths = strip_widths(self.shape, like.itemsize, strip_bytes)
        with writing(folder):
            for _ in self._strip_widths:
                self._files.append(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115

    def __del__(self) -> None:
        for file in self._files:
            file.raw.close()  # with no flush, as the disk may be full

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return ()

    def write(self, rows: Tensor | slice, values: Tensor) -> None:
        """Files are written from start to end, so `rows` must follow those of the last call."""
        with writing(self._folder):
            for file, part in zip(self._files, values.split(self._strip_widths, 1), strict=True):
                contiguous = pool.empty(*part.shape, dtype=part.dtype).copy_(part)
                file.write(as_array(contiguous).reshape(-1).data)
                file.flush()
                _forget_pages(file)

    def take(self, rows: Tensor) -> DenseTable:
        out = pool.empty(len(rows), self.width, dtype=self.dtype)
        if len(rows) > 0:  # an empty file cannot be mapped
            for file, part in zip(self._files, out.split(self._strip_widths, 1), strict=True):
                strip = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=self.dtype).view(len(self), -1)
                part.copy_(pool.take(strip, rows.cpu()))
        return DenseTable(out.to(self.device))

    def strips(self, most_bytes: int) -> Iterator[Tensor]:
        """They are as wide as they were written."""
        buffer = pool.table(len(self) * self._strip_widths[0], dtype=self.dtype, device=self.device)
        for file, width in zip(self._files, self._strip_widths, strict=True):
            strip = buffer[: len(self) * width]
            file.seek(0)
            for part in strip.split(READ_AT_ONCE):
                in_host = part if part.is_cpu else pool.empty(len(part), dtype=self.dtype)
                file.readinto(as_array(in_host).data)
                part.copy_(in_host)
                _forget_pages(file)
            yield strip.view(-1, width)

    def dense(self) -> Tensor:
        return self.run(0, len(self)).dense()

    def linear(self, weight: Tensor) -> Tensor:
        return DenseTable(self.dense()).linear(weight)


def _forget_pages(file: io.BufferedRandom) -> None:
    """Drop what has been read or written from the page cache, where it would push out a mapped graph."""
    os.posix_fadvise(file.fileno(), 0, file.tell(), os.POSIX_FADV_DONTNEED)
