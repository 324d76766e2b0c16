import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from sagehop.bench import compare
from sagehop.bench.inputs import WRITERS
from sagehop.bench.tasks import TASKS
from sagehop.bench.workers import with_pandas, with_sagehop
from sagehop.bench.workers.protocol import Job
from sagehop.graph import import_tables


def test_rounds_are_interleaved_and_summed_up(monkeypatch):
    turns = []

    @contextmanager
    def worker(python, library, job):
        rounds = iter([[99], [1, 1, 50], [2], [9]] if library == "sagehop" else [[99], [6], [6], [7]])
        yield lambda units: turns.append(library) or {"values": next(rounds), "peak_bytes": 5}

    monkeypatch.setattr(compare, "worker", worker)
    ours, theirs = compare.compare(["sample"], scale=0.001, peers={"dgl": shutil.which("true")}, rounds=3)
    assert turns == ["sagehop"] * 2 + ["dgl"] * 2 + ["sagehop", "dgl"] * 2  # each warms up first
    assert (ours.rounds, ours.median, theirs.median, theirs.ratio) == ([1, 2, 9], 2, 6, 3)


def test_our_worker_runs_and_a_broken_peer_is_reported():
    ours, theirs = compare.compare(["sample"], scale=0.001, peers={"dgl": shutil.which("false")}, rounds=2)
    assert len(ours.rounds) == 2 and ours.ratio == 1
    assert (theirs.error, theirs.median) == ("exit code 1", None)


@pytest.mark.parametrize("work", sorted({w for t in TASKS.values() for _, lib, w in t.entrants if lib == "sagehop"}))
def test_each_of_our_works_runs(awkward, work):
    awkward.save("store")
    for write in WRITERS.values():
        write(awkward, Path())
    job = Job(work, "store", hidden=8, epochs=1, inputs=".")
    units = {work.__name__: work for work in with_sagehop.WORKS}[work](job)
    assert next(units) is None
    assert (next(units) is None) == (not work.startswith(("accuracy", "build")))


def test_the_pandas_script_makes_the_same_graph(small, monkeypatch):
    saved = {}
    WRITERS["tables"](small, Path())
    with monkeypatch.context() as patch:
        patch.setattr(with_pandas.np, "save", lambda path, array: saved.update({path.name: array}))
        list(with_pandas.from_tables(Job("", inputs=".")))
    graph = import_tables("edges.csv", "nodes.csv", "store", label="label")
    assert all(saved[name].tolist() == getattr(graph, name).tolist() for name in ("indptr", "indices", "y"))
    assert saved["x"].shape == graph.x.shape
