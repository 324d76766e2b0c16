"""All that there is to learn from a GPU in ten minutes. Each part has its own process, as a CUDA fault ends one."""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch

from sagehop.bench.cora_like import cora_like
from sagehop.bench.process import Ask, WorkerError, run_side_by_side, thread_limits, worker
from sagehop.bench.tasks import Entrant
from sagehop.bench.workers.protocol import Job
from sagehop.graph import generate, load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import writing
from sagehop.runtime.limits import cpu_limit
from sagehop.train.placement import PLACEMENTS
from sagehop.train.recipes import RECIPES

# The shares of the whole time that the tests and any other part may take, so that one which hangs leaves some.
TESTS_SHARE = 0.35
DOCTOR_SHARE = 0.25
PART_SHARE = 0.15
BASELINES = (
    Entrant("PyG, torch sampler, edge_index", "torch", "train_epoch"),
    Entrant("PyG, torch sampler, CSR", "torch", "train_epoch_on_csr"),
    Entrant("DGL", "dgl", "train_epoch"),
    Entrant("PyG, pyg-lib", "pyg", "train_epoch"),
)
PYTEST_OPTIONS = ("-q", "-rfE", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", "-W", "ignore")


class Part(NamedTuple):
    """One section of the report. `run` does the work, and returns the section's text."""

    heading: str
    run: Callable[[], str]


class Timing(NamedTuple):
    """One row of the summary."""

    work: str
    entrant: str
    seconds: float

    @property
    def is_ours(self) -> bool:
        return self.entrant.startswith("sagehop")


def check(
    out: Path,
    *,
    tests: Path | None,
    data_root: Path | None,
    scale: float,
    seconds: float,
    only: str,
    peers: dict[str, str],
    device: str,
) -> int:
    """Print the report and write it into `out`, part by part. Returns how many parts failed or were left out."""
    started = time.monotonic()
    chosen = devices.choose(device, torch.device("cpu"))
    try:
        wanted = re.compile(only, re.IGNORECASE)
    except re.error as error:
        raise InputError(f"--only is not a regular expression: {error}.") from error
    pythons = {"sagehop": sys.executable, "torch": sys.executable, **peers}
    report = out / time.strftime("gpu-check-%Y%m%d-%H%M%S.md")

    title = torch.cuda.get_device_name(chosen) if device == "cuda" else "A rehearsal on the CPU, with no GPU figure"
    _add(report, f"# {title}\n\nThe large graph is generated, at scale {scale}. Times are medians, after a warm-up.")
    failures = []
    with tempfile.TemporaryDirectory() as scratch:
        checker = _Checker(Path(scratch), data_root, scale, device, pythons, seconds, deadline=started + seconds)
        for part in checker.parts(tests):
            if not wanted.search(part.heading):
                continue
            try:
                text = part.run()
            except Exception as error:  # the other parts still have something to tell
                failures.append(part.heading)
                text = _failure_text(error)
            _add(report, f"## {part.heading} (at {time.monotonic() - started:.0f} s)\n\n{text}")
    failed = "; ".join(failures) or "nothing"
    _add(report, f"## Summary\n\n{_summary(checker.timings)}\n\nFailed: {failed}. This report is {report}.")
    return len(failures)


def _add(report: Path, text: str) -> None:
    """Print a paragraph, and append it to the report at once, so that a check which is killed leaves what it had."""
    print(text, end="\n\n", flush=True)
    with writing(report):
        report.parent.mkdir(parents=True, exist_ok=True)
        with report.open("a") as file:
            file.write(text + "\n\n")


def _failure_text(error: Exception) -> str:
    details = error.output if isinstance(error, WorkerError) else str(error)
    return f"FAILED\n\n```\n{type(error).__name__}: {details}\n```"


def _summary(timings: list[Timing]) -> str:
    lines = ["| Work | Entrant | Seconds | Best baseline over this |", "| --- | --- | --- | --- |"]
    for timing in sorted(timings):
        baselines = [other.seconds for other in timings if other.work == timing.work and not other.is_ours]
        ratio = f"{min(baselines) / timing.seconds:.2f}x" if baselines and timing.is_ours else ""
        lines.append(f"| {timing.work} | {timing.entrant} | {timing.seconds:.4f} | {ratio} |")
    return "\n".join(lines)


@dataclass
class _Checker:
    """The parts of one check, and what they share: the graphs, the time that is left and the timings so far."""

    scratch: Path
    data_root: Path | None
    scale: float
    device: str
    pythons: dict[str, str]
    seconds: float
    deadline: float
    timings: list[Timing] = field(default_factory=list)

    def parts(self, tests: Path | None) -> Iterator[Part]:
        """The most telling first, as the time may run out."""
        on_gpu = self.device == "cuda"
        host_placements = [placement for placement in PLACEMENTS if placement != "device"] if on_gpu else []

        yield Part("Machine", self._examine_machine)
        if tests:
            yield Part("Tests", partial(self._test, tests))
        yield self._our_part("bf16", "device")
        yield from self._baseline_parts("bf16")
        if on_gpu:
            for placement in ("device", "host-features"):
                yield Part(f"Kernels, bf16, {placement}", partial(self._profile_kernels, placement))
        for placement in host_placements:
            yield self._our_part("bf16", placement)
        yield Part("Cora's recipe, sagehop", partial(self._train_on_cora, "sagehop", library="sagehop"))
        yield Part("Cora's recipe, PyG", partial(self._train_on_cora, "PyG", library="torch"))
        for placement in ["device", *host_placements]:
            yield self._our_part("fp32", placement)
        yield from self._baseline_parts("fp32")

    def _our_part(self, precision: str, placement: str) -> Part:
        job = Job("epochs_then_inference", precision=precision, placement=placement, epochs=4)
        entrant = f"sagehop, {placement}"

        def time_both() -> str:
            with self._worker("sagehop", job) as ask:  # one process, as starting one takes longer than the work
                epoch = self._time(f"Epoch, {precision}", entrant, ask, units=job.epochs - 1)  # one warms up
                inference = self._time(f"Exact inference, {precision}", entrant, ask, units=2)
            return f"An epoch: {epoch}\n\nExact inference for all nodes: {inference}"

        return Part(f"Epoch and inference, {precision}, {entrant}", time_both)

    def _baseline_parts(self, precision: str) -> Iterator[Part]:
        def time_epoch(baseline: Entrant) -> str:
            with self._worker(baseline.library, Job(baseline.work, precision=precision)) as ask:
                return self._time(f"Epoch, {precision}", baseline.label, ask, units=2)

        for baseline in BASELINES:
            if baseline.library in self.pythons:
                yield Part(f"Epoch, {precision}, {baseline.label}", partial(time_epoch, baseline))

    def _examine_machine(self) -> str:
        return run_side_by_side([["sagehop", "doctor"]], self._time_limit(DOCTOR_SHARE))

    def _test(self, tests: Path) -> str:
        """A process for each file, so that they compile side by side and a fault spoils only one."""
        commands = [["pytest", str(file), *PYTEST_OPTIONS] for file in sorted(tests.glob("test_*.py"))]
        if not commands:
            raise InputError(f"{tests} holds no tests.")
        variables = thread_limits(max(1, cpu_limit() // len(commands)))  # OpenMP's threads spin while they wait
        if self.data_root:
            variables["SAGEHOP_TEST_DATA"] = str(self.data_root.absolute())
        # The large graph is generated while they run.
        return run_side_by_side(commands, self._time_limit(TESTS_SHARE), variables, meanwhile=lambda: self._store)

    def _profile_kernels(self, placement: str) -> str:
        with self._worker("sagehop", Job("kernels", precision="bf16", placement=placement)) as ask:
            return str(ask(1).values[0])

    def _train_on_cora(self, entrant: str, library: str) -> str:
        job = Job("epoch", self._cora_store, **RECIPES["cora"])
        is_rehearsal = self.device == "cpu"
        with self._worker(library, job) as ask:
            units = 3 if is_rehearsal else 50
            timed = self._time("Cora, an epoch with validation", entrant, ask, units, warm_up=3)
        scoring = replace(job, work="best_score", epochs=3 if is_rehearsal else job.epochs)
        with self._worker(library, scoring) as ask:
            scores = ", ".join(f"{score:.1%}" for score in ask(3).values)
        graph = "Cora" if self.data_root else "a generated graph of Cora's shape"
        return f"On {graph}, an epoch with validation: {timed} Test scores of three seeds: {scores}."

    @cached_property
    def _store(self) -> str:
        generate(self.scale).save(self.scratch / "large")
        return str(self.scratch / "large")

    @cached_property
    def _cora_store(self) -> str:
        if self.data_root and not (self.data_root / "Cora/raw").is_dir():
            raise InputError(f"{self.data_root} has no Cora/raw.")
        graph = load_dataset("cora", self.data_root) if self.data_root else cora_like()
        graph.save(self.scratch / "cora")
        return str(self.scratch / "cora")

    def _time_limit(self, share: float) -> float:
        """The seconds that a part may take: its share of the whole, or what is left."""
        left = self.deadline - time.monotonic()
        if left < 1:
            raise TimeoutError("There was no time left. Run this part with --only.")
        return min(left, share * self.seconds)

    def _worker(self, library: str, job: Job) -> AbstractContextManager[Ask]:
        self._time_limit(PART_SHARE)  # with no time left, fail before the graph is generated
        job = replace(job, device=self.device, store=job.store or self._store)
        return worker(self.pythons[library], library, job, self._time_limit(PART_SHARE))

    def _time(self, work: str, entrant: str, ask: Ask, units: int, warm_up: int = 1) -> str:
        """Time some units of a worker's work for the summary, and describe them."""
        ask(warm_up)
        answer = ask(units)
        median = statistics.median(answer.values)
        self.timings.append(Timing(work, entrant, median))
        text = f"{median:.4f} s ({min(answer.values):.4f} to {max(answer.values):.4f})."
        if answer.gpu_bytes:
            text += f" Torch has reserved at most {answer.gpu_bytes / 1e9:.2f} GB."
        return text
