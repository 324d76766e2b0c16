"""Each placement, and the memory that a plan counts on."""

import dataclasses
import gc
import logging
import os

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph.types import NODE
from sagehop.model import GraphSAGE, ops
from sagehop.model.inference import targets
from sagehop.model.tables import as_table
from sagehop.model.tables.dense import moved
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.memory import pinned
from sagehop.train import Config, fit, memory, plan, predict
from sagehop.train.placement import ON_DEVICE, PLACEMENTS
from tests.dispatch import PeakMemory
from tests.jobs import trainer_for
from tests.model.inference.test_spill import limit_memory

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, epochs=2)


def set_free_memory(monkeypatch, size):
    monkeypatch.setattr(devices, "free_memory", lambda *_: size)


def losses_of(run):
    return [line["loss"] for line in run.history]


def test_host_memory_is_read_and_written_in_place_and_given_back(gpu):
    values = torch.randn(300, 7)
    table = moved(values, gpu.device, in_host=True, dtype=torch.bfloat16)
    address = table.data_ptr()

    table[:2] = 1

    assert table.device == gpu.device
    assert_close(table.cpu(), torch.cat([torch.ones(2, 7), values[2:]]).bfloat16())
    assert address in gpu.pinned
    del table
    assert address not in gpu.pinned


def test_a_table_too_large_for_host_memory_is_refused(gpu):
    with pytest.raises(InputError, match="must go in host memory"):
        pinned.empty(2**50, dtype=torch.uint8, device=gpu.device)


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"), [("fp32", torch.float32, 1e-4), ("bf16", torch.bfloat16, 2e-2)], ids=str
)
def test_each_placement_trains_alike_and_is_logged(gpu, awkward, caplog, precision, dtype, tolerance):
    gpu.hurry(4096)
    config = dataclasses.replace(TINY, precision=precision)
    test_labels = awkward.y[awkward.test]
    with gpu.off():
        on_cpu = fit(awkward, config, device="cpu", out="cpu")

    for name, placement in PLACEMENTS.items():
        step = trainer_for(awkward, dataclasses.replace(config, placement=name)).step
        features_are_pinned = step.features[NODE].dense().data_ptr() in gpu.pinned
        edges_are_pinned = step.graph.indices.data_ptr() in gpu.pinned
        assert features_are_pinned == (name != "device")
        assert edges_are_pinned == (name == "host")
        assert step.features[NODE].dtype == dtype

        with caplog.at_level(logging.INFO, "sagehop"):
            run = fit(awkward, config, placement=name, out=name)
        assert str(placement) in caplog.text
        assert "replayed as one CUDA graph" in caplog.text
        assert losses_of(run) == pytest.approx(losses_of(on_cpu), rel=tolerance)
        with gpu.off():
            is_right = run.model.inference(awkward, awkward.test).argmax(1) == test_labels
        assert run.test == pytest.approx(float(is_right.double().mean()))

    predicted = predict(run, awkward)["prediction"].to_numpy()[awkward.test]
    assert (predicted == test_labels.numpy()).mean() == pytest.approx(run.test)


def test_placement_follows_free_memory(gpu, small, monkeypatch):
    needs_seen = []
    gpu.after(plan, "place", lambda needs, *rest: needs_seen.append(needs))

    assert trainer_for(small, TINY).plan.placement == ON_DEVICE
    needs = needs_seen[0]
    assert needs.features == small.x.nbytes
    assert needs.topology == small.indptr.nbytes + small.indices.nbytes

    set_free_memory(monkeypatch, needs.work + needs.topology)
    assert trainer_for(small, TINY).plan.placement == PLACEMENTS["host-features"]

    set_free_memory(monkeypatch, needs.work)
    assert trainer_for(small, TINY).plan.placement == PLACEMENTS["host"]


def test_a_job_that_cannot_fit_is_refused_before_any_file(gpu, small, monkeypatch):
    set_free_memory(monkeypatch, 10**8)

    with pytest.raises(InputError, match=r"needs 0.4\d GB on the GPU, where 0.10 GB is free. Lower --batch-size"):
        fit(small, TINY)

    assert os.listdir() == []


def test_a_gpu_without_bf16_is_named(gpu, awkward, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (7, 5))

    with pytest.raises(InputError, match=r"has no bf16: its compute capability is 7\.5.*--precision fp32"):
        if gpu.real:  # a job would have Triton compile for the false capability
            devices.require_bf16(gpu.device)
        else:
            fit(awkward, TINY, precision="bf16")


@pytest.mark.parametrize("options", [{"normalize_features": True}, {"aggr": "max", "project": True}], ids=str)
def test_inference_is_exact_in_small_chunks_with_its_tables_in_host_memory(gpu, awkward, monkeypatch, options):
    gpu.hurry(4096)
    model = GraphSAGE(9, 8, 3, 3, **options).eval()
    expected = model.double()(awkward.x.double(), awkward).float().detach()
    monkeypatch.setattr(targets, "SMALLEST_GPU_CHUNK", 512)
    set_free_memory(monkeypatch, 0)
    model.float().to(gpu.device)
    graph = awkward.to(gpu.device)

    for_all = model.inference(graph, x=as_table(awkward.x).placed(gpu.device, in_host=True))
    for_some = model.inference(graph, [12, 55, 12])

    assert for_all.data_ptr() in gpu.pinned
    assert_close(for_all.cpu(), expected, atol=1e-4, rtol=1e-4)
    assert_close(for_some.cpu(), expected[[12, 55, 12]], atol=1e-4, rtol=1e-4)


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
    trainer = trainer_for(small, Config(fanouts=(4, 4, 3), hidden=64, batch_size=64, **settings))

    with PeakMemory() as peak:
        next(trainer.steps(0))

    weights = sum(parameter.nbytes for parameter in trainer.model.parameters())
    optimizing = 6 * weights  # their gradients, Adam's moments, and temporaries
    planned = memory.step_bytes(trainer.job, trainer.plan.replays.training, on_gpu=True) + optimizing
    assert peak.bytes <= planned <= 3.5 * peak.bytes


def test_a_finished_fit_holds_no_table(gpu, awkward):
    gpu.hurry(4096)

    fit(awkward, TINY, placement="host", epochs=1)

    if not gpu.real:  # Triton's interpreter leaves tensors in reference cycles
        gc.collect()
    assert not gpu.pinned


@pytest.mark.parametrize("features", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(("host_free", "spills"), [(10**9, False), (20_000, True)])
def test_tables_that_the_gpu_has_no_room_for_come_to_it_in_strips(
    gpu, awkward, monkeypatch, features, host_free, spills
):
    gpu.hurry(4096)
    model = GraphSAGE(9, 70, 3, 40).eval()
    x = awkward.x.to(features)
    expected = model.double()(x.double(), awkward).float().detach()
    model.float().to(gpu.device)
    pinned_x = as_table(x).placed(gpu.device, in_host=True)
    spilled_shapes = limit_memory(monkeypatch, host_free)
    monkeypatch.setattr(targets, "SMALLEST_GPU_CHUNK", 4096)
    set_free_memory(monkeypatch, 4096 * targets.BYTES_IN_FLIGHT + 12_000)  # a layer's output has 16,800 bytes
    edges_over_the_link = []

    def note(x_src, block, *_):
        if x_src.untyped_storage().data_ptr() in gpu.pinned:
            edges_over_the_link.append(block.num_edges)

    gpu.after(ops, "aggregate", note)

    found = model.inference(awkward.to(gpu.device), x=pinned_x)

    assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-4)
    assert edges_over_the_link == []
    assert bool(spilled_shapes) == spills
