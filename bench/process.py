"""Work in other interpreters."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sagehop
from sagehop.bench.workers.protocol import Job
from sagehop.runtime import InputError

# With these, glibc keeps freed memory and uses huge pages, which doubles the peers' speed or better.
PEER_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
UNSET = ("GLIBC_TUNABLES", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
GRACE = 5  # seconds for an interrupted program to say how far it got

PEER_MODULES = {"dgl": ["dgl"], "pyg": ["pyg_lib", "torch_sparse"]}

Ask = Callable[..., dict[str, Any]]  # (units, and perhaps another work to turn to)


class WorkerError(Exception):
    """A worker ended without an answer. `output` is the end of what it printed."""

    def __init__(self, message: str, output: str, keep: int | None = 4000) -> None:
        super().__init__(message)
        self.output = f"{message}\n{output[-keep:] if keep else output}"


def find_peers(dgl: str | None, pyg: str | None) -> dict[str, str]:
    """Each peer's interpreter: the one named, or this one if the peer is installed here."""
    here = {name: sys.executable for name, needs in PEER_MODULES.items() if all(map(_has, needs))}
    return here | {name: python for name, python in (("dgl", dgl), ("pyg", pyg)) if python}


def _has(module: str) -> bool:
    """A mere folder of that name does not count."""
    return bool((spec := importlib.util.find_spec(module)) and spec.origin)


def check_interpreters(pythons: dict[str, str]) -> None:
    for library, python in pythons.items():
        if not shutil.which(python):
            raise InputError(f"The interpreter for {library}, {python}, is not a program.")


def thread_limits(threads: int) -> dict[str, str]:
    """The variables that hold a process to `threads`. Our kernels follow torch, which follows these."""
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def _own_environment() -> dict[str, str]:
    """For a process that imports this very sagehop: at its own path, by which its compiled kernels are cached."""
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    return kept | {"PYTHONPATH": os.pathsep.join(sys.path)}


@contextlib.contextmanager
def worker(
    python: str, library: str, job: Job, seconds: float | None = None, variables: dict[str, str] | None = None
) -> Iterator[Ask]:
    """Yields the function that has the worker do some units of `job`. It is waited for `seconds` in all."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+", errors="replace") as output:
        environment, left = _own_environment() | (variables or {}), seconds
        if job.threads:
            environment |= thread_limits(job.threads)
        if library != "sagehop":  # from a folder that holds our package alone, so that a peer does not see our torch
            Path(home, "sagehop").symlink_to(Path(sagehop.__file__).parent.absolute())
            environment["PYTHONPATH"] = home
            environment |= {"GLIBC_TUNABLES": PEER_TUNABLES, "DGLBACKEND": "pytorch", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [python, "-m", f"sagehop.bench.workers.with_{library}", json.dumps(dataclasses.asdict(job))]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=output, env=environment, bufsize=0) as process:

            def run(units: int, work: str = "") -> dict[str, Any]:
                nonlocal left
                assert process.stdin and process.stdout
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(f"{units} {work}\n".encode())
                started = time.monotonic()
                answered = select.select([process.stdout], [], [], left)[0]
                left = None if left is None else max(0.0, left - (time.monotonic() - started))
                if answered and (answer := process.stdout.readline()):
                    return json.loads(answer)
                code = process.wait() if answered else None
                output.seek(0)
                printed = output.read().strip()
                if code is None:
                    raise WorkerError(f"out of time after {seconds:.0f} s", printed)
                if code < 0:
                    raise WorkerError(f"killed by signal {-code}" + ", perhaps for memory" * (code == -9), printed)
                raise WorkerError((printed.splitlines() or [f"exit code {code}"])[-1], printed)

            try:
                yield run
            finally:
                process.kill()


def run_side_by_side(
    commands: list[list[str]],
    seconds: float,
    variables: dict[str, str] | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> str:
    """Run `python -m` with each command, and return all that they print. If one fails, that is in the error."""
    deadline, environment, texts = time.monotonic() + seconds, _own_environment() | (variables or {}), []
    with contextlib.ExitStack() as living:
        running = []
        for words in commands:
            output = living.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            command = [sys.executable, "-u", "-m", *words]
            process = living.enter_context(
                subprocess.Popen(command, stdout=output, stderr=output, env=environment, preexec_fn=_heed_interrupts)
            )
            living.callback(process.kill)
            running.append((words, process, output))
        meanwhile()
        late = _still_running([process for _, process, _ in running], deadline)
        for process in late:
            process.send_signal(signal.SIGINT)
        _still_running(late, time.monotonic() + GRACE)
        for words, process, output in running:
            output.seek(0)
            texts.append(f"$ {' '.join(words[:2])}\n{output.read().strip()}" + "\nOut of time." * (process in late))
        failed = sum(process.poll() != 0 for _, process, _ in running)
    if failed:
        raise WorkerError(f"{failed} of {len(commands)} failed", "\n\n".join(texts), keep=None)
    return "```\n" + "\n\n".join(texts) + "\n```"


def _heed_interrupts() -> None:
    """A shell's background job ignores SIGINT, and its children would too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _still_running(processes: list[subprocess.Popen[bytes]], deadline: float) -> list[subprocess.Popen[bytes]]:
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0.0, deadline - time.monotonic()))
    return [process for process in processes if process.poll() is None]
