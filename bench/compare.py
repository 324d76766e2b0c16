"""Interleaved rounds of each task, summed up as medians and ratios."""

import logging
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from sagehop.bench.inputs import WRITERS
from sagehop.bench.process import Ask, WorkerError, check_interpreters, worker
from sagehop.bench.racing import Judge
from sagehop.bench.stores import Stores
from sagehop.bench.tasks import TASKS, Entrant, Subject, Task
from sagehop.bench.workers.protocol import Answer, Job
from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.errors import did_you_mean

log = logging.getLogger(__name__)

SMALL_EDGES = 5_000_000  # below this the scripts' units are so short that a round gets ten times as many
SETTLING_UNITS = 4  # a loader's workers sample two batches ahead, which must not slow the next entrant


@dataclass
class Row:
    """One entrant in one task. `rounds` holds each round's median."""

    task: str
    entrant: str
    unit: str
    note: str = ""
    rounds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    error: str | None = None
    median: float | None = None
    ratio: float | None = None  # this median over the first entrant's

    def add_round(self, answer: Answer) -> None:
        self.rounds.append(statistics.median(answer.values))
        if answer.peak_bytes:
            self.peak_bytes = max(self.peak_bytes or 0, answer.peak_bytes)


def compare(
    tasks: Sequence[str],
    *,
    store: Path | None = None,
    typed_store: Path | None = None,
    timed_store: Path | None = None,
    scale: float = 1.0,
    peers: dict[str, str] | None = None,
    rounds: int = 5,
    epochs: int = 20,
    goal: float | None = None,
    data_root: Path | None = None,
) -> Iterator[Row]:
    """Run `tasks` on the stores, or else on graphs generated at `scale`. `peers` maps dgl and pyg to interpreters.

    A race's `goal` is by default found by a run of the graph's recipe.
    """
    whole(rounds, "rounds", 1)
    whole(epochs, "epochs", 1)
    for name in tasks:
        if name not in TASKS:
            raise InputError(f"Unknown task '{name}'. {did_you_mean(name, TASKS)}")
    pythons = {"sagehop": sys.executable, "pandas": sys.executable, **(peers or {})}
    check_interpreters(pythons)

    with tempfile.TemporaryDirectory() as scratch:
        named: dict[Subject, Path | None] = {"products": store, "mag": typed_store, "events": timed_store}
        given = {subject: path for subject, path in named.items() if path is not None}
        stores = Stores(given, scale, data_root, Path(scratch))
        # Every graph is made first, so that a failure to make one comes before the long work.
        prepared = [_prepare(TASKS[name], stores, epochs, Path(scratch)) for name in tasks]
        for name, (task, jobs) in zip(tasks, prepared, strict=True):
            judge = Judge(str(stores.path("products")), epochs, goal) if task.is_race else None
            if judge is not None:
                jobs = {
                    each: judge.entered(each.job(judge.usual), Path(scratch), as_peer=each.library != "sagehop")
                    for each in task.entrants
                }
            yield from _run_task(name, task, jobs, pythons, 1 if task.once else rounds, judge)


def _prepare(task: Task, stores: Stores, epochs: int, scratch: Path) -> tuple[Task, dict[Entrant, Job]]:
    """The task as it runs on these stores, and each entrant's job."""
    if task.inputs and task.subject:
        task = _with_inputs(task, stores.path(task.subject), scratch / "inputs" / task.subject / task.inputs)
    jobs = {}
    for entrant in task.entrants:
        subject = entrant.subject or task.subject
        store = str(stores.path(subject)) if subject else ""
        jobs[entrant] = replace(entrant.job(task.job), store=store, epochs=epochs)
    return task, jobs


def _with_inputs(task: Task, store: Path, folder: Path) -> Task:
    """A task that starts from another form of the graph, which is written in `folder` and named as it is."""
    graph = Graph.open(store)
    if not folder.exists():
        folder.mkdir(parents=True)
        WRITERS[folder.name](graph, folder)
    units = task.units
    if graph.num_edges < SMALL_EDGES and not task.alone:
        units *= 10
    return replace(task, job=replace(task.job, inputs=str(folder)), units=units)


def _run_task(
    name: str, task: Task, jobs: dict[Entrant, Job], pythons: dict[str, str], rounds: int, judge: Judge | None
) -> list[Row]:
    """Give each entrant that has an interpreter one turn in each round. One that fails gets no more turns."""
    present = [entrant for entrant in task.entrants if entrant.library in pythons]
    rows = {entrant: Row(name, entrant.label, task.unit, entrant.note) for entrant in present}
    workers: dict[Entrant, Ask] = {}
    with ExitStack() as living:
        for number in range(rounds):
            log.info(f"{name}: round {number + 1} of {rounds}")
            for entrant, row in rows.items():
                if row.error:
                    continue
                if judge is not None:
                    log.info(entrant.label)
                try:
                    if judge is not None and number == 0:
                        _fill_caches(pythons[entrant.library], entrant, jobs[entrant])
                    if task.alone or number == 0:
                        job = replace(jobs[entrant], seed=number)
                        workers[entrant] = living.enter_context(worker(pythons[entrant.library], entrant.library, job))
                        workers[entrant](0 if task.alone else task.units)  # set-up and warm-up
                    ask = workers[entrant]
                    row.add_round(ask(task.units) if judge is None else judge.race(ask, jobs[entrant]))
                    if entrant.prefetches:
                        time.sleep(SETTLING_UNITS * row.rounds[-1])
                except WorkerError as error:
                    row.error = str(error)
                if task.alone:
                    living.close()
    return _summed_up(list(rows.values()))


def _fill_caches(python: str, entrant: Entrant, job: Job) -> None:
    """One leg in a process of its own, so that no racer pays for compiling kernels that the next one finds ready."""
    with worker(python, entrant.library, job) as ask:
        ask(1)


def _summed_up(rows: list[Row]) -> list[Row]:
    first = rows[0]
    for row in rows:
        if not row.error:
            row.median = statistics.median(row.rounds)
        if row.median and first.median:
            row.ratio = row.median / first.median
    return rows
