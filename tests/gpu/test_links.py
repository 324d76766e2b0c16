"""Links on a GPU, against the CPU."""

import dataclasses

import pytest
import torch
from torch.testing import assert_close

from sagehop.sampler import LinkLoader
from sagehop.train import Config, fit, predict
from tests.gpu.test_typed import contents
from tests.jobs import as_ranks, assert_same_within_rounding
from tests.link_graphs import random_links
from tests.standin import some_gpu

TINY = Config(fanouts=(3,), hidden=8, batch_size=26, epoch_size=70, negatives=6, lr=0.02, degree=True, epochs=1)
LEARNING_IDS = dataclasses.replace(TINY, id_embeddings=4)


@pytest.mark.parametrize(
    ("kind", "options"), [("undirected", {}), ("directed", {"weighted": True}), ("bipartite", {"timed": True})], ids=str
)
def test_batches_of_links_are_the_cpus(gpu, poisoned, kind, options):
    gpu.hurry(4096)
    graph = random_links(kind, nodes=20, edges=200, **options)

    def first_batch(graph):
        batch = next(iter(LinkLoader(graph, [3, 2], 30, seed=1, negatives=6)))
        own = [batch.src, batch.negatives, batch.src_index, batch.dst_index, batch.negative_index, batch.is_known]
        return contents(batch) + [tensor.cpu() for tensor in own]

    with gpu.off():
        expected = first_batch(graph)

    assert_close(first_batch(graph.to(gpu.device)), expected, atol=0, rtol=2e-7, equal_nan=True)


@pytest.mark.parametrize(
    ("kind", "options", "config"),
    [
        ("undirected", {"features": 3}, dataclasses.replace(TINY, fanouts=(3, 2), norm="layer", link_loss="sigmoid")),
        ("bipartite", {"weighted": True, "features": 2}, dataclasses.replace(LEARNING_IDS, placement="host")),
        pytest.param("directed", {"timed": True}, LEARNING_IDS, marks=pytest.mark.slow),
    ],
    ids=["features", "weights", "time"],
)
def test_a_step_of_links_is_replayed_and_is_the_cpus(gpu, poisoned, kind, options, config):
    gpu.hurry(1 << 14)
    graph = random_links(kind, nodes=20, edges=200, **options)
    with gpu.off():
        expected = fit(graph, config, device="cpu", placement="auto", out="cpu")
        top = predict(expected, graph, top=3, device="cpu")["score"].to_pylist()

    found = fit(graph, config, out="gpu")

    assert gpu.replays == [2]
    assert_close(found.history[0]["loss"], expected.history[0]["loss"], atol=0, rtol=1e-3)
    assert_close(found.scores, expected.scores, atol=0.02, rtol=0)
    assert_close(predict(expected, graph, top=3)["score"].to_pylist(), top, atol=1e-5, rtol=0)


def learn_links_on_a_gpu(rank, graph):
    gpu = some_gpu(pytest.MonkeyPatch())
    gpu.hurry(1 << 14)
    fit(graph, LEARNING_IDS, batch_size=23, out="ranks")
    return gpu.replays


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs")
def test_two_gpus_learn_the_cpus_links(gpu):
    graph = random_links("bipartite", nodes=20, edges=200)

    assert as_ranks(2, learn_links_on_a_gpu, graph) == [[3], [3]]

    with gpu.off():
        assert_same_within_rounding("ranks", fit(graph, LEARNING_IDS, batch_size=23, device="cpu").folder, slack=10)
