"""Interleaved rounds of each task, summed up as medians and ratios."""

import dataclasses
import logging
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from sagehop.bench.inputs import WRITERS
from sagehop.bench.process import WorkerError, check_interpreters, worker
from sagehop.bench.tasks import TASKS, Task
from sagehop.bench.workers.protocol import Job
from sagehop.graph import Graph, SparseRows, generate, load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.errors import did_you_mean

log = logging.getLogger(__name__)

SMALL_EDGES = 5_000_000


@dataclass
class Row:
    """One entrant in one task. `rounds` holds each round's median."""

    task: str
    entrant: str
    unit: str
    rounds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    error: str | None = None
    median: float | None = None
    ratio: float | None = None  # this median over the first entrant's


def compare(
    tasks: Sequence[str],
    *,
    store: Path | None = None,
    scale: float = 1.0,
    peers: dict[str, str] | None = None,
    rounds: int = 5,
    epochs: int = 20,
    data_root: Path | None = None,
) -> Iterator[Row]:
    """Run `tasks` on `store`, or else on a graph generated at `scale`. `peers` maps dgl and pyg to interpreters."""
    whole(rounds, "rounds", 1)
    whole(epochs, "epochs", 1)
    for name in set(tasks) - set(TASKS):
        raise InputError(f"Unknown task '{name}'. {did_you_mean(name, TASKS)}")
    pythons = {"sagehop": sys.executable, "pandas": sys.executable, **(peers or {})}
    check_interpreters(pythons)

    with tempfile.TemporaryDirectory() as scratch:
        cora = Path(scratch, "cora")
        if any(TASKS[name].on_cora for name in tasks):
            load_dataset("cora", data_root).save(cora)
        if store is not None:
            (graph := Graph.open(store)).check()  # the peers read its arrays unchecked
            if isinstance(graph.x, SparseRows):
                raise InputError(f"{store} has sparse features, which the peers lack. Time it with bench scaling.")
        elif any(not TASKS[name].on_cora and name != "help" for name in tasks):
            log.info(f"Generating a graph at scale {scale}.")
            generate(scale).save(store := Path(scratch, "generated"))
        for name in tasks:
            path = cora if TASKS[name].on_cora else Path(store or "").absolute()
            task, job = TASKS[name], Job("", str(path), **{"epochs": epochs, **TASKS[name].job})
            if task.inputs:
                graph, folder = Graph.open(path), Path(scratch, task.inputs)
                if not folder.exists():
                    folder.mkdir()
                    WRITERS[task.inputs](graph, folder)
                job = dataclasses.replace(job, inputs=str(folder))
                if graph.num_edges < SMALL_EDGES and not task.alone:
                    task = dataclasses.replace(task, units=10 * task.units)
            yield from _run_task(name, task, job, pythons, rounds)


def _run_task(name: str, task: Task, job: Job, pythons: dict[str, str], rounds: int) -> list[Row]:
    entrants = [(Row(name, label, task.unit), lib, work) for label, lib, work in task.entrants if lib in pythons]
    with ExitStack() as living:
        workers = {}
        for number in range(rounds):
            log.info(f"{name}: round {number + 1} of {rounds}")
            for row, library, work in entrants:
                if row.error:
                    continue
                try:
                    if task.alone or number == 0:
                        own = dataclasses.replace(job, work=work, seed=number)
                        workers[row.entrant] = living.enter_context(worker(pythons[library], library, own))
                        workers[row.entrant](0 if task.alone else task.units)  # set-up and warm-up
                    answer = workers[row.entrant](task.units)
                    row.rounds.append(statistics.median(answer["values"]))
                    row.peak_bytes = max(row.peak_bytes or 0, answer["peak_bytes"] or 0) or None
                except WorkerError as error:
                    row.error = str(error)
                if task.alone:
                    living.close()
    rows = [row for row, *_ in entrants]
    for row in rows:
        row.median = None if row.error else statistics.median(row.rounds)
        row.ratio = row.median / rows[0].median if row.median and rows[0].median else None
    return rows
