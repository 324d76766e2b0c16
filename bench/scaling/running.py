"""A whole request: its points one after another, each saved as it ends."""

import dataclasses
import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from sagehop.bench.inputs import write_edge_index
from sagehop.bench.process import WorkerError, check_interpreters
from sagehop.bench.scaling import report, results, shapes
from sagehop.bench.scaling.measuring import OURS, failure, machine_speeds, measure
from sagehop.bench.scaling.records import JobRecord, Measurement, PointRecord, Results
from sagehop.bench.scaling.sweeps import Point, plan
from sagehop.bench.workers.protocol import Job
from sagehop.graph import Graph, SparseRows
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.cpu.jit import thread_count
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import locked, require_vacant, writing
from sagehop.runtime.memory import pool
from sagehop.train import Config
from sagehop.train.machine import hardware, versions

log = logging.getLogger(__name__)

SCRATCH_PREFIX = ".graphs-"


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
    """Measures a request's points into the folder `out`, going on from those that it has.

    Attributes:
        saved: The content of the results file.
    """

    def __init__(self, request: Request, out: Path, seconds: float) -> None:
        check_interpreters(request.peers)
        whole(request.rounds, "rounds", 1)
        device = devices.choose(Config(device=request.device).device, torch.device("cpu"))  # `Config` checks the name
        digest = Graph.open(request.store).digest() if request.store else None
        self._request = request
        self._out = out
        self._seconds = seconds
        self._base = Point(request.scale).but(device=device.type)
        self.saved: Results = {
            "request": dataclasses.asdict(request) | {"data": digest},
            "hardware": hardware(device),
            "versions": versions(),
            "points": [],
        }
        if self._has_results():
            self._resume()

    def run(self, asked: Sequence[str], quick: bool) -> Iterator[PointRecord]:
        """Each point, measured unless the folder has it already."""
        planned = plan(
            asked,
            self._base,
            quick=quick,
            own_store=bool(self._request.store),
            cores=thread_count(),
            gpus=torch.cuda.device_count(),
        )
        if not self._has_results():
            require_vacant(self._out)
            self._save()
        with locked(self._out, "Another sweep is running"), _scratch_folder(self._out) as scratch:
            for sweep, value, point in planned:
                yield self._saved_point(sweep, value) or self._add_point(sweep, value, point, scratch)
        report.write(self.saved, self._out / report.FILE)

    def _has_results(self) -> bool:
        return (self._out / results.MANIFEST.file).exists()

    def _save(self) -> None:
        results.MANIFEST.write(self._out, **self.saved)

    def _resume(self) -> None:
        earlier = results.read(self._out)
        differing = [name for name in ("request", "hardware", "versions") if earlier.get(name) != self.saved.get(name)]
        if differing:
            names = " and ".join(differing)
            raise InputError(f"{self._out} holds a sweep that differs in its {names}. Choose another --out.")
        self.saved["points"] = earlier["points"]

    def _saved_point(self, sweep: str, value: str) -> PointRecord | None:
        for record in self.saved["points"]:
            if record["sweep"] == sweep and record["value"] == value:
                return record
        return None

    def _add_point(self, sweep: str, value: str, point: Point, scratch: Path) -> PointRecord:
        job: JobRecord = {
            "ranks": point.ranks,
            "settings": repr(point.changed_settings()),
            "graph": self._request.store or point.graph_name(),
        }
        log.info(f"Measuring {sweep} {value}.")
        # Every sweep passes through the reference job, which is measured only once.
        same_job = [record for record in self.saved["points"] if record["job"] == job]
        measured: Measurement = same_job[0] if same_job else self._measure(point, scratch)
        record: PointRecord = {**measured, "sweep": sweep, "value": value, "job": job}
        self.saved["points"].append(record)
        self._save()
        return record

    def _measure(self, point: Point, scratch: Path) -> Measurement:
        request = self._request
        folder = scratch / point.graph_name()
        # The disk holds this point's graph, and the base's, to which most points come back.
        for other in set(scratch.iterdir()) - {folder, scratch / self._base.graph_name()}:
            shutil.rmtree(other)

        job = _job(point.config, store=request.store or str(folder / "store"))
        try:
            if not folder.exists():
                self._write_graph(point, folder)
            is_dense = not isinstance(Graph.open(job.store).x, SparseRows)
            speeds = self._speeds(job)
        except (InputError, MemoryError, WorkerError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            return {"entrants": {OURS: failure(str(error) or "out of memory")}}

        # Neither the peers nor our other interfaces take sparse features.
        peers = request.peers if is_dense else {}
        if request.interfaces and is_dense:
            job = dataclasses.replace(job, inputs=str(folder))
        entrants = measure(job, point.ranks, peers, request.rounds, self._seconds)
        ours = entrants[OURS]
        if "step_work" in ours:
            least_seconds = sum(amount / speeds[name] for name, amount in ours["step_work"].items()) / point.ranks
            ours["ceiling_share"] = least_seconds / ours["step_seconds"]
        return {"entrants": entrants, "speeds": speeds, "on": _speeds_key(job)}

    def _write_graph(self, point: Point, folder: Path) -> None:
        """Write the point's store if it is generated, and its `edge_index` if the PyG-shaped script takes part."""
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
        pool.release()  # the workers need the memory

    def _speeds(self, job: Job) -> dict[str, float]:
        """The machine's speeds for such a job, from an earlier point if one has them."""
        for record in self.saved["points"]:
            if record.get("on") == _speeds_key(job):
                return record["speeds"]
        return machine_speeds(job, max(60, self._seconds))


def _job(config: Config, store: str) -> Job:
    """The reference job, with the settings that a sweep may change."""
    return Job(
        store=store,
        fanouts=config.fanouts,
        hidden=config.hidden,
        batch_size=config.batch_size,
        precision=config.precision,
        aggr=config.aggr,
        norm=config.norm,
        threads=config.threads,
        device=config.device,
    )


def _speeds_key(job: Job) -> str:
    return repr((job.device, job.precision, job.threads))


@contextmanager
def _scratch_folder(out: Path) -> Iterator[Path]:
    """A temporary folder for graphs, inside `out`. Those that a killed sweep left there are removed first."""
    for stale in out.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(stale)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=out) as scratch:
        yield Path(scratch).absolute()
