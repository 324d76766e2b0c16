"""Training on links, from the settings to the scores."""

import dataclasses
import json
import shutil
import signal

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.graph.links.preparing import for_links
from sagehop.graph.relation import TEST, VALID
from sagehop.model import TypedGraphSAGE
from sagehop.model.tables import as_tables
from sagehop.runtime import InputError
from sagehop.runtime.stopping import Stopped
from sagehop.sampler import LinkLoader
from sagehop.train import Config, evaluate, fit
from sagehop.train.dry_run import dry_run
from sagehop.train.job import outline_of, prepare
from sagehop.train.links import effort
from sagehop.train.links.ranking import Exam
from sagehop.train.scoring import final_scores
from sagehop.train.warm_start import job_for
from tests.jobs import as_ranks, assert_same_within_rounding, outcome, trainer_for
from tests.link_graphs import KINDS, flipped, from_edges, pairs_of, random_links, with_places_that_open
from tests.typed_graphs import shop_graph

SMALL = Config(
    fanouts=(4, 3), hidden=16, batch_size=64, negatives=20, epochs=2, lr=0.02, dropout=0.1, degree=True, device="cpu"
)
WITH_IDS = dataclasses.replace(SMALL, id_embeddings=8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("link_loss", ["softmax", "sigmoid"])
def test_the_loss_and_its_gradient_are_plain_torchs(kind, link_loss):
    job = prepare(random_links(kind, features=3), dataclasses.replace(SMALL, link_loss=link_loss, temperature=0.05))
    batch = next(iter(job.loader(job.graph)))
    outputs = torch.randn(sum(batch.sizes), 16, requires_grad=True)
    src, dst, negatives = outputs.double().split(batch.sizes)
    if kind == "directed":
        keys = [*range(8), *range(12, 16)]
        src, dst, negatives = src[:, :12], dst[:, keys], negatives[:, keys]
    own = F.cosine_similarity(src, dst) / 0.05
    others = F.cosine_similarity(src[:, None], negatives[None], dim=2) / 0.05
    if link_loss == "softmax":
        losses = -torch.cat([own[:, None], others.masked_fill(batch.is_known, -torch.inf)], dim=1).log_softmax(1)[:, 0]
    else:
        counts = ~batch.is_known
        losses = -F.logsigmoid(own) - 20 * (F.logsigmoid(-others) * counts).sum(1) / counts.sum(1)
    expected = losses[(batch.src != batch.dst) | (kind == "bipartite")].sum().float()

    found = job.loss(outputs, job.graph, batch)

    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, outputs), torch.autograd.grad(expected, outputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("timed", [False, True])
def test_with_no_setting_groups_are_learned_and_a_random_graph_scores_chance(kind, timed):
    def roc_auc(groups):
        graph = random_links(kind, nodes=160, edges=3000, groups=groups, timed=timed)
        return fit(graph, epochs=4, hidden=32, device="cpu").scores["test"]["roc-auc"]

    assert roc_auc(groups=4) > 0.8
    assert 0.42 < roc_auc(groups=1) < 0.58


@pytest.mark.parametrize("timed", [False, True])
def test_nodes_that_are_all_alike_tie(timed):
    trainer = trainer_for(random_links("bipartite", nodes=200, edges=900, timed=timed), WITH_IDS)
    for name, weight in trainer.model.state_dict().items():
        if not name.endswith("bias"):
            weight.zero_()

    scores = final_scores(trainer.job, trainer.resident, trainer.ranks).by_split["test"]

    assert scores["roc-auc"] == 0.5 and scores["recall@20"] == 0
    assert scores["mrr"] == pytest.approx(2 / 300, rel=0.03)


@pytest.mark.parametrize("nodes", [20, 50], ids=["nearly all repeat", "most repeat"])
def test_random_events_that_repeat_score_chance(nodes):
    graph = random_links("bipartite", nodes=nodes, edges=4000, timed=True)
    assert 0.4 < fit(graph, epochs=3, hidden=32, device="cpu").scores["test"]["roc-auc"] < 0.6


def test_a_candidate_that_does_not_exist_yet_is_ahead_of_no_link():
    trainer = trainer_for(with_places_that_open(), WITH_IDS)
    for name, weight in trainer.model.state_dict().items():
        if not name.endswith("bias"):
            weight.zero_()
    graph = trainer.job.graph
    exam = Exam.of(graph, "test")
    known = pairs_of(graph.edges[graph.links.edge_type])
    tied = [
        sum((src, place) not in known and opens <= time for place, opens in enumerate(graph.nodes["place"].time))
        for src, time in zip(exam.links.src.tolist(), exam.links.time.tolist(), strict=True)
    ]

    scores = final_scores(trainer.job, trainer.resident, trainer.ranks).by_split["test"]

    assert scores["mrr"] == pytest.approx(float((1 / (1 + torch.tensor(tied) / 2)).mean()))


def test_a_direction_is_learned():
    """Edges lead from each group to the next in a circle, so a symmetric score would put the one before as high."""
    src = torch.randint(90, (1500,))
    graph = from_edges("directed", torch.stack([src, torch.randint(18, (1500,)) * 5 + (src + 1) % 5]), (90, 90))
    assert fit(graph, epochs=8).scores["test"]["roc-auc"] > 0.93


@pytest.mark.parametrize("kind", KINDS)
def test_held_out_edges_change_nothing_that_is_learned_and_test_edges_no_choice(kind):
    every = torch.combinations(torch.arange(40))[torch.randperm(780)].T

    def run(valid, test):
        pairs = torch.cat([every[:, :300], every[:, valid], every[:, test]], dim=1)
        split = torch.tensor([0] * 300 + [VALID] * 30 + [TEST] * 30)
        graph = from_edges(kind, pairs, (40, 40), features=3, split=split)
        found = outcome(fit(graph, SMALL).folder)
        return found.history, {key: value for key, value in found.tensors.items() if key[0] == "model"}

    history, weights = run(slice(300, 330), slice(330, 360))

    assert run(slice(300, 330), slice(400, 430)) == (history, weights)
    assert run(slice(500, 530), slice(400, 430))[1] == weights


def test_later_events_change_nothing_that_is_learned():
    pairs = torch.randint(30, (2, 400))
    other = torch.cat([pairs[:, :360], torch.randint(30, (2, 40))], dim=1)
    runs = [fit(from_edges("bipartite", each, (30, 30), time=torch.arange(400)), WITH_IDS) for each in (pairs, other)]
    one, another = (
        {key: value for key, value in outcome(run.folder).tensors.items() if key[0] == "model"} for run in runs
    )
    assert one == another


def test_a_link_loader_gives_the_batches_of_fit():
    graph = random_links("bipartite", features=2)
    trainer = trainer_for(graph, dataclasses.replace(SMALL, seed=5))
    seen = []
    trainer.model.register_forward_pre_hook(lambda model, inputs: seen.append(inputs[1]))
    list(trainer.steps(0))

    for ours, theirs in zip(LinkLoader(graph, (4, 3), 64, seed=5, negatives=20), seen, strict=True):
        assert_close([ours.src, ours.negatives, ours.n_id_dict], [theirs.src, theirs.negatives, theirs.n_id_dict])


@pytest.mark.parametrize("timed", [False, True])
def test_a_resumed_run_is_exact(timed):
    graph = random_links("bipartite", timed=timed, weighted=True)
    config = dataclasses.replace(WITH_IDS, epoch_size=150, epochs=4, average_weights=True)

    def stop(done, total):
        if done == 5:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Stopped):
        fit(graph, config, out="stopped", on_step=stop)

    assert outcome(fit(graph, config, out="stopped").folder) == outcome(fit(graph, config, out="whole").folder)


def train_each(rank, graphs):
    return [fit(graph, WITH_IDS, batch_size=65, out=f"ranks-{number}").test for number, graph in enumerate(graphs)]


def test_three_ranks_give_the_run_of_one():
    graphs = [random_links("directed"), random_links("bipartite", timed=True)]

    first, second, third = as_ranks(3, train_each, graphs)

    assert first == second == third
    for number, graph in enumerate(graphs):
        assert_same_within_rounding(f"ranks-{number}", fit(graph, WITH_IDS, batch_size=65).folder, slack=10)


@pytest.mark.parametrize(
    ("timed", "edge_type"), [(False, "follows"), (True, "follows"), (True, "viewed"), (True, "placed_by")]
)
def test_any_edge_type_of_a_typed_graph_is_learned(timed, edge_type):
    result = fit(
        shop_graph(timed=timed, weighted=True), task="links", edge_type=edge_type, epochs=1, hidden=8, metric="ndcg@3"
    )
    assert 0 <= result.valid <= 1 and result.scores["valid"]["ndcg@3"] == result.valid


@pytest.mark.parametrize("timed", [False, True])
def test_a_learned_row_is_added_to_its_nodes_features(timed):
    graph = random_links("bipartite", features=3, timed=timed)
    run = fit(graph.with_features((4 * graph.x).exp()), WITH_IDS, scale_features=True, dropout=0)
    model = run.model
    bare = random_links("bipartite", timed=timed)
    loader = LinkLoader(bare, (4, 3), 30)
    twin = TypedGraphSAGE(
        loader.graph, 16, 2, degree=True, time_unit=model.time_unit, id_embeddings={"user": (40, 8), "place": (60, 8)}
    )
    twin.load_state_dict(model.state_dict(), strict=False)
    x = graph.x_dict | {"user": (4 * graph.x).exp()}
    for (name, embedding), linear in zip(twin.embeddings.items(), model.id_features, strict=True):
        table = as_tables(x)[name]
        embedding.weight += linear((table.scaled(model.scalings[name]) if name == "user" else table).dense()).detach()
    batch = next(iter(loader))

    assert_close(model(x, batch), twin(bare.x_dict, batch))
    if not timed:
        assert_close(model.inference(for_links(graph), x=x), twin.inference(loader.graph))


def test_the_result_says_among_which_candidates(monkeypatch, caplog):
    monkeypatch.setattr(effort, "MOST_SCORES", 5000)
    with caplog.at_level("INFO", "sagehop"):
        folder = fit(random_links("bipartite", nodes=200, edges=900), WITH_IDS).folder
    result = json.loads((folder / "result.json").read_text())
    assert (result["candidates"], result["all_candidates"]) == (100, False)
    assert "among a fixed sample of 100 of 300 nodes of the type place" in caplog.text


def test_a_short_epoch_gets_a_small_validation():
    graph = random_links("undirected", nodes=20_000, edges=100_000, features=2)

    def validation(epoch_size):
        job = prepare(graph, dataclasses.replace(SMALL, epoch_size=epoch_size, negatives=512))
        queries, candidates, exact = effort.for_validation(job, Exam.of(job.graph, "valid"))
        return queries * candidates, exact

    (long, long_is_exact), (short, short_is_exact) = validation(0), validation(2000)
    assert short < long / 20 and long_is_exact and not short_is_exact


def test_the_recipe_follows_the_graph_and_its_store(awkward):
    graphs = {"ids": random_links("bipartite"), "features": random_links("undirected", features=4), "labels": awkward}
    for name, graph in graphs.items():
        graph.save(name)
        from_store = dataclasses.replace(Config.resolve(name, task="links"), dataset=None)
        assert from_store == Config.following(outline_of(graph), task="links")
        assert (from_store.id_embeddings > 0) == (name == "ids")
        assert from_store.batch_size <= graph.num_edges / 8
    assert Config.resolve("ids").id_embeddings > 0
    assert Config.resolve("labels") == Config(dataset="labels")
    assert Config.resolve("cora", recipe="links") == Config.resolve("cora", task="links")
    assert dry_run(Graph.open("ids"), Config.resolve("ids")).config.task == "links"


def test_a_warm_start_scores_no_link_that_the_first_run_trained_on():
    pairs = torch.randint(60, (2, 1500))
    from_edges("bipartite", pairs[:, :700], (60, 60), split=torch.zeros(700, dtype=torch.int8)).save("old")
    first = fit(Graph.open("old"), WITH_IDS, dataset="old")
    later = from_edges("bipartite", pairs, (60, 60))

    job = job_for(later, dataclasses.replace(WITH_IDS, init=str(first.folder)))

    trained = pairs_of(for_links(Graph.open("old")).edges[job.task.edge_type])
    assert (
        pairs_of(job.graph.links.test)
        == pairs_of(for_links(later).links.test) - trained
        != pairs_of(for_links(later).links.test)
    )
    assert_close(job.model.state_dict(), first.model.state_dict())


def test_a_chain_of_warm_starts_remembers_what_the_first_run_trained_on():
    pairs = torch.randint(60, (2, 1500))
    from_edges("directed", pairs[:, :700], (60, 60), split=torch.zeros(700, dtype=torch.int8)).save("old")
    from_edges("directed", torch.cat([pairs[:, :700].flip(0), pairs[:, 700:]], dim=1), (60, 60)).save("later")
    later = Graph.open("later")
    first = fit(Graph.open("old"), WITH_IDS, dataset="old", epochs=1)
    second = fit(later, WITH_IDS, dataset="later", init=first, epochs=1)
    shutil.rmtree(first.folder)

    third = job_for(later, dataclasses.replace(WITH_IDS, init=str(second.folder)))

    trained = pairs_of(for_links(Graph.open("old")).edges[third.task.edge_type])
    assert pairs_of(third.graph.links.test) == pairs_of(for_links(later).links.test) - trained - flipped(trained)
    assert evaluate(second).score.value == second.test


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "accuracy"}, "this run learns links"),
        ({"threshold": 0.3}, "is for labels"),
        ({"sampler": "pyg-lib"}, "is for labels"),
        ({"loss": F.cross_entropy}, "LinkLoader"),
        ({"id_embeddings": 0, "degree": False}, "all its nodes would be alike"),
        ({"temperature": 0.001}, "temperature must be at least"),
        ({"metric": "recall@0"}, "metric must be one of"),
        ({"task": "nodes"}, "split is empty|no features"),
    ],
)
def test_a_setting_that_links_cannot_use_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        fit(random_links("undirected"), **settings)


@pytest.mark.parametrize("settings", [{"negatives": 5}, {"edge_type": "to"}, {"metric": "recall@5"}], ids=str)
def test_a_setting_of_links_is_refused_for_labels(awkward, settings):
    with pytest.raises(InputError, match="--task links"):
        fit(awkward, **settings)
