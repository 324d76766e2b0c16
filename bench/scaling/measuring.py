"""One point: each entrant in its own process, taking turns."""

import dataclasses
import socket
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from sagehop.bench.process import Ask, WorkerError, worker
from sagehop.bench.workers.protocol import Job

OURS = "sagehop"
INTERFACES = {"sagehop, own loop": "own_loop", "sagehop, PyG-shaped": "model_script"}
PHASES = ("sampling", "forward", "backward", "optimizer")
ROUND_SECONDS, MOST_UNITS = 0.4, 50

Record = dict[str, Any]


def measure(job: Job, ranks: int, peers: dict[str, str], rounds: int, seconds: float) -> dict[str, Record]:
    """Each entrant's figures. One that fails has a `status` that says how, and keeps those that it had by then.

    With `job.inputs`, our other interfaces take part. Each entrant may work for `seconds` in all.
    """
    entrants = {OURS: (sys.executable, OURS, "step")}
    if ranks == 1:
        entrants |= {label: (sys.executable, OURS, work) for label, work in INTERFACES.items() if job.inputs}
        entrants |= {library: (python, library, "step") for library, python in peers.items()}
    records: dict[str, Record] = {label: {"status": "ok", "rounds": []} for label in entrants}
    with ExitStack() as living:
        homes, asks, units = {label: living.enter_context(ExitStack()) for label in entrants}, {}, {}

        def turns(*labels: str) -> Iterator[tuple[str, Record]]:
            return (
                (label, records[label]) for label in labels if label in records and records[label]["status"] == "ok"
            )

        for label, record in turns(*entrants):
            python, library, work = entrants[label]
            with _recording(record, homes[label]):
                asks[label] = homes[label].enter_context(
                    _team(python, library, dataclasses.replace(job, work=work), ranks, seconds)
                )
                warm_up = asks[label](3)["values"]
                record["warm_up_seconds"] = sum(warm_up)
                units[label] = max(1, min(MOST_UNITS, round(ROUND_SECONDS / min(warm_up))))
        for _ in range(rounds):
            for label, record in turns(*entrants):
                with _recording(record, homes[label]):
                    answer = asks[label](units[label])
                    record["rounds"].append(statistics.median(answer["values"]))
                    record |= {"step_seconds": statistics.median(record["rounds"]), **_memory(answer)}

        for label in entrants.keys() - {OURS, "dgl"}:  # inference gets the memory to itself
            homes[label].close()
        for label, record in turns(OURS):
            with _recording(record, homes[label]):
                record |= _split(asks[label](max(3, units[label]) + 1, "phases")["values"][1:], record["step_seconds"])
        for label, record in turns(OURS, "dgl"):
            with _recording(record, homes[label]):
                if (answer := asks[label](1, "inference"))["values"][0] < 5:  # it may have loaded kernels
                    answer = asks[label](1)
                record |= {"inference_seconds": answer["values"][0], "inference_peak_bytes": answer["peak_bytes"]}
            homes[label].close()
    return records


def machine_speeds(job: Job, seconds: float) -> Record:
    with worker(sys.executable, OURS, dataclasses.replace(job, work="machine_speeds"), seconds) as ask:
        return dict(ask(1)["values"][0])


def failure(message: str) -> Record:
    words = message.lower()
    memory = any(sign in words for sign in ("memory", "can't allocate", "unable to allocate", "bad_alloc"))
    return {
        "status": "out of time" if "out of time" in words else "out of memory" if memory else "failed",
        "error": message,
    }


@contextmanager
def _recording(record: Record, home: ExitStack) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        record |= failure(str(error))
        home.close()


def _memory(answer: Record) -> Record:
    return {name: answer[name] for name in ("peak_bytes", "gpu_bytes")}


def _split(steps: list[Record], seconds: float) -> Record:
    """The phases' shares come from steps with a clock between them, and the time from steps with none."""
    typical = {name: statistics.median(step[name] for step in steps) for name in steps[0]}
    total = sum(typical[phase] for phase in PHASES)
    return {
        "phase_seconds": {phase: seconds * typical[phase] / total for phase in PHASES},
        "seeds_per_second": typical["seeds"] / seconds,
        "edges_per_second": typical["edges"] / seconds,
        "step_work": {name: typical[name] for name in ("flops", "bytes")},
    }


@contextmanager
def _team(python: str, library: str, job: Job, ranks: int, seconds: float) -> Iterator[Ask]:
    """Workers that are the ranks of one job on this machine. The first answers for all."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(vacant.getsockname()[1])}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    with ThreadPoolExecutor(ranks) as threads, ExitStack() as living:
        places = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
        asks = [living.enter_context(worker(python, library, job, seconds, place)) for place in places]
        yield lambda *request: list(threads.map(lambda ask: ask(*request), asks))[0]  # noqa: RUF015  # all must answer
