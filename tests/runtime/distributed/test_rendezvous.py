"""What a job of several ranks leaves behind in each process, and what can follow it there."""

import os
import sys
import time

import psutil
import pytest
import torch
import torch.distributed as dist

from sagehop.runtime import InputError
from sagehop.runtime.distributed.rendezvous import joined
from tests.jobs import as_ranks


def job():
    """The ranks of a job that has ended, and the sum that they made in it."""
    with joined(True, "cpu", 0, 60) as ranks:
        return ranks, int(ranks.add_up(torch.tensor(ranks.rank + 1)))


def programs_own_sum(rank):
    total = torch.tensor(rank + 1)
    dist.all_reduce(total)
    return int(total)


def connections_between_ranks():
    """The open ones, but for those of the store, which is on the launcher's port."""
    store_port = int(os.environ["MASTER_PORT"])
    connected = [link for link in psutil.Process().net_connections() if link.raddr]
    return [link for link in connected if store_port not in (link.laddr.port, link.raddr.port)]


def jobs_then_a_group_of_its_own(rank, slow_rank):
    hook = sys.excepthook
    sums = []
    for _ in range(2):
        ranks, total = job()
        sums.append(total)
        assert not dist.is_initialized()
        assert sys.excepthook is hook
        assert connections_between_ranks() == []
        with pytest.raises(RuntimeError, match="has ended"):
            ranks.add_up(torch.tensor(1))
        if rank == slow_rank:
            time.sleep(0.1)

    dist.init_process_group("gloo")
    sums.append(programs_own_sum(rank))
    sums.append(job()[1])
    sums.append(programs_own_sum(rank))
    dist.barrier()
    return sums


@pytest.mark.parametrize("slow_rank", [0, 1])
def test_a_job_destroys_its_groups_and_leaves_the_programs_own(slow_rank):
    assert as_ranks(2, jobs_then_a_group_of_its_own, slow_rank) == [[3] * 5] * 2


def fail_at_the_very_end(rank):
    with pytest.raises(InputError, match="disk is full"), joined(True, "cpu", 0, 60):
        if rank == 1:
            raise InputError("The disk is full.")
    return dist.is_initialized(), job()[1]


def test_an_error_after_the_last_exchange_is_every_ranks_and_another_job_can_follow():
    assert as_ranks(2, fail_at_the_very_end) == [(False, 3)] * 2


def crash_one(rank):
    try:
        with joined(True, "cpu", 0, 60) as ranks:
            if rank == 1:
                psutil.Process().kill()
            ranks.meet()
    except Exception as error:
        return type(error).__name__, dist.is_initialized()


def test_a_job_that_loses_a_rank_still_destroys_its_groups():
    assert as_ranks(2, crash_one) == [("RankLostError", False), None]
