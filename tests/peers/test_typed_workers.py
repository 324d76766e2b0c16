"""The peers of `sagehop bench` do the work that its typed and timed tasks describe. Each needs its library."""

import dataclasses
import importlib
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy

from sagehop.bench.tasks import TASKS
from sagehop.bench.workers.typed_data import TypedStore
from sagehop.bench.workers.typed_learner import TypedLearner, typed_works
from sagehop.graph import generate_events, generate_mag

SAMPLERS = {"dgl": ("dgl", "typed_dgl", "DglSampler"), "pyg": ("pyg_lib", "typed_pyg", "new_sampler")}
GENERATORS = {"mag": generate_mag, "events": generate_events}
CASES = [
    (name, entrant.library) for name, task in TASKS.items() for entrant in task.entrants if entrant.work == "typed_step"
]


def set_up(task, peer):
    needed, module, name = SAMPLERS[peer]
    pytest.importorskip(needed)
    graph = GENERATORS[TASKS[task].subject](0.002)
    graph.save(Path("store"))
    job = dataclasses.replace(TASKS[task].job, store="store", batch_size=128, lr=0.01)
    return graph, job, getattr(importlib.import_module(f"sagehop.bench.workers.{module}"), name)


@pytest.mark.parametrize(("task", "peer"), CASES)
def test_its_works_run_and_it_learns(task, peer):
    graph, job, new_sampler = set_up(task, peer)
    threads = torch.get_num_threads()
    for work in typed_works(new_sampler):
        units = work(job)
        assert [next(units), next(units)] == [None, None]
    torch.set_num_threads(threads)

    store = TypedStore(job)
    learner = TypedLearner(job, store)
    sample = new_sampler(job, store)
    rows = graph.train[:128]
    losses = [float(cross_entropy(learner.learn(sample(rows)), graph.y[rows])) for _ in range(40)]

    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.parametrize("peer", SAMPLERS)
def test_each_target_gets_its_own_neighbours_up_to_the_fanout(peer):
    graph, job, new_sampler = set_up("typed-step", peer)
    rows = graph.train[:8]

    batch = new_sampler(job, TypedStore(job))(rows)

    assert batch.nodes["paper"][:8].tolist() == rows.tolist()
    assert [len(block) for block in batch.blocks] == [7, 4]  # no seed depends on the edges into institutions
    for block, fanout in zip(batch.blocks, job.fanouts[::-1], strict=True):
        for (src, name, dst), edges in block.items():
            relation = graph.edges[src, name, dst]
            sampled = batch.nodes[src][edges.indices].tensor_split(edges.indptr[1:-1])
            for target, sources in zip(batch.nodes[dst], sampled, strict=False):
                neighbours = relation.indices[relation.indptr[target] : relation.indptr[target + 1]]
                assert min(fanout, len(neighbours)) <= len(set(sources.tolist())) <= max(job.fanouts)
                assert set(sources.tolist()) <= set(neighbours.tolist())


@pytest.mark.parametrize("task", ["timed-step", "timed-step-uniform"])
def test_pyg_sees_only_events_before_the_seed(task):
    graph, job, new_sampler = set_up(task, "pyg")
    user = graph.label_rows.nodes[0]
    history = graph.edges["item", "rev_viewed", "user"]
    now = history.time[history.indptr[user] + 10]  # the time of one of the seed's own events
    graph.label_rows.times[0] = now
    graph.save("tied")
    job = dataclasses.replace(job, store="tied")

    batch = new_sampler(job, TypedStore(job))(torch.tensor([0]))

    assert len(batch.blocks[-1]["item", "rev_viewed", "user"].indices) == 10
    for (src, name, dst), edges in batch.blocks[0].items():
        relation = graph.edges[src, name, dst]
        sampled = batch.nodes[src][edges.indices].tensor_split(edges.indptr[1:-1])
        for target, sources, log_age in zip(batch.nodes[dst], sampled, edges.log_age, strict=False):
            row = slice(relation.indptr[target], relation.indptr[target + 1])
            is_earlier = relation.time[row] < now
            earlier = relation.indices[row][is_earlier].tolist()
            assert set(sources.tolist()) <= set(earlier)
            if job.neighbours == "recent" and earlier:
                assert sources.tolist() == earlier[-20:]
                assert float(log_age) == pytest.approx(
                    float((now - relation.time[row][is_earlier][-20:]).log1p().mean())
                )
