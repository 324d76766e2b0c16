"""The key-value store through which ranks find each other.

torchrun keeps its store over a restart, dead ranks' addresses included, and its count of restarts differs between
nodes. A store also outlives each job of a process. So every job has a prefix of its own: the first rank draws it,
and another believes it only once a token of its own has come back under it.
"""

import os
import secrets
import time
from datetime import timedelta

import torch.distributed as dist

from sagehop.runtime.distributed.launch import Launch
from sagehop.runtime.process import groups

POLL_SECONDS = 0.01
PREFIX_KEY = "sagehop/prefix"


def fresh_store(launch: Launch, timeout: timedelta) -> dist.Store:
    """The job's store, under a prefix that no earlier job or attempt has used."""
    torchrun_serves = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if launch.rank == 0 and not torchrun_serves:
        groups.serve_store(launch.host, launch.port)
    store = dist.TCPStore(launch.host, launch.port, timeout=timeout, wait_for_workers=False)
    handshake = _Handshake(store, timeout.total_seconds())
    prefix = handshake.offer_prefix(launch.size) if launch.rank == 0 else handshake.learn_prefix(launch.rank)
    return dist.PrefixStore(prefix, store)


class _Handshake:
    """It polls, as the store's own waits do not let a signal's handler run."""

    def __init__(self, store: dist.Store, seconds: float) -> None:
        self._store = store
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    def offer_prefix(self, size: int) -> str:
        prefix = secrets.token_hex(8)
        self._store.set(PREFIX_KEY, prefix)
        for rank in range(1, size):
            token = self._await(f"{prefix}/{rank}")
            self._store.set(f"{prefix}/{token}", "")
        return prefix

    def learn_prefix(self, rank: int) -> str:
        token = secrets.token_hex(8)
        while True:
            prefix = self._await(PREFIX_KEY)
            self._store.set(f"{prefix}/{rank}", token)
            if self._store.check([f"{prefix}/{token}"]):
                return prefix
            self._pause()

    def _await(self, key: str) -> str:
        while not self._store.check([key]):
            self._pause()
        return self._store.get(key).decode()

    def _pause(self) -> None:
        if time.monotonic() > self._deadline:
            raise RuntimeError(f"some had not come after {self._seconds:g} s")
        time.sleep(POLL_SECONDS)
