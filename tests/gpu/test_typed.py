"""Types, weights, time and learned ids on a GPU, against the CPU."""

import dataclasses

import pytest
import torch
from torch.testing import assert_close

from sagehop.sampler import BlockLoader
from sagehop.train import Config, fit, predict
from tests.gpu.test_replay import assert_replay_is_the_ordinary_loop
from tests.jobs import as_ranks, assert_same_within_rounding
from tests.standin import some_gpu
from tests.typed_graphs import shop_graph

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=26, lr=0.02, validation="sampled", degree=True, epochs=1)
LEARNING_IDS = dataclasses.replace(TINY, id_embeddings=4)


def contents(batch):
    """All that a model reads of it, on the CPU."""
    found = []
    for hop in batch.hops:
        for block in hop.blocks.values():
            found += [block.indptr, block.indices, block.degrees(), block.shares, block.ages]
            found.append(block.transposed().shares)
        found += [*hop.targets.values(), *hop.ages.values()]
    return [tensor.cpu() for tensor in found if tensor is not None]


@pytest.mark.parametrize(("timed", "neighbours"), [(False, "recent"), (True, "recent"), (True, "uniform")])
def test_samples_are_the_cpus(gpu, poisoned, timed, neighbours):
    gpu.hurry(4096)
    graph = shop_graph(timed=timed, weighted=True)
    rows = torch.tensor([3, 17, 3, 40, 59])
    with gpu.off():
        expected = contents(BlockLoader(graph, [3, 2, 2], seed=1, neighbours=neighbours).sample(rows, 7))

    loader = BlockLoader(graph.to(gpu.device), [3, 2, 2], seed=1, neighbours=neighbours)

    assert_close(contents(loader.sample(rows.to(gpu.device), 7)), expected, atol=0, rtol=2e-7, equal_nan=True)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ({}, {"aggr": "max", "norm": "layer", "residual": True, "validation": "exact", "batch_size": 11}),
        ({"timed": True, "weighted": True}, {"id_embeddings": 4, "placement": "host"}),
    ],
    ids=str,
)
def test_the_step_is_replayed(gpu, poisoned, kind, settings):
    gpu.hurry(1 << 14)
    assert_replay_is_the_ordinary_loop(gpu, shop_graph(**kind), dataclasses.replace(TINY, **settings), epochs=1)
    assert gpu.replays[0] == 2


def test_predictions_under_time_are_the_cpus_and_ignore_their_batch(gpu):
    gpu.hurry(1 << 14)
    graph = shop_graph(timed=True)
    with gpu.off():
        run = fit(graph, TINY, device="cpu")
        expected = predict(run, graph, at=60, nodes=[5, 1, 9], device="cpu")["probability"].to_pylist()

    found = predict(run, graph, at=60, nodes=[5, 1, 9])["probability"].to_pylist()

    assert found == pytest.approx(expected, rel=1e-4)
    assert predict(run, graph, at=60, nodes=[9])["probability"].to_pylist() == found[2:]


def learn_ids_on_a_gpu(rank, graph):
    gpu = some_gpu(pytest.MonkeyPatch())
    gpu.hurry(1 << 14)
    fit(graph, LEARNING_IDS, batch_size=11, out="ranks")
    return gpu.replays


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs")
def test_two_gpus_learn_the_cpus_ids(gpu):
    graph = shop_graph()

    first, second = as_ranks(2, learn_ids_on_a_gpu, graph)

    assert first == second and first[0] == 2
    with gpu.off():
        assert_same_within_rounding("ranks", fit(graph, LEARNING_IDS, batch_size=11, device="cpu").folder, slack=3)
