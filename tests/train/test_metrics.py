import pytest
import torch
from sklearn import metrics as sk

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.runtime import InputError
from sagehop.train.tasks import OutputSpec, task_for, task_of


def score(metric, outputs, y):
    graph = Graph.from_csr([0] * (len(y) + 1), [], y=y, regression=y.is_floating_point())
    task = task_of(OutputSpec(graph.task), outputs.size(1))
    return task.score(metric, Outputs(outputs), graph, torch.arange(len(y)))


def test_binary_scores_match_scikit_learn_with_ties():
    y = (torch.rand(500) < 0.2).long()
    logits = torch.randint(5, (500, 2)).float() + torch.eye(2)[y]
    margin, predicted = logits[:, 1] - logits[:, 0], logits.argmax(1)
    expected = sk.roc_auc_score(y, margin), sk.average_precision_score(y, margin), sk.f1_score(y, predicted)
    assert (
        score("roc-auc", logits, y),
        score("average-precision", logits, y),
        score("f1", logits, y),
    ) == pytest.approx(expected)
    assert score("accuracy", logits, y) == sk.accuracy_score(y, predicted)


def test_the_other_tasks_scores_match_scikit_learn():
    y, logits = torch.randint(4, (300,)), torch.randn(300, 6) - torch.tensor([0, 0, 0, 0, 0, 99])
    assert score("f1", logits, y) == pytest.approx(sk.f1_score(y, logits.argmax(1), average="macro"))
    assert score("rmse", logits.double(), y.double()) == pytest.approx(sk.root_mean_squared_error(y, logits[:, 0]))
    y = (torch.rand(300, 4) < torch.tensor([0.1, 0.5, 0.8, 0])).to(torch.int8)
    logits = torch.randint(-2, 2, y.shape).float() + y
    assert (score("accuracy", logits, y), score("f1", logits, y)) == pytest.approx(
        (sk.accuracy_score(y, logits > 0), sk.f1_score(y, logits > 0, average="micro"))
    )
    assert (score("roc-auc", logits, y), score("average-precision", logits, y)) == pytest.approx(
        (sk.roc_auc_score(y[:, :3], logits[:, :3]), sk.average_precision_score(y[:, :3], logits[:, :3]))
    )


@pytest.mark.parametrize(
    ("pattern", "expected", "unfit"),
    [
        ([0, 1, 2], "accuracy", "rmse"),
        ([0] * 98 + [1, 2], "f1", "roc-auc"),
        ([0, 0, 1], "roc-auc", "rmse"),
        ([0] * 99 + [1], "average-precision", "rmse"),
        ([0, 1] * 100 + [0] * 100, "f1", "roc-auc"),  # one class in valid
        ([[0, 1], [1, 1]], "average-precision", "rmse"),
        ([0.5, 2.0], "rmse", "accuracy"),
    ],
)
def test_the_default_suits_the_label(pattern, expected, unfit):
    y, splits = (pattern * 300)[:300], {"train": range(200), "valid": range(200, 300)}
    graph = Graph.from_csr([0] * 301, [], y=y, **splits, regression=expected == "rmse")
    assert task_for(graph).choose_metric(graph, "auto") == expected
    with pytest.raises(InputError, match=f"{unfit} needs"):
        task_for(graph).choose_metric(graph, unfit)
