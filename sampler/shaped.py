"""What the two loaders that are shaped like PyG's have in common."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from sagehop.graph import checks, csr
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.hashing import Key, fresh_seed
from sagehop.runtime.process.allocator import LARGE_BATCH, Recycler
from sagehop.sampler import adjacency
from sagehop.sampler.kernels import kernels_for

# Sampling uses torch's threads in the calling process, which is faster than any number of workers.
WORKER_ARGUMENTS = (
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "worker_init_fn",
    "timeout",
    "multiprocessing_context",
)


class Topology:
    """A private, checked copy of a graph's edges, which remembers where each one came from."""

    def __init__(self, graph: Any, num_nodes: int, with_ids: bool = True) -> None:
        self.num_nodes = num_nodes
        if adjacency.is_sparse(graph):
            if (graph.size(0), graph.size(1)) != (num_nodes, num_nodes):
                raise InputError(f"adj_t is {graph.size(0):,} x {graph.size(1):,}, but there are {num_nodes:,} nodes.")
            self.rows = adjacency.sparse_rows(graph)
        else:
            self.rows = csr.from_edges(graph, num_nodes, num_nodes, with_order=with_ids)
        self.device = self.rows.indptr.device

    def expand(self, targets: Tensor, fanout: int, key: Key, replace: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """(offsets, neighbours, the edges' positions in `rows`) for one hop from the int32 `targets`."""
        kernels = kernels_for(targets)
        if replace and fanout * len(targets) > checks.MAX_NODES:  # no degree bounds it
            raise InputError(f"With replacement, a hop would have {fanout * len(targets):,} edges. Lower its fanout.")
        offsets, positions = kernels.sample(self.rows.indptr, None, targets, fanout, key, replace=replace)
        return offsets, kernels.look_up(self.rows.indices, positions, torch.int32), positions

    def edge_ids(self, positions: Tensor) -> Tensor:
        """The places of these edges in the user's own order."""
        order = self.rows.order
        return positions if order is None else kernels_for(order).look_up(order, positions, torch.int64)


class ShapedLoader(DataLoader):
    """A `DataLoader` that takes the arguments about workers, and starts none."""

    _reached = 0  # nodes in the latest batch

    def __init__(self, dataset: Sequence[int], collate: Callable[[Any], Any], arguments: dict[str, Any]) -> None:
        if arguments.get("batch_size", 1) is None:
            raise InputError("batch_size=None is not supported: pass a number, or a batch_sampler.")
        unused = ("dataset", "collate_fn", *WORKER_ARGUMENTS)
        super().__init__(dataset, collate_fn=collate, **{k: v for k, v in arguments.items() if k not in unused})  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        with Recycler() as recycler:
            for batch in super().__iter__():
                if self._reached >= LARGE_BATCH:
                    recycler.start()
                yield batch

    def _fresh_seed(self) -> int:
        return fresh_seed(self.generator)


def hop_sizes(values: Any, name: str) -> list[int]:
    """PyG's fanouts: unlike a block's, there may be none, and one may be 0."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, dict) or not isinstance(values, Sequence) or isinstance(values, str):
        raise InputError(f"{name} must list a number for each hop, such as [15, 10, 5], not {values!r}.")
    return [whole(value, f"Each of {name}", -1) for value in values]


def seed_nodes(values: Any, num_nodes: int, name: str) -> Tensor:
    """Checked int64 ids on the CPU, which are ours to keep, from ids, a mask or None."""
    if values is None:
        return torch.arange(num_nodes)
    tensor = checks.as_tensor(values, name)
    column = tensor.dim() == 0 or tensor.shape[1:] == (1,)
    return checks.as_nodes(tensor.reshape(-1) if column else tensor, num_nodes, name).to("cpu", copy=True)
