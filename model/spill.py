"""Tables that exact inference has no memory for, and which of them go to disk."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.runtime import InputError
from sagehop.runtime.cpu.jit import as_array
from sagehop.runtime.disk.files import writing
from sagehop.runtime.memory import pool

COLUMNS = 32  # a strip is a multiple of this, which the aggregation sums at once, or else half of it


class Sizes(NamedTuple):
    """The bytes of one layer's tables.

    Attributes:
        messages: What is aggregated, if that is not the layer's input itself.
        aggregated: The result of that, which is a table only if its source is on disk.
        outputs: One table, or two if they are the last layer's messages and its targets' own terms.
    """

    messages: int
    aggregated: int
    outputs: tuple[int, ...]


class Layout(NamedTuple):
    """For each layer, whether its messages and each of its outputs go to disk; and the peaks of that, in bytes."""

    spilled: list[list[bool]]
    memory: int
    disk: int


def lay_out(layers: Sequence[Sizes], budget: float, features: int = 0) -> Layout:
    """The last output always stays in memory. `features` is what the first layer's input takes of the budget."""
    inputs, spilled, peaks = [(features, False)], [], []
    for index, layer in enumerate(layers):
        tables, last = list(inputs), index == len(layers) - 1
        reserve = sum(layers[-1].outputs) * (index >= len(layers) - 2)
        for size in (layer.messages, *layer.outputs):
            held = sum(size for size, on_disk in tables if not on_disk)
            staying = held if last else sum(size for size, on_disk in tables[len(inputs) + 1 :] if not on_disk)
            too_large = max(held, staying + reserve) + size > budget
            tables.append((size, bool(size) and too_large and not (last and len(tables) > len(inputs))))
        spilled.append([on_disk for _, on_disk in tables[len(inputs) :]])
        source_on_disk = spilled[-1][0] if layer.messages else inputs[0][1]
        memory, disk = (sum(size for size, on_disk in tables if on_disk == where) for where in (False, True))
        peaks.append((memory, disk + layer.aggregated * source_on_disk))
        inputs = tables[len(inputs) + 1 :]
    return Layout(spilled, *map(max, zip(*peaks, strict=True)))


def require_space(folder: Path, size: int) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"Exact inference does not fit in memory, and needs {size / 1e9:,.1f} GB of disk in {folder}, where "
            f"{free / 1e9:,.1f} GB is free. Name another folder with --scratch, or give the job more memory."
        )


class Spilled:
    """A table on disk, as strips of columns that each fit in memory. So it can be aggregated with no random read.

    Its files have no names, and vanish with it or with the process.
    """

    def __init__(self, folder: Path, count: int, like: Tensor, budget: int) -> None:
        """HopSize for `count` rows like those of `like`, in strips of at most about `budget` bytes."""
        self.shape, self.dtype, self.device, self._folder = (count, like.size(1)), like.dtype, like.device, folder
        columns = budget // max(1, count * like.itemsize)
        self._strip = max(COLUMNS // 2, columns // COLUMNS * COLUMNS)
        with writing(folder):
            self._files = [tempfile.TemporaryFile(dir=folder) for _ in like.split(self._strip, 1)]  # noqa: SIM115

    def __del__(self) -> None:
        for file in getattr(self, "_files", ()):
            file.raw.close()  # type: ignore[attr-defined]  # unflushed, as the disk may be full

    def __len__(self) -> int:
        return self.shape[0]

    def size(self, dim: int) -> int:
        return self.shape[dim]

    def append(self, rows: Tensor) -> None:
        with writing(self._folder):
            for file, part in zip(self._files, rows.split(self._strip, 1), strict=True):
                file.write(as_array(pool.empty(*part.shape, dtype=part.dtype).copy_(part)).reshape(-1).data)
                file.flush()
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # or it would push the graph out

    def strips(self) -> Iterator[Tensor]:
        """Each in turn, in one buffer."""
        buffer = pool.table(len(self) * min(self._strip, self.size(1)), dtype=self.dtype)
        for file, width in zip(self._files, self._widths(), strict=True):
            file.seek(0)
            for part in buffer[: len(self) * width].split(1 << 25):
                file.readinto(as_array(part).data)  # type: ignore[attr-defined]
                os.posix_fadvise(file.fileno(), 0, file.tell(), os.POSIX_FADV_DONTNEED)
            yield buffer[: len(self) * width].view(-1, width)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        """It is fast for rows that lie together."""
        rows = torch.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        out = pool.empty(len(rows), self.size(1), dtype=self.dtype)
        for file, part in zip(self._files, out.split(self._strip, 1), strict=True) if len(rows) else ():
            table = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=self.dtype).view(len(self), -1)
            part.copy_(pool.take(table, rows))
        return out

    def _widths(self) -> list[int]:
        return [min(self._strip, self.size(1) - left) for left in range(0, self.size(1), self._strip)]
