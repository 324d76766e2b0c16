"""Preparing a graph for links: no held-out edge may be left in it, in any form."""

import dataclasses

import pytest
import torch

from sagehop.graph import EdgeType, Graph, NodeSet, Relation
from sagehop.graph.links import splitting
from sagehop.graph.links.preparing import for_links
from sagehop.graph.relation import TEST, TRAIN, VALID
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError
from tests.link_graphs import KINDS, VISITS, flipped, from_edges, links_of, pairs_of, random_links
from tests.typed_graphs import HOLDS, PLACED_BY, VIEWED, shop_graph


def with_split(graph, choose):
    """`choose` gives the first edge type's split, from its links."""
    edge_type, relation = next(iter(graph.edges.items()))
    split = choose(links_of(relation)).to(torch.int8)
    return dataclasses.replace(graph, edges={**graph.edges, edge_type: dataclasses.replace(relation, split=split)})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_an_edge_its_reverse_and_its_repeats_are_in_one_split(kind, seed):
    graph = random_links(kind, nodes=30, edges=700, seed=seed)

    prepared = for_links(graph)

    links = prepared.links
    splits = [pairs_of(prepared.edges[links.edge_type]), pairs_of(links.valid), pairs_of(links.test)]
    assert set.union(*splits) == pairs_of(graph.edges[links.edge_type])
    assert pairs_of(prepared.edges[links.reverse_type]) == flipped(splits[0])
    assert links.is_undirected == (kind == "undirected")
    if kind != "bipartite":
        splits = [pairs | flipped(pairs) for pairs in splits]
    assert sum(map(len, splits)) == len(set.union(*splits))


@pytest.mark.parametrize(("kind", "each"), [("undirected", 2), ("bipartite", 1)])
def test_a_twentieth_is_held_out_twice_up_to_a_limit(kind, each, monkeypatch):
    graph = random_links(kind, nodes=300, edges=4000)
    edges = len(
        {pair for pair in pairs_of(next(iter(graph.edges.values()))) if kind == "bipartite" or pair[0] < pair[1]}
    )

    links = for_links(graph).links
    monkeypatch.setattr(splitting, "MOST_HELD_OUT", 30)
    capped = for_links(graph).links

    assert links.valid.size == links.test.size == each * (edges // 20)
    assert capped.valid.size == capped.test.size == each * 30


def test_the_order_of_the_edges_plays_no_part():
    pairs = torch.randint(50, (2, 600))
    one, other = (for_links(from_edges("directed", each, (50, 50))).links for each in (pairs, pairs.flip(1)))
    assert pairs_of(one.test) == pairs_of(other.test)


def test_repeats_become_one_edge_with_the_sum_of_their_weights():
    graph = from_edges("bipartite", torch.tensor([[1, 0, 1], [0, 0, 0]]), (2, 1), weight=torch.tensor([1.0, 2, 4]))
    for relation in for_links(graph, hold_out=False).edges.values():
        assert relation.weight.tolist() == [2, 5]


def test_a_reverse_is_known_by_its_edges_whatever_its_name():
    visited_by = EdgeType("place", "visited_by", "user")
    graph = from_edges("bipartite", torch.randint(30, (2, 400)), (30, 30), reverse=visited_by)
    twin = EdgeType("user", "also", "place")
    graph = dataclasses.replace(graph, edges={**graph.edges, twin: graph.edges[VISITS]})

    prepared = for_links(graph)

    assert list(prepared.edges) == [VISITS, visited_by]
    assert not flipped(pairs_of(prepared.edges[visited_by])) & pairs_of(prepared.links.test)


def test_a_feature_that_was_made_of_the_degree_is_dropped():
    graph = dataclasses.replace(random_links("undirected", features=1), encoding={"features": [{"kind": "degree"}]})
    assert for_links(graph).num_features == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_given_split_is_kept_and_validation_is_taken_from_training(kind):
    graph = with_split(random_links(kind), lambda links: TEST * ((links.src + links.dst) % 5 == 0))
    given = pairs_of(next(iter(graph.edges.values())))

    links = for_links(graph).links

    is_scored = {pair: kind == "bipartite" or pair[0] != pair[1] for pair in given}
    assert pairs_of(links.test) == {pair for pair in given if sum(pair) % 5 == 0 and is_scored[pair]}
    assert links.valid.size > 0 and not pairs_of(links.valid) & pairs_of(links.test)


@pytest.mark.parametrize(
    ("kind", "choose"),
    [
        ("undirected", lambda links: TEST * (links.src < links.dst) * (links.src < 3)),
        ("directed", lambda links: VALID * (links.src < links.dst)),
        ("bipartite", lambda links: TEST * (torch.arange(links.size) % 2)),
    ],
)
def test_a_split_that_separates_reverses_or_repeats_is_refused(kind, choose):
    with pytest.raises(InputError, match="must be in one split"):
        for_links(with_split(random_links(kind), choose))


@pytest.mark.parametrize("kind", KINDS)
def test_events_are_split_by_time_and_all_stay_in_the_graph(kind):
    graph = random_links(kind, nodes=200, timed=True)

    prepared = for_links(graph)

    links = prepared.links
    relation = prepared.edges[links.edge_type]
    training = relation.time[links.events.positions]
    assert relation.num_edges == graph.edges[links.edge_type].num_edges
    assert (training.diff() >= 0).all()
    assert training.max() < links.valid.time.min() and links.valid.time.max() < links.test.time.min()
    assert 0.03 < links.test.size / relation.num_edges < 0.07
    assert flipped(pairs_of(prepared.known_links)) == pairs_of(links_of(relation).among(links.events.positions))


def test_an_event_that_repeats_an_earlier_link_is_scored_only_if_nearly_all_do():
    seldom, mostly = (for_links(random_links("bipartite", nodes=nodes, edges=900, timed=True)) for nodes in (50, 10))

    earlier = flipped(pairs_of(seldom.known_links))
    assert seldom.links.events.repeats > 0 and not earlier & pairs_of(seldom.links.valid)
    assert not (earlier | pairs_of(seldom.links.valid)) & pairs_of(seldom.links.test)
    assert pairs_of(mostly.links.test) <= flipped(pairs_of(mostly.known_links))


def test_a_split_against_the_order_of_time_is_refused():
    graph = random_links("bipartite", timed=True)
    assert for_links(with_split(graph, lambda links: TEST * (links.time > 80))).links.test.time.min() == 81
    with pytest.raises(InputError, match="does not follow the time"):
        for_links(with_split(graph, lambda links: torch.where(links.src < 5, TEST, TRAIN)))


@pytest.mark.parametrize("edge_type", [PLACED_BY, HOLDS], ids=str)
def test_a_timed_nodes_own_link_is_no_earlier_than_the_node_either_way(edge_type):
    graph = shop_graph(timed=True)

    prepared = for_links(graph, edge_type)

    for each in (edge_type, prepared.links.reverse_type):
        src, dst, time = links_of(prepared.edges[each])
        assert torch.equal(time, graph.nodes["order"].time[src if each.src == "order" else dst])


def test_a_link_is_not_asked_for_where_its_time_is_its_targets():
    born = torch.randint(50, (200,)).double()
    nodes = NodeSet(torch.empty(200, 0), time=born)
    pairs = torch.randint(200, (2, 1500))
    graph = Graph.from_parts(
        {NODE: nodes}, {EDGE: Relation.from_edges(torch.cat([pairs, pairs.flip(0)], dim=1), nodes, nodes)}
    )

    prepared = for_links(graph)

    training = links_of(prepared.relation).among(prepared.links.events.positions)
    assert prepared.links.is_undirected and prepared.num_edges == 3000
    for links in (training, prepared.links.valid, prepared.links.test):
        assert links.size and torch.equal(links.time, born[links.src])
    with pytest.raises(InputError, match="gives the target away"):
        for_links(shop_graph(timed=True), PLACED_BY.reversed())


def test_a_type_whose_pairs_are_nearly_all_predicted_ones_is_dropped_and_a_wider_one_is_kept():
    pairs = torch.randint(100, (2, 600))
    graph = from_edges("bipartite", pairs, (100, 100))
    users, places = graph.nodes.values()
    others = {
        EdgeType("place", "part", "user"): Relation.from_edges(pairs.flip(0)[:, :300], places, users),
        EdgeType("user", "nearly", "place"): Relation.from_edges(
            torch.cat([pairs, pairs[:, :9].flip(0)], 1), users, places
        ),
        EdgeType("user", "sees", "place"): Relation.from_edges(torch.cat([pairs, pairs.flip(0)], 1), users, places),
    }
    prepared = for_links(dataclasses.replace(graph, edges=graph.edges | others), VISITS)
    assert [each.name for each in prepared.edges] == ["visits", "sees", "rev_visits"]


def test_clear_refusals():
    with pytest.raises(InputError, match="too few edges to split"):
        for_links(random_links("undirected", edges=15))
    with pytest.raises(InputError, match="too few different times"):
        for_links(from_edges("bipartite", torch.randint(9, (2, 99)), (9, 9), time=torch.arange(99) % 2))
    with pytest.raises(InputError, match=r"--edge-type: one of .*customer.viewed.product"):
        for_links(shop_graph())
    with pytest.raises(InputError, match="no edge type 'seen'"):
        for_links(shop_graph(), "seen")
    with pytest.raises(InputError, match="may lack edges"):
        for_links(shop_graph(), VIEWED).save("store")
    nodes = NodeSet(torch.empty(3, 0))
    empty = Graph.from_parts({"a": nodes}, {EdgeType("a", "to", "a"): Relation.from_edges([[], []], nodes, nodes)}, "a")
    with pytest.raises(InputError, match="too few edges to split"):
        for_links(empty)
