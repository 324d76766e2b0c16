import subprocess
import sys

import torch

from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.distributed.rendezvous import joined
from tests.jobs import as_ranks

WAITING_ON_NCCL = """
import time
from unittest import mock
from sagehop.runtime.distributed.ranks import Ranks
with mock.patch("torch.distributed.get_backend", return_value="nccl"):
    ranks = Ranks(data=mock.Mock(), timeout=0.1)
with ranks.watched():
    time.sleep(60)
"""


def tensors_of(rank):
    table = torch.arange(6.0).view(2, 3) + 10 * rank
    parameter = torch.nn.Parameter(table.clone())
    strided = table.clone()[:, ::2]
    return [parameter, table.clone().T, strided, table.bfloat16(), torch.tensor(rank + 5), torch.empty(0)]


def as_lists(tensors):
    return [tensor.tolist() for tensor in tensors]


def after_a_broadcast(rank):
    tensors = tensors_of(rank)
    with joined(True, "cpu", 0, 60) as ranks:
        ranks.broadcast(iter(tensors))
    return as_lists(tensors)


def test_a_broadcast_overwrites_tensors_of_any_layout_with_the_first_ranks():
    assert as_ranks(2, after_a_broadcast) == [as_lists(tensors_of(0))] * 2


def test_a_broadcast_changes_nothing_in_a_process_on_its_own():
    tensors = tensors_of(1)
    Ranks().broadcast(tensors)
    assert as_lists(tensors) == as_lists(tensors_of(1))


def test_a_rank_that_waits_on_its_gpu_for_ever_is_ended():
    ended = subprocess.run([sys.executable, "-c", WAITING_ON_NCCL], capture_output=True, text=True, check=False)
    assert ended.returncode == 1
    assert "Lost a rank" in ended.stderr
    assert "No step has ended for 0.1 s" in ended.stderr
