"""The hop loop, on a graph that can be checked by eye."""

import pytest
import torch

from sagehop.graph import Graph
from sagehop.graph.types import EDGE, NODE
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import sample_outward
from sagehop.sampler.rules import All
from sagehop.sampler.topology import GraphTopology


@pytest.fixture
def topology():
    """The sources of node 0 are 3 and 2, that of node 3 is 1, and the others have none."""
    return GraphTopology(Graph.from_csr([0, 2, 2, 2, 3, 3], [3, 2, 1]))


def two_hops_from_node_0(topology, **options):
    hops, nodes = sample_outward(
        topology, {NODE: Frontier(torch.tensor([0]).int())}, [{EDGE: All()}] * 2, seed=0, **options
    )
    return hops, nodes[NODE].nodes


def described(hop):
    """(targets, indptr, indices, num_src)"""
    edges = hop.edges[EDGE]
    return hop.targets[NODE].nodes.tolist(), edges.indptr.tolist(), edges.sources.tolist(), hop.num_src[NODE]


def test_by_default_every_node_reached_is_expanded_again(topology):
    (first, second), nodes = two_hops_from_node_0(topology)

    assert nodes.tolist() == [0, 3, 2, 1]
    assert described(first) == ([0], [0, 2], [1, 2], 3)
    assert described(second) == ([0, 3, 2], [0, 2, 3, 3], [1, 2, 3], 4)


def test_the_frontier_is_the_nodes_that_the_last_hop_added(topology):
    (_, second), nodes = two_hops_from_node_0(topology, frontier_only=True)

    assert nodes.tolist() == [0, 3, 2, 1]
    assert described(second) == ([3, 2], [0, 1, 1], [3], 4)


def test_the_last_hop_can_keep_the_graphs_ids(topology):
    (_, second), nodes = two_hops_from_node_0(topology, relabel_last=False)

    assert nodes.tolist() == [0, 3, 2]
    assert described(second) == ([0, 3, 2], [0, 2, 3, 3], [3, 2, 1], 5)
