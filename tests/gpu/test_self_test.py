"""A card must pass the self-test before a job uses it. The faults are planted in the GPU's path alone."""

import json
import os
from pathlib import Path

import pytest
import torch

import sagehop
from sagehop.model.kernels import plain
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.train import Config, fit, predict
from sagehop.train.health import self_test, trial
from sagehop.train.health.trial import Difference, Quantity, Trial
from tests.damage import DAMAGES
from tests.jobs import outcome

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, validation="sampled", epochs=1)


@pytest.fixture
def card(gpu):
    gpu.hurry(4096)
    gpu.forget_self_tests()
    return gpu


@pytest.fixture
def trials(card, monkeypatch):
    """Those that are asked for. They pass without running."""
    asked = []
    monkeypatch.setattr(self_test, "differences", lambda device, trial: asked.append(trial) or [])
    return asked


def start_again(card, **uses):
    self_test._passed.clear()  # noqa: SLF001
    self_test.require_sound(card.device, **uses)


def records():
    return sorted(Path("self-tests").iterdir())


def test_a_sound_card_is_tested_once_and_the_run_is_unchanged(card, awkward):
    states = torch.get_rng_state(), torch.cuda.get_rng_state_all()
    fit(awkward, TINY, out="first")
    self_test._passed.clear()  # noqa: SLF001
    fit(awkward, TINY, out="second")
    assert card.replays == [2, 2, 2]  # the trial's step, and each run's
    assert outcome("first") == outcome("second")
    torch.testing.assert_close((torch.get_rng_state(), torch.cuda.get_rng_state_all()), states, atol=0, rtol=0)
    assert [json.loads(record.read_text())["passed"] for record in records()] == [True]


@pytest.mark.parametrize("kind", [Trial("fp32", "host", capture=False), Trial("bf16")], ids=str)
def test_a_sound_card_is_far_within_the_tolerances_whatever_the_program_has_set(card, monkeypatch, kind):
    for tolerances in (trial.OUTPUT_TOLERANCE, trial.GRADIENT_TOLERANCE):
        monkeypatch.setitem(tolerances, kind.precision, tolerances[kind.precision] / 3)
    with torch.inference_mode(), torch.autocast(card.device.type, torch.float16):
        assert trial.differences(card.device, kind) == []


def test_no_relu_is_near_enough_to_zero_for_rounding_to_switch_it(monkeypatch):
    nearest, activate = [], plain.activate

    def watched(x, activation):
        if activation.relu and activation.p:  # in training
            nearest.append(float(x.abs().min()))
        return activate(x, activation)

    monkeypatch.setattr(plain, "activate", watched)
    trial.reference()
    assert len(nearest) == 3 and min(nearest) > 1e-4


def spoil(monkeypatch, name, change):
    """Pass the result of one of the model's GPU kernels through `change`."""
    from sagehop.model.kernels import gpu

    kernel = getattr(gpu, name)
    monkeypatch.setattr(gpu, name, lambda *args: change(kernel(*args)))


def a_wrong_forward_kernel(monkeypatch):
    spoil(monkeypatch, "aggregate", lambda results: (results[0] * 1.01, results[1]))


def a_wrong_backward_kernel(monkeypatch):
    spoil(monkeypatch, "aggregate_backward", lambda gradient: gradient * torch.nan)


def a_wrong_sum_of_a_hubs_parts(monkeypatch):
    from sagehop.model.kernels import gpu_aggregate

    monkeypatch.setattr(gpu_aggregate, "_segments", lambda grid, partials, *_, **__: partials.zero_())


def a_stale_replay(monkeypatch):
    replay = torch.cuda.CUDAGraph.replay

    def only_once(graph):
        if not hasattr(graph, "was_replayed"):
            replay(graph)
        graph.was_replayed = True

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", only_once)


def a_replay_that_fails(monkeypatch):
    def fail(graph):
        raise RuntimeError("CUDA error: unspecified launch failure")

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", fail)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (a_wrong_forward_kernel, r"in step 1, the .* is off by \d.*Try --device cpu"),
        (a_wrong_backward_kernel, r"in step 1, the gradient of convs\.0\S+ is not finite.*Try --device cpu"),
        (a_wrong_sum_of_a_hubs_parts, r"result: in exact inference, the output is off by.*Try --device cpu"),
        (a_stale_replay, r"result: in step 3, the loss is off by.*Try --no-capture or --device cpu"),
        (a_replay_that_fails, r"could not run.*unspecified launch failure.*Try --no-capture"),
    ],
)
def test_a_planted_fault_stops_a_job_before_it_writes(card, awkward, monkeypatch, plant, message):
    plant(monkeypatch)
    with pytest.raises(InputError, match=f"failed its self-test.*{message}"):
        fit(awkward, TINY)
    assert os.listdir() == ["self-tests"]


def test_a_planted_fault_stops_a_prediction(card, awkward, monkeypatch):
    with card.off():
        run = fit(awkward, TINY, device="cpu")
    a_wrong_forward_kernel(monkeypatch)
    with pytest.raises(InputError, match="failed its self-test"):
        predict(run, awkward, "predictions.csv")
    assert not Path("predictions.csv").exists()


def test_the_advice_for_a_stale_replay_works(card, awkward, monkeypatch):
    a_stale_replay(monkeypatch)
    assert len(fit(awkward, TINY, capture=False).history) == 1 and len(records()) == 1


def test_a_job_has_what_it_uses_tested(card, trials, awkward):
    fit(awkward, TINY, precision="bf16", placement="host-features")
    assert trials == [Trial("fp32", "host"), Trial("bf16", "host")]
    start_again(card, in_host=True, capture=False)
    with card.off():
        fit(awkward, TINY, device="cpu", out="cpu")
    assert len(trials) == 2
    start_again(card, capture=False)
    start_again(card, capture=True)
    assert trials[2:] == [Trial(capture=False), Trial(capture=True)]


def test_another_card_driver_or_version_is_tested_again(card, trials, monkeypatch):
    import triton

    start_again(card)
    other_card = type("Properties", (), {"name": torch.cuda.get_device_name(card.device), "uuid": "another"})
    changes = [
        (torch.cuda, "get_device_properties", lambda device: other_card),
        (devices, "driver", lambda: "another"),
        (self_test, "sources_digest", lambda: "edited"),
        *((module, "__version__", "0") for module in (sagehop, torch, triton)),
    ]
    for count, change in enumerate(changes, 2):
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            start_again(card)
        start_again(card)
        assert len(trials) == count, change


def test_a_damaged_record_is_tested_again(card, trials):
    start_again(card)
    for count, damage in enumerate(DAMAGES.values(), 2):
        damage(*records())
        start_again(card)
        start_again(card)
        assert len(trials) == count


def test_a_failure_is_never_trusted(card, trials, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(self_test, "differences", lambda *_: [Difference(Quantity("the loss", 1), 0.5, 0.001)])
        for _ in range(2):
            with pytest.raises(InputError, match=r"the loss is off by 50\.00%"):
                self_test.require_sound(card.device)
    start_again(card)
    assert len(trials) == 1


def test_with_no_writable_cache_each_process_tests_once(card, trials):
    Path("self-tests").touch()
    start_again(card)
    self_test.require_sound(card.device)
    assert len(trials) == 1
    start_again(card)
    assert len(trials) == 2
