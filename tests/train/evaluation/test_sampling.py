import pytest
import scipy.stats
import torch

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.train.evaluation.predicted import Predicted
from sagehop.train.evaluation.sampling import Bootstrap
from sagehop.train.tasks import OutputSpec, task_of


@pytest.mark.parametrize("size", [2000, 200])
def test_the_interval_of_an_accuracy_is_the_binomial_one_whatever_the_size_of_a_draw(size):
    graph = Graph.from_csr([0] * 2001, [], y=(torch.arange(2000) >= 1400).long())
    always_class_0 = Outputs(torch.tensor([1.0, 0, 0]).expand(2000, 3))
    predicted = Predicted(task_of(OutputSpec("multi-class"), 3), always_class_0, graph, torch.arange(2000))
    bootstrap = Bootstrap(2000, size, resamples=500)

    estimate = bootstrap.estimate(0.7, bootstrap.scores(predicted.as_classes(), "accuracy"))

    assert estimate[1:] == pytest.approx(scipy.stats.binomtest(1400, 2000).proportion_ci(), abs=0.004)
