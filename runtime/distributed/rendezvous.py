"""Joining the other ranks through torch.distributed, and dividing a machine's cards and cores among them."""

import atexit
import functools
import hashlib
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist

from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.launch import Launch, find_launch
from sagehop.runtime.distributed.ranks import Ranks, gather_over
from sagehop.runtime.errors import InputError, RankLostError
from sagehop.runtime.limits import cpu_limit
from sagehop.runtime.stopping import Stopper

POLL = 0.01


@contextmanager
def joined(
    distributed: bool, device: str, threads: int, timeout: float, stopper: Stopper | None = None
) -> Iterator[Ranks]:
    """The job's ranks, with this one's card made current and torch set to its threads, or else to `threads`."""
    launch, before = find_launch() if distributed else None, torch.get_num_threads()
    ranks = Ranks(stopper=stopper)
    if launch:
        try:
            control = _group(launch, "gloo", timeout, "control")
            on_gpus = all(gather_over(control, device != "cpu" and torch.cuda.is_available()))
            if on_gpus:
                torch.cuda.set_device(launch.local_rank % torch.cuda.device_count())  # srun may show it only its own
            ranks = Ranks(control, _group(launch, "nccl" if on_gpus else "gloo", timeout, "data"), stopper, timeout)
        except RuntimeError as error:
            raise RankLostError(f"The ranks did not all meet at {launch.host}:{launch.port}: {error}") from error
    try:
        share = _divide_machine(ranks, device) if launch else before
        torch.set_num_threads(min(threads or share, cpu_limit()))
        yield ranks
    except BaseException as error:
        ranks.leave(error)
        raise
    finally:
        torch.set_num_threads(before)


def require_same(ranks: Ranks, facts: dict[str, Any]) -> None:
    """Refuse a job whose ranks were asked for different things. Bytes are compared by their hash."""
    hashes = {name: hashlib.sha256(value).hexdigest() for name, value in facts.items() if isinstance(value, bytes)}
    everyones = ranks.gather(facts | hashes)
    for rank, theirs in enumerate(everyones):
        if names := [name for name, value in everyones[0].items() if theirs.get(name) != value]:
            raise InputError(
                f"Ranks 0 and {rank} of this job differ in {', '.join(names)}. Give all the same command and data, "
                "or pass --no-distributed if each is a job of its own."
            )


def _divide_machine(ranks: Ranks, device: str) -> int:
    """This rank's threads. Those that are bound to the same cores share them."""
    chosen = devices.choose(device, torch.device("cpu"))
    require_same(ranks, {"whether they have a GPU": chosen.type})
    card = str(torch.cuda.get_device_properties(chosen).uuid) if chosen.type == "cuda" else None
    host, cores = socket.gethostname(), sorted(os.sched_getaffinity(0))
    everyones = ranks.gather((host, cores, card))
    if card and len({theirs[2] for theirs in everyones}) < ranks.size:
        raise InputError("Two ranks have the same GPU, which NCCL refuses. Start one rank for each GPU.")
    ranks.neighbours = sum(theirs[0] == host for theirs in everyones)
    sharing = sum(theirs[:2] == (host, cores) for theirs in everyones)
    physical = psutil.cpu_count(logical=False) or len(cores)
    return max(1, min(cpu_limit() // sharing, physical // ranks.neighbours))


@functools.cache
def _group(launch: Launch, backend: str, seconds: float, purpose: str) -> Any:
    """Kept for the process's later jobs. A default group that the program has made is left as it is."""
    timeout = timedelta(seconds=seconds)
    if not dist.is_initialized():
        store = _fresh_store(launch, timeout)
        dist.init_process_group("gloo", store=store, rank=launch.rank, world_size=launch.size, timeout=timeout)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return dist.new_group(timeout=timeout, backend=backend, group_desc=f"sagehop {purpose}")


def _fresh_store(launch: Launch, timeout: timedelta) -> Any:
    """The job's store, under a prefix that no earlier attempt has used.

    torchrun keeps its store over a restart, dead ranks' addresses included, and its count of restarts differs
    between nodes. So the first rank draws a prefix, which another believes only once its own word comes back.
    """
    serves = launch.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    store = dist.TCPStore(launch.host, launch.port, None, serves, timeout, wait_for_workers=False, multi_tenant=True)
    word, deadline = secrets.token_hex(8), time.monotonic() + timeout.total_seconds()

    def has(key: str) -> bool:
        """Polling, unlike the store's own waits, lets a signal's handler run."""
        if time.monotonic() > deadline:
            raise RuntimeError(f"some had not come after {timeout.total_seconds():g} s")
        if not (found := store.check([key])):
            time.sleep(POLL)
        return found

    if launch.rank == 0:
        store.set("sagehop/prefix", prefix := word)
        for rank in range(1, launch.size):
            while not has(f"{prefix}/{rank}"):
                pass
            store.set(f"{prefix}/{store.get(f'{prefix}/{rank}').decode()}", "")
        return dist.PrefixStore(prefix, store)
    while True:
        if has("sagehop/prefix"):
            store.set(f"{(prefix := store.get('sagehop/prefix').decode())}/{launch.rank}", word)
            if has(f"{prefix}/{word}"):
                return dist.PrefixStore(prefix, store)
