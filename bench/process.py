"""Work in other interpreters."""

import contextlib
import dataclasses
import json
import os
import select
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

# With these, glibc keeps freed memory and uses huge pages, which doubles the peers' speed or better.
PEER_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
UNSET = ("GLIBC_TUNABLES", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
GRACE = 5  # seconds for an interrupted program to say how far it got

Ask = Callable[[int], dict[str, Any]]


class WorkerError(Exception):
    """A worker ended without an answer. `output` is the end of what it printed."""

    def __init__(self, message: str, output: str, keep: int | None = 4000) -> None:
        super().__init__(message)
        self.output = f"{message}\n{output[-keep:] if keep else output}"


def _own_environment() -> dict[str, str]:
    """For a process that imports this very sagehop: at its own path, by which its compiled kernels are cached."""
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    return kept | {"PYTHONPATH": os.pathsep.join(sys.path)}


@contextlib.contextmanager
def worker(python: str, library: str, job: Job, seconds: float | None = None) -> Iterator[Ask]:
    """Yields the function that has the worker do some units of `job`. It may live for `seconds`."""
    deadline = None if seconds is None else time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+", errors="replace") as output:
        environment = _own_environment()
        if library != "sagehop":  # from a folder that holds our package alone, so that a peer does not see our torch
            Path(home, "sagehop").symlink_to(Path(sagehop.__file__).parent.absolute())
            environment["PYTHONPATH"] = home
            environment |= {"GLIBC_TUNABLES": PEER_TUNABLES, "DGLBACKEND": "pytorch", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [python, "-m", f"sagehop.bench.workers.with_{library}", json.dumps(dataclasses.asdict(job))]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=output, env=environment, bufsize=0) as process:

            def run(units: int) -> dict[str, Any]:
                assert process.stdin and process.stdout
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(b"%d\n" % units)
                left = None if deadline is None else max(0.0, deadline - time.monotonic())
                answered = select.select([process.stdout], [], [], left)[0]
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
            process = living.enter_context(subprocess.Popen(command, stdout=output, stderr=output, env=environment))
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


def _still_running(processes: list[subprocess.Popen[bytes]], deadline: float) -> list[subprocess.Popen[bytes]]:
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0.0, deadline - time.monotonic()))
    return [process for process in processes if process.poll() is None]
