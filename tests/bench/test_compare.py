import shutil
from contextlib import contextmanager

import pytest

from sagehop.bench import compare
from sagehop.bench.tasks import TASKS
from sagehop.bench.workers import with_sagehop
from sagehop.bench.workers.protocol import Job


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
    compare._save_shuffled_edges(awkward, "edges.npy")
    job = Job(work, "store", hidden=8, epochs=1, edges="edges.npy")
    units = {work.__name__: work for work in with_sagehop.WORKS}[work](job)
    assert next(units) is None
    assert (next(units) is None) == (not work.startswith(("accuracy", "build")))
