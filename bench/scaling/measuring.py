"""One point: each entrant in its own process, taking turns."""

import socket
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from sagehop.bench.process import Ask, WorkerError, worker
from sagehop.bench.scaling.records import EntrantRecord
from sagehop.bench.workers.protocol import PHASES, Answer, Job

OURS = "sagehop"
INTERFACES = {"sagehop, own loop": "own_loop", "sagehop, PyG-shaped": "model_script"}  # label: work
WITH_INFERENCE = (OURS, "dgl")
WARM_UP_STEPS = 3
ROUND_SECONDS = 0.4  # a round has as many steps as take about this long
MOST_ROUND_STEPS = 50
SHORT_INFERENCE_SECONDS = 5  # below this, loading kernels may be much of the time, so inference is run again
SIGNS_OF_NO_MEMORY = ("memory", "can't allocate", "unable to allocate", "bad_alloc")


def measure(job: Job, ranks: int, peers: dict[str, str], rounds: int, seconds: float) -> dict[str, EntrantRecord]:
    """Each entrant's figures. One that fails has a `status` that says how, and keeps those that it had by then.

    With `job.inputs`, our other interfaces take part. Each entrant may work for `seconds` in all.
    """

    def contender(python: str, library: str, work: str) -> _Contender:
        return _Contender(_team(python, library, replace(job, work=work), ranks, seconds))

    contenders = {OURS: contender(sys.executable, OURS, "step")}
    if ranks == 1:
        if job.inputs:
            contenders |= {label: contender(sys.executable, OURS, work) for label, work in INTERFACES.items()}
        contenders |= {library: contender(python, library, "step") for library, python in peers.items()}

    with ExitStack() as living:
        for each in contenders.values():
            living.callback(each.stop)
            each.take_turn(each.start)
        for _ in range(rounds):
            for each in contenders.values():
                each.take_turn(each.time_round)

        for label, each in contenders.items():
            if label not in WITH_INFERENCE:
                each.stop()  # so that inference gets their memory
        ours = contenders[OURS]
        ours.take_turn(ours.time_phases)
        for label, each in contenders.items():
            if label in WITH_INFERENCE:
                each.take_turn(each.time_inference)
                each.stop()
    return {label: each.record for label, each in contenders.items()}


def machine_speeds(job: Job, seconds: float) -> dict[str, float]:
    """`ceiling.speeds`, from a process that has the job's threads."""
    with worker(sys.executable, OURS, replace(job, work="machine_speeds"), seconds) as ask:
        return dict(ask(1).values[0])


def failure(message: str) -> EntrantRecord:
    """The record of an entrant that ended with this message."""
    words = message.lower()
    if "out of time" in words:
        status = "out of time"
    elif any(sign in words for sign in SIGNS_OF_NO_MEMORY):
        status = "out of memory"
    else:
        status = "failed"
    return {"status": status, "error": message}


class _Contender:
    """One entrant's workers, which `team` starts once it is entered, and the figures that they have given so far."""

    # Both are set by `start`.
    _ask: Ask
    _round_steps: int

    def __init__(self, team: AbstractContextManager[Ask]) -> None:
        self.record: EntrantRecord = {"status": "ok", "rounds": []}
        self._team = team
        self._living = ExitStack()

    def take_turn(self, turn: Callable[[], None]) -> None:
        """Call one of the methods below, unless the entrant has failed. A failure is recorded, and ends its workers."""
        if self.record["status"] != "ok":
            return
        try:
            turn()
        except WorkerError as error:
            self.record.update(failure(str(error)))
            self.stop()

    def start(self) -> None:
        """Start the workers, warm them up, and choose how many steps a round has."""
        self._ask = self._living.enter_context(self._team)
        warm_up = self._ask(WARM_UP_STEPS).values
        self.record["warm_up_seconds"] = sum(warm_up)
        self._round_steps = max(1, min(MOST_ROUND_STEPS, round(ROUND_SECONDS / min(warm_up))))

    def time_round(self) -> None:
        answer = self._ask(self._round_steps)
        self.record["rounds"].append(statistics.median(answer.values))
        self.record["step_seconds"] = statistics.median(self.record["rounds"])
        self.record["peak_bytes"] = answer.peak_bytes
        self.record["gpu_bytes"] = answer.gpu_bytes

    def time_phases(self) -> None:
        """The phases' shares come from steps with a clock between the phases, and the time from steps with none."""
        _warm_up, *steps = self._ask(1 + max(3, self._round_steps), "phases").values
        typical = {name: statistics.median(step[name] for step in steps) for name in steps[0]}
        clocked_seconds = sum(typical[phase] for phase in PHASES)
        seconds = self.record["step_seconds"]
        self.record["phase_seconds"] = {phase: seconds * typical[phase] / clocked_seconds for phase in PHASES}
        self.record["seeds_per_second"] = typical["seeds"] / seconds
        self.record["edges_per_second"] = typical["edges"] / seconds
        self.record["step_work"] = {"flops": typical["flops"], "bytes": typical["bytes"]}

    def time_inference(self) -> None:
        answer = self._ask(1, "inference")
        if answer.values[0] < SHORT_INFERENCE_SECONDS:
            answer = self._ask(1)
        self.record["inference_seconds"] = answer.values[0]
        self.record["inference_peak_bytes"] = answer.peak_bytes

    def stop(self) -> None:
        self._living.close()


@contextmanager
def _team(python: str, library: str, job: Job, ranks: int, seconds: float) -> Iterator[Ask]:
    """Workers that are the ranks of one job on this machine. All are asked at once, and the first answers for all."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    shared = {
        "WORLD_SIZE": str(ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    with ThreadPoolExecutor(ranks) as threads, ExitStack() as living:
        workers = []
        for rank in range(ranks):
            variables = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            workers.append(living.enter_context(worker(python, library, job, seconds, variables)))

        def ask_all(units: int, work: str = "") -> Answer:
            answers = list(threads.map(lambda ask: ask(units, work), workers))
            return answers[0]

        yield ask_all
