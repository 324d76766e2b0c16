"""`evaluate` on runs that learned links."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch

from sagehop.graph.links.preparing import for_links
from sagehop.graph.relation import TEST, VALID
from sagehop.graph.types import EDGE
from sagehop.runtime import InputError
from sagehop.train import Config, evaluate, fit
from sagehop.train.evaluation.links import comparing
from sagehop.train.evaluation.links.selection import Lesson, choose
from sagehop.train.evaluation.sampling import Estimate
from sagehop.train.evaluation.verdict import verdict_on_links
from sagehop.train.links import effort
from sagehop.train.tasks import LinkTask
from tests.link_graphs import flipped, from_edges, links_of, pairs_of, random_links

QUICK = Config(fanouts=(4,), hidden=8, id_embeddings=8, batch_size=512, negatives=20, epochs=1, device="cpu")


def with_more_edges(graph, count, *, timed=False):
    """An undirected graph of 40 nodes, with so many more edges, which are later than all of its own."""
    old = links_of(graph.edges[EDGE])
    old = old.among(old.src <= old.dst)
    new = torch.randint(40, (2, count), generator=torch.Generator().manual_seed(5))
    times = {"time": torch.cat([old.time, 1000 + torch.arange(count)])} if timed else {}
    return from_edges("undirected", torch.cat([torch.stack([old.src, old.dst]), new], dim=1), (40, 40), **times)


def with_a_split(graph):
    links = links_of(graph.edges[EDGE])
    codes = ((links.src + links.dst) % 3).to(torch.int8)
    return dataclasses.replace(graph, edges={EDGE: dataclasses.replace(graph.edges[EDGE], split=codes)})


def chosen_on(later, own, split=None):
    return choose(later, split, Lesson(Path("run"), LinkTask.for_training(for_links(own), QUICK), own, had_init=False))


@pytest.mark.parametrize(
    ("kind", "timed", "second"),
    [("undirected", False, "adamic_adar"), ("directed", True, "adamic_adar"), ("bipartite", False, "item_neighbours")],
)
def test_on_its_own_graph_a_run_gets_the_scores_of_its_result(kind, timed, second, monkeypatch):
    monkeypatch.setattr(effort, "MOST_SCORES", 0)
    monkeypatch.setattr(effort, "FEWEST_CANDIDATES", 50)
    graph = random_links(kind, timed=timed)
    result = fit(graph, QUICK, out="run", metric="hits@3")

    found = evaluate(result, graph)

    assert found.score.value == result.test
    assert found.comparison["model"].metrics == found.details["scores"] == result.scores["test"]
    assert list(found.comparison) == ["model", "popularity", second]
    among = "among a fixed sample of 50 of 60 nodes" if kind == "bipartite" else "among all 40 nodes"
    assert f"{found.links} test links, {among}" in str(found)
    assert json.loads(found.to_json())["all_candidates"] == (kind != "bipartite")
    assert sum(each["nodes"] for each in found.details["by_degree"]) == found.nodes
    page = found.report.read_text()
    assert all(text in page for text in ("Popularity", "ndcg@20", "Score by degree", "Training"))


def test_validation_links_flatter_and_what_is_for_labels_is_refused():
    graph = random_links("undirected")
    result = fit(graph, QUICK, out="run")

    for arguments, message in (({"split": "train"}, "Choose test or valid"), ({"threshold": 0.5}, "learned links")):
        with pytest.raises(InputError, match=message):
            evaluate(result, graph, **arguments)
    assert not (result.folder / "report.html").exists()
    found = evaluate(result, graph, split="valid")
    assert found.score.value == result.valid
    assert "flatters" in found.notes[0]


def test_with_hubs_every_row_is_on_one_sample_or_the_walks_are_left_out(monkeypatch):
    graph = random_links("undirected", nodes=200, edges=2000, groups=10)
    result = fit(graph, QUICK, out="run")
    monkeypatch.setattr(comparing, "MOST_WORK", 10_000)

    without = evaluate(result, graph)
    monkeypatch.setattr(comparing, "FEWEST_QUERIES", 10)
    sampled = evaluate(result, graph)

    assert list(without.comparison) == ["model", "popularity"]
    assert without.compared_links == without.links > sampled.compared_links
    assert sampled.score == without.score
    model, _, walks = sampled.comparison.values()
    assert model.score.value != sampled.score.value
    assert walks.lead.value == pytest.approx(model.score.value - walks.score.value)
    assert "Adamic-Adar" in sampled.verdict
    assert f"On {sampled.compared_links} of them" in str(sampled)


def test_of_a_later_graph_the_links_that_the_run_did_not_learn_from_are_held_out():
    own = random_links("undirected")
    later = with_more_edges(own, 60)
    unseen = pairs_of(later.edges[EDGE]) - pairs_of(own.edges[EDGE]) | pairs_of(for_links(own).links.test)

    graph = chosen_on(later, own).graph

    assert pairs_of(graph.links.test) == {(src, dst) for src, dst in unseen if src != dst}
    assert pairs_of(graph.edges[EDGE]) == pairs_of(later.edges[EDGE]) - unseen
    with pytest.raises(InputError, match="no --edge-split"):
        chosen_on(later, own, "valid")


def test_most_of_a_far_larger_graph_still_carries_messages():
    own = random_links("undirected", edges=60)
    later = with_more_edges(own, 600)

    chosen = chosen_on(later, own)

    scored = pairs_of(chosen.graph.links.test)
    assert scored == flipped(scored)
    assert chosen.graph.edges[EDGE].num_edges > 2 * len(scored) > 0
    assert "a fixed sample" in chosen.notes[0]


@pytest.mark.parametrize(("split", "code"), [(None, TEST), ("valid", VALID)])
def test_a_later_graphs_own_split_is_followed(split, code):
    own = random_links("undirected")
    later = with_a_split(with_more_edges(own, 200))
    links, codes = links_of(later.edges[EDGE]), later.edges[EDGE].split
    trained = for_links(own)
    learned = pairs_of(trained.edges[EDGE]) | pairs_of(trained.links.valid)

    chosen = chosen_on(later, own, split)

    expected = pairs_of(links.among((codes == code) & (links.src != links.dst))) - learned
    assert pairs_of(chosen.graph.links.held_out[chosen.split]) == expected
    assert not pairs_of(chosen.graph.edges[EDGE]) & pairs_of(links.among(codes == TEST)) - learned


def test_under_time_a_later_graph_is_scored_after_the_runs_validation():
    own = random_links("undirected", timed=True)
    later = with_more_edges(own, 30, timed=True)

    scored = chosen_on(later, own).graph.links.test

    assert scored.time.min() == for_links(own).links.test.time.min()
    assert scored.time.max() > 1000
    earlier = random_links("undirected", edges=100, timed=True)
    with pytest.raises(InputError, match="newer links"):
        chosen_on(earlier, own)


def test_a_later_graph_needs_the_runs_own_and_init_counts_as_training():
    own = random_links("undirected")
    own.save("own")
    later = with_a_split(with_more_edges(own, 200))
    first = fit(own, QUICK, dataset="own", out="first")
    second = fit(later, QUICK, init="first", out="second")

    assert evaluate(second, later).details["scores"] == second.scores["test"]
    assert evaluate(second, later).links < for_links(later).links.test.size
    assert len(evaluate(first, later).comparison) == 3
    lesson = Lesson(second.folder, LinkTask.for_training(for_links(later), QUICK), later, had_init=True)
    assert not pairs_of(choose(own, None, lesson).graph.links.test) & pairs_of(for_links(own).relation)
    unchecked = evaluate(second, own)
    assert list(unchecked.comparison) == ["model"]
    assert "--trained-on" in unchecked.notes[1]


def test_the_model_must_clearly_beat_each_baseline():
    ahead, level, behind = Estimate(0.2, 0.1, 0.3), Estimate(0.0, -0.1, 0.1), Estimate(-0.2, -0.3, -0.1)

    assert verdict_on_links({"one": ahead, "two": ahead}).startswith("The model beats the baselines")
    assert "too close to call" in verdict_on_links({"one": ahead, "two": level})
    assert "worse than two by 0.2" in verdict_on_links({"one": ahead, "two": behind})
