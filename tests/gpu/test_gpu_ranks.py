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


def train_each(rank, graph, device):
    card = None if device == "cpu" else some_gpu(pytest.MonkeyPatch())
    if card:
        card.hurry(4096)
    with pytest.raises(Stopped):
        stop = lambda done, _: (rank, done) == (1, 1) and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        fit(graph, TINY, device=device, out=f"{device}-replayed", on_step=stop)
    runs = [fit(graph, TINY, **settings, device=device, out=f"{device}-{name}") for name, settings in CASES.items()]
    return [line["loss"] for line in runs[-1].history], card and card.replays


def test_two_cards_give_the_cpus_run(gpu, awkward):
    if gpu.real and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    answers, on_cpu = (as_ranks(2, train_each, awkward, device) for device in ("auto", "cpu"))
    assert answers[0] == answers[1] and answers[0][1] == [4, 1, 5, 1]
    assert_close(answers[0][0], on_cpu[0][0], atol=0, rtol=1e-3)
    with gpu.off():
        for name in ("replayed", "uncaptured"):
            alone = fit(awkward, TINY, **CASES[name], device="cpu", out=name)
            assert_same_within_rounding(f"auto-{name}", alone.folder, slack=3)


def prove_then_break_one(rank, graph):
    card = some_gpu(pytest.MonkeyPatch())
    card.hurry(4096)
    card.forget_self_tests()
    fit(graph, TINY, epochs=1, out="sound")
    if rank == 1:
        card.monkeypatch.setattr(devices, "driver", lambda: "a faulty one")
        card.monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
    fit(graph, TINY, out="faulty")


def test_ranks_test_their_cards_at_once_and_one_failure_stops_all(gpu, awkward):
    if gpu.real and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    first, second = as_ranks(2, prove_then_break_one, awkward)
    assert first == second and "failed its self-test" in first
    assert Path("sound/result.json").exists() and not Path("faulty").exists()


def as_a_job_of_one(_, graph):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    config, losses = dataclasses.replace(TINY, norm="batch"), []
    for ranks in (Ranks(dist.new_group(backend="gloo"), dist.new_group(backend="nccl"), timeout=60), Ranks()):
        trainer = trainer_for(graph, config, ranks)
        with ranks.watched():
            losses.append(torch.stack([loss for epoch in range(3) for loss in trainer.steps(epoch)]).tolist())
        trainer.validate()
        trainer.close()
        final_scores(trainer.job, trainer.resident, trainer.ranks)
    dist.destroy_process_group()
    return losses


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_one_card_can_start_nccl_and_shut_it_down(awkward):
    """With one rank NCCL launches no kernel for a sum, so this says nothing of NCCL inside a replay."""
    (losses,) = as_ranks(1, as_a_job_of_one, awkward, patience=100)
    assert isinstance(losses, list), losses
    assert_close(*losses, atol=0, rtol=1e-4)
