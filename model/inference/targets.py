"""Which nodes each layer of exact inference computes, and how many of them at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime import backends
from sagehop.runtime.cuda import devices
from sagehop.sampler.batch import sample_hop
from sagehop.sampler.capacity import HopSize

# Elements in the largest temporary of one chunk.
CPU_CHUNK = 1 << 23  # so that the pool can keep a chunk's buffers
SMALLEST_GPU_CHUNK = 1 << 22  # each chunk makes the host wait
LARGEST_GPU_CHUNK = 1 << 28
BYTES_IN_FLIGHT = 16  # for each of those elements, with the chunk's other temporaries
GPU_SHARE = 4  # a chunk takes at most this part of the free memory


def needed_nodes(graph: Graph, nodes: Tensor | None, num_layers: int) -> list[Tensor]:
    """For each layer, the int32 targets that the last layer's output for `nodes` depends on. None means all."""
    if nodes is None:
        return [torch.arange(graph.num_nodes, dtype=torch.int32, device=graph.device)] * num_layers
    needed = [nodes.to(graph.device, torch.int32)]
    while len(needed) < num_layers:
        needed.insert(0, _with_neighbours(graph, needed[0]))
    return needed


def hop_sizes(graph: Graph, needed: Sequence[Tensor]) -> list[HopSize]:
    """The size of each layer's work."""
    sources = [graph.num_nodes, *map(len, needed[:-1])]
    return [
        HopSize(targets=len(targets), edges=int(degrees(graph, targets).sum()), sources=count)
        for targets, count in zip(needed, sources, strict=True)
    ]


def degrees(graph: Graph, nodes: Tensor) -> Tensor:
    return graph.indptr[1:].index_select(0, nodes) - graph.indptr.index_select(0, nodes)


def chunk_elements(device: torch.device) -> int:
    """On a GPU a power of two, so that a small change in free memory seldom changes the rounding."""
    if not backends.is_gpu(device):
        return CPU_CHUNK
    bytes_each = GPU_SHARE * BYTES_IN_FLIGHT
    affordable = devices.free_memory(device, bytes_each * LARGEST_GPU_CHUNK) // bytes_each
    exponent = max(SMALLEST_GPU_CHUNK, affordable).bit_length() - 1
    return min(LARGEST_GPU_CHUNK, 1 << exponent)


def chunks(items: Tensor, sizes: Tensor, elements: int) -> Sequence[Tensor]:
    """Runs of `items` whose sizes add up to about `elements`. No items make one empty run."""
    _, lengths = (sizes.cumsum(0) // elements).unique_consecutive(return_counts=True)
    return items.split(lengths.tolist() or [0])


def _with_neighbours(graph: Graph, nodes: Tensor) -> Tensor:
    """`nodes` and the sources of their edges, in rising order."""
    reached = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
    reached[nodes] = True
    sizes = 2 * degrees(graph, nodes) + 8  # an edge's id in two types, and a node's offsets
    for chunk in chunks(nodes, sizes, chunk_elements(graph.device)):
        reached.index_fill_(0, sample_hop(graph, chunk).block.indices.long(), True)
    return reached.nonzero()[:, 0].int()
