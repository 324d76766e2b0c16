"""So many classes or labels that their outputs are made a chunk of nodes at a time."""

import dataclasses

import pytest
import scipy.sparse
import torch
from sklearn import metrics as sk
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows
from sagehop.model import head
from sagehop.model.tables import as_tables
from sagehop.train import Config, evaluate, fit, predict, prediction_rows
from sagehop.train.dry_run import dry_run
from tests.dispatch import TorchDispatchMode, tensors_in
from tests.typed_graphs import shop_graph

CONFIG = Config(fanouts=(3, 3), hidden=4, epochs=2, batch_size=16, lr=0.05)
SCORES_OF_LABELS = {
    "accuracy": lambda y, logits: sk.accuracy_score(y, logits > 0),
    "f1": lambda y, logits: sk.f1_score(y, logits > 0, average="micro"),
    "roc-auc": sk.roc_auc_score,
    "average-precision": sk.average_precision_score,
}


@pytest.fixture
def deferring(monkeypatch):
    """Twenty outputs count as wide, and take several chunks."""
    monkeypatch.setattr(head, "NARROW", 0)
    monkeypatch.setattr(head, "CELLS", 100)
    monkeypatch.setattr(prediction_rows, "CELLS", 150)


@pytest.fixture
def twenty_classes(awkward):
    """Only the first and the last occur, so that a few steps learn something."""
    return dataclasses.replace(awkward, y=awkward.x[:, :2].argmax(1) * 19)


def accuracy(graph, logits, nodes):
    return sk.accuracy_score(graph.y[nodes], logits[nodes].argmax(1))


def best_validation(result):
    """The score that the best epoch got during training."""
    return result.history[result.best_epoch - 1]["valid"]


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
def test_classes_scored_in_chunks_get_the_scores_of_the_whole(twenty_classes, deferring, settings):
    graph = twenty_classes

    result = fit(graph, CONFIG, epochs=8, **settings)
    has_hidden_layer = result.model.num_layers > 1
    table = predict(result, graph, embeddings=has_hidden_layer)

    assert head.Head(result.model.network(as_tables(graph.x))).defers
    logits = result.model.inference(graph)
    assert result.valid == pytest.approx(accuracy(graph, logits, graph.valid))
    assert result.test == pytest.approx(accuracy(graph, logits, graph.test))
    assert min(result.valid, result.test) > 0
    assert best_validation(result) == pytest.approx(result.valid)
    assert table["prediction"].to_pylist() == logits.argmax(1).tolist()
    assert table["probability"].to_pylist() == pytest.approx(logits.softmax(1).amax(1).tolist(), rel=1e-4)


@pytest.mark.parametrize("metric", SCORES_OF_LABELS)
def test_labels_scored_in_chunks_get_the_scores_of_the_whole(awkward, deferring, metric):
    y = (awkward.x[:, :1] > 0).to(torch.int8).repeat(1, 20)
    y[:, 7:] = 1 - y[:, 7:]
    graph = dataclasses.replace(awkward, y=y)

    result = fit(graph, CONFIG, metric=metric, epochs=6)
    probabilities = predict(result, graph)["probability"].to_pylist()

    logits = result.model.inference(graph)
    assert result.test == pytest.approx(SCORES_OF_LABELS[metric](y[graph.test], logits[graph.test]))
    assert result.test > 0
    assert_close(torch.tensor(probabilities), logits.sigmoid())


def test_a_replayed_validation_in_bf16_defers_its_outputs_too(gpu, twenty_classes, deferring):
    graph = twenty_classes
    gpu.hurry(4096)

    result = fit(graph, CONFIG, precision="bf16")

    with gpu.off():
        logits = result.model.inference(graph)
    one_node = 1 / len(graph.valid)  # which bf16's rounding may put in another class
    assert result.valid == pytest.approx(accuracy(graph, logits, graph.valid))
    assert best_validation(result) == pytest.approx(result.valid, abs=1.5 * one_node)


class LargestTensor(TorchDispatchMode):
    """Notes the size of the largest tensor that any of torch's operations returns."""

    nbytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        for leaf in tensors_in(out):
            self.nbytes = max(self.nbytes, leaf.nbytes)
        return out


@pytest.mark.parametrize("validation", ["exact", "sampled"])
def test_the_logits_of_100000_classes_are_never_held_for_every_node(validation):
    count = 600  # nodes, whose logits take 240 MB
    splits = {"train": range(16), "valid": range(16, 300), "test": range(300, count)}
    y = 99_999 - torch.arange(count) % 7
    graph = Graph.from_csr(range(count + 1), torch.randperm(count), x=torch.randn(count, 3), y=y, **splits)
    config = dataclasses.replace(CONFIG, epochs=1, validation=validation, device="cpu")

    with LargestTensor() as largest:
        table = predict(fit(graph, config), graph, device="cpu")

    assert len(table) == count
    assert 100_000 < largest.nbytes / torch.float32.itemsize <= head.CELLS
    with_few_classes = dataclasses.replace(graph, y=y % 7)
    assert dry_run(graph, config).memory - dry_run(with_few_classes, config).memory < 100e6


@pytest.mark.parametrize(("timed", "fanouts"), [(False, (3, 3)), (True, (3, 3)), (False, (3,))])
def test_a_typed_model_defers_its_outputs_too(timed, fanouts, monkeypatch):
    graph = shop_graph(timed=timed, weighted=True)
    edges = {each: relation for each, relation in graph.edges.items() if each.name != "follows"}
    graph = dataclasses.replace(graph, y=graph.y % 2 * 299, edges=edges)
    graph = graph.with_features(SparseRows.from_matrix(scipy.sparse.csr_array(graph.x.relu().numpy())))
    result = fit(graph, CONFIG, fanouts=fanouts, degree=True)

    deferred = predict(result, graph)

    assert head.Head(result.model.network(as_tables(graph.x_dict))).defers
    assert evaluate(result, graph).score.value == result.test
    if timed:
        assert predict(result, graph, nodes=[7]) == deferred.slice(7, 1)
    monkeypatch.setattr(head, "NARROW", 300)
    whole = predict(result, graph)
    assert deferred["prediction"] == whole["prediction"]
    assert deferred["probability"].to_pylist() == pytest.approx(whole["probability"].to_pylist(), rel=1e-4)
    assert result.valid == pytest.approx(fit(graph, CONFIG, fanouts=fanouts, degree=True, out="whole").valid)
