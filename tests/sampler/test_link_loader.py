"""Batches of links. The oracle for hidden edges is the same sampler on a graph that really lacks them."""

import dataclasses

import pytest
import torch
from scipy.stats import chisquare
from torch.testing import assert_close

from sagehop.graph import Relation
from sagehop.graph.links import pairs
from sagehop.model import GraphSAGE, TypedGraphSAGE
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader, LinkLoader
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hop import hops_around
from sagehop.sampler.links.shuffling import shuffled
from sagehop.sampler.topology import GraphTopology
from tests.link_graphs import KINDS, flipped, links_of, pairs_of, random_links, with_places_that_open
from tests.typed_graphs import VIEWED, shop_graph


def contents(hops):
    blocks = [block for hop in hops for block in hop.blocks.values()]
    found = [each for block in blocks for each in (block.indptr, block.indices, block.degrees(), block.shares)]
    return [tensor.cpu() for tensor in found if tensor is not None]


def lacking(graph, batch):
    """`graph` without the batch's edges, in either direction."""
    forward, reverse = graph.links.edge_type, graph.links.reverse_type
    own = pairs_of(batch.contrast.links)
    if forward.src == forward.dst:
        own |= flipped(own)

    def without(relation: Relation, unwanted):
        src, dst, _ = links_of(relation)
        is_unwanted = torch.tensor([pair in unwanted for pair in zip(src.tolist(), dst.tolist(), strict=True)])
        return pairs.without(relation, is_unwanted.nonzero()[:, 0])

    edges = {forward: without(graph.edges[forward], own), reverse: without(graph.edges[reverse], flipped(own))}
    return dataclasses.replace(graph, edges=graph.edges | edges)


@pytest.mark.parametrize("kind", [*KINDS, "typed"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fanouts", [(3, 2, 4), (-1, 35)], ids=str)
def test_a_batch_is_sampled_as_if_the_graph_lacked_its_edges(kind, weighted, fanouts):
    graph = (
        shop_graph(weighted=weighted)
        if kind == "typed"
        else random_links(kind, nodes=50, edges=3000, weighted=weighted)
    )
    loader = LinkLoader(graph, fanouts, 90, seed=3, negatives=5, edge_type=VIEWED if kind == "typed" else None)
    step, seeds = next(loader.schedule(1))

    batch = loader.sample(seeds, step)

    smaller = lacking(loader.graph, batch)
    rules = LinkLoader(smaller, fanouts).rules()
    seed_nodes = {name: Frontier(nodes) for name, nodes in batch.hops[-1].targets.items()}
    expected = hops_around(GraphTopology(smaller), seed_nodes, rules, 3, step, None)
    assert smaller.num_edges <= loader.graph.num_edges - 90
    assert_close(contents(batch.hops), contents(expected), atol=0, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("timed", [False, True])
def test_each_rank_has_all_the_negatives_and_hides_the_whole_batch(kind, timed):
    loader = LinkLoader(random_links(kind, features=3, timed=timed), (3, 2), 101, seed=0, negatives=7)
    model = TypedGraphSAGE(loader.graph, 8, 2, degree=True)
    step, seeds = next(loader.schedule(0))

    def outputs(part):
        batch = loader.sample(seeds, step, part=part)
        return model(loader.graph.x_dict, batch).split(batch.sizes)

    src, dst, negatives = outputs(slice(None))
    for part in (slice(0, None, 3), slice(2, None, 3), slice(200, None, 201)):
        assert_close(outputs(part), (src[part], dst[part], negatives))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("timed", [False, True])
def test_an_epoch_has_each_training_link_once_and_known_pairs_are_training_edges(kind, timed):
    loader = LinkLoader(random_links(kind, timed=timed), [2], 64, seed=0, negatives=25)
    graph = loader.graph
    relation = graph.edges[graph.links.edge_type]
    positions = torch.arange(relation.num_edges) if not timed else graph.links.events.positions.sort().values
    training = pairs_of(links_of(relation).among(positions))

    first, second = list(loader), list(loader)

    assert torch.equal(torch.cat([batch.seeds for batch in first]).sort().values, positions)
    assert not torch.equal(torch.cat([each.seeds for each in first]), torch.cat([each.seeds for each in second]))
    for batch in first:
        one_type = kind != "bipartite"
        expected = [
            [(src, negative) in training or (one_type and src == negative) for negative in batch.negatives.tolist()]
            for src in batch.src.tolist()
        ]
        assert batch.is_known.tolist() == expected
        assert batch.contrast.counts.tolist() == ((batch.src != batch.dst) | (not one_type)).tolist()


def test_a_hub_is_struck_out_as_any_other_source():
    loader = LinkLoader(random_links("bipartite", nodes=20, edges=500), [2], 50, seed=0, negatives=4)
    training = pairs_of(loader.graph.edges[loader.graph.links.edge_type])
    for batch in loader:
        expected = [[(src, each) in training for each in batch.negatives.tolist()] for src in batch.src.tolist()]
        assert batch.is_known.tolist() == expected


def test_negatives_are_uniform_over_the_targets_type():
    loader = LinkLoader(random_links("bipartite"), [1], 2, seed=0, negatives=7)
    counts = torch.bincount(torch.cat([batch.negatives for batch in loader]))
    assert len(counts) == 60 and chisquare(counts).pvalue > 0.01
    assert next(iter(LinkLoader(random_links("bipartite"), [1], negatives=999))).negatives.tolist() == list(range(60))


def test_under_time_each_end_sees_all_its_past_and_the_negatives_that_of_the_first_link():
    loader = LinkLoader(random_links("bipartite", timed=True), [-1], 50, seed=0, negatives=9)
    src, dst, time = links_of(loader.graph.edges[loader.graph.links.edge_type])
    for batch in loader:
        into_places, into_users = (block.degrees() for block in batch.hops[0].blocks.values())

        def earlier(ends, nodes, times):
            return ((ends == nodes[:, None]) & (time < times[:, None])).sum(1)

        assert torch.equal(into_users[batch.src_index], earlier(src, batch.src, batch.time))
        assert torch.equal(into_places[batch.dst_index], earlier(dst, batch.dst, batch.time))
        assert torch.equal(into_places[batch.negative_index], earlier(dst, batch.negatives, batch.time.min()[None]))
        assert batch.time.max() - batch.time.min() < 25


def test_a_negative_that_does_not_exist_yet_does_not_count():
    loader = LinkLoader(with_places_that_open(), [2], 20, seed=0, negatives=50)
    for batch in loader:
        is_later = loader.graph.nodes["place"].time[batch.negatives] > batch.time.min()
        assert torch.equal(batch.is_known.all(0), is_later)


def test_the_outputs_are_those_of_a_model_of_ones_own_on_the_blocks():
    loader = LinkLoader(random_links("undirected", features=5), [3, 3], 30, negatives=6)
    model = GraphSAGE(5, 8, 2)
    batch = next(iter(loader))
    h = loader.graph.x[batch.n_id]
    for depth, (conv, block) in enumerate(zip(model.convs, batch.blocks, strict=True)):
        h = conv((h, h[: block.num_dst]), block.edge_index)
        h = h.relu() if depth == 0 else h

    found = model(loader.graph.x, batch).split(batch.sizes)

    assert_close(found, (h[batch.src_index], h[batch.dst_index], h[batch.negative_index]))
    assert torch.equal(batch.n_id[batch.dst_index], batch.dst)


@pytest.mark.parametrize("of_links", [False, True])
def test_short_epochs_go_through_all_the_seeds_before_one_comes_again(of_links, awkward):
    if of_links:
        loader = LinkLoader(awkward, [2], 4, seed=0, epoch_size=10)
    else:
        loader = BlockLoader(awkward, [2], None, 4, shuffle=True, seed=0, epoch_size=10)
    epochs = [[seeds for _, seeds in loader.schedule(epoch)] for epoch in range(loader.num_seeds // 10)]

    assert {tuple(map(len, epoch)) for epoch in epochs} == {(4, 4, 2)}
    assert len(torch.cat([seeds for epoch in epochs for seeds in epoch]).unique()) == 10 * len(epochs)
    assert [step for step, _ in loader.schedule(2, first=1)] == [7, 8]
    assert torch.equal(next(loader.schedule(2, first=1))[1], epochs[2][1])


@pytest.mark.parametrize("count", [1, 2, 5, 64, 65, 1000])
def test_a_shuffle_is_a_permutation(count):
    assert shuffled(torch.arange(count), count, key=9).sort().values.tolist() == list(range(count))


def test_every_item_is_as_likely_to_come_first():
    firsts = torch.cat([shuffled(torch.zeros(1, dtype=torch.long), 50, key * 7919) for key in range(2000)])
    assert chisquare(torch.bincount(firsts)).pvalue > 0.01


def test_edges_that_were_edited_through_numpy_are_refused():
    loader = LinkLoader(random_links("undirected"), [2])
    loader.graph.indices.numpy()[:] = 10**6
    with pytest.raises(InputError, match="indices"):
        next(iter(loader))
