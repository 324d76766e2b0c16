"""The replayed, padded step against the ordinary loop. With no GPU, a `FrozenGraph` does the replaying."""

import dataclasses
import logging

import pytest
import torch
from torch.testing import assert_close

from sagehop.model.kernels import torch_norm
from sagehop.runtime import DivergedError
from sagehop.train import Config, fit
from sagehop.train.step import TrainingStep
from sagehop.train.tasks import NodeTask
from tests.jobs import trainer_for
from tests.standin import CaptureError

TINY = Config(fanouts=(3, 2), hidden=8, batch_size=16, lr=0.02, validation="sampled")  # 33 seeds: the last is alone


def trained(graph, config, epochs=3):
    """(losses, validation scores, weights), with a learning rate that falls after each epoch."""
    trainer, losses, scores = trainer_for(graph, config), [], []
    if config.norm == "batch":  # it cancels this bias, whose gradient is then rounding, which Adam scales up
        trainer.model.convs[0].lin_l.bias.requires_grad_(False)
    schedule = torch.optim.lr_scheduler.ExponentialLR(trainer.optimizer, 0.5)
    for epoch in range(epochs):
        losses += trainer.steps(epoch)
        scores.append(trainer.validate())
        schedule.step()
    trainer.close()
    weights = {name: tensor.cpu() for name, tensor in trainer.model.state_dict().items()}
    return torch.stack(losses).cpu(), torch.tensor(scores), weights


def assert_replay_is_the_ordinary_loop(gpu, graph, config, epochs=3, slack=1):
    with gpu.off():
        losses, scores, weights = trained(graph, dataclasses.replace(config, device="cpu"), epochs)
    got = trained(graph, config, epochs)
    assert_close(got[0], losses, atol=0, rtol=2e-4 * slack)
    assert_close(got[1], scores, atol=1.5 / len(graph.valid), rtol=0)
    for name, weight in weights.items():
        assert (got[2][name] - weight).double().norm() <= 1e-3 * slack * weight.double().norm(), name


def test_the_reference_job(gpu, small):
    gpu.hurry(1 << 17)
    graph = dataclasses.replace(small, train=torch.arange(1100), valid=torch.arange(1100, 1300), test=small.test[:0])
    assert_replay_is_the_ordinary_loop(gpu, graph, Config(validation="sampled"), slack=5)
    assert gpu.replays == [5, 2]


def test_coras_recipe(gpu, cora):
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
    y = torch.randint(2, (60, 3), dtype=torch.int8) if task == "multi-label" else torch.randn(60).double()
    y[59] = -1 if task == "multi-label" else torch.nan  # the row that padding reads
    nodes = torch.arange(59).tensor_split([33, 45])
    graph = dataclasses.replace(awkward, y=y, **dict(zip(("train", "valid", "test"), nodes, strict=True)))
    assert_replay_is_the_ordinary_loop(gpu, graph, TINY, epochs=1)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_replay_equals_the_uncaptured_step_and_itself(gpu, awkward, precision):
    gpu.hurry(4096)
    config = dataclasses.replace(TINY, precision=precision)
    one, two, uncaptured = (trained(awkward, dataclasses.replace(config, capture=c), 2) for c in (True, True, False))
    assert_close(one, two, atol=0, rtol=0)
    assert_close(one[0], uncaptured[0], atol=0, rtol=1e-4 if precision == "fp32" else 2e-2)


def reads_on_the_host(learn):
    return lambda self, seeds, step: learn(self, seeds, int(step))


def reads_a_list(learn):
    return lambda self, seeds, step: learn(self, seeds, step.tolist()[0])


def has_a_shape_from_the_data(learn):
    return lambda self, seeds, step: learn(self, seeds, step) + 0 * seeds[seeds >= 0].sum()


def bakes_in_the_step(learn):
    steps = iter(range(100))
    return lambda self, seeds, step: learn(self, seeds, next(steps))


def bakes_in_the_learning_rate(learn):
    def baked(self, seeds, step):
        group = self.optimizer.param_groups[0]
        tensor, group["lr"] = group["lr"], TINY.lr
        try:
            return learn(self, seeds, step)
        finally:
            group["lr"] = tensor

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
    learn, faulty = TrainingStep.__call__, fault(TrainingStep.__call__)
    monkeypatch.setattr(TrainingStep, "__call__", lambda *args: (faulty if standin.active else learn)(*args))
    with pytest.raises(error, match=message):
        assert_replay_is_the_ordinary_loop(standin, awkward, TINY, epochs=2)


def test_the_check_catches_padding_in_batch_norm(standin, awkward, monkeypatch):
    standin.hurry(4096)
    monkeypatch.setattr("sagehop.model.kernels.gpu.column_moments", lambda x, nodes: torch_norm.column_moments(x, None))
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
    assert gpu.launches and not gpu.replays


@pytest.mark.parametrize("aggr", ["pool", "lstm"])
def test_the_papers_other_aggregators(gpu, awkward, aggr):
    gpu.hurry(4096)
    config = dataclasses.replace(TINY, aggr=aggr)
    assert_replay_is_the_ordinary_loop(gpu, awkward, config, epochs=1, slack=20 if gpu.real else 1)
    assert ("uncaptured, as the aggregator lstm" in trainer_for(awkward, config).plan.notes[1]) == (aggr == "lstm")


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
    runs = fit(awkward, config), fit(awkward, config, out="undisturbed")
    assert_close(*([line["loss"] for line in run.history] for run in runs), atol=0, rtol=2e-4)


def test_divergence_is_found_when_the_loss_is_read(gpu, awkward):
    gpu.hurry(4096)
    with pytest.raises(DivergedError, match=r"loss became (nan|inf) in epoch 1, at step [23]\b.*learning rate"):
        fit(awkward, TINY, lr=1e30, batch_size=8)


@pytest.mark.parametrize(("precision", "expected"), [("fp32", False), ("tf32", True), ("bf16", False)])
@pytest.mark.parametrize("users", [False, True])
def test_tf32_only_when_asked(gpu, awkward, monkeypatch, precision, expected, users):
    gpu.hurry(4096)
    flags, loss, seen = torch.backends.cuda.matmul, NodeTask.loss, set()

    def watch(task, logits, *args, **kwargs):
        logits.register_hook(lambda _: seen.add((flags.allow_tf32, flags.allow_bf16_reduced_precision_reduction)))
        return loss(task, logits, *args, **kwargs)

    monkeypatch.setattr(NodeTask, "loss", watch)
    flags.allow_tf32 = users
    try:
        next(trainer_for(awkward, dataclasses.replace(TINY, precision=precision)).steps(0))
        assert (flags.allow_tf32, flags.allow_bf16_reduced_precision_reduction) == (users, True)
    finally:
        flags.allow_tf32 = False
    assert seen == {(expected, False)}
