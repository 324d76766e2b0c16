"""Each placement, and the memory that a plan counts on."""

import dataclasses
import gc
import logging
import os
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701
from torch.utils._pytree import tree_leaves  # noqa: PLC2701

from sagehop.model import GraphSAGE
from sagehop.model.inference import targets
from sagehop.model.tables import as_table
from sagehop.model.tables.dense import moved
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.memory import pinned
from sagehop.train import Config, fit, memory, plan, predict
from sagehop.train.placement import ON_DEVICE, PLACEMENTS
from tests.jobs import trainer_for

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, epochs=2)


def test_host_memory_is_read_and_written_in_place_and_given_back(gpu):
    values = torch.randn(300, 7)
    table = moved(values, gpu.device, in_host=True, dtype=torch.bfloat16)
    assert table.device == gpu.device
    table[:2] = 1
    assert_close(table.cpu(), torch.cat([torch.ones(2, 7), values[2:]]).bfloat16())
    address = table.data_ptr()
    assert address in gpu.pinned
    del table
    assert address not in gpu.pinned
    with pytest.raises(InputError, match="must go in host memory"):
        pinned.empty(2**50, dtype=torch.uint8, device=gpu.device)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_placement_trains_alike_and_is_logged(gpu, awkward, caplog, precision):
    gpu.hurry(4096)
    config = dataclasses.replace(TINY, precision=precision)
    with gpu.off():
        expected = fit(awkward, config, device="cpu", out="cpu")
    for name, placement in PLACEMENTS.items():
        trainer = trainer_for(awkward, dataclasses.replace(config, placement=name))
        assert (trainer.step.features.dense().data_ptr() in gpu.pinned) == (name != "device")
        assert (trainer.step.graph.indices.data_ptr() in gpu.pinned) == (name == "host")
        assert trainer.step.features.dtype == (torch.float32 if precision == "fp32" else torch.bfloat16)
        with caplog.at_level(logging.INFO, "sagehop"):
            result = fit(awkward, config, placement=name, out=name)
        assert str(placement) in caplog.text and "replayed as one CUDA graph" in caplog.text
        losses = [[line["loss"] for line in run.history] for run in (result, expected)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4 if precision == "fp32" else 2e-2)
        with gpu.off():
            right = result.model.inference(awkward, awkward.test).argmax(1) == awkward.y[awkward.test]
        assert result.test == pytest.approx(float(right.double().mean()))
    predicted = predict(result, awkward)["prediction"].to_numpy()[awkward.test]
    assert (predicted == awkward.y[awkward.test].numpy()).mean() == pytest.approx(result.test)


def test_placement_follows_free_memory_and_refuses_before_any_file(gpu, small, monkeypatch):
    seen, place = [], plan.place
    monkeypatch.setattr(plan, "place", lambda needs, *rest: seen.append(needs) or place(needs, *rest))
    assert trainer_for(small, TINY).plan.placement == ON_DEVICE
    needs = seen[0]
    assert (needs.features, needs.topology) == (small.x.nbytes, small.indptr.nbytes + small.indices.nbytes)
    for free, expected in ((needs.work + needs.topology, "host-features"), (needs.work, "host")):
        monkeypatch.setattr(devices, "free_memory", lambda *_, free=free: free)
        assert trainer_for(small, TINY).plan.placement == PLACEMENTS[expected]
    monkeypatch.setattr(devices, "free_memory", lambda *_: 10**8)
    with pytest.raises(InputError, match=r"needs 0.4\d GB on the GPU, where 0.10 GB is free. Lower --batch-size"):
        fit(small, TINY)
    assert os.listdir() == []


def test_a_card_without_bf16_is_named(gpu, awkward, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (7, 5))
    with pytest.raises(InputError, match=r"has no bf16: its compute capability is 7\.5.*--precision fp32"):
        devices.require_bf16(gpu.device) if gpu.real else fit(awkward, TINY, precision="bf16")


@pytest.mark.parametrize("options", [{"normalize_features": True}, {"aggr": "max", "project": True}], ids=str)
def test_inference_in_small_chunks_with_its_tables_in_host_memory(gpu, awkward, monkeypatch, options):
    gpu.hurry(4096)
    model = GraphSAGE(9, 8, 3, 3, **options).eval()
    expected = model.double()(awkward.x.double(), awkward).float().detach()
    monkeypatch.setattr(targets, "SMALLEST_GPU_CHUNK", 512)
    monkeypatch.setattr(devices, "free_memory", lambda *_: 0)
    model, graph = model.float().to(gpu.device), awkward.to(gpu.device)
    out = model.inference(graph, x=as_table(awkward.x).placed(gpu.device, in_host=True))
    assert out.data_ptr() in gpu.pinned
    assert_close(out.cpu(), expected, atol=1e-4, rtol=1e-4)
    assert_close(model.inference(graph, [12, 55, 12]).cpu(), expected[[12, 55, 12]], atol=1e-4, rtol=1e-4)


class Peak(TorchDispatchMode):
    """The most bytes that were alive at once, of the tensors made under it."""

    def __init__(self):
        super().__init__()
        self.alive, self.most = {}, 0

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        old = {arg.untyped_storage().data_ptr() for arg in tree_leaves((args, kwargs)) if torch.is_tensor(arg)}
        for storage in (tensor.untyped_storage() for tensor in tree_leaves(out) if torch.is_tensor(tensor)):
            if storage.data_ptr() not in old:
                self.alive[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, storage.data_ptr(), None)
        self.most = max(self.most, sum(self.alive.values()))
        return out


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "bf16", "placement": "host", "norm": "batch", "residual": True},
        {"aggr": "max", "norm": "layer", "normalize_features": True},
    ],
    ids=str,
)
def test_the_plan_bounds_a_steps_memory_closely(gpu, small, settings):
    gpu.hurry(1 << 16)
    config = Config(fanouts=(4, 4, 3), hidden=64, batch_size=64, **settings)
    trainer = trainer_for(small, config)
    with Peak() as peak:
        next(trainer.steps(0))
    weights = 6 * sum(parameter.nbytes for parameter in trainer.model.parameters())
    assert (
        peak.most
        <= memory.step_bytes(trainer.job, trainer.plan.replays.training, on_gpu=True) + weights
        <= 3 * peak.most
    )


def test_a_finished_fit_holds_no_table(gpu, awkward):
    gpu.hurry(4096)
    fit(awkward, TINY, placement="host", epochs=1)
    if not gpu.real:  # its interpreter holds tensors
        gc.collect()
    assert not gpu.pinned
