"""A table of exact inference that the ranks on one machine hold together."""

import torch
from torch import Tensor

from sagehop.model.tables.dense import DenseTable
from sagehop.runtime import InputError, backends
from sagehop.runtime.distributed import shared_memory
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.memory import pinned


class SharedTable(DenseTable):
    """It is in the host's memory. Every rank makes the same calls, and they meet before any of them reads it."""

    def __init__(self, ranks: Ranks, count: int, like: Tensor) -> None:
        """An empty table for `count` rows `like` these."""
        mapping = shared_memory.mapped(ranks, count * like.size(1) * like.itemsize)
        if mapping is None:
            raise InputError("The ranks on a machine could not map the memory that they share. Check ulimit -v.")
        self.in_host = backends.is_gpu(like.device)
        memory = (
            pinned.of_mapping(mapping, like.device) if self.in_host else torch.frombuffer(mapping, dtype=torch.uint8)
        )
        super().__init__(memory.view(like.dtype).view(count, -1))
        self._ranks = ranks
        self._writes = 0

    def write(self, rows: Tensor | slice, values: Tensor) -> None:
        """The neighbours take turns."""
        neighbours = self._ranks.on_this_machine
        if neighbours[self._writes % len(neighbours)] == self._ranks.rank:
            super().write(rows, values)
        self._writes += 1
