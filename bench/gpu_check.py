"""All that there is to learn from a GPU in ten minutes. Each part has its own process, as a CUDA fault ends one."""

import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from sagehop.bench.cora_like import cora_like
from sagehop.bench.process import own_environment, worker
from sagehop.bench.workers.protocol import Job
from sagehop.graph import generate, load_dataset
from sagehop.runtime import InputError, cards
from sagehop.runtime.files import writing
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
    started, card = time.monotonic(), cards.choose(device, torch.device("cpu"))
    try:
        wanted = re.compile(only, re.IGNORECASE)
    except re.error as error:
        raise InputError(f"--only is not a regular expression: {error}.") from error
    installed = {name: sys.executable for name, module in (("dgl", "dgl"), ("pyg", "pyg_lib")) if _has(module)}
    pythons = {"sagehop": sys.executable, "torch": sys.executable, **installed, **peers}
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
        yield "Machine", partial(self._command, PART_SHARE, "sagehop", "doctor")
        if tests:
            yield "Tests", partial(self._command, TESTS_SHARE, "pytest", str(tests), *self._pytest_options())
        for precision in ("bf16", "fp32"):
            yield from self._ours(precision, "device")
            for label, (library, work) in BASELINES.items():
                if library in self.pythons:
                    row = f"Epoch, {precision}", label
                    yield ", ".join(row), partial(self._time, row, library, Job(work, precision=precision), 2)
            if precision == "bf16":
                for placement in ("device", "host-features") if self.device == "cuda" else ():
                    yield f"Kernels, bf16, {placement}", partial(self._kernels, placement)
                for label, library in (("sagehop", "sagehop"), ("PyG", "torch")):
                    yield f"Cora's recipe, {label}", partial(self._cora, label, library)
        for placement in list(DESCRIPTIONS)[1:] if self.device == "cuda" else ():
            for precision in ("bf16", "fp32"):
                yield from self._ours(precision, placement)

    def summary(self) -> str:
        lines = ["| Work | Entrant | Seconds | Best baseline over this |", "| --- | --- | --- | --- |"]
        for (work, entrant), seconds in sorted(self.times.items()):
            theirs = [t for (other, who), t in self.times.items() if other == work and not who.startswith("sagehop")]
            ratio = f"{min(theirs) / seconds:.2f}x" if theirs and entrant.startswith("sagehop") else ""
            lines.append(f"| {work} | {entrant} | {seconds:.4f} | {ratio} |")
        return "\n".join(lines)

    def _ours(self, precision: str, placement: str) -> Iterator[tuple[str, Part]]:
        for title, work, units in (("Epoch", "train_epoch", 3), ("Exact inference", "inference", 2)):
            row, job = (f"{title}, {precision}", f"sagehop, {placement}"), Job(work, precision=precision)
            yield ", ".join(row), partial(self._time, row, "sagehop", replace(job, placement=placement), units)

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

    def _pytest_options(self) -> list[str]:
        # Workers compile side by side, and one that a CUDA fault has spoiled does not fail the others' tests.
        workers = ["-n", str(min(6, cpu_limit()))] if self.device == "cuda" and _has("xdist") else []
        return ["-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", "-W", "ignore", *workers]

    def _command(self, share: float, *words: str) -> str:
        data = {"SAGEHOP_TEST_DATA": str(self.data_root.absolute())} if self.data_root else {}
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            command = [sys.executable, "-u", "-m", *words]
            limit, environment = self._limit(share), own_environment() | data
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True)
            try:
                process.wait(limit)
            except subprocess.TimeoutExpired:
                pass
            finally:
                if late := process.poll() is None:
                    os.killpg(process.pid, 9)
            output.seek(0)
            text = output.read().strip() + "\nStopped: out of time." * late
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, command, text)
        return f"```\n{text}\n```"

    def _units(self, library: str, job: Job, *counts: int) -> dict[str, Any]:
        """The answer to the last count; those before it warm up."""
        self._limit(PART_SHARE)  # before generating
        job = replace(job, device=self.device, store=job.store or self._store)
        with worker(self.pythons[library], library, job, self._limit(PART_SHARE)) as run:
            return [run(count) for count in counts][-1]

    def _time(self, row: tuple[str, str], library: str, job: Job, units: int, warm_up: int = 1) -> str:
        answer = self._units(library, job, warm_up, units)
        values = answer["values"]
        self.times[row] = statistics.median(values)
        memory = f" Torch reserved at most {peak / 1e9:.2f} GB of the GPU." if (peak := answer["gpu_bytes"]) else ""
        return f"{self.times[row]:.4f} s ({min(values):.4f} to {max(values):.4f}).{memory}"

    def _kernels(self, placement: str) -> str:
        return str(self._units("sagehop", Job("kernels", precision="bf16", placement=placement), 1)["values"][0])

    def _cora(self, label: str, library: str) -> str:
        job = Job("epoch", self._cora_store, **RECIPES["cora"])
        rehearsal = self.device == "cpu"
        timed = self._time(("Cora, an epoch with validation", label), library, job, 3 if rehearsal else 50, 3)
        job = replace(job, work="best_score", epochs=3 if rehearsal else job.epochs)
        scores = ", ".join(f"{score:.1%}" for score in self._units(library, job, 3)["values"])
        graph = "Cora" if self.data_root else "a generated graph of Cora's shape"
        return f"On {graph}, an epoch with validation: {timed} Test scores of three seeds: {scores}."


def _has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
