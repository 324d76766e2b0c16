"""The sampling kernels in plain torch operations, for any device."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from sagehop.runtime.hashing import draw_tensor, shift_right


def sample(indptr: Tensor, indices: Tensor, targets: Tensor, fanout: int, key: int) -> tuple[Tensor, Tensor]:
    targets = targets.long()
    first = indptr[targets]
    degree = indptr[targets + 1] - first
    size = degree if fanout < 0 else degree.clamp(max=fanout)
    offsets = pad(size.cumsum(0), (1, 0))
    row = torch.repeat_interleave(size)
    rank = torch.arange(len(row), device=row.device) - offsets[row]
    if (cut := size < degree).any():
        rank[cut[row]] = _floyd(draw_tensor(key, targets[cut]), degree[cut], fanout).flatten()
    return offsets, indices[first[row] + rank]


def relabel(targets: Tensor, neighbours: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    nodes = torch.cat([targets, neighbours]).long()
    position = torch.arange(len(nodes), device=nodes.device)
    earliest = nodes.new_empty(num_nodes).scatter_reduce_(0, nodes, position, "amin", include_self=False)[nodes]
    kept = (earliest == position) | (position < len(targets))
    return nodes[kept].int(), (kept.cumsum(0) - 1)[earliest[len(targets) :]].int()


def transpose(indptr: Tensor, indices: Tensor, num_src: int) -> tuple[Tensor, Tensor]:
    offsets = pad(torch.bincount(indices, minlength=num_src).cumsum(0), (1, 0))
    return offsets, torch.repeat_interleave(indptr.diff())[indices.argsort(stable=True)].int()


def _floyd(streams: Tensor, degree: Tensor, size: int) -> Tensor:
    ranks = degree.new_empty(len(degree), size)
    for j in range(size):
        bound, bits = degree - size + j + 1, draw_tensor(streams, j)
        rank = (shift_right(bits, 32) * bound + ((bits & 0xFFFFFFFF) * bound >> 32)) >> 32
        ranks[:, j] = torch.where((ranks[:, :j] == rank[:, None]).any(1), bound - 1, rank)
    return ranks
