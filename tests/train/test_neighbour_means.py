"""A job that reads the neighbours' means, against the same job reading every neighbour."""

import dataclasses
import logging

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows
from sagehop.graph.types import EDGE
from sagehop.runtime import limits
from sagehop.train import Config, fit
from sagehop.train.dry_run import dry_run
from sagehop.train.job import prepare
from sagehop.train.trainer import Trainer
from tests.typed_graphs import shop_graph

EVERY_OUTERMOST = Config(fanouts=(3, -1), hidden=8, batch_size=12, lr=0.02, validation="sampled", device="cpu")


def trained(job):
    trainer = Trainer(job)
    losses = torch.stack([loss for epoch in range(2) for loss in trainer.steps(epoch)])
    return losses, trainer.validate(), trainer.model.state_dict()


def assert_means_change_nothing(graph, **settings):
    config = dataclasses.replace(EVERY_OUTERMOST, **settings)
    job = prepare(graph, config)
    assert job.means
    assert_close(trained(job), trained(prepare(graph, config).without_means()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fanouts": (-1,)},
        {"fanouts": (-1, -1), "hidden": 2},
        {"aggr": "sum"},
        {"normalize_features": True},
        {"degree": True, "residual": True, "norm": "layer", "scale_features": True},
    ],
    ids=str,
)
def test_a_plain_graph_learns_the_same(awkward, settings):
    awkward.x[3, 0] = 1000  # a heavy tail
    assert_means_change_nothing(awkward, **settings)


@pytest.mark.parametrize(
    ("weighted", "settings"),
    [
        (False, {"aggr": "sum", "degree": True}),
        (True, {"normalize_features": True}),
        (False, {"fanouts": (-1,), "normalize_features": True}),
        (False, {"fanouts": (2, 2, -1), "id_embeddings": 4, "edge_fanouts": "viewed=2,2,2"}),
    ],
    ids=str,
)
def test_a_typed_graph_learns_the_same(weighted, settings):
    assert_means_change_nothing(shop_graph(weighted=weighted), **settings)


def test_a_step_reads_one_row_for_each_target_that_has_edges(awkward):
    loader = Trainer(prepare(awkward, EVERY_OUTERMOST)).loader

    hop = loader.sample(torch.tensor([0, 55, 7]), 0).hops[0]

    targets = hop.targets["node"]
    assert hop.blocks[EDGE].indices.tolist() == targets[awkward.indptr.diff()[targets] > 0].tolist()
    sources, into = awkward.to_pyg().edge_index
    assert_close(hop.means[EDGE][0], awkward.x[sources[into == 0]].mean(0))


@pytest.mark.parametrize(
    "settings",
    [
        {"fanouts": (-1, 3)},
        {"aggr": "max"},
        {"aggr": "pool"},
        {"aggr": "lstm"},
        {"input_dropout": 0.1},
        {"task": "links"},
    ],
    ids=str,
)
def test_an_aggregate_that_changes_is_never_kept(awkward, settings):
    assert not prepare(awkward, dataclasses.replace(EVERY_OUTERMOST, **settings)).means


def test_times_learned_rows_and_sparse_features_get_no_means(awkward):
    sparse = awkward.with_features(SparseRows.from_matrix(awkward.x))
    featureless = awkward.with_features(awkward.x[:, :0].contiguous())

    assert not prepare(shop_graph(timed=True), EVERY_OUTERMOST).means
    assert not prepare(sparse, EVERY_OUTERMOST).means
    assert not prepare(featureless, dataclasses.replace(EVERY_OUTERMOST, id_embeddings=4)).means


def test_with_no_room_for_them_the_run_goes_on_and_says_so(awkward, monkeypatch, caplog):
    expected = fit(awkward, EVERY_OUTERMOST, epochs=2, out="with").history[-1]["loss"]
    monkeypatch.setattr(limits, "free_memory", lambda: awkward.x.nbytes)
    monkeypatch.setattr("sagehop.train.neighbour_means._means", None)

    with caplog.at_level(logging.INFO, "sagehop"):
        found = fit(awkward, EVERY_OUTERMOST, epochs=2, out="without").history[-1]["loss"]

    assert found == pytest.approx(expected, rel=1e-4)
    assert "do not fit in memory" in caplog.text


def test_a_dry_run_counts_them():
    count = 200_000
    x = torch.zeros(count, 100)
    ring = Graph.from_csr(
        range(count + 1), torch.arange(count).roll(1), x=x, y=[0, 1] * 100_000, train=[0, 1], valid=[2]
    )

    with_means, without = (dry_run(ring, dataclasses.replace(EVERY_OUTERMOST, fanouts=(3, last))) for last in (-1, 1))

    assert with_means.memory - without.memory == pytest.approx(x.nbytes, rel=0.01)
