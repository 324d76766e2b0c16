"""A whole request: its points one after another, each saved as it ends."""

import dataclasses
import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from sagehop.bench.inputs import write_edge_index
from sagehop.bench.process import WorkerError, check_interpreters
from sagehop.bench.scaling import report, results, shapes
from sagehop.bench.scaling.measuring import OURS, Record, failure, machine_speeds, measure
from sagehop.bench.scaling.sweeps import Point, points
from sagehop.bench.workers.protocol import Job
from sagehop.graph import Graph, SparseRows
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.cpu.jit import thread_count
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import locked, require_vacant, writing
from sagehop.runtime.memory import pool
from sagehop.train.machine import hardware, versions

log = logging.getLogger(__name__)

SWEPT = ("fanouts", "hidden", "batch_size", "precision", "aggr", "norm", "threads", "device")


@dataclasses.dataclass(frozen=True)
class Request:
    """What must not change between the parts of a resumed sweep."""

    store: str | None
    scale: float
    peers: dict[str, str]
    interfaces: bool
    rounds: int
    device: str


class Sweeper:
    """`saved` is the content of the results file."""

    def __init__(self, request: Request, out: Path, seconds: float) -> None:
        check_interpreters(request.peers)
        whole(request.rounds, "rounds", 1)
        self._request, self._out, self._seconds = request, out, seconds
        self._device = devices.choose(Point(0).but(device=request.device).config().device, torch.device("cpu"))
        digest = Graph.open(request.store).digest() if request.store else None
        self.saved: dict[str, Any] = {
            "request": dataclasses.asdict(request) | {"data": digest},
            "hardware": hardware(self._device),
            "versions": versions(),
            "points": [],
        }
        if not (out / results.MANIFEST.file).exists():
            return
        earlier = results.read(out)
        if differing := [name for name in ("request", "hardware", "versions") if earlier.get(name) != self.saved[name]]:
            raise InputError(
                f"{out} holds a sweep that differs in its {' and '.join(differing)}. Choose another --out."
            )
        self.saved["points"] = earlier["points"]

    def run(self, asked: Sequence[str], quick: bool) -> Iterator[Record]:
        """Each point, measured unless the folder has it already."""
        request, out = self._request, self._out
        base = Point(request.scale).but(device=self._device.type)
        plan = points(asked, base, quick, bool(request.store), thread_count(), torch.cuda.device_count())
        if not (out / results.MANIFEST.file).exists():
            require_vacant(out)
            results.MANIFEST.write(out, **self.saved)
        with locked(out, "Another sweep is running"), tempfile.TemporaryDirectory("", ".graphs-", out) as scratch:
            for stale in out.glob(".graphs-*"):  # of a sweep that was killed
                if stale.name != Path(scratch).name:
                    shutil.rmtree(stale)
            for sweep, value, point in plan:
                done = self.saved["points"]
                if not (record := next((p for p in done if (p["sweep"], p["value"]) == (sweep, value)), None)):
                    job = {
                        "ranks": point.ranks,
                        "settings": repr(point.settings),
                        "graph": request.store or _name(point),
                    }
                    log.info(f"Measuring {sweep} {value}.")
                    twin = next((p for p in done if p["job"] == job), None)  # every sweep passes through the base
                    measured = twin or self._measure(point, Path(scratch).absolute(), _name(base))
                    done.append(record := {**measured, "sweep": sweep, "value": value, "job": job})
                    results.MANIFEST.write(out, **self.saved)
                yield record
        report.write(self.saved, out / report.FILE)

    def _measure(self, point: Point, scratch: Path, base: str) -> Record:
        request, config, folder = self._request, point.config(), scratch / _name(point)
        for other in set(scratch.iterdir()) - {folder, scratch / base}:
            shutil.rmtree(other)
        job = Job("", request.store or str(folder / "store"), **{name: getattr(config, name) for name in SWEPT})
        try:
            if not folder.exists():
                self._prepare(point, folder)
            dense = not isinstance(Graph.open(job.store).x, SparseRows)  # the peers have no sparse features
            job = dataclasses.replace(job, inputs=str(folder) if request.interfaces and dense else "")
            speeds = self._speeds(job)
        except (InputError, MemoryError, WorkerError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            return {"entrants": {OURS: failure(str(error) or "out of memory")}}
        entrants = measure(job, point.ranks, request.peers if dense else {}, request.rounds, self._seconds)
        if work := entrants[OURS].get("step_work"):
            least = sum(work[name] / speeds[name] for name in work) / point.ranks
            entrants[OURS]["ceiling_share"] = least / entrants[OURS]["step_seconds"]
        return {"entrants": entrants, "speeds": speeds, "on": repr((job.device, job.precision, job.threads))}

    def _prepare(self, point: Point, folder: Path) -> None:
        store = self._request.store
        graph = Graph.open(store) if store else shapes.make(point.shape, point.scale, point.features)
        graph.check()  # the peers read its arrays unchecked
        with writing(folder):
            folder.mkdir()
            if not store:
                graph.save(folder / "store")
            if self._request.interfaces and not isinstance(graph.x, SparseRows):
                write_edge_index(graph, folder)
        del graph
        pool.release()

    def _speeds(self, job: Job) -> Record:
        kind = repr((job.device, job.precision, job.threads))
        known = next((point["speeds"] for point in self.saved["points"] if point.get("on") == kind), None)
        return known or machine_speeds(job, max(60, self._seconds))


def _name(point: Point) -> str:
    return f"{point.shape}-{point.scale}-{point.features}"
