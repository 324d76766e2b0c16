"""Interleaved rounds of each task, summed up as medians and ratios."""

import logging
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from sagehop.bench.inputs import WRITERS
from sagehop.bench.process import Ask, WorkerError, check_interpreters, worker
from sagehop.bench.tasks import TASKS, Entrant, Task
from sagehop.bench.workers.protocol import Answer
from sagehop.graph import Graph, SparseRows, generate, load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.errors import did_you_mean

log = logging.getLogger(__name__)

SMALL_EDGES = 5_000_000  # below this the scripts' units are so short that a round gets ten times as many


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

    def add_round(self, answer: Answer) -> None:
        self.rounds.append(statistics.median(answer.values))
        if answer.peak_bytes:
            self.peak_bytes = max(self.peak_bytes or 0, answer.peak_bytes)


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
    for name in tasks:
        if name not in TASKS:
            raise InputError(f"Unknown task '{name}'. {did_you_mean(name, TASKS)}")
    pythons = {"sagehop": sys.executable, "pandas": sys.executable, **(peers or {})}
    check_interpreters(pythons)

    with tempfile.TemporaryDirectory() as scratch:
        cora = Path(scratch, "cora")
        if any(TASKS[name].on_cora for name in tasks):
            load_dataset("cora", data_root).save(cora)
        if store is not None:
            _check_for_peers(store)
        else:
            store = Path(scratch, "generated")
            if any(not TASKS[name].on_cora and name != "help" for name in tasks):
                log.info(f"Generating a graph at scale {scale}.")
                generate(scale).save(store)

        for name in tasks:
            path = cora if TASKS[name].on_cora else store.absolute()
            task = _prepare(TASKS[name], path, epochs, Path(scratch))
            yield from _run_task(name, task, pythons, rounds)


def _check_for_peers(store: Path) -> None:
    graph = Graph.open(store)
    graph.check()  # the peers read its arrays unchecked
    if isinstance(graph.x, SparseRows):
        raise InputError(f"{store} has sparse features, which the peers lack. Time it with bench scaling.")


def _prepare(task: Task, store: Path, epochs: int, scratch: Path) -> Task:
    """The task as it runs on `store`. If it starts from another form of the graph, that is written in `scratch`."""
    job = replace(task.job, store=str(store), epochs=epochs)
    if task.inputs is None:
        return replace(task, job=job)

    graph = Graph.open(store)
    folder = scratch / task.inputs
    if not folder.exists():
        folder.mkdir()
        WRITERS[task.inputs](graph, folder)
    units = task.units
    if graph.num_edges < SMALL_EDGES and not task.alone:
        units *= 10
    return replace(task, job=replace(job, inputs=str(folder)), units=units)


def _run_task(name: str, task: Task, pythons: dict[str, str], rounds: int) -> list[Row]:
    """Give each entrant that has an interpreter one turn in each round. One that fails gets no more turns."""
    rows = {entrant: Row(name, entrant.label, task.unit) for entrant in task.entrants if entrant.library in pythons}
    workers: dict[Entrant, Ask] = {}
    with ExitStack() as living:
        for number in range(rounds):
            log.info(f"{name}: round {number + 1} of {rounds}")
            for entrant, row in rows.items():
                if row.error:
                    continue
                try:
                    if task.alone or number == 0:
                        job = replace(task.job, work=entrant.work, seed=number)
                        workers[entrant] = living.enter_context(worker(pythons[entrant.library], entrant.library, job))
                        workers[entrant](0 if task.alone else task.units)  # set-up and warm-up
                    row.add_round(workers[entrant](task.units))
                except WorkerError as error:
                    row.error = str(error)
                if task.alone:
                    living.close()
    return _summed_up(list(rows.values()))


def _summed_up(rows: list[Row]) -> list[Row]:
    first = rows[0]
    for row in rows:
        if not row.error:
            row.median = statistics.median(row.rounds)
        if row.median and first.median:
            row.ratio = row.median / first.median
    return rows
