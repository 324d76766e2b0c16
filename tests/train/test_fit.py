"""What `fit` learns, and what it refuses."""

import dataclasses
import os
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.runtime import DivergedError, InputError, backends
from sagehop.train import Config, fit, fitting
from tests.jobs import trainer_for
from tests.train.watching import losses

CONFIG = Config(fanouts=(5, 5), hidden=32, epochs=3, batch_size=128, lr=0.02, device="cpu")


def with_the_edges_of(graph, **arrays):
    return Graph.from_csr(graph.indptr, graph.indices, **arrays)


def test_the_seed_fixes_the_weights_and_torchs_generator_is_left_alone(small):
    state = torch.get_rng_state()

    first = fit(small, CONFIG, out="first", seed=1).model.state_dict()
    same_seed = fit(small, CONFIG, out="same", seed=1).model.state_dict()
    other_seed = fit(small, CONFIG, out="other", seed=2).model.state_dict()

    assert_close(same_seed, first, atol=0, rtol=0)
    assert not torch.equal(other_seed["convs.0.lin_l.weight"], first["convs.0.lin_l.weight"])
    assert torch.equal(torch.get_rng_state(), state)


def test_the_plain_kernels_train_alike(small, monkeypatch):
    tuned = fit(small, CONFIG, out="tuned", norm="layer")

    monkeypatch.setattr(backends, "on_numba", lambda *tensors: False)
    plain = fit(small, CONFIG, out="plain", norm="layer")

    assert losses(plain) == pytest.approx(losses(tuned), rel=1e-3)


def test_the_labels_of_the_test_split_guide_nothing(small):
    y = small.y.clone()
    y[small.test] = 46

    original = fit(small, CONFIG)
    relabelled = fit(dataclasses.replace(small, y=y), CONFIG)

    assert relabelled.folder != original.folder
    assert_close(relabelled.model.state_dict(), original.model.state_dict(), atol=0, rtol=0)


def test_the_test_split_is_optional(awkward):
    graph = with_the_edges_of(awkward, x=awkward.x, y=awkward.y, train=[0, 1], valid=[2])
    assert fit(graph, CONFIG).test is None


def test_sampled_validation_is_repeatable(small):
    trainer = trainer_for(small, dataclasses.replace(CONFIG, validation="sampled", fanouts=(1, 1)))
    list(trainer.steps(epoch=0))

    scores = {trainer.validate() for _ in range(5)}

    assert len(scores) == 1


def test_early_stopping_keeps_the_best_epoch(awkward):
    result = fit(awkward, CONFIG, epochs=100, patience=4, batch_size=32)  # the last batch has one seed

    assert len(result.history) == result.best_epoch + 4
    assert result.valid == max(line["valid"] for line in result.history)


def test_a_sampled_sum_is_scored_on_sums_of_the_size_that_it_saw(small):
    """With equal features, only a sum of the right size can tell a node's degree."""
    degrees = small.indptr.diff().double()
    graph = dataclasses.replace(small.with_features(torch.full((small.num_nodes, 1), 0.01)), y=degrees)

    result = fit(graph, CONFIG, aggr="sum", fanouts=(3,), epochs=40, lr=0.1)

    assert result.test < 0.05 * degrees.std()


@pytest.mark.parametrize("costly", ["make_plan", "Trainer"])
def test_a_finished_run_needs_no_plan_and_no_trainer(awkward, monkeypatch, costly):
    def refuse(*args, **kwargs):
        raise AssertionError(f"{costly} was called")

    first = fit(awkward, CONFIG, epochs=1)
    monkeypatch.setattr(fitting, costly, refuse)

    assert fit(awkward, CONFIG, epochs=1) == first
    with pytest.raises(AssertionError, match=f"{costly} was called"):  # a run with work left does need it
        fit(awkward, CONFIG, epochs=2)


def test_an_oserror_of_the_callers_own_stays_what_it_is(awkward):
    with pytest.raises(FileNotFoundError, match="no-such-log"):
        fit(awkward, CONFIG, on_step=lambda *_: Path("no-such-log").read_text())


def test_divergence_names_the_learning_rate(awkward):
    with pytest.raises(DivergedError, match=r"loss became (nan|inf) in epoch 1.*lower the learning rate"):
        fit(awkward, CONFIG, lr=1e30, batch_size=8, out="run")
    assert not Path("run/result.json").exists()


def test_divergence_names_huge_features(awkward):
    graph = awkward.with_features(awkward.x.sign() * 3e38)

    with pytest.raises(DivergedError, match="features reach"):
        fit(graph, CONFIG, aggr="sum", out="run")
    assert not Path("run/result.json").exists()


def assert_refused_with_no_file_written(message, graph, **settings):
    with pytest.raises(InputError, match=message):
        fit(graph, CONFIG, **settings)
    assert os.listdir() == []


def test_a_graph_that_cannot_be_trained_on_is_refused(awkward):
    no_features = with_the_edges_of(awkward)
    no_valid = with_the_edges_of(awkward, x=awkward.x, y=awkward.y, train=[0])
    one_class_in_train = with_the_edges_of(awkward, x=awkward.x, y=awkward.y, train=[1, 4], valid=[0])

    assert_refused_with_no_file_written("no features", no_features)
    assert_refused_with_no_file_written("valid split is empty", no_valid)
    assert_refused_with_no_file_written("has the class 1", one_class_in_train)
    assert_refused_with_no_file_written("Graph.from_pyg", awkward.to_pyg())


def test_a_metric_that_the_labels_cannot_give_is_refused(awkward):
    one_class_in_valid = with_the_edges_of(awkward, x=awkward.x, y=awkward.y % 2, train=[0, 4], valid=[1])

    assert_refused_with_no_file_written("two classes", awkward, metric="roc-auc")
    assert_refused_with_no_file_written("only one", one_class_in_valid, metric="roc-auc")


def test_an_unknown_setting_is_refused(awkward):
    assert_refused_with_no_file_written("Unknown setting", awkward, learning_rate=1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.parametrize(("has_bf16", "meant"), [(True, "bf16"), (False, "fp32")])
def test_the_precision_auto_follows_the_processor_and_is_recorded(awkward, monkeypatch, has_bf16, meant):
    monkeypatch.setattr("sagehop.train.precision.BF16_PAIRS", has_bf16)
    settings = {"fanouts": (3, 3), "hidden": 8, "epochs": 2, "device": "cpu"}

    auto = fit(awkward, Config(**settings), out="auto", precision="auto")
    named = fit(awkward, Config(**settings), out="named", precision=meant)

    assert Config.read(auto.folder / "config.toml").precision == meant
    torch.testing.assert_close(auto.model.state_dict(), named.model.state_dict(), rtol=0, atol=0)


def test_a_missing_gpu_is_refused(awkward):
    assert_refused_with_no_file_written("cuda was asked for", awkward, device="cuda")


def test_a_missing_pyg_lib_says_how_to_get_it(awkward, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyg_lib.sampler", None)
    assert_refused_with_no_file_written(r"pyg-lib is not installed.*conda-forge", awkward, sampler="pyg-lib")
