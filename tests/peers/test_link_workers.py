"""The peers of `sagehop bench` do the work that its link job describes. Each needs its library."""

import dataclasses
import importlib
import itertools

import pytest
import torch

from sagehop.bench.tasks import TASKS
from sagehop.graph import generate

NEEDS = {"dgl": "dgl", "pyg": "pyg_lib"}
JOB = dataclasses.replace(TASKS["link-step"].job, store="store", hidden=8, batch_size=32, negatives=20)


def worker_of(peer):
    pytest.importorskip(NEEDS[peer])
    return importlib.import_module(f"sagehop.bench.workers.with_{peer}")


def pairs(src, dst):
    return set(zip(src.tolist(), dst.tolist(), strict=True))


@pytest.fixture
def edges():
    """Those of the job's store."""
    graph = generate(0.001)
    graph.save(JOB.store)
    return pairs(graph.indices, torch.repeat_interleave(graph.indptr.diff()))


@pytest.mark.parametrize("peer", NEEDS)
def test_its_steps_run(peer, edges):
    assert list(itertools.islice(worker_of(peer).link_step(JOB), 3)) == [None] * 3


def test_dgl_hides_the_batchs_edges_both_ways_and_no_others(edges):
    worker = worker_of("dgl")
    every_neighbour = dataclasses.replace(JOB, fanouts=(-1, -1))

    nodes, places, blocks = worker.LinkSampler(every_neighbour).sample()

    src, dst, _ = nodes[places].split([32, 32, 20])
    assert pairs(src, dst) <= edges
    visible = edges - pairs(src, dst) - pairs(dst, src)
    for block in blocks:
        ids = block.srcdata["_ID"]
        targets = set(ids[: block.num_dst_nodes()].tolist())
        assert pairs(*(ids[end] for end in block.edges())) == {edge for edge in visible if edge[1] in targets}


def test_pyg_has_real_edges_and_shared_negatives_as_its_seeds(edges):
    worker = worker_of("pyg")

    batch = next(iter(worker.link_loader(JOB)))

    places = worker.link_places(batch, JOB)
    src, dst, negatives = batch.n_id[places].split([32, 32, 20])
    assert pairs(src, dst) <= edges
    assert len(negatives.unique()) > 15
    assert places.unique().tolist() == list(range(batch.num_sampled_nodes[0]))
