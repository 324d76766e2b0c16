"""The laws of weighted and timed sampling, on one target with a few edges."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from sagehop.graph import Graph, NodeSet, Relation
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from sagehop.sampler.capacity import capacities_for
from sagehop.sampler.kernels import cpu
from tests.typed_graphs import VIEWED, shop_graph

TARGETS = 4000  # which all have the same edges, and draw apart
WEIGHTS = [5, 0, 1, 0.25, 12, 3, 0]


def stars(weights=None, times=None, now=None):
    """Every node has an edge from each of the first few."""
    degree = len(weights or times)
    nodes = NodeSet(torch.zeros(TARGETS, 1))
    pairs = torch.cartesian_prod(torch.arange(degree), torch.arange(TARGETS)).T
    weight, time = (None if each is None else torch.tensor(each)[pairs[0]] for each in (weights, times))
    labels = {} if now is None else {"label_nodes": torch.arange(TARGETS), "label_times": [now] * TARGETS}
    return Graph.from_parts(
        {NODE: nodes}, {EDGE: Relation.from_edges(pairs, nodes, nodes, weight=weight, time=time)}, **labels
    )


def block_of(graph, fanout, **options):
    return BlockLoader(graph, [fanout], seed=3, **options).sample(torch.arange(TARGETS), 0).hops[0].blocks[EDGE]


def assert_drawn_in_proportion(sources, weights):
    counts = np.bincount(sources, minlength=len(weights))
    weights = np.array(weights, float)
    assert not counts[weights == 0].any()
    assert chisquare(counts[weights > 0], weights[weights > 0] / weights.sum() * len(sources)).pvalue > 0.001


def test_past_the_fanout_each_draw_follows_the_weights_and_no_other_draw():
    first, second, _ = block_of(stars(WEIGHTS), 3).indices.view(TARGETS, 3).T

    assert_drawn_in_proportion(first * len(WEIGHTS) + second, np.outer(WEIGHTS, WEIGHTS).ravel())


def test_the_sampled_mean_has_no_bias():
    values = torch.tensor([1.0, 1000, -4, 30, 2, 7, 1000])
    block = block_of(stars(WEIGHTS), 2)

    estimates = (block.shares * values[block.indices]).view(TARGETS, 2).sum(1)

    assert abs(estimates.mean() - np.average(values, weights=WEIGHTS)) < 3.5 * estimates.std() / TARGETS**0.5


def test_up_to_the_fanout_every_edge_keeps_its_share():
    block = block_of(stars(WEIGHTS), len(WEIGHTS))

    assert block.indices[:7].tolist() == list(range(7))
    assert block.shares[:7].tolist() == pytest.approx(np.array(WEIGHTS) / sum(WEIGHTS))


@pytest.mark.parametrize("fanout", [2, 3])
def test_weights_that_add_up_to_none_give_no_share(fanout):
    assert not block_of(stars([0, 0, 0]), fanout).shares.any()


def test_an_edited_weight_changes_the_draws():
    graph = stars([1.0, 1.0, 1.0])
    block_of(graph, 1)

    graph.relation.weight[graph.indices != 2] = 0

    assert (block_of(graph, 1).indices == 2).all()


def test_the_most_recent_are_strictly_earlier():
    block = block_of(stars(times=[4, 1, 5, 3, 5, 9, 2], now=5), 3)

    assert block.indices[:3].tolist() == [6, 3, 0]
    assert block.ages[:3, 0].tolist() == [3, 2, 1]
    assert (block.degrees() == 4).all()


@pytest.mark.parametrize(("weights", "expected"), [(None, [1, 1, 0, 1, 0, 0, 1]), (WEIGHTS, [5, 0, 0, 0.25, 0, 0, 0])])
def test_a_draw_is_among_the_earlier_edges(weights, expected):
    graph = stars(weights, times=[4, 1, 5, 3, 5, 9, 2], now=5)

    assert_drawn_in_proportion(block_of(graph, 1, neighbours="uniform").indices, expected)


@given(st.lists(st.integers(-3, 3), max_size=70), st.integers(-4, 4))
def test_the_search_counts_what_is_earlier(times, now):
    rising = torch.tensor(sorted(times), dtype=torch.float64)
    indptr = torch.tensor([0, 0, len(times)])

    spans = cpu.spans(indptr, rising.int(), torch.tensor([1, 0]).int(), rising, torch.tensor([now, now]).double())

    assert spans[:, 1].tolist() == [sum(time < now for time in times), 0]


@given(st.lists(st.integers(-2, 9), max_size=40))
def test_a_keys_first_place_is_found(keys):
    assert cpu.first_places(torch.tensor(keys, dtype=torch.int64)).tolist() == [keys.index(key) for key in keys]


def test_seeds_of_one_time_share_their_nodes_and_others_do_not():
    def sources_reached(times):
        graph = stars(times=[1, 2, 3])
        graph = Graph.from_parts(graph.nodes, graph.edges, label_nodes=[8, 9], label_times=times)
        return BlockLoader(graph, [3, 1]).sample(torch.arange(2), 0).hops[0].targets[NODE].tolist()

    assert sources_reached([7, 7]) == [8, 9, 0, 1, 2]
    assert sources_reached([7, 3]) == [8, 9, 0, 1, 2, 0, 1]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("fanouts", [[2, 3, 2], [-1, -1, -1]])
def test_no_typed_hop_outgrows_its_capacity(timed, fanouts):
    graph = shop_graph(timed=timed, weighted=True)
    loader = BlockLoader(graph, fanouts, seed=0)
    rows = torch.cat([torch.arange(40), torch.zeros(9, dtype=torch.int64)])

    by_layer = loader.sample(rows, 0).blocks_dict

    for blocks, sizes in zip(reversed(by_layer), capacities_for(graph, len(rows), loader.rules(), 9), strict=True):
        for edge_type, block in blocks.items():
            assert (np.array([block.num_dst, block.num_edges, block.num_src]) <= sizes[edge_type]).all()


@pytest.mark.parametrize("name", ["viewed", "customer.viewed.product", tuple(VIEWED)])
def test_an_edge_type_may_have_its_own_fanouts(name):
    loader = BlockLoader(shop_graph(), [5, 5], edge_fanouts={name: [5, 1]})

    outermost, _ = loader.sample(torch.arange(20), 0).blocks_dict

    assert outermost[VIEWED].indptr.diff().max() == 1 < outermost[VIEWED.reversed()].indptr.diff().max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_fanouts": {"veiwed": [1, 1]}}, "no edge type 'veiwed'"),
        ({"edge_fanouts": {"viewed": [1]}}, "there are 2 hops"),
        ({"edge_fanouts": {"viewed": [1, 1], VIEWED: [1, 2]}}, "two lists"),
        ({"neighbours": "last"}, "recent, uniform"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        BlockLoader(shop_graph(), [5, 5], **options)


@given(pairs=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), max_size=40), known=st.integers(0, 8))
def test_pairs_are_relabelled_in_order_of_first_appearance(pairs, known):
    nodes, moments = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T.contiguous()
    expected = pairs[:known] + [pair for pair in dict.fromkeys(pairs[known:]) if pair not in pairs[:known]]

    found = cpu.relabel_pairs(nodes[:known].int(), moments[:known], nodes[known:].int(), moments[known:])

    sources, kept_moments, local = (each.tolist() for each in found)
    assert list(zip(sources, kept_moments, strict=True)) == expected
    assert local == [expected.index(pair) for pair in pairs[known:]]


@given(degrees=st.lists(st.integers(0, 12), max_size=20))
def test_each_edge_gets_its_rows_value(degrees):
    values = torch.arange(len(degrees)) * 3
    indptr = torch.tensor([0, *degrees]).cumsum(0)
    assert torch.equal(cpu.spread(values, indptr, sum(degrees)), values.repeat_interleave(indptr.diff()))
