"""The gradient exchange inside the replayed step. With no GPU, each rank has a stand-in, and Gloo plays NCCL."""

import dataclasses
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.stopping import Stopped
from sagehop.train import Config, fit
from sagehop.train.scoring import final_scores
from tests.jobs import as_ranks, assert_same_within_rounding, trainer_for
from tests.standin import some_gpu

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, validation="sampled", epochs=2)
CASES = {"replayed": {}, "uncaptured": {"capture": False, "validation": "exact"}, "norm": {"norm": "batch"}}

needs_two_gpus_or_none = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs")


def train_each_case(rank, graph, device):
    """The first case is stopped on one rank, and then resumed. Returns the losses of the one with batch norm."""

    def stop_rank_one(done, total):
        if rank == 1 and done == 1:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Stopped):
        fit(graph, TINY, device=device, out=f"{device}-replayed", on_step=stop_rank_one)
    runs = {name: fit(graph, TINY, **case, device=device, out=f"{device}-{name}") for name, case in CASES.items()}
    return [line["loss"] for line in runs["norm"].history]


def train_each_case_on_a_gpu(rank, graph):
    gpu = some_gpu(pytest.MonkeyPatch())
    gpu.hurry(4096)
    losses = train_each_case(rank, graph, "auto")
    return {"losses": losses, "replays": gpu.replays}


@needs_two_gpus_or_none
def test_two_gpus_give_the_cpus_run(gpu, awkward):
    first, second = as_ranks(2, train_each_case_on_a_gpu, awkward)
    cpu_losses, _ = as_ranks(2, train_each_case, awkward, "cpu")

    assert first == second
    assert first["replays"] == [4, 1, 5, 1]  # training and validation, of the resumed run and of the one with a norm
    assert_close(first["losses"], cpu_losses, atol=0, rtol=1e-3)
    with gpu.off():
        for name in ("replayed", "uncaptured"):
            alone = fit(awkward, TINY, **CASES[name], device="cpu", out=name)
            assert_same_within_rounding(f"auto-{name}", alone.folder, slack=3)


def fit_before_and_after_one_gpu_breaks(rank, graph):
    gpu = some_gpu(pytest.MonkeyPatch())
    gpu.hurry(4096)
    gpu.forget_self_tests()
    fit(graph, TINY, epochs=1, out="sound")
    if rank == 1:
        gpu.monkeypatch.setattr(devices, "driver", lambda: "a faulty one")
        gpu.monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
    fit(graph, TINY, out="faulty")


@needs_two_gpus_or_none
def test_ranks_test_their_gpus_at_once_and_one_failure_stops_all(gpu, awkward):
    first_error, second_error = as_ranks(2, fit_before_and_after_one_gpu_breaks, awkward)

    assert first_error == second_error
    assert "failed its self-test" in first_error
    assert Path("sound/result.json").exists()
    assert not Path("faulty").exists()


def losses_of_a_whole_job(graph, ranks):
    trainer = trainer_for(graph, dataclasses.replace(TINY, norm="batch"), ranks)
    with ranks.watched():
        steps = [loss for epoch in range(3) for loss in trainer.steps(epoch)]
        losses = torch.stack(steps).tolist()
    trainer.validate()
    trainer.close()
    final_scores(trainer.job, trainer.resident, trainer.ranks)
    return losses


def train_with_and_without_nccl(rank, graph):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    ranks = Ranks(dist.new_group(backend="gloo"), dist.new_group(backend="nccl"), timeout=60)
    with_nccl = losses_of_a_whole_job(graph, ranks)
    without_nccl = losses_of_a_whole_job(graph, Ranks())
    dist.destroy_process_group()
    return [with_nccl, without_nccl]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_one_gpu_can_start_nccl_and_shut_it_down(awkward):
    """With one rank NCCL launches no kernel for a sum, so this says nothing of NCCL inside a replay."""
    (answer,) = as_ranks(1, train_with_and_without_nccl, awkward, patience=100)

    assert isinstance(answer, list), answer
    with_nccl, without_nccl = answer
    assert_close(with_nccl, without_nccl, atol=0, rtol=1e-4)
