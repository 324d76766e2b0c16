"""Very many classes, and regression targets at the ends of float64."""

import dataclasses
import logging

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701
from torch.utils._pytree import tree_leaves  # noqa: PLC2701

from sagehop.graph import Graph
from sagehop.model import head
from sagehop.model.tables import as_table
from sagehop.train import Config, fit, predict, predicting
from sagehop.train.dry_run import dry_run
from sagehop.train.tasks import OutputSpec, task_of

QUICK = Config(fanouts=(3, 3), hidden=4, epochs=2, batch_size=16, lr=0.05)
SCORES = {
    "accuracy": lambda y, logits: sk.accuracy_score(y, logits.argmax(1) if y.dim() == 1 else logits > 0),
    "f1": lambda y, logits: sk.f1_score(y, logits > 0, average="micro"),
    "roc-auc": sk.roc_auc_score,
    "average-precision": sk.average_precision_score,
}


@pytest.fixture
def deferring(monkeypatch):
    """Twenty outputs count as wide, and take several chunks."""
    monkeypatch.setattr(head, "NARROW", 0)
    monkeypatch.setattr(head, "CELLS", 100)
    monkeypatch.setattr(predicting, "CELLS", 150)


@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "batch", "residual": True},
        {"aggr": "sum", "fanouts": (-1,), "validation": "sampled"},
        {"aggr": "pool"},
        {"aggr": "lstm"},
    ],
    ids=str,
)
def test_classes_scored_in_chunks_get_the_scores_of_the_whole(awkward, deferring, settings):
    y = awkward.x[:, :2].argmax(1) * 19
    graph = dataclasses.replace(awkward, y=y)
    result = fit(graph, QUICK, epochs=8, **settings)
    assert head.Head(result.model.network(as_table(graph.x))).defers
    logits = result.model.inference(graph)
    expected = [SCORES["accuracy"](y[nodes], logits[nodes]) for nodes in (graph.valid, graph.test)]
    assert [result.valid, result.test] == pytest.approx(expected) and min(expected) > 0
    assert result.history[result.best_epoch - 1]["valid"] == pytest.approx(expected[0])
    table = predict(result, graph, embeddings=len(result.model.convs) > 1)
    assert table["prediction"].to_pylist() == logits.argmax(1).tolist()
    assert table["probability"].to_pylist() == pytest.approx(logits.softmax(1).amax(1).tolist(), rel=1e-4)


@pytest.mark.parametrize("metric", SCORES)
def test_so_do_several_labels(awkward, deferring, metric):
    y = (awkward.x[:, :1] > 0).to(torch.int8).repeat(1, 20)
    y[:, 7:] = 1 - y[:, 7:]
    graph = dataclasses.replace(awkward, y=y)
    result = fit(graph, QUICK, metric=metric, epochs=6)
    logits = result.model.inference(graph)
    assert result.test == pytest.approx(SCORES[metric](y[graph.test], logits[graph.test])) and result.test > 0
    assert_close(torch.tensor(predict(result, graph)["probability"].to_pylist()), logits.sigmoid())


def test_a_replayed_validation_in_bf16_defers_its_outputs_too(gpu, awkward, deferring):
    gpu.hurry(4096)
    graph = dataclasses.replace(awkward, y=awkward.x[:, :2].argmax(1) * 19)
    result = fit(graph, QUICK, precision="bf16")
    with gpu.off():
        logits = result.model.inference(graph, graph.valid)
    assert result.valid == pytest.approx(SCORES["accuracy"](graph.y[graph.valid], logits))
    assert result.history[result.best_epoch - 1]["valid"] == pytest.approx(result.valid, abs=1.5 / len(graph.valid))


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        self.size = max([self.size, *(leaf.nbytes for leaf in tree_leaves(out) if isinstance(leaf, torch.Tensor))])
        return out


@pytest.mark.parametrize("validation", ["exact", "sampled"])
def test_the_logits_of_100000_classes_are_never_held_for_every_node(validation):
    count = 600  # whose logits take 240 MB
    nodes = {"train": range(16), "valid": range(16, 300), "test": range(300, count)}
    y = 99_999 - torch.arange(count) % 7
    graph = Graph.from_csr(range(count + 1), torch.randperm(count), x=torch.randn(count, 3), y=y, **nodes)
    config = dataclasses.replace(QUICK, epochs=1, validation=validation, device="cpu")
    with LargestTensor() as watch:
        assert len(predict(fit(graph, config), graph, device="cpu")) == count
    assert 4 * 100_000 < watch.size <= 4 * head.CELLS
    few = dataclasses.replace(graph, y=y % 7)
    assert dry_run(graph, config).memory - dry_run(few, config).memory < 100e6


@pytest.mark.parametrize("unit", [1e200, 1e-200, 4e307, 1e-310])
def test_a_regression_is_the_same_in_any_unit(awkward, caplog, unit):
    y = (3 * awkward.x[:, 0].double() + 3).clamp(-4, 4)
    plain = fit(dataclasses.replace(awkward, y=y), QUICK)
    graph = dataclasses.replace(awkward, y=y * unit)
    with caplog.at_level(logging.INFO, "sagehop"):
        result = fit(graph, QUICK)
    assert [result.valid / unit, result.test / unit] == pytest.approx([plain.valid, plain.test], rel=1e-4)
    limit = np.finfo(float).max / max(unit, 1)
    expected = predict(plain, awkward)["prediction"].to_numpy().clip(-limit, limit)
    assert predict(result, graph)["prediction"].to_numpy() / unit == pytest.approx(expected, abs=1e-4)
    assert f"valid {result.history[0]['valid']:.4e}" in caplog.text


def test_rmse_keeps_small_errors_beside_a_huge_value():
    y = torch.tensor([1e200, 0, 0, 0], dtype=torch.float64)
    graph = Graph.from_csr([0] * 5, [], y=y, regression=True)
    outputs = head.Outputs((y + torch.tensor([0, 2, 2, 2]))[:, None])
    amounts = task_of(OutputSpec("regression"), 1)
    assert amounts.score("rmse", outputs, graph, torch.arange(4)) == pytest.approx(3**0.5)
