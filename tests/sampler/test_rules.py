"""What the hop loop and the padded capacities rely on, for every rule."""

import pytest
import torch

from sagehop.graph.types import EDGE, NODE
from sagehop.sampler.capacity import hop_sizes
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import sample_outward
from sagehop.sampler.rules import All, Uniform, UniformWithReplacement, rule_for
from sagehop.sampler.topology import GraphTopology

EACH_RULE = pytest.mark.parametrize(
    "rule", [All(), Uniform(0), Uniform(3), Uniform(40), UniformWithReplacement(3), UniformWithReplacement(40)], ids=str
)
EVERY_NODE = torch.arange(60, dtype=torch.int32)


@EACH_RULE
def test_a_target_gets_as_many_of_its_own_edges_as_the_rule_allows(awkward, rule):
    indptr, positions = rule.pick(awkward, EVERY_NODE, key=5)

    for node, picked in enumerate(positions.split(indptr.diff().tolist())):
        own = range(awkward.indptr[node], awkward.indptr[node + 1])
        distinct = set(picked.tolist())
        assert distinct <= set(own)
        assert len(picked) == rule.most_edges(len(own))
        assert rule.repeats_edges or len(distinct) == len(picked)


@EACH_RULE
def test_the_neighbours_are_the_sources_of_the_picked_edges(awkward, rule):
    indptr, positions = rule.pick(awkward, EVERY_NODE, key=5)

    same_indptr, neighbours = rule.pick_neighbours(awkward, EVERY_NODE, key=5)

    assert torch.equal(same_indptr, indptr)
    assert torch.equal(neighbours, awkward.indices[positions])


@EACH_RULE
@pytest.mark.parametrize("seeds", [[0], [0] * 30, list(range(60))], ids=["a hub", "repeats", "every node"])
def test_no_hop_outgrows_its_capacity(awkward, rule, seeds):
    rules = [{EDGE: rule}] * 2
    repeats = len(seeds) - len(set(seeds))
    capacities = hop_sizes(awkward, len(seeds), rules, repeats, awkward.max_degrees)

    sample = sample_outward(GraphTopology(awkward), {NODE: Frontier(torch.tensor(seeds).int())}, rules, seed=0)

    for hop, capacity in zip(sample.hops, capacities, strict=True):
        assert len(hop.targets[NODE].nodes) <= capacity[EDGE].targets
        assert len(hop.edges[EDGE].sources) <= capacity[EDGE].edges
        assert hop.num_src[NODE] <= capacity[EDGE].sources


def test_a_fanout_of_minus_one_takes_every_edge_once_even_with_replacement():
    assert rule_for(-1, replace=True) == All()
