import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from sagehop.bench import compare
from sagehop.bench.inputs import WRITERS
from sagehop.bench.tasks import TASKS
from sagehop.bench.workers import with_pandas, with_sagehop
from sagehop.bench.workers.protocol import Answer, Job
from sagehop.graph import import_tables

PLAIN_TASKS = [task for task in TASKS.values() if task.subject not in ("mag", "events")]
OUR_WORKS = sorted({entrant.work for task in PLAIN_TASKS for entrant in task.entrants if entrant.library == "sagehop"})
WORKS_WITH_A_VALUE = {
    "accuracy",
    "build_loader",
    "build_sampler",
    "gpu_bytes",
    "gpu_operations",
    "race",
    "top_products",
}  # the others yield None, and are timed


def test_rounds_are_interleaved_and_summed_up(monkeypatch):
    warm_up = [99]
    values = {"sagehop": iter([warm_up, [1, 1, 50], [2], [9]]), "dgl": iter([warm_up, [6], [6], [7]])}
    turns = []

    @contextmanager
    def fake_worker(python, library, job):
        def ask(units):
            turns.append(library)
            return Answer(next(values[library]), peak_bytes=5)

        yield ask

    monkeypatch.setattr(compare, "worker", fake_worker)

    ours, theirs = compare.compare(["sample"], scale=0.001, peers={"dgl": shutil.which("true")}, rounds=3)

    first_round = ["sagehop", "sagehop", "dgl", "dgl"]  # each warms up first
    assert turns == [*first_round, "sagehop", "dgl", "sagehop", "dgl"]
    assert ours.rounds == [1, 2, 9]
    assert ours.median == 2
    assert theirs.median == 6
    assert theirs.ratio == 3


def test_each_task_gets_the_edges_of_its_own_graph(monkeypatch, data_root, cora):
    edges = []

    @contextmanager
    def fake_worker(python, library, job):
        edges.append(np.load(f"{job.inputs}/edge_index.npy").shape[1])
        yield lambda units: Answer([1])

    monkeypatch.setattr(compare, "worker", fake_worker)

    list(compare.compare(["pyg-loader", "cora-neighbor-loader"], scale=0.001, rounds=1, data_root=data_root))

    assert edges[0] != edges[1] == cora.num_edges


def test_our_worker_runs_and_a_broken_peer_is_reported():
    ours, theirs = compare.compare(["sample"], scale=0.001, peers={"dgl": shutil.which("false")}, rounds=2)

    assert len(ours.rounds) == 2
    assert ours.ratio == 1
    assert theirs.error == "exit code 1"
    assert theirs.median is None


@pytest.mark.parametrize("name", OUR_WORKS)
def test_each_of_our_works_sets_up_and_does_a_unit(awkward, name):
    awkward.save("store")
    for write in WRITERS.values():
        write(awkward, Path())
    works = {work.__name__: work for work in with_sagehop.WORKS}

    units = works[name](Job(name, "store", hidden=8, epochs=1, inputs="."))
    set_up = next(units)
    value = next(units)

    assert set_up is None
    assert (value is not None) == (name in WORKS_WITH_A_VALUE)


def test_the_pandas_script_makes_the_same_graph(small, monkeypatch):
    WRITERS["tables"](small, Path())
    graph = import_tables("edges.csv", "nodes.csv", "store", label="label")
    saved = {}
    monkeypatch.setattr(np, "save", lambda path, array: saved.update({path.name: array}))

    list(with_pandas.from_tables(Job(inputs=".")))

    assert saved["indptr"].tolist() == graph.indptr.tolist()
    assert saved["indices"].tolist() == graph.indices.tolist()
    assert saved["y"].tolist() == graph.y.tolist()
    assert saved["x"].shape == graph.x.shape
