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
from typing import IO, NamedTuple, Protocol

import sagehop
from sagehop.bench.workers.protocol import Answer, Job
from sagehop.runtime import InputError

# With these, glibc keeps freed memory and uses huge pages, which doubles the peers' speed or better.
PEER_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
# A shell may have set these, and they would change what is measured.
UNSET = ("GLIBC_TUNABLES", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
GRACE = 5  # seconds for an interrupted program to say how far it got

PEER_MODULES = {"dgl": ["dgl"], "pyg": ["pyg_lib", "torch_sparse"]}


class Ask(Protocol):
    """Has a worker do `units` units of its work. Given `work`, it first turns to that one."""

    def __call__(self, units: int, work: str = "") -> Answer: ...


class WorkerError(Exception):
    """A process failed, or gave no answer. `output` is the message, and the last `keep` characters that it printed."""

    def __init__(self, message: str, output: str, keep: int | None = 4000) -> None:
        super().__init__(message)
        kept = output if keep is None else output[-keep:]
        self.output = f"{message}\n{kept}"


def find_peers(dgl: str | None, pyg: str | None) -> dict[str, str]:
    """Each peer's interpreter: the one named, or this one if the peer is installed here."""
    here = {name: sys.executable for name, modules in PEER_MODULES.items() if all(map(_is_installed, modules))}
    named = {name: python for name, python in {"dgl": dgl, "pyg": pyg}.items() if python}
    return here | named


def _is_installed(module: str) -> bool:
    """A mere folder of that name, such as a virtual environment's, has no origin and does not count."""
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None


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
    environment = _own_environment() | (variables or {})
    if job.threads:
        environment |= thread_limits(job.threads)
    command = [python, "-m", f"sagehop.bench.workers.with_{library}", json.dumps(dataclasses.asdict(job))]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as output:
        if library != "sagehop":
            environment |= _peer_environment(Path(folder))
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output, env=environment, bufsize=0
        ) as process:
            try:
                yield _Conversation(process, output, seconds).ask
            finally:
                process.kill()


def _peer_environment(folder: Path) -> dict[str, str]:
    """A peer imports its worker from `folder`, which gets a link to our package alone, so it does not see our torch."""
    (folder / "sagehop").symlink_to(Path(sagehop.__file__).parent.absolute())
    return {
        "PYTHONPATH": str(folder),
        "PYTHONDONTWRITEBYTECODE": "1",
        "GLIBC_TUNABLES": PEER_TUNABLES,
        "DGLBACKEND": "pytorch",
    }


class _Conversation:
    """Our side of the line protocol with one worker, whose standard error goes to `output`."""

    def __init__(self, process: subprocess.Popen[bytes], output: IO[str], seconds: float | None) -> None:
        self._process = process
        self._output = output
        self._seconds = seconds
        self._seconds_left = seconds

    def ask(self, units: int, work: str = "") -> Answer:
        requests = self._process.stdin
        answers = self._process.stdout
        assert requests and answers
        with contextlib.suppress(BrokenPipeError):  # the worker has ended, which the read below finds out
            requests.write(f"{units} {work}\n".encode())
        if not self._wait_for(answers):
            raise WorkerError(f"out of time after {self._seconds:.0f} s", _printed(self._output))
        line = answers.readline()
        if not line:
            raise self._why_it_ended()
        return Answer(**json.loads(line))

    def _wait_for(self, answers: IO[bytes]) -> bool:
        """Whether the worker answers or ends within the time that is left."""
        started = time.monotonic()
        readable, _, _ = select.select([answers], [], [], self._seconds_left)
        if self._seconds_left is not None:
            waited = time.monotonic() - started
            self._seconds_left = max(0.0, self._seconds_left - waited)
        return bool(readable)

    def _why_it_ended(self) -> WorkerError:
        code = self._process.wait()
        printed = _printed(self._output)
        if code == -signal.SIGKILL:
            return WorkerError(f"killed by signal {-code}, perhaps for memory", printed)
        if code < 0:
            return WorkerError(f"killed by signal {-code}", printed)
        if printed:
            return WorkerError(printed.splitlines()[-1], printed)  # a traceback's last line names the error
        return WorkerError(f"exit code {code}", printed)


class _Program(NamedTuple):
    """A running `python -m`: the words after that, and the file that takes what it prints."""

    words: list[str]
    process: subprocess.Popen[bytes]
    output: IO[str]


def run_side_by_side(
    commands: list[list[str]],
    seconds: float,
    variables: dict[str, str] | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> str:
    """Run `python -m` with each command, and return all that they print, as a block of Markdown.

    `meanwhile` is called once they have started. Those that still run after `seconds` are interrupted. If any fails,
    what they printed is in the `WorkerError`.
    """
    deadline = time.monotonic() + seconds
    environment = _own_environment() | (variables or {})
    with contextlib.ExitStack() as living:
        programs = [living.enter_context(_running(words, environment)) for words in commands]
        meanwhile()
        late = _wait_until(deadline, programs)
        for program in late:
            program.process.send_signal(signal.SIGINT)
        _wait_until(time.monotonic() + GRACE, late)
        transcript = "\n\n".join(_transcript(program, is_late=program in late) for program in programs)
        failed = [program for program in programs if program.process.poll() != 0]
    if failed:
        raise WorkerError(f"{len(failed)} of {len(commands)} failed", transcript, keep=None)
    return f"```\n{transcript}\n```"


@contextlib.contextmanager
def _running(words: list[str], environment: dict[str, str]) -> Iterator[_Program]:
    command = [sys.executable, "-u", "-m", *words]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, preexec_fn=_heed_interrupts
        ) as process,
    ):
        try:
            yield _Program(words, process, output)
        finally:
            process.kill()


def _heed_interrupts() -> None:
    """A shell's background job ignores SIGINT, and its children would too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _wait_until(deadline: float, programs: list[_Program]) -> list[_Program]:
    """Wait for the programs to end, and return those that still run at the deadline."""
    for program in programs:
        with contextlib.suppress(subprocess.TimeoutExpired):
            program.process.wait(max(0.0, deadline - time.monotonic()))
    return [program for program in programs if program.process.poll() is None]


def _transcript(program: _Program, is_late: bool) -> str:
    lines = [f"$ {' '.join(program.words[:2])}", _printed(program.output)]
    if is_late:
        lines.append("Out of time.")
    return "\n".join(lines)


def _printed(output: IO[str]) -> str:
    output.seek(0)
    return output.read().strip()
