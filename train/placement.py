"""Which of a job's tables go on the GPU, and which stay in host memory."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from sagehop.graph import Graph, SparseRows
from sagehop.runtime import InputError, limits
from sagehop.runtime.memory import huge_pages, pinned, pool

DESCRIPTIONS = {  # fastest first
    "device": "everything on the GPU",
    "host-features": "the features in host memory, the topology on the GPU",
    "host": "the features and the topology in host memory",
}
SLICE = 1 << 25  # elements moved at once, so that a table is never on the GPU in two types
LOWER = "Lower --batch-size, --fanouts or --hidden, or use --precision bf16"


@dataclass(frozen=True)
class Needs:
    """A job's sizes in bytes.

    Attributes:
        work: What is always on the GPU: the steps' buffers, weights, optimizer and the arrays of nodes.
        scoring: The tables that the final scores hold at once, in place of `features`. Each goes on the
            GPU if there is room, else in host memory.
    """

    work: int
    topology: int
    features: int
    scoring: tuple[int, ...] = ()


def place(needs: Needs, device_free: int, host_free: int, choice: str = "auto") -> str:
    """The fastest placement that fits, or `choice` if it does."""
    names = list(DESCRIPTIONS) if choice == "auto" else [choice]
    for name in names:
        if _problem(needs, name, device_free, host_free) is None:
            return name
    # The first that the GPU has room for asks the least of the host.
    closest = next((name for name in names if on_device(needs, name) <= device_free), names[-1])
    problem = _problem(needs, closest, device_free, host_free)
    raise InputError(f"{problem}{'.' if choice == 'auto' else ', or try --placement auto.'}")


def on_device(needs: Needs, name: str) -> int:
    return needs.work + needs.topology * (name != "host") + needs.features * (name == "device")


def host_bytes(needs: Needs, name: str) -> int:
    """Pinned, beside the graph as it was loaded."""
    return on_device(needs, "device") - on_device(needs, name)


def _problem(needs: Needs, name: str, device_free: int, host_free: int) -> str | None:
    on_card, on_host, host_topology = on_device(needs, name), host_bytes(needs, name), needs.topology * (name == "host")
    start = f"With {DESCRIPTIONS[name]}, this job needs"
    if on_card > device_free:
        return f"{start} {gigabytes(on_card)} on the GPU, where {gigabytes(device_free)} is free. {LOWER}"
    if on_host > host_free:
        return (
            f"{start} {gigabytes(on_host)} of host memory, where {gigabytes(host_free)} is free. "
            "Give it more, or use --precision bf16"
        )
    spare, spilled = device_free - needs.work - needs.topology + host_topology, host_topology
    for table in needs.scoring:
        spare, spilled = (spare - table, spilled) if table <= spare else (spare, spilled + table)
    if spilled > host_free:
        return (
            f"{start} {gigabytes(spilled)} of host memory for its final scores, where {gigabytes(host_free)} is free. "
            "Give it more, or lower --hidden"
        )
    return None


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.2f} GB"


def moved(table: Any, device: torch.device, in_host: bool, dtype: torch.dtype | None = None) -> Any:
    """`table` as a tensor of `device` and `dtype`, with its memory on the device or in the host."""
    if isinstance(table, SparseRows):
        parts = (moved(part, device, in_host) for part in (table.indptr, table.indices, table.values))
        return table if table.device == device and not in_host else SparseRows(*parts, table.width)  # type: ignore[call-arg]
    dtype = dtype or table.dtype
    if not in_host and table.device == device:
        return table if dtype == table.dtype else pool.table(*table.shape, dtype=dtype, device=device).copy_(table)
    out = (pinned if in_host else torch).empty(*table.shape, dtype=dtype, device=device)
    rows = max(1, SLICE // max(1, table.shape[1:].numel()))
    for part, values in zip(out.split(rows), table.split(rows), strict=True):
        part.copy_(values.to(device))
    return out


def without_features(graph: Graph, device: torch.device, in_host: bool) -> Graph:
    indptr, indices = (moved(table, device, in_host) for table in (graph.indptr, graph.indices))
    return dataclasses.replace(graph, indptr=indptr, indices=indices, x=torch.empty(graph.num_nodes, 0)).to(device)


def for_sampling(graph: Graph, x: Any, shared: bool) -> Graph:
    """`graph`, after its mapped tables and `x` have been given huge pages, if all of them fit in memory.

    Where the system cannot do that, edges that are not `shared` are copied, if that leaves the features room.
    """
    tables = [graph.indices, graph.indptr, *((x.indices, x.values) if isinstance(x, SparseRows) else (x,))]
    sizes, free = list(map(limits.mapped_bytes, tables)), limits.free_memory()
    huge = sum(sizes) < free and all(huge_pages.collapse(t) for t, size in zip(tables, sizes, strict=True) if size)
    if huge or shared or not 0 < sizes[0] < free / 4:
        return graph
    return dataclasses.replace(graph, indices=pool.table(graph.num_edges, dtype=torch.int32).copy_(graph.indices))
