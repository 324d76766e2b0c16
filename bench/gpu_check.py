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

import torch

from sagehop.bench.cora_like import cora_like
from sagehop.bench.process import Ask, run_side_by_side, thread_limits, worker
from sagehop.bench.workers.protocol import Job
from sagehop.graph import generate, load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import writing
from sagehop.runtime.limits import cpu_limit
from sagehop.train.placement import DESCRIPTIONS
from sagehop.train.recipes import RECIPES

TESTS_SHARE, PART_SHARE = 0.35, 0.15  # of the time, so that a part which hangs leaves some for the rest
BASELINES = {  # label: (library, work)
    "PyG, torch sampler, edge_index": ("torch", "train_epoch"),
    "PyG, torch sampler, CSR": ("torch", "train_epoch_on_csr"),
    "DGL": ("dgl", "train_epoch"),
    "PyG, pyg-lib": ("pyg", "train_epoch"),
}
Part = Callable[[], str]


def check(
    out: Path,
    tests: Path | None,
    data_root: Path | None,
    scale: float,
    seconds: float,
    only: str,
    peers: dict[str, str],
    device: str,
) -> int:
    """Print the report and write it into `out`, part by part. Returns how many parts failed or were left out."""
    started, card = time.monotonic(), devices.choose(device, torch.device("cpu"))
    try:
        wanted = re.compile(only, re.IGNORECASE)
    except re.error as error:
        raise InputError(f"--only is not a regular expression: {error}.") from error
    pythons = {"sagehop": sys.executable, "torch": sys.executable, **peers}
    path, failures = out / time.strftime("gpu-check-%Y%m%d-%H%M%S.md"), []

    def say(text: str) -> None:
        print(text, end="\n\n", flush=True)
        with writing(path):
            out.mkdir(parents=True, exist_ok=True)
            with path.open("a") as report:
                report.write(text + "\n\n")

    name = torch.cuda.get_device_name(card) if device == "cuda" else "A rehearsal on the CPU, with no GPU figure"
    say(f"# {name}\n\nThe large graph is generated, at scale {scale}. Times are medians, after a warm-up.")
    with tempfile.TemporaryDirectory() as scratch:
        run = _Run(Path(scratch), data_root, scale, device, pythons, seconds, started + seconds)
        for heading, part in run.parts(tests):
            if not wanted.search(heading):
                continue
            try:
                text = part()
            except Exception as error:  # the other parts still have something to tell
                failures.append(heading)
                text = f"FAILED\n\n```\n{type(error).__name__}: {getattr(error, 'output', None) or error}\n```"
            say(f"## {heading} (at {time.monotonic() - started:.0f} s)\n\n{text}")
        say(f"## Summary\n\n{run.summary()}\n\nFailed: {'; '.join(failures) or 'nothing'}. This report is {path}.")
    return len(failures)


@dataclass
class _Run:
    scratch: Path
    data_root: Path | None
    scale: float
    device: str
    pythons: dict[str, str]
    seconds: float
    deadline: float
    times: dict[tuple[str, str], float] = field(default_factory=dict)  # by (work, entrant)

    def parts(self, tests: Path | None) -> Iterator[tuple[str, Part]]:
        """The most telling first."""
        yield "Machine", lambda: run_side_by_side([["sagehop", "doctor"]], self._limit(PART_SHARE))
        if tests:
            yield "Tests", partial(self._test, tests)
        on_gpu = self.device == "cuda"
        yield from self._ours("bf16", "device")
        yield from self._baselines("bf16")
        for placement in ("device", "host-features") if on_gpu else ():
            yield f"Kernels, bf16, {placement}", partial(self._kernels, placement)
        for placement in list(DESCRIPTIONS)[1:] if on_gpu else ():
            yield from self._ours("bf16", placement)
        for label, library in (("sagehop", "sagehop"), ("PyG", "torch")):
            yield f"Cora's recipe, {label}", partial(self._cora, label, library)
        for placement in DESCRIPTIONS if on_gpu else ["device"]:
            yield from self._ours("fp32", placement)
        yield from self._baselines("fp32")

    def summary(self) -> str:
        lines = ["| Work | Entrant | Seconds | Best baseline over this |", "| --- | --- | --- | --- |"]
        for (work, entrant), seconds in sorted(self.times.items()):
            theirs = [t for (other, who), t in self.times.items() if other == work and not who.startswith("sagehop")]
            ratio = f"{min(theirs) / seconds:.2f}x" if theirs and entrant.startswith("sagehop") else ""
            lines.append(f"| {work} | {entrant} | {seconds:.4f} | {ratio} |")
        return "\n".join(lines)

    def _ours(self, precision: str, placement: str) -> Iterator[tuple[str, Part]]:
        job = Job("epochs_then_inference", precision=precision, placement=placement, epochs=4)
        entrant = f"sagehop, {placement}"

        def both() -> str:
            with self._worker("sagehop", job) as run:  # one process, as starting one takes longer than the work
                epoch = self._time((f"Epoch, {precision}", entrant), run, job.epochs - 1)
                inference = self._time((f"Exact inference, {precision}", entrant), run, 2)
            return f"An epoch: {epoch}\n\nExact inference for all nodes: {inference}"

        yield f"Epoch and inference, {precision}, {entrant}", both

    def _baselines(self, precision: str) -> Iterator[tuple[str, Part]]:
        def epoch(label: str, library: str, work: str) -> str:
            with self._worker(library, Job(work, precision=precision)) as run:
                return self._time((f"Epoch, {precision}", label), run, 2)

        for label, (library, work) in BASELINES.items():
            if library in self.pythons:
                yield f"Epoch, {precision}, {label}", partial(epoch, label, library, work)

    @cached_property
    def _store(self) -> str:
        generate(self.scale).save(self.scratch / "large")
        return str(self.scratch / "large")

    @cached_property
    def _cora_store(self) -> str:
        if self.data_root and not (self.data_root / "Cora/raw").is_dir():
            raise InputError(f"{self.data_root} has no Cora/raw.")
        (load_dataset("cora", self.data_root) if self.data_root else cora_like()).save(self.scratch / "cora")
        return str(self.scratch / "cora")

    def _limit(self, share: float) -> float:
        if (left := self.deadline - time.monotonic()) < 1:
            raise TimeoutError("There was no time left. Run this part with --only.")
        return min(left, share * self.seconds)

    def _test(self, tests: Path) -> str:
        """A process for each file, so that they compile side by side and a fault spoils only one."""
        options = "-q", "-rfE", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", "-W", "ignore"
        commands = [["pytest", str(file), *options] for file in sorted(tests.glob("test_*.py"))]
        if not commands:
            raise InputError(f"{tests} holds no tests.")
        variables = thread_limits(max(1, cpu_limit() // len(commands)))  # OpenMP's threads spin while they wait
        if self.data_root:
            variables["SAGEHOP_TEST_DATA"] = str(self.data_root.absolute())
        return run_side_by_side(commands, self._limit(TESTS_SHARE), variables, meanwhile=lambda: self._store)

    def _worker(self, library: str, job: Job) -> AbstractContextManager[Ask]:
        self._limit(PART_SHARE)  # before generating
        job = replace(job, device=self.device, store=job.store or self._store)
        return worker(self.pythons[library], library, job, self._limit(PART_SHARE))

    def _time(self, row: tuple[str, str], run: Ask, units: int, warm_up: int = 1) -> str:
        run(warm_up)
        answer = run(units)
        values = answer["values"]
        self.times[row] = statistics.median(values)
        memory = f" Torch has reserved at most {peak / 1e9:.2f} GB." if (peak := answer["gpu_bytes"]) else ""
        return f"{self.times[row]:.4f} s ({min(values):.4f} to {max(values):.4f}).{memory}"

    def _kernels(self, placement: str) -> str:
        with self._worker("sagehop", Job("kernels", precision="bf16", placement=placement)) as run:
            return str(run(1)["values"][0])

    def _cora(self, label: str, library: str) -> str:
        job, rehearsal = Job("epoch", self._cora_store, **RECIPES["cora"]), self.device == "cpu"
        with self._worker(library, job) as run:
            timed = self._time(("Cora, an epoch with validation", label), run, 3 if rehearsal else 50, 3)
        with self._worker(library, replace(job, work="best_score", epochs=3 if rehearsal else job.epochs)) as run:
            scores = ", ".join(f"{score:.1%}" for score in run(3)["values"])
        graph = "Cora" if self.data_root else "a generated graph of Cora's shape"
        return f"On {graph}, an epoch with validation: {timed} Test scores of three seeds: {scores}."
