"""Joining the other ranks through torch.distributed, and dividing a machine's GPUs and cores among them."""

import atexit
import hashlib
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist

from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.launch import Launch, find_launch
from sagehop.runtime.distributed.ranks import Ranks, gather_over
from sagehop.runtime.distributed.store import fresh_store
from sagehop.runtime.errors import InputError, RankLostError
from sagehop.runtime.limits import cpu_limit
from sagehop.runtime.process import groups, idle
from sagehop.runtime.process.threads import torch_threads
from sagehop.runtime.stopping import Stopper


@contextmanager
def joined(
    distributed: bool, device: str, threads: int, timeout: float, stopper: Stopper | None = None
) -> Iterator[Ranks]:
    """The job's ranks, with this one's GPU made current and torch set to `threads`, or else to this rank's share.

    The ranks leave the block together, and all of it is undone. A CUDA graph that holds an exchange must be freed
    inside the block, as NCCL cannot shut down before that.
    """
    launch = find_launch() if distributed else None
    with ExitStack() as undo:
        undo.enter_context(idle.looping())
        ranks = _connect(launch, device, timeout, stopper, undo) if launch else Ranks(stopper=stopper)
        try:
            share = _divide_machine(ranks, device) if launch else torch.get_num_threads()
            with torch_threads(min(threads or share, cpu_limit())):
                yield ranks
            ranks.finish()
        except BaseException as error:
            ranks.leave(error)
            raise


def require_same(ranks: Ranks, facts: Mapping[str, object]) -> None:
    """Refuse a job whose ranks were asked for different things. Bytes are compared by their hash."""
    hashes = {name: hashlib.sha256(value).hexdigest() for name, value in facts.items() if isinstance(value, bytes)}
    everyones = ranks.gather({**facts, **hashes})
    for rank, theirs in enumerate(everyones):
        differing = [name for name, value in everyones[0].items() if theirs.get(name) != value]
        if differing:
            raise InputError(
                f"Ranks 0 and {rank} of this job differ in {', '.join(differing)}. Give all the same command and data, "
                "or pass --no-distributed if each is a job of its own."
            )


def _connect(launch: Launch, device: str, seconds: float, stopper: Stopper | None, undo: ExitStack) -> Ranks:
    """Make the job's groups, which `undo` destroys. A default group that the program has made is left as it is."""
    # A program may exit with the job still open, and a thread of Gloo's that outlives Python aborts the process.
    atexit.register(undo.close)
    undo.callback(atexit.unregister, undo.close)
    timeout = timedelta(seconds=seconds)
    try:
        if not dist.is_initialized():
            undo.enter_context(groups.default_group(fresh_store(launch, timeout), launch.rank, launch.size, timeout))
        control = undo.enter_context(groups.new_group("gloo", timeout, "control"))
        on_gpus = all(gather_over(control, device != "cpu" and torch.cuda.is_available()))
        if on_gpus:
            own_gpu = launch.local_rank % torch.cuda.device_count()  # srun may show a rank only its own
            undo.enter_context(torch.cuda.device(own_gpu))
        data = undo.enter_context(groups.new_group("nccl" if on_gpus else "gloo", timeout, "data"))
    except RuntimeError as error:
        raise RankLostError(f"The ranks did not all meet at {launch.host}:{launch.port}: {error}") from error
    ranks = Ranks(control, data, stopper, seconds)
    undo.callback(ranks.disconnect)
    return ranks


def _divide_machine(ranks: Ranks, device: str) -> int:
    """This rank's threads. Those that are bound to the same cores share them."""
    chosen = devices.choose(device, torch.device("cpu"))
    require_same(ranks, {"whether they have a GPU": chosen.type})
    if chosen.type == "cuda":
        gpus = ranks.gather(str(torch.cuda.get_device_properties(chosen).uuid))
        if len(set(gpus)) < ranks.size:
            raise InputError("Two ranks have the same GPU, which NCCL refuses. Start one rank for each GPU.")
    host = socket.gethostname()
    cores = sorted(os.sched_getaffinity(0))
    places = ranks.gather((host, cores))
    ranks.on_this_machine = [rank for rank, (their_host, _) in enumerate(places) if their_host == host]
    on_the_same_cores = places.count((host, cores))
    physical_cores = psutil.cpu_count(logical=False) or len(cores)
    return max(1, min(cpu_limit() // on_the_same_cores, physical_cores // ranks.neighbours))
