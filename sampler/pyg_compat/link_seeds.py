"""The seed nodes of a batch of links and its negatives, laid out and labelled as PyG does."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling
from torch_geometric.sampler.neighbor_sampler import neg_sample

from sagehop.graph.types import EDGE
from sagehop.sampler.kernels import cpu
from sagehop.sampler.pyg_compat.arguments import checked_seeds


class LinkSeeds(NamedTuple):
    """Where a batch of links starts from.

    Attributes:
        nodes, times: By node type.
        metadata: That of PyG's sampler output: `input_id`, and then where the links' ends are among the seeds.
    """

    nodes: dict[str, Tensor]
    times: dict[str, Tensor]
    metadata: tuple[Tensor | None, ...]


def link_seeds(
    links: EdgeSamplerInput,
    negatives: NegativeSampling | None,
    counts: Mapping[str, int],
    node_times: Mapping[str, Tensor],
    disjoint: bool,
) -> LinkSeeds:
    """The sources come before the targets, and the links' ends before the negatives'.

    With PyG's `edge_sample` in its place, a batch on Cora takes 1.4 times as long.
    """
    src, _, dst = links.input_type or EDGE
    sources, targets = links.row, links.col
    count = sources.size(0)
    if negatives is not None:
        if negatives.is_binary():
            drawn = neg_sample(sources, negatives, counts[src], links.time, node_times.get(src), "src")
            sources = torch.cat([sources, drawn])
        drawn = neg_sample(targets, negatives, counts[dst], links.time, node_times.get(dst), "dst")
        targets = torch.cat([targets, drawn])

    nodes = _by_type(src, sources, dst, targets)
    places = []
    for name, ends in nodes.items():
        nodes[name], found = (ends, torch.arange(ends.size(0))) if disjoint else _each_once(ends, counts[name])
        places.append(found)
    every_place = places[0] if len(places) == 1 else torch.cat(places)

    times = {}
    source_times = None
    if links.time is not None:
        source_times = _repeated(links.time, sources.size(0))
        times = _by_type(src, source_times, dst, _repeated(links.time, targets.size(0)))

    if negatives is None or negatives.is_binary():
        labels = links.label if negatives is None else _with_negatives(links.label, count, sources.size(0) - count)
        return LinkSeeds(nodes, times, (links.input_id, every_place.view(2, sources.size(0)), labels, source_times))
    others = every_place[2 * count :]
    by_link = others.view(negatives.amount, count).T if disjoint else others.view(count, negatives.amount)
    triplets = every_place[:count], every_place[count : 2 * count], by_link.squeeze(-1)
    return LinkSeeds(nodes, times, (links.input_id, *triplets, source_times))


def _by_type(src: str, of_sources: Tensor, dst: str, of_targets: Tensor) -> dict[str, Tensor]:
    return {src: torch.cat([of_sources, of_targets])} if src == dst else {src: of_sources, dst: of_targets}


def _each_once(ends: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """`torch.unique` with its inverse, which takes five times as long."""
    ids = checked_seeds(ends, num_nodes)
    rising, _ = cpu.relabel(ids[:0], torch.from_numpy(np.sort(ids.numpy())), num_nodes)
    _, places = cpu.relabel(rising, ids, num_nodes)
    return rising.long(), places.long()


def _repeated(times: Tensor, length: int) -> Tensor:
    """A negative has the time of the link that it was drawn for."""
    count = times.size(0)
    return times if length == count else times.repeat(math.ceil(length / count))[:length]


def _with_negatives(labels: Tensor | None, num_links: int, num_negatives: int) -> Tensor:
    labels = torch.ones(num_links) if labels is None else labels
    return torch.cat([labels, labels.new_zeros(num_negatives, *labels.shape[1:])])
