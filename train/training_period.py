"""What a model may learn from beside the labels: under time, nothing after the last training label or link."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.sampler import BlockLoader, LinkLoader
from sagehop.sampler.hop import Hop
from sagehop.sampler.sampling import Sampling

MEASURED_SEEDS = 256
SHORT = 0.1  # the quantile of the ages that becomes their unit
FINEST = 0.01  # of the median age, so that ages of nearly nothing do not make the unit tiny


def nodes_in_training(graph: Graph, node_type: str) -> Tensor:
    """The nodes of one type whose features may decide a scaling."""
    seeds = graph.seeds(graph.train)
    if node_type == graph.labelled and graph.links is None:
        return seeds.nodes if graph.label_rows is None else seeds.nodes.unique()
    nodes = graph.nodes[node_type]
    times = seeds.times if graph.links is None else _time_of_last_link(graph)
    if times is None:
        return torch.arange(len(nodes), device=graph.device)
    end = times.max()
    if nodes.time is not None:
        return (nodes.time <= end).nonzero()[:, 0]

    timed = [graph.edges[each] for each in graph.types.into(node_type) if graph.edges[each].time is not None]
    is_known = torch.full((len(nodes),), not timed, device=graph.device)
    for relation in timed:
        assert relation.time is not None
        linked = (relation.indptr.diff() > 0).nonzero()[:, 0]
        is_known[linked] |= relation.time[relation.indptr[linked]] <= end
    return is_known.nonzero()[:, 0]


def _time_of_last_link(graph: Graph) -> Tensor | None:
    """Of those for training."""
    assert graph.links is not None
    times = graph.edges[graph.links.edge_type].time
    return None if graph.links.events is None or times is None else times[graph.links.events.positions[-1:]]


def count_earlier_than_training(graph: Graph, rows: Tensor, trained_on: Graph) -> int:
    """How many of these rows of `graph.y` are from before the last label that a run on `trained_on` learned from."""
    times = _label_times(graph)
    learned = _label_times(trained_on)
    if times is None or learned is None:
        return 0
    return int((times[rows] < float(learned[trained_on.train].max())).sum())


def _label_times(graph: Graph) -> Tensor | None:
    return graph.nodes[graph.labelled].time if graph.label_rows is None else graph.label_rows.times


def time_unit(graph: Graph, sampling: Sampling) -> float:
    """A short age among those of the events that training seeds see. So no result depends on the unit of time."""
    if not graph.is_timed:
        return 1.0
    hops = _hops_of_some_seeds(graph, sampling)
    found = [torch.empty(0, device=graph.device)]
    for hop in reversed(hops):  # the nearest hop that has any
        timed_blocks = [block for each, block in hop.blocks.items() if graph.edges[each].time is not None]
        found += [block.ages[:, 0] for block in timed_blocks if block.ages is not None]
        if sum(map(len, found)):
            break
    else:
        found += [ages.flatten() for ages in hops[0].ages.values()]
    ages = torch.cat(found)
    ages = ages[ages > 0].sort().values
    if len(ages) == 0:
        return 1.0
    return max(float(ages[int(SHORT * len(ages))]), FINEST * float(ages[len(ages) // 2]))


def _hops_of_some_seeds(graph: Graph, sampling: Sampling) -> Sequence[Hop]:
    """They are spread evenly over all those of training."""
    fanouts, edge_fanouts, neighbours, _ = sampling
    if graph.links is None:
        rows = graph.train[:: math.ceil(len(graph.train) / MEASURED_SEEDS)]
        return (
            BlockLoader(graph, fanouts, seed=0, edge_fanouts=edge_fanouts, neighbours=neighbours).sample(rows, 0).hops
        )
    loader = LinkLoader(graph, fanouts, seed=0, negatives=1, edge_fanouts=edge_fanouts, neighbours=neighbours)
    places = torch.arange(0, loader.num_seeds, math.ceil(loader.num_seeds / MEASURED_SEEDS), device=graph.device)
    return loader.sample(places if graph.links.events is None else graph.links.events.positions[places], 0).hops
