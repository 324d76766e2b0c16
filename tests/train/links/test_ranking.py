"""Ranks and metrics against ogb's evaluator and scikit-learn, from a plain matrix of scores."""

import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score, roc_auc_score

from sagehop.graph.links.preparing import for_links
from sagehop.train.links import effort, ranking
from sagehop.train.links.ranking import Exam, rank
from sagehop.train.links.scanning import Best, keep_best
from sagehop.train.links.scores import Scores, Tile
from tests.link_graphs import KINDS, flipped, pairs_of, random_links


class Table(Scores):
    """In small tiles and chunks."""

    def __init__(self, matrix, candidates=None):
        self.matrix = matrix
        self.candidates = torch.arange(matrix.size(1)) if candidates is None else candidates

    def of_links(self, links):
        return self.matrix[links.src, links.dst]

    def tiles(self, queries):
        for number, candidates in enumerate(self.candidates.split(17)):
            yield Tile(17 * number, candidates, self.matrix[queries.src][:, candidates].contiguous())

    def chunks(self, queries):
        return [len(run) for run in queries.src.split(7)]


def case(kind, split, levels=None, timed=False):
    """A graph, scores (with ties if they have few `levels`), and the pairs that are earlier than `split` and in it."""
    graph = for_links(random_links(kind, edges=1200, nodes=60, timed=timed))
    shape = graph.known_links.num_dst, graph.known_links.num_src
    matrix = torch.rand(shape) if levels is None else torch.randint(levels, shape).float()
    earlier = flipped(pairs_of(graph.known_links)) | (pairs_of(graph.links.valid) if split == "test" else set())
    if kind != "bipartite":
        earlier |= {(node, node) for node in range(shape[0])}
    return graph, matrix, earlier, pairs_of(graph.links.held_out[split])


def negatives_of(links, matrix, known, candidates):
    rows = [
        [matrix[src, each] if (src, each) not in known else -torch.inf for each in candidates]
        for src in links.src.tolist()
    ]
    return torch.tensor(rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("split", "levels", "count", "timed"), [("valid", None, 999, False), ("test", 5, 30, False), ("test", 9, 999, True)]
)
def test_mrr_and_hits_are_ogbs(kind, split, levels, count, timed):
    evaluator = pytest.importorskip("ogb.linkproppred").Evaluator("ogbl-citation2")
    graph, matrix, earlier, own = case(kind, split, levels, timed)
    exam = Exam.of(graph, split)
    candidates = effort.candidates_of(graph, count)

    ranked = rank(exam, Table(matrix, candidates))

    links = exam.links
    negatives = negatives_of(links, matrix, earlier | own, candidates.tolist())
    expected = evaluator.eval({"y_pred_pos": matrix[links.src, links.dst], "y_pred_neg": negatives})
    assert pairs_of(links) == own
    for metric in ("mrr", "hits@1", "hits@3", "hits@10"):
        assert ranked.score(metric) == pytest.approx(float(expected[f"{metric}_list"].mean()), abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("split", ["valid", "test"])
def test_recall_and_ndcg_are_means_over_sources_of_lists_that_lack_only_earlier_links(kind, split):
    graph, matrix, earlier, own = case(kind, split)
    is_own, is_earlier = (torch.zeros_like(matrix, dtype=torch.bool) for _ in range(2))
    is_own[tuple(torch.tensor(list(own)).T)] = True
    is_earlier[tuple(torch.tensor(list(earlier)).T)] = True
    lists, is_own = matrix.masked_fill(is_earlier, -1)[is_own.any(1)], is_own[is_own.any(1)]

    ranked = rank(Exam.of(graph, split), Table(matrix))

    for cutoff in (2, 20):
        recall = is_own.gather(1, lists.topk(cutoff).indices).sum(1) / is_own.sum(1)
        assert ranked.score(f"recall@{cutoff}") == pytest.approx(float(recall.mean()))
        assert ranked.score(f"ndcg@{cutoff}") == pytest.approx(ndcg_score(is_own, lists, k=cutoff))


def test_under_time_a_sources_other_test_links_stay_in_its_list():
    graph, matrix, earlier, _ = case("bipartite", "test", timed=True)
    exam = Exam.of(graph, "test")
    events = list(zip(*(each.tolist() for each in exam.links), strict=True))

    ranked = rank(exam, Table(matrix))

    for (src, dst, time), place in zip(events, ranked.place.tolist(), strict=True):
        listed = [each for each in range(matrix.size(1)) if (src, each) not in earlier or (src, each, time) in events]
        assert place == 1 + (matrix[src, listed] > matrix[src, dst]).sum()


def test_roc_auc_is_scikit_learns_on_the_drawn_negatives():
    graph, matrix, earlier, own = case("bipartite", "test", levels=6)
    links = Exam.of(graph, "test").links
    drawn = ranking.drawn_columns(links.size, matrix.size(1), torch.device("cpu"))
    negatives = negatives_of(links, matrix, earlier | own, range(matrix.size(1))).gather(1, drawn)
    scores = torch.cat([matrix[links.src, links.dst], negatives[negatives.isfinite()]])

    found = rank(Exam.of(graph, "test"), Table(matrix)).score("roc-auc")

    assert found == pytest.approx(roc_auc_score(np.arange(len(scores)) < links.size, scores))


def test_a_sample_of_the_queries_keeps_their_ranks():
    graph, matrix, _, _ = case("bipartite", "valid")
    whole, some = Exam.of(graph, "valid"), Exam.of(graph, "valid", most_queries=10)
    assert len(some.queries.src) == 10
    is_kept = torch.isin(whole.links.src, some.queries.src)
    assert torch.equal(rank(some, Table(matrix)).rank, rank(whole, Table(matrix)).rank[is_kept])


@pytest.mark.parametrize("count", [1, 5, 300])
def test_the_best_are_those_of_a_stable_sort(count):
    scores = torch.randint(40, (9, 300)).float().masked_fill(torch.rand(9, 300) < 0.2, -torch.inf)
    best = Best.empty(9, count, scores.device)
    for candidates in torch.arange(300).split(140):
        best = keep_best(best, scores[:, candidates].contiguous(), candidates)

    values, nodes = (each[:, :count] for each in scores.sort(dim=1, descending=True, stable=True))
    assert torch.equal(best.in_order().scores, values)
    assert torch.equal(best.in_order().nodes, nodes.masked_fill(values.isinf(), -1))
