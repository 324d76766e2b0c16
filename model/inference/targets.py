"""Which nodes each layer of exact inference computes, and how many of them at once."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime import backends
from sagehop.runtime.cuda import devices
from sagehop.sampler.capacity import HopSize, HopSizes
from sagehop.sampler.hop import sample_block

# Elements in the largest temporary of one chunk.
CPU_CHUNK = 1 << 23  # so that the pool can keep a chunk's buffers
SMALLEST_GPU_CHUNK = 1 << 22  # each chunk makes the host wait
LARGEST_GPU_CHUNK = 1 << 28
BYTES_IN_FLIGHT = 16  # for each of those elements, with the chunk's other temporaries
GPU_SHARE = 4  # a chunk takes at most this part of the free memory


Needed = Mapping[str, Tensor]  # one layer's int32 targets, by type


def needed_nodes(graph: Graph, nodes: Mapping[str, Tensor] | None, num_layers: int) -> list[Needed]:
    """For each layer, the targets that the last layer's output for `nodes` depends on. None means all."""
    if nodes is None:
        reached = graph.types.reached(num_layers - 1)
        every = {
            name: torch.arange(len(graph.nodes[name]), dtype=torch.int32, device=graph.device) for name in reached[-1]
        }
        return [{name: every[name] for name in names} for names in reversed(reached)]
    last = {name: nodes.get(name, torch.empty(0)).to(graph.device, torch.int32) for name in graph.types.seeded}
    needed: list[Needed] = [last]
    while len(needed) < num_layers:
        needed.insert(0, _with_neighbours(graph, needed[0]))
    return needed


def hop_sizes(graph: Graph, needed: Sequence[Needed]) -> list[HopSizes]:
    """The size of each layer's work."""
    sizes: list[HopSizes] = []
    sources = {name: len(nodes) for name, nodes in graph.nodes.items()}
    for targets in needed:
        by_type = {}
        for edge_type, relation in graph.edges.items():
            if edge_type.dst in targets:
                nodes = targets[edge_type.dst]
                by_type[edge_type] = HopSize(len(nodes), int(relation.degrees(nodes).sum()), sources[edge_type.src])
        sizes.append(by_type)
        sources = {name: len(nodes) for name, nodes in targets.items()}
    return sizes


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


def _with_neighbours(graph: Graph, targets: Needed) -> Needed:
    """`targets` and the sources of their edges, in rising order."""
    edges = {edge_type: relation for edge_type, relation in graph.edges.items() if edge_type.dst in targets}
    names = [name for name in graph.nodes if name in targets or any(edge_type.src == name for edge_type in edges)]
    reached = {name: torch.zeros(len(graph.nodes[name]), dtype=torch.bool, device=graph.device) for name in names}
    for name, nodes in targets.items():
        reached[name][nodes] = True
    for edge_type, relation in edges.items():
        nodes = targets[edge_type.dst]
        sizes = 2 * relation.degrees(nodes) + 8  # an edge's id in two types, and a node's offsets
        for chunk in chunks(nodes, sizes, chunk_elements(graph.device)):
            reached[edge_type.src].index_fill_(0, sample_block(relation, chunk).indices.long(), True)
    return {name: mask.nonzero()[:, 0].int() for name, mask in reached.items()}
