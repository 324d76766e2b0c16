import pytest
import torch
from sklearn import metrics as sk

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.runtime import InputError
from sagehop.train.tasks import OutputSpec, task_for, task_of


def without_edges(y, **options):
    return Graph.from_csr([0] * (len(y) + 1), [], y=y, **options)


def score(metric, outputs, y):
    graph = without_edges(y, regression=y.is_floating_point())
    task = task_of(OutputSpec(graph.task), outputs.size(1))
    return task.score(metric, Outputs(outputs), graph, torch.arange(len(y)))


def test_binary_scores_match_scikit_learn_with_ties():
    y = (torch.rand(500) < 0.2).long()
    logits = torch.randint(5, (500, 2)).float() + torch.eye(2)[y]
    margin = logits[:, 1] - logits[:, 0]
    predicted = logits.argmax(1)

    assert score("roc-auc", logits, y) == pytest.approx(sk.roc_auc_score(y, margin))
    assert score("average-precision", logits, y) == pytest.approx(sk.average_precision_score(y, margin))
    assert score("f1", logits, y) == pytest.approx(sk.f1_score(y, predicted))
    assert score("accuracy", logits, y) == sk.accuracy_score(y, predicted)


def test_the_f1_of_many_classes_is_scikit_learns_macro_average():
    y = torch.randint(4, (300,))
    logits = torch.randn(300, 6)  # class 4 is predicted and never right
    logits[:, 5] -= 99  # class 5 is neither a label nor predicted

    assert score("f1", logits, y) == pytest.approx(sk.f1_score(y, logits.argmax(1), average="macro"))


def test_rmse_matches_scikit_learn():
    y = torch.randint(4, (300,)).double()
    outputs = torch.randn(300, 1).double()

    assert score("rmse", outputs, y) == pytest.approx(sk.root_mean_squared_error(y, outputs[:, 0]))


def test_rmse_keeps_small_errors_beside_a_huge_value():
    y = torch.tensor([1e200, 0, 0, 0], dtype=torch.float64)
    errors = torch.tensor([0, 2, 2, 2])

    assert score("rmse", (y + errors)[:, None], y) == pytest.approx(3**0.5)


def test_the_scores_of_several_labels_match_scikit_learn():
    shares = torch.tensor([0.1, 0.5, 0.8, 0])
    y = (torch.rand(300, 4) < shares).to(torch.int8)
    logits = torch.randint(-2, 2, y.shape).float() + y

    assert score("accuracy", logits, y) == pytest.approx(sk.accuracy_score(y, logits > 0))
    assert score("f1", logits, y) == pytest.approx(sk.f1_score(y, logits > 0, average="micro"))
    # No node has the last label, so it has no ranking to be scored.
    assert score("roc-auc", logits, y) == pytest.approx(sk.roc_auc_score(y[:, :3], logits[:, :3]))
    assert score("average-precision", logits, y) == pytest.approx(sk.average_precision_score(y[:, :3], logits[:, :3]))


@pytest.mark.parametrize(
    ("pattern", "default", "unfit"),
    [
        pytest.param([0, 1, 2], "accuracy", "rmse", id="even classes"),
        pytest.param([0] * 98 + [1, 2], "f1", "roc-auc", id="rare classes"),
        pytest.param([0, 0, 1], "roc-auc", "rmse", id="two classes"),
        pytest.param([0] * 99 + [1], "average-precision", "rmse", id="two classes, one rare"),
        pytest.param([0, 1] * 100 + [0] * 100, "f1", "roc-auc", id="one class in valid"),
        pytest.param([[0, 1], [1, 1]], "average-precision", "rmse", id="several labels"),
        pytest.param([0.5, 2.0], "rmse", "accuracy", id="amounts"),
    ],
)
def test_the_default_suits_the_label_and_an_unfit_metric_is_refused(pattern, default, unfit):
    y = pattern * (300 // len(pattern))
    graph = without_edges(y, train=range(200), valid=range(200, 300), regression=default == "rmse")
    task = task_for(graph)

    assert task.choose_metric(graph, "auto") == default
    with pytest.raises(InputError, match=f"{unfit} needs"):
        task.choose_metric(graph, unfit)
