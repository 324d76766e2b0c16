"""The baselines of links, against networkx and dense formulas."""

import dataclasses
import itertools

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph.links.preparing import for_links
from sagehop.train.evaluation.links import baselines
from sagehop.train.evaluation.links.baselines import Popularity, adamic_adar, item_neighbours
from sagehop.train.links.ranking import Exam, rank
from tests.link_graphs import KINDS, links_of, pairs_of, random_links


def counts_before(graph, time=None):
    """Dense (sources, targets)."""
    relation = graph.edges[graph.links.edge_type]
    links = links_of(relation)
    if time is not None:
        links = links.among(links.time < time)
    counts = torch.zeros(relation.num_src, relation.num_dst)
    return counts.index_put_((links.src, links.dst), torch.ones(links.size), accumulate=True)


def dense_walks(kind, own, others):
    """A source's links are those of `own`, and every other node's those of `others`."""
    if kind == "bipartite":
        items = torch.nn.functional.normalize((others > 0).float(), dim=0)
        return (own > 0).float() @ items.T @ items
    own, others = ((each + each.T > 0).float().fill_diagonal_(0) for each in (own, others))
    return own / others.sum(1).clamp(min=2).log() @ others


def walks_of(kind, graph, candidates, links):
    return (item_neighbours if kind == "bipartite" else adamic_adar)(graph, candidates, links)


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_adamic_adar_is_networkxs(kind):
    graph = for_links(random_links(kind, edges=200))
    links = Exam.of(graph, "test").links
    training = nx.empty_graph(40)
    training.add_edges_from((src, dst) for src, dst in pairs_of(graph.edges[graph.links.edge_type]) if src != dst)
    expected = nx.adamic_adar_index(training, torch.stack([links.src, links.dst], dim=1).tolist())

    found = adamic_adar(graph, torch.arange(40), links).of_links(links)

    assert_close(found, torch.tensor([float(score) for _, _, score in expected]))
    assert found.any()


@pytest.mark.parametrize(("kind", "timed"), list(itertools.product(KINDS, [False, True])))
def test_the_scores_are_the_dense_formulas_and_see_no_future(kind, timed):
    graph = for_links(random_links(kind, timed=timed, weighted=True))
    exam = Exam.of(graph, "valid")
    candidates = torch.arange(0, 40, 3)
    start = exam.links.time.min() if timed else None
    times = exam.queries.time if timed else [None] * len(exam.queries.src)
    popular, walked = [], []
    for source, time in zip(exam.queries.src, times, strict=True):
        popular.append(counts_before(graph, time).sum(0))
        walked.append(dense_walks(kind, counts_before(graph, time), counts_before(graph, start))[source])

    for scores, rows in (
        (Popularity(graph, candidates), torch.stack(popular)),
        (walks_of(kind, graph, candidates, exam.links), torch.stack(walked)),
    ):
        assert_close(scores.of_links(exam.links), rows[exam.query_numbers, exam.links.dst])
        assert_close(next(scores.tiles(exam.queries)).scores, rows[:, candidates])


def test_a_target_that_does_not_exist_yet_is_no_candidate():
    graph = for_links(random_links("bipartite", timed=True))
    places = dataclasses.replace(
        graph.nodes["place"], time=torch.zeros(60).double().index_fill(0, torch.tensor(7), 1e3)
    )
    graph = dataclasses.replace(graph, nodes={**graph.nodes, "place": places})
    exam = Exam.of(graph, "test")

    for scores in (Popularity(graph, torch.arange(60)), item_neighbours(graph, torch.arange(60), exam.links)):
        assert next(scores.tiles(exam.queries)).scores.isinf().all(0).nonzero().tolist() == [[7]]


@pytest.mark.parametrize("kind", ["directed", "bipartite"])
def test_small_chunks_give_the_same_ranks(kind, monkeypatch):
    graph = for_links(random_links(kind))
    exam = Exam.of(graph, "test")
    walks = walks_of(kind, graph, torch.arange(40), exam.links)
    at_once = rank(exam, walks)

    monkeypatch.setattr(baselines, "NUMBERS_AT_ONCE", 150)

    assert len(walks.chunks(exam.queries)) > 3
    assert_close(rank(exam, walks), at_once, rtol=0, atol=0)
