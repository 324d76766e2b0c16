"""The entrants of the tasks on links do the work that their rows name."""

import dataclasses
import itertools
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from sagehop.bench import compare
from sagehop.bench.tasks import TASKS
from sagehop.bench.workers import top_products, with_sagehop
from sagehop.bench.workers.protocol import Answer, Job
from sagehop.bench.workers.shared import link_logits
from sagehop.train.tasks.link_losses import softmax_loss


def test_the_peers_loss_is_ours():
    job = dataclasses.replace(TASKS["link-step"].job, batch_size=6, negatives=9)
    outputs = torch.randn(15, 8)
    places = torch.randint(15, (6 + 6 + 9,))
    src, dst, negatives = normalize(outputs)[places].split([6, 6, 9])

    theirs = cross_entropy(link_logits(outputs, places, job), torch.zeros(6, dtype=torch.int64), reduction="none")

    torch.testing.assert_close(theirs, softmax_loss(src / job.temperature, dst, negatives, lambda scores: None))


@pytest.mark.parametrize("multiply", [top_products.by_torch, top_products.by_our_kernel])
def test_a_tiling_makes_every_product_once(multiply):
    queries, keys = torch.randn(10, 8), torch.randn(23, 8)

    tiles = [tile.clone() for tile in top_products.Tiling(multiply, rows=4, columns=16).tiles(queries, keys)]

    found = torch.cat([torch.cat(pair, dim=1) for pair in zip(tiles[::2], tiles[1::2], strict=True)])
    torch.testing.assert_close(found, queries @ keys.T)


def test_top_writes_twenty_targets_for_every_tenth_node(small, monkeypatch, tmp_path):
    small.save("store")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    units = with_sagehop.top(Job(store="store", hidden=8))
    list(itertools.islice(units, 2))

    (file,) = tmp_path.glob("*/top.parquet")
    assert pq.read_table(file)["src"].to_pylist() == sorted([*range(0, small.num_nodes, 10)] * 20)


def test_top_has_one_round_and_its_ratio_is_to_the_products(monkeypatch):
    seconds = {"top_products": 2.0, "top": 3.0}

    @contextmanager
    def fake_worker(python, library, job):
        yield lambda units: Answer([seconds[job.work]] * units)

    monkeypatch.setattr(compare, "worker", fake_worker)

    _, predicted = compare.compare(["top"], scale=0.001, rounds=5)

    assert predicted.rounds == [3.0]
    assert predicted.ratio == 1.5
    assert "embedding" in predicted.note
