"""Choosing thresholds, against a search with scikit-learn, and how a run keeps them."""

import dataclasses
import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.graph import Graph
from sagehop.model import head
from sagehop.model.head import Outputs
from sagehop.runtime import InputError
from sagehop.train import Config, fit, predict
from sagehop.train.runs import model_file
from sagehop.train.runs.run_folder import RunFolder
from sagehop.train.tasks import OutputSpec, task_of
from tests.train.watching import snapshot

CONFIG = Config(fanouts=(2, 2), hidden=8, epochs=3, batch_size=128, lr=0.005, threshold="macro-f1", out="run")


def logits_of(margins):
    return torch.stack([torch.zeros_like(margins), margins], 1)


def chosen(rule, margins, y):
    return task_of(OutputSpec("binary"), 2).with_thresholds(rule, Outputs(logits_of(margins)), y)


@pytest.fixture
def tied():
    """Margins of a few distinct values, and the labels, of which a fifth are positive."""
    y = (torch.rand(400) < 0.2).long()
    return (torch.randn(400) + 2 * y - 3).mul(2).round() / 2, y


def every_prediction(margins):
    return [margins >= value for value in margins.unique()]


def test_macro_f1_gets_the_best_cut_and_that_lies_between_two_scores(tied):
    margins, y = tied

    task = chosen("macro-f1", margins, y)

    best = max(sk.f1_score(y, each, average="macro") for each in every_prediction(margins))
    assert sk.f1_score(y, task.decisions(logits_of(margins)), average="macro") == pytest.approx(best)
    assert (margins.double().sigmoid() - task.thresholds[0]).abs().min() > 1e-3


def test_a_precision_is_reached_with_the_most_recall(tied):
    margins, y = tied

    task = chosen("precision=0.7", margins, y)

    predicted = task.decisions(logits_of(margins))
    precisions, recalls, _ = sk.precision_recall_curve(y, margins)
    assert sk.precision_score(y, predicted) >= 0.7
    assert sk.recall_score(y, predicted) == recalls[precisions >= 0.7].max()
    assert not task.warnings


@pytest.mark.parametrize("level", [0.8, 1])
def test_a_recall_is_reached_with_the_fewest_nodes(tied, level):
    margins, y = tied

    predicted = chosen(f"recall={level}", margins, y).decisions(logits_of(margins))

    reaching = [each for each in every_prediction(margins) if sk.recall_score(y, each) >= level]
    assert torch.equal(predicted.bool(), min(reaching, key=torch.sum))


def test_a_precision_out_of_reach_gets_the_nearest_and_a_warning():
    margins = torch.tensor([3.0, 2, 1, 0, -1])

    task = chosen("precision=0.9", margins, torch.tensor([0, 1, 1, 0, 0]))

    assert task.decisions(logits_of(margins)).tolist() == [1, 1, 1, 0, 0]
    assert "gives 0.6667" in task.warnings[0]


@pytest.mark.parametrize("rule", ["macro-f1", "precision=1", "recall=1"])
def test_probabilities_of_exactly_zero_and_one_are_parted(rule):
    margins = torch.tensor([900.0, 50, -800, -900])
    y = torch.tensor([1, 1, 0, 0])

    assert torch.equal(chosen(rule, margins, y).decisions(logits_of(margins)), y)


def test_scores_that_differ_by_rounding_are_not_parted():
    margins = torch.tensor([1 + 2e-7, 1, -1])

    decisions = chosen("recall=1", margins, torch.tensor([1, 0, 0])).decisions(logits_of(margins))

    assert decisions.tolist() == [1, 1, 0]


def test_each_label_gets_its_own_and_one_with_no_positive_keeps_a_half(monkeypatch):
    monkeypatch.setattr(head, "CELLS", 200)  # two labels at a time
    y = (torch.rand(100, 5) < torch.tensor([0.1, 0.5, 0, 0.3, 0.9])).to(torch.int8)
    logits = torch.randn(100, 5) + 2 * y - torch.arange(5)

    task = task_of(OutputSpec("multi-label"), 5).with_thresholds("macro-f1", Outputs(logits), y)

    alone = [chosen("macro-f1", logits[:, label], y[:, label]).thresholds[0] for label in range(5)]
    assert task.thresholds == pytest.approx(alone)
    assert task.thresholds[2] == 0.5
    assert "1 of 5 labels" in task.warnings[0]


# The setting.


def test_a_rule_has_one_spelling():
    assert Config(threshold="0.30").threshold == Config(threshold=np.float64(0.3)).threshold == 0.3
    assert Config(threshold="Precision = .90").threshold == "precision=0.9"
    for config in (Config(threshold=0.3), Config(threshold="recall=1")):
        Path("config.toml").write_text(config.to_toml())
        assert Config.read("config.toml") == config


@pytest.mark.parametrize("rule", [0, 1, True, None, "nan", "90", "f1", "precision", "precision=90", "recall=0"])
def test_what_is_no_rule_is_refused(rule):
    with pytest.raises(InputError, match="threshold must be"):
        Config(threshold=rule)


@pytest.mark.parametrize("setting", [{"threshold": 0.3}, {"threshold": "recall=0.8"}, {"target_scale": "log"}], ids=str)
def test_a_setting_that_many_classes_have_no_use_for_is_refused(awkward, setting):
    with pytest.raises(InputError, match=r"needs .* is multi-class"):
        fit(awkward, CONFIG, **setting)

    assert not Path("run").exists()


def test_a_recipes_settings_make_no_other_run_where_they_have_no_use(awkward):
    plain = fit(awkward, CONFIG, threshold=0.5, out=None)

    assert fit(awkward, CONFIG, target_scale="auto", out=None) == plain
    with pytest.raises(InputError, match="needs two classes"):
        predict(plain, awkward, threshold=0.3)


# A run.


@pytest.fixture
def rare():
    """A graph with one positive in ten."""
    x = torch.randn(900, 3)
    y = (x[:, 0] + 0.7 * torch.randn(900) > 1.55).long()
    splits = {"train": range(300), "valid": range(300, 600), "test": range(600, 900)}
    return Graph.from_csr(range(901), torch.randperm(900), x=x, y=y, **splits)


def kept(folder="run"):
    """The thresholds in the model's metadata."""
    return json.loads(model_file.read(Path(folder, model_file.FILE)).metadata["outputs"])["thresholds"]


def test_the_kept_threshold_gives_the_predictions_and_the_scores(rare, caplog):
    with caplog.at_level(logging.INFO, "sagehop"):
        result = fit(rare, CONFIG, metric="f1")
    table = predict(result, rare).to_pandas()

    saved = json.loads(Path("run/result.json").read_text())
    assert kept() == [saved["threshold"]] != [0.5]
    assert f"The threshold is {saved['threshold']}" in caplog.text
    assert list(table.prediction) == list(table.probability > saved["threshold"])
    for split in ("valid", "test"):
        rows = table[table.split == split]
        expected = {
            "accuracy": sk.accuracy_score(rows.label, rows.prediction),
            "f1": sk.f1_score(rows.label, rows.prediction),
            "roc-auc": sk.roc_auc_score(rows.label, rows.probability),
            "average-precision": sk.average_precision_score(rows.label, rows.probability),
        }
        assert saved["scores"][split] == pytest.approx(expected)
        assert saved[split] == pytest.approx(expected["f1"])
    assert result.history[result.best_epoch - 1]["valid"] == pytest.approx(result.valid)


def test_test_labels_do_not_move_the_threshold(rare):
    flipped = rare.y.clone()
    flipped[rare.test] = 1 - flipped[rare.test]

    fit(rare, CONFIG)
    fit(dataclasses.replace(rare, y=flipped), CONFIG, out="flipped")

    assert kept() == kept("flipped")


def test_labels_whose_outputs_are_deferred_follow_their_thresholds(rare, monkeypatch):
    monkeypatch.setattr(head, "NARROW", 0)
    monkeypatch.setattr(head, "CELLS", 2000)
    y = (rare.x[:, :1] + torch.randn(900, 20) > torch.linspace(0, 2, 20)).to(torch.int8)
    graph = dataclasses.replace(rare, y=y)

    result = fit(graph, CONFIG, threshold="recall=0.8", metric="f1")
    table = predict(result, graph).to_pandas()

    flagged = np.stack(table.probability) > kept()
    assert [list(labels) for labels in table.prediction] == [list(row.nonzero()[0]) for row in flagged]
    assert sk.recall_score(y[graph.valid], flagged[graph.valid], average=None).min() >= 0.8
    assert result.test == pytest.approx(sk.f1_score(y[graph.test], flagged[graph.test], average="micro"))


def test_a_run_that_goes_on_or_is_restored_has_its_threshold_chosen_again(rare):
    fit(rare, CONFIG, out="undisturbed")
    fit(rare, CONFIG, epochs=1)
    after_one_epoch = kept()

    fit(rare, CONFIG)
    assert kept() == kept("undisturbed") != after_one_epoch

    Path("run", model_file.FILE).unlink()
    fit(rare, CONFIG)
    assert kept() == kept("undisturbed")


def test_a_run_that_is_killed_before_its_threshold_never_predicts_by_a_half(rare, monkeypatch, caplog):
    finished = fit(rare, CONFIG, out="undisturbed")
    save_model = RunFolder.save_model

    def dies_with_thresholds(run, weights, epoch, task=None):
        if task is not None:
            raise SystemExit
        save_model(run, weights, epoch)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunFolder, "save_model", dies_with_thresholds)
        fit(rare, CONFIG)

    assert predict("run", rare) == predict(finished, rare)
    assert "has not finished" in caplog.text
    with pytest.raises(InputError, match="Finish the run, or pass --threshold"):
        predict("run", Graph.from_csr(rare.indptr, rare.indices, x=rare.x))
    shutil.copy("undisturbed/result.json", "run")  # not even this makes it a finished run
    fit(rare, CONFIG)
    assert kept() == kept("undisturbed")


def test_predict_applies_another_rule_and_alters_nothing(rare):
    result = fit(rare, CONFIG)
    before = snapshot("run")
    unlabelled = Graph.from_csr(rare.indptr, rare.indices, x=rare.x)

    by_recall = predict(result, rare, threshold="recall=0.95").to_pandas()
    fixed = predict(result, unlabelled, threshold=0.03).to_pandas()

    valid = by_recall[by_recall.split == "valid"]
    assert 0.95 <= sk.recall_score(valid.label, valid.prediction) < 1
    assert list(fixed.prediction) == list(fixed.probability > 0.03)
    assert list(fixed.probability) == list(by_recall.probability)
    assert snapshot("run") == before
    with pytest.raises(InputError, match="no validation nodes"):
        predict(result, unlabelled, threshold="recall=0.95")


def test_the_flags_reach_the_run_and_its_predictions(rare):
    rare.save("store")

    for command in (
        "train store --out run --epochs 1 --fanouts 2 --threshold 0.3",
        "predict run --out all.csv --threshold recall=1 --probabilities",
    ):
        assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0

    table = np.genfromtxt("all.csv", delimiter=",", names=True)
    assert kept() == [0.3]
    assert table["prediction"][rare.valid][rare.y[rare.valid] == 1].all()
    assert list(table["probability_1"]) == list(table["probability"])
