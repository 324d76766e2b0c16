"""A GPU must pass the self-test before a job uses it. The faults are planted in the GPU's path alone."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import sagehop
from sagehop.model.kernels import plain
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.train import Config, fit, predict
from sagehop.train.health import self_test, trial
from sagehop.train.health.trial import Difference, Quantity, Trial
from sagehop.train.health.trial_graphs import links_graph
from tests.damage import DAMAGES
from tests.jobs import outcome
from tests.typed_graphs import shop_graph

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, validation="sampled", epochs=1)


@pytest.fixture
def gpu(gpu):
    """One that has passed no self-test yet."""
    gpu.hurry(4096)
    gpu.forget_self_tests()
    return gpu


@pytest.fixture
def trials(gpu, monkeypatch):
    """Those that are asked for. They pass without running."""
    asked = []

    def no_differences(device, trial):
        asked.append(trial)
        return []

    monkeypatch.setattr(self_test, "differences", no_differences)
    return asked


def start_as_a_new_process(gpu, **uses):
    self_test.forget_passes()
    self_test.require_sound(gpu.device, **uses)


def records():
    return sorted(Path("self-tests").iterdir())


def generator_states():
    return torch.get_rng_state(), torch.cuda.get_rng_state_all()


def test_a_sound_gpu_is_tested_once_and_the_run_is_unchanged(gpu, awkward):
    states = generator_states()

    fit(awkward, TINY, out="first")
    self_test.forget_passes()
    fit(awkward, TINY, out="second")

    assert gpu.replays == [2, 2, 2]  # the trial's step, and each run's
    assert outcome("first") == outcome("second")
    torch.testing.assert_close(generator_states(), states, atol=0, rtol=0)
    assert [json.loads(record.read_text())["passed"] for record in records()] == [True]


@pytest.mark.parametrize("kind", [Trial("fp32", "host", capture=False), Trial("bf16"), Trial(kind="links")], ids=str)
def test_a_sound_gpu_is_far_within_the_tolerances_whatever_the_program_has_set(gpu, monkeypatch, kind):
    for tolerances in (trial.OUTPUT_TOLERANCE, trial.GRADIENT_TOLERANCE):
        monkeypatch.setitem(tolerances, kind.precision, tolerances[kind.precision] / 3)

    with torch.inference_mode(), torch.autocast(gpu.device.type, torch.float16):
        assert trial.differences(gpu.device, kind) == []


def test_a_typed_job_has_a_trial_of_its_own_which_a_wrong_update_of_learned_rows_fails(gpu, monkeypatch):
    from sagehop.model.kernels import gpu as gpu_kernels

    gpu.hurry(1 << 14)
    adam_rows = gpu_kernels.adam_rows
    monkeypatch.setattr(
        gpu_kernels, "adam_rows", lambda tables, rows, grad, rate: adam_rows(tables, rows, grad, 1.01 * rate)
    )

    found = trial.differences(gpu.device, Trial(kind="typed"))

    assert [each.quantity for each in found] == [
        Quantity("the update of ids.0.weight", step, True) for step in (1, 2, 3)
    ]


def test_a_job_with_weights_asks_for_the_typed_trial(gpu, trials):
    fit(shop_graph(weighted=True), TINY, fanouts=(1,), batch_size=99, epochs=1)

    assert trials == [Trial(), Trial(kind="typed")]


@pytest.mark.parametrize("kernel", ["locate", "hide", "strike"])
def test_the_trial_of_links_fails_if_one_of_their_kernels_misses_every_edge(gpu, monkeypatch, kernel):
    from sagehop.sampler.kernels import gpu as gpu_kernels

    gpu.hurry(1 << 14)
    missing = {
        "locate": lambda indptr, indices, sources, targets: torch.full_like(sources, -1),
        "hide": lambda spans, positions: torch.zeros_like(spans),
        "strike": lambda *_: None,
    }
    monkeypatch.setattr(gpu_kernels, kernel, missing[kernel])

    found = trial.differences(gpu.device, Trial(capture=False, kind="links"))

    assert found[0].quantity == Quantity("the loss", step=1)


def test_training_and_predicting_links_ask_for_their_trial(gpu, monkeypatch):
    graph = links_graph()
    with gpu.off():
        run = fit(graph, TINY, device="cpu", out="cpu")
    wrong_loss = Difference(Quantity("the loss", step=1), error=0.5, tolerance=0.001)
    monkeypatch.setattr(self_test, "differences", lambda _, trial: [wrong_loss] if trial.kind == "links" else [])

    for work in (lambda: fit(graph, TINY), lambda: predict(run, graph, top=3)):
        with pytest.raises(InputError, match="failed its self-test"):
            work()


@pytest.mark.parametrize(("kind", "products"), [("plain", 6), ("typed", 6), ("links", 3)])
def test_no_relu_is_near_enough_to_zero_for_rounding_to_switch_it(monkeypatch, kind, products):
    activate = plain.activate
    nearest_in_each_step = []

    def watched(x, activation):
        is_training = activation.p > 0
        if activation.relu and is_training:
            nearest_in_each_step.append(float(x.abs().min()))
        return activate(x, activation)

    monkeypatch.setattr(plain, "activate", watched)

    trial.reference(kind)

    assert len(nearest_in_each_step) == products
    assert min(nearest_in_each_step) > 2e-5


def spoil(monkeypatch, name, change):
    """One of the model's GPU kernels returns `change(its result, *its arguments)`."""
    from sagehop.model.kernels import gpu as gpu_kernels

    kernel = getattr(gpu_kernels, name)
    monkeypatch.setattr(gpu_kernels, name, lambda *args: change(kernel(*args), *args))


def a_wrong_forward_kernel(monkeypatch):
    def one_percent_more(result, *_):
        out, winners = result
        return out * 1.01, winners

    spoil(monkeypatch, "aggregate", one_percent_more)


def a_wrong_backward_kernel(monkeypatch):
    spoil(monkeypatch, "aggregate_backward", lambda gradient, *_: gradient * torch.nan)


def a_wrong_gate(monkeypatch):
    from sagehop.model.kernels import gpu_deferred

    sound = gpu_deferred.aggregate_backward

    def always_open(grad, block, gates, scale):
        return sound(grad, block, torch.full_like(gates, 255), scale)

    monkeypatch.setattr(gpu_deferred, "aggregate_backward", always_open)


def a_wrong_sum_of_a_hubs_parts(monkeypatch):
    from sagehop.model.kernels.gpu_reduce import SEGMENT

    def without_the_hubs(result, x_src, block, *_):
        out, _winners = result
        is_reduced_in_parts = block.indptr.diff() >= 2 * SEGMENT.value  # so long a row holds a whole segment
        out[:, : x_src.size(1)].masked_fill_(is_reduced_in_parts[:, None], 0)
        return result

    spoil(monkeypatch, "aggregate", without_the_hubs)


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
        (a_wrong_gate, r"in step 1, the gradient of convs\.\S+ is off by"),
        (a_wrong_sum_of_a_hubs_parts, r"result: in exact inference, the output is off by.*Try --device cpu"),
        (a_stale_replay, r"result: in step 3, the loss is off by.*Try --no-capture or --device cpu"),
        (a_replay_that_fails, r"could not run.*unspecified launch failure.*Try --no-capture"),
    ],
)
def test_a_planted_fault_stops_a_job_before_it_writes(gpu, awkward, monkeypatch, plant, message):
    plant(monkeypatch)
    with pytest.raises(InputError, match=f"failed its self-test.*{message}"):
        fit(awkward, TINY)
    assert os.listdir() == ["self-tests"]


def test_a_planted_fault_stops_a_prediction(gpu, awkward, monkeypatch):
    with gpu.off():
        run = fit(awkward, TINY, device="cpu")
    a_wrong_forward_kernel(monkeypatch)
    with pytest.raises(InputError, match="failed its self-test"):
        predict(run, awkward, "predictions.csv")
    assert not Path("predictions.csv").exists()


def test_the_advice_for_a_stale_replay_works(gpu, awkward, monkeypatch):
    a_stale_replay(monkeypatch)

    run = fit(awkward, TINY, capture=False)

    assert len(run.history) == 1
    assert len(records()) == 1


def test_a_job_has_what_it_uses_tested(gpu, trials, awkward):
    fit(awkward, TINY, precision="bf16", placement="host-features")
    assert trials == [Trial("fp32", "host"), Trial("bf16", "host")]

    start_as_a_new_process(gpu, in_host=True, capture=False)  # the pass with capture stands for this
    with gpu.off():
        fit(awkward, TINY, device="cpu", out="cpu")
    assert len(trials) == 2

    start_as_a_new_process(gpu, capture=False)
    start_as_a_new_process(gpu, capture=True)
    assert trials[2:] == [Trial(capture=False), Trial(capture=True)]


def test_another_gpu_driver_or_version_is_tested_again(gpu, trials, monkeypatch):
    import triton

    start_as_a_new_process(gpu)
    other_gpu = SimpleNamespace(name=torch.cuda.get_device_name(gpu.device), uuid="another")
    changes = [
        (torch.cuda, "get_device_properties", lambda device: other_gpu),
        (devices, "driver", lambda: "another"),
        (self_test, "sources_digest", lambda: "edited"),
        (sagehop, "__version__", "0"),
        (torch, "__version__", "0"),
        (triton, "__version__", "0"),
    ]
    for owner, name, value in changes:
        trials.clear()
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            start_as_a_new_process(gpu)
        start_as_a_new_process(gpu)  # the first setup's pass still holds
        assert len(trials) == 1, (owner, name)


def test_a_damaged_record_is_tested_again_once(gpu, trials):
    start_as_a_new_process(gpu)
    for name, damage in DAMAGES.items():
        trials.clear()
        (record,) = records()
        damage(record)
        start_as_a_new_process(gpu)
        start_as_a_new_process(gpu)
        assert len(trials) == 1, name


def test_a_failure_is_never_trusted(gpu, trials, monkeypatch):
    wrong_loss = Difference(Quantity("the loss", step=1), error=0.5, tolerance=0.001)
    with monkeypatch.context() as patch:
        patch.setattr(self_test, "differences", lambda *_: [wrong_loss])
        for _ in range(2):
            with pytest.raises(InputError, match=r"the loss is off by 50\.00%"):
                self_test.require_sound(gpu.device)
    start_as_a_new_process(gpu)
    assert len(trials) == 1


def test_with_no_writable_cache_each_process_tests_once(gpu, trials):
    Path("self-tests").touch()  # a file where the folder would go
    start_as_a_new_process(gpu)
    self_test.require_sound(gpu.device)
    assert len(trials) == 1
    start_as_a_new_process(gpu)
    assert len(trials) == 2
