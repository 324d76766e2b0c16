"""The `DataLoader` that the PyG-compatible loaders are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils.data import DataLoader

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
        super().__init__(dataset, collate_fn=collate, **passed_on)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        with Recycler() as recycler:
            for batch in super().__iter__():
                if self.nodes_reached >= LARGE_BATCH:
                    recycler.start()
                yield batch
