"""`fit(graph, loss=...)`."""

import dataclasses
import os

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from sagehop.runtime import DivergedError, InputError
from sagehop.sampler import BlockLoader
from sagehop.train import fit
from tests.jobs import QUICK, as_ranks, assert_same_within_rounding, outcome, trainer_for

PLAIN = dataclasses.replace(QUICK, norm="none", epochs=2)


def weighted(*weights):
    return torch.nn.CrossEntropyLoss(torch.tensor(weights), reduction="none")


def noisy(outputs, labels):
    return functional.cross_entropy(outputs + torch.randn_like(outputs), labels, reduction="none")


def labelled(graph, task):
    labels = {"classes": graph.y, "label sets": (graph.x[:, :4] > 0).to(torch.int8), "amounts": graph.x[:, 0].double()}
    return dataclasses.replace(graph, y=labels[task])


@pytest.mark.parametrize(
    ("task", "usual"),
    [
        ("classes", functional.cross_entropy),
        ("label sets", functional.binary_cross_entropy_with_logits),
        ("amounts", functional.mse_loss),
    ],
)
def test_the_usual_loss_as_ones_own_gives_the_usual_run(awkward, task, usual):
    graph = labelled(awkward, task)
    fit(graph, PLAIN, out="usual")

    fit(graph, PLAIN, loss=lambda outputs, labels: usual(outputs, labels, reduction="none"))

    assert_same_within_rounding("run", "usual")


def test_the_gradient_is_that_of_the_sum_over_a_full_batchs_size(awkward):
    config = dataclasses.replace(PLAIN, dropout=0.0)
    loss = weighted(1.0, 5.0, 0.0)
    oracle = trainer_for(awkward, config).model
    batch = next(iter(BlockLoader(awkward, config.fanouts, awkward.train, config.batch_size, True, seed=config.seed)))
    expected = loss(oracle(awkward.x, batch), awkward.y[batch.seeds]).sum() / config.batch_size
    expected.backward()
    trainer = trainer_for(awkward, config, loss=loss)

    found = next(trainer.steps(0))

    assert_close(found, expected)
    assert_close(*([weight.grad for weight in model.parameters()] for model in (trainer.model, oracle)))


def test_a_loss_that_draws_numbers_resumes_exactly(awkward):
    def stop(done, _total):
        if done == 4:
            raise KeyboardInterrupt

    fit(awkward, PLAIN, loss=noisy, out="undisturbed")

    with pytest.raises(KeyboardInterrupt):
        fit(awkward, PLAIN, loss=noisy, on_step=stop)
    fit(awkward, PLAIN, loss=noisy)

    assert outcome("run") == outcome("undisturbed")


def test_a_run_with_one_loss_never_passes_for_a_run_with_another(awkward):
    losses = [None, weighted(1.0, 1.0, 2.0), weighted(1.0, 1.0, 2.1)]

    runs = [fit(awkward, PLAIN, loss=loss, out=None) for loss in losses]

    assert len({run.folder for run in runs}) == 3
    assert fit(awkward, PLAIN, loss=weighted(1.0, 1.0, 2.1), out=None) == runs[2]
    for run, loss, message in [(0, 1, "the usual loss, not your own"), (1, 0, "a loss of your own"), (1, 2, "another")]:
        with pytest.raises(InputError, match=message):
            fit(awkward, PLAIN, loss=losses[loss], out=runs[run].folder)


def focal(detached):
    def loss(outputs, labels):
        each = functional.cross_entropy(outputs, labels, reduction="none")
        weight = (1 - (-each).exp()).square()
        return each * (weight.detach() if detached else weight)

    return loss


def huber(delta):
    return lambda outputs, labels: functional.huber_loss(outputs, labels, reduction="none", delta=delta)


@pytest.mark.parametrize(
    ("task", "loss", "other"),
    [("amounts", huber(20), huber(40)), ("classes", focal(detached=True), focal(detached=False))],
    ids=["only for large errors", "only in the gradient"],
)
def test_a_small_change_makes_another_run(awkward, task, loss, other):
    graph = labelled(awkward, task)
    fit(graph, PLAIN, loss=loss, epochs=1)

    with pytest.raises(InputError, match="another loss"):
        fit(graph, PLAIN, loss=other, epochs=1)


def train_as_a_rank(rank, graph):
    return fit(graph, PLAIN, loss=weighted(1.0, 5.0, 2.0), batch_size=16).valid  # the last batch has one seed


def test_ranks_add_up_their_shares(awkward):
    alone = fit(awkward, PLAIN, loss=weighted(1.0, 5.0, 2.0), batch_size=16, out="alone")

    assert as_ranks(2, train_as_a_rank, awkward) == [alone.valid] * 2
    assert_same_within_rounding("run", "alone")


def test_on_a_gpu_it_sees_no_padding_and_may_read_on_the_host(gpu, awkward):
    gpu.hurry(4096)
    sizes = []

    def reading(outputs, labels):
        sizes.append(len(labels.tolist()))
        return functional.cross_entropy(outputs, labels, reduction="none")

    fit(awkward, PLAIN, loss=reading, device="auto", epochs=1)

    assert sizes[-3:] == [12, 12, 9] and not gpu.replays


@pytest.mark.parametrize(
    ("task", "loss", "message"),
    [
        ("classes", "focal", "must be a function of outputs and labels"),
        ("classes", torch.nn.CrossEntropyLoss, "must be a function of outputs and labels"),
        ("classes", functional.cross_entropy, r"each seed's loss.*reduction='none'.*gave the shape \(\)"),
        ("classes", lambda outputs, labels: 0.5, "gave a float"),
        ("classes", lambda outputs, labels: (outputs.argmax(1) != labels).float(), "no gradient"),
        ("classes", weighted(1.0, 2.0), r"tried on outputs of \(64, 3\).*RuntimeError"),
        ("classes", torch.nn.Bilinear(3, 1, 1), "weights of its own"),
        ("amounts", lambda outputs, labels: (outputs[:, 0] - labels).abs(), r"gave the shape \(64, 64\)"),
    ],
)
def test_a_loss_that_cannot_serve_is_refused_before_any_file(awkward, task, loss, message):
    with pytest.raises(InputError, match=message):
        fit(labelled(awkward, task), PLAIN, loss=loss)

    assert os.listdir() == []


def test_a_loss_that_is_not_finite_is_named_as_a_cause(awkward):
    with pytest.raises(DivergedError, match="your own loss"):
        fit(awkward, PLAIN, loss=lambda outputs, labels: (-outputs.abs()).log().sum(1))
