"""The replayed, padded step against the ordinary loop. With no GPU, a `FrozenGraph` does the replaying."""

import dataclasses
import itertools
import logging
from typing import NamedTuple

import pytest
import torch
from torch.testing import assert_close

from sagehop.model.kernels import torch_norm
from sagehop.runtime import DivergedError
from sagehop.train import Config, fit
from sagehop.train.step import TrainingStep
from sagehop.train.tasks.classes import Classes
from tests.frozen_graph import CaptureError
from tests.jobs import trainer_for

# Of the awkward graph's 33 training nodes, the last has a batch to itself.
TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, validation="sampled")


class Trained(NamedTuple):
    losses: torch.Tensor  # of each step
    scores: torch.Tensor  # of each epoch's validation
    weights: dict


def train(graph, config, epochs):
    """The learning rate falls after each epoch, which a replay must follow."""
    trainer = trainer_for(graph, config)
    if config.norm == "batch":
        # Batch norm cancels this bias, so its gradient is mere rounding, which Adam would scale up to whole steps.
        trainer.model.convs[0].lin_l.bias.requires_grad_(False)
    schedule = torch.optim.lr_scheduler.ExponentialLR(trainer.optimizer, 0.5)
    losses = []
    scores = []
    for epoch in range(epochs):
        losses.extend(trainer.steps(epoch))
        scores.append(trainer.validate())
        schedule.step()
    trainer.close()
    weights = {name: tensor.cpu() for name, tensor in trainer.model.state_dict().items()}
    return Trained(torch.stack(losses).cpu(), torch.tensor(scores), weights)


def assert_replay_is_the_ordinary_loop(gpu, graph, config, epochs=3, slack=1):
    """`slack` multiplies the tolerances of the losses and the weights."""
    with gpu.off():
        expected = train(graph, dataclasses.replace(config, device="cpu"), epochs)

    replayed = train(graph, config, epochs)

    assert_close(replayed.losses, expected.losses, atol=0, rtol=2e-4 * slack)
    assert_close(replayed.scores, expected.scores, atol=1.5 / len(graph.valid), rtol=0)  # one node may change class
    for name, weight in expected.weights.items():
        error = (replayed.weights[name] - weight).double().norm()
        assert error <= 1e-3 * slack * weight.double().norm(), name


@pytest.mark.slow
def test_the_reference_job_is_replayed(gpu, small):
    gpu.hurry(1 << 17)
    graph = dataclasses.replace(small, train=torch.arange(1100), valid=torch.arange(1100, 1300), test=small.test[:0])
    assert_replay_is_the_ordinary_loop(gpu, graph, Config(validation="sampled"), slack=5)
    assert gpu.replays == [5, 2]  # all but the first of six training steps, and of three validation steps


@pytest.mark.parametrize(("validation", "norm"), [("sampled", "none"), ("exact", "batch")])
def test_the_degree_scaled_features_and_averaged_weights_are_replayed(gpu, awkward, validation, norm):
    graph = awkward.with_features((3 * awkward.x).exp())
    config = dataclasses.replace(TINY, degree=True, scale_features=True, average_weights=True, validation=validation)
    assert_replay_is_the_ordinary_loop(gpu, graph, dataclasses.replace(config, norm=norm))
    assert gpu.replays[0] == 8


@pytest.mark.slow
def test_coras_recipe_is_replayed(gpu, cora):
    gpu.hurry(1 << 17)
    assert_replay_is_the_ordinary_loop(gpu, cora, Config.resolve("cora"), slack=5)
    assert gpu.replays == [2, 2]


@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "batch", "residual": True},
        {"norm": "layer", "aggr": "max", "validation": "exact"},
        {"aggr": "sum", "fanouts": (-1, -1), "normalize_features": True, "input_dropout": 0.3, "weight_decay": 0.1},
    ],
    ids=str,
)
def test_padding_reaches_no_loss_gradient_or_statistic(gpu, awkward, poisoned, settings):
    assert_replay_is_the_ordinary_loop(gpu, awkward, dataclasses.replace(TINY, **settings), epochs=2)


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_padding_reaches_no_other_loss(gpu, awkward, poisoned, task):
    # Padding has the id -1, and so reads the last node's label. Here that is missing.
    if task == "multi-label":
        y = torch.randint(2, (60, 3), dtype=torch.int8)
        y[-1] = -1
    else:
        y = torch.randn(60).double()
        y[-1] = torch.nan
    nodes = torch.arange(59)
    graph = dataclasses.replace(awkward, y=y, train=nodes[:33], valid=nodes[33:45], test=nodes[45:])

    assert_replay_is_the_ordinary_loop(gpu, graph, TINY, epochs=1)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 2e-2)])
def test_replay_equals_the_uncaptured_step_and_itself(gpu, awkward, precision, tolerance):
    gpu.hurry(4096)
    config = dataclasses.replace(TINY, precision=precision, capture=True)

    first = train(awkward, config, epochs=2)
    second = train(awkward, config, epochs=2)
    uncaptured = train(awkward, dataclasses.replace(config, capture=False), epochs=2)

    assert_close(first, second, atol=0, rtol=0)
    assert_close(first.losses, uncaptured.losses, atol=0, rtol=tolerance)


# Each fault takes the sound `TrainingStep.__call__`, and gives one that a CUDA graph could not replay.


def reads_on_the_host(learn):
    return lambda self, seeds, step: learn(self, seeds, int(step))


def reads_a_list(learn):
    return lambda self, seeds, step: learn(self, seeds, step.tolist()[0])


def has_a_shape_from_the_data(learn):
    return lambda self, seeds, step: learn(self, seeds, step) + 0 * seeds[seeds >= 0].sum()


def bakes_in_the_step(learn):
    steps = itertools.count()
    return lambda self, seeds, step: learn(self, seeds, next(steps))


def bakes_in_the_learning_rate(learn):
    def baked(self, seeds, step):
        group = self.optimizer.param_groups[0]
        rate_on_the_device = group["lr"]
        group["lr"] = TINY.lr
        try:
            return learn(self, seeds, step)
        finally:
            group["lr"] = rate_on_the_device

    return baked


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (reads_on_the_host, CaptureError, "read on the host"),
        (reads_a_list, CaptureError, "read on the host"),
        (has_a_shape_from_the_data, CaptureError, "shape depends on the data"),
        (bakes_in_the_step, AssertionError, "not close"),
        (bakes_in_the_learning_rate, AssertionError, "not close"),
    ],
)
def test_the_check_catches_each_planted_fault(standin, awkward, monkeypatch, fault, error, message):
    standin.hurry(4096)
    sound = TrainingStep.__call__
    faulty = fault(sound)

    def faulty_on_the_gpu(*args):
        return faulty(*args) if standin.active else sound(*args)

    monkeypatch.setattr(TrainingStep, "__call__", faulty_on_the_gpu)

    with pytest.raises(error, match=message):
        assert_replay_is_the_ordinary_loop(standin, awkward, TINY, epochs=2)


def test_the_check_catches_padding_in_batch_norm(standin, awkward, monkeypatch):
    standin.hurry(4096)

    def moments_with_padding(x, nodes):
        return torch_norm.column_moments(x, None)

    monkeypatch.setattr("sagehop.model.kernels.gpu.column_moments", moments_with_padding)

    with pytest.raises(AssertionError, match="not close"):
        assert_replay_is_the_ordinary_loop(standin, awkward, dataclasses.replace(TINY, norm="batch"), epochs=1)


def test_what_cannot_be_captured_runs_uncaptured_and_says_so(gpu, awkward, monkeypatch, caplog):
    gpu.hurry(4096)
    monkeypatch.setattr("sagehop.sampler.capacity.SMALL", 10)  # so that this graph is large
    config = dataclasses.replace(TINY, fanouts=(-1, 2), epochs=1)
    assert_replay_is_the_ordinary_loop(gpu, awkward, config, epochs=1)
    with caplog.at_level(logging.INFO, "sagehop"):
        fit(awkward, config)
    assert [line for line in caplog.messages if "step runs" in line] == [
        "The step runs uncaptured, as batches of this graph vary too much in size with the fanouts -1,2."
    ]
    assert gpu.launches
    assert not gpu.replays


@pytest.mark.parametrize(("aggr", "is_uncaptured"), [("pool", False), ("lstm", True)])
def test_the_papers_other_aggregators_train_as_on_the_cpu(gpu, awkward, aggr, is_uncaptured):
    gpu.hurry(4096)
    config = dataclasses.replace(TINY, aggr=aggr)

    assert_replay_is_the_ordinary_loop(gpu, awkward, config, epochs=1, slack=20 if gpu.real else 1)

    note_on_capture = trainer_for(awkward, config).plan.notes[1]
    assert ("uncaptured, as the aggregator lstm" in note_on_capture) == is_uncaptured


def test_a_run_resumes_into_a_replay_and_on_another_device(gpu, awkward):
    def stop(done, total):
        if done in (2, 4):
            raise KeyboardInterrupt

    gpu.hurry(4096)
    config = dataclasses.replace(TINY, epochs=2, out="run")
    with pytest.raises(KeyboardInterrupt), gpu.off():
        fit(awkward, config, device="cpu", on_step=stop)
    with pytest.raises(KeyboardInterrupt):
        fit(awkward, config, placement="host", on_step=stop)

    resumed = fit(awkward, config)
    undisturbed = fit(awkward, config, out="undisturbed")

    losses = [line["loss"] for line in resumed.history]
    assert_close(losses, [line["loss"] for line in undisturbed.history], atol=0, rtol=2e-4)


def test_divergence_is_found_when_the_loss_is_read(gpu, awkward):
    gpu.hurry(4096)
    with pytest.raises(DivergedError, match=r"loss became (nan|inf) in epoch 1, at step [23]\b.*learning rate"):
        fit(awkward, TINY, lr=1e30, batch_size=8)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
@pytest.mark.parametrize("user_allows_tf32", [False, True])
def test_a_step_uses_tf32_only_when_asked_and_restores_the_flags(gpu, awkward, precision, user_allows_tf32):
    gpu.hurry(4096)
    matmul = torch.backends.cuda.matmul
    in_backward = []

    def flags():
        return {"tf32": matmul.allow_tf32, "bf16 sums": matmul.allow_bf16_reduced_precision_reduction}

    def watch_backward(task, logits, *args, **kwargs):
        logits.register_hook(lambda grad: in_backward.append(flags()))

    gpu.after(Classes, "loss", watch_backward)
    matmul.allow_tf32 = user_allows_tf32
    try:
        next(trainer_for(awkward, dataclasses.replace(TINY, precision=precision)).steps(0))
        afterwards = flags()
    finally:
        matmul.allow_tf32 = False

    assert in_backward == [{"tf32": precision == "tf32", "bf16 sums": False}]
    assert afterwards == {"tf32": user_allows_tf32, "bf16 sums": True}


@pytest.mark.parametrize("settings", [{}, {"aggr": "sum", "normalize_features": True}], ids=str)
def test_a_step_on_the_neighbours_means_is_replayed(gpu, awkward, settings):
    config = dataclasses.replace(TINY, fanouts=(3, -1), **settings)
    trainer = trainer_for(awkward, config)
    assert trainer.loader.means and trainer.plan.replays.training
    trainer.close()

    assert_replay_is_the_ordinary_loop(gpu, awkward, config, epochs=1)
