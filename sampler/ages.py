"""How long before a seed's time things happened. A model sees only these ages, never a time.

An age is float32. It is NaN, for missing, unless its time is strictly earlier than the seed's.
"""

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import SampledHop


def of_targets(graph: Graph, hop: SampledHop, node_type: str) -> Tensor | None:
    """(targets, columns): a node's own age, its dates', and that of the latest edge of each timed type into it."""
    targets = hop.targets[node_type]
    times = targets.times
    if times is None:
        return None
    nodes = graph.nodes[node_type]
    columns = []
    if nodes.time is not None:  # a seed's own row may be of its very time
        columns.append((times - nodes.time[targets.nodes]).clamp(min=0).float()[:, None])
    if nodes.dates is not None:
        columns.append(_ages(nodes.dates[targets.nodes], times))
    for edge_type, picked in hop.edges.items():
        edge_times = graph.edges[edge_type].time
        if edge_type.dst == node_type and edge_times is not None and picked.spans is not None:
            columns.append(_ages(_latest(edge_times, picked.spans)[:, None], times))
    return torch.cat(columns, dim=1) if columns else None


def of_edges(graph: Graph, hop: SampledHop, edge_type: EdgeType, *, outermost: bool) -> Tensor | None:
    """(edges, columns): an edge's age, if it has a time; and in the outermost hop, those of its source's dates."""
    picked = hop.edges[edge_type]
    dates = graph.nodes[edge_type.src].dates
    columns = [] if picked.ages is None else [picked.ages[:, None]]
    if outermost and dates is not None:
        columns.append(_of_dates(dates, hop.targets[edge_type.dst].neighbours(picked.indptr, picked.sources)))
    if len(columns) > 1:
        return torch.cat(columns, dim=1)
    return columns[0] if columns else None


def _of_dates(dates: Tensor, sources: Frontier) -> Tensor:
    times = sources.times
    assert times is not None
    return _ages(dates[sources.nodes], times)


def _latest(edge_times: Tensor, spans: Tensor) -> Tensor:
    """The time of the last edge that each target sees, or NaN."""
    first, count = spans.unbind(1)
    if len(edge_times) == 0:
        return torch.full_like(first, torch.nan, dtype=torch.float64)
    return edge_times.index_select(0, (first + count - 1).clamp(min=0)).masked_fill_(count == 0, torch.nan)


def _ages(events: Tensor, times: Tensor) -> Tensor:
    ages = times[:, None] - events
    return torch.where(ages > 0, ages, torch.nan).float()
