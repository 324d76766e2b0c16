"""The `DataLoader` that the PyG-compatible loaders are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler

from sagehop.runtime import InputError
from sagehop.runtime.process.allocator import LARGE_BATCH, Recycler

# Sampling uses torch's threads in the calling process, which is faster than any number of workers.
WORKER_ARGUMENTS = (
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "worker_init_fn",
    "timeout",
    "multiprocessing_context",
)
# A loader sets these two itself. As PyG does, it ignores those that it is given.
OWN_ARGUMENTS = ("dataset", "collate_fn")


class InProcessLoader(DataLoader):
    """A `DataLoader` that takes the arguments about workers, and starts none.

    A subclass may also derive from PyG's loader of its name, for `isinstance` alone: PyG's constructor and iterator
    are passed over.

    Attributes:
        nodes_reached: The nodes in the latest batch, which a subclass sets. A pass over large batches has the C
            allocator keep freed memory.
    """

    nodes_reached = 0

    def __init__(
        self, dataset: Sequence[int], collate: Callable[[list[int]], object], arguments: Mapping[str, object]
    ) -> None:
        if arguments.get("batch_size", 1) is None:
            raise InputError("batch_size=None is not supported: pass a number, or a batch_sampler.")
        passed_on = {name: value for name, value in arguments.items() if name not in OWN_ARGUMENTS + WORKER_ARGUMENTS}
        DataLoader.__init__(self, dataset, collate_fn=collate, **passed_on)  # type: ignore[arg-type]

    _get_iterator = DataLoader._get_iterator  # noqa: SLF001

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        with Recycler() as recycler:
            for batch in self._batches():
                if self.nodes_reached >= LARGE_BATCH:
                    recycler.start()
                yield batch

    def _batches(self) -> Iterator[object]:
        """The usual passes cut their batches from one array. Through torch's lists, Cora's take 1.25 times as long."""
        batching = self.batch_sampler
        if self.pin_memory or not isinstance(self.dataset, range) or type(batching) is not BatchSampler:
            return super().__iter__()
        if not _is_a_whole_pass(batching.sampler):
            return super().__iter__()
        _draw_seed(self.generator)  # as torch's iterator does for its workers, so that a shuffle is PyG's
        order = _order_of(batching.sampler)
        size = batching.batch_size
        return (self.collate_fn(order[size * number : size * (number + 1)]) for number in range(len(batching)))


def _is_a_whole_pass(sampler: object) -> bool:
    """Whether it is one that a `DataLoader` makes for itself."""
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    return type(sampler) is SequentialSampler


def _order_of(sampler: Any) -> np.ndarray:
    if type(sampler) is SequentialSampler:
        return np.arange(len(sampler))
    generator = sampler.generator or torch.Generator().manual_seed(_draw_seed(None))
    return torch.randperm(len(sampler), generator=generator).numpy()


def _draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator))
