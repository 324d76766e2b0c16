"""What `fit`, `predict` and `load_model` say to a call that is shaped like another library's."""

import os

import pytest

from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.train import fit, load_model, predict

MODEL = GraphSAGE(9, 8, 2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: fit(graph, MODEL), "makes the model itself.*conv=.*BlockLoader"),
        (lambda graph: fit(MODEL, graph), "makes the model itself"),
        (lambda graph: fit(graph, model=MODEL), "Unknown setting 'model'.*conv="),
        (lambda graph: fit(graph.to_pyg()), "needs a Graph, not Data.*from_pyg"),
        (lambda graph: fit(graph, {"epochs": 1}), "must be a Config, not dict"),
        (lambda graph: fit(graph, on_step=5), "on_step must be a function"),
        (lambda graph: fit(graph, learning_rate=0.1), r"Did you mean 'lr'\?"),
        (lambda graph: fit(graph, num_neighbors=[5]), r"Did you mean 'fanouts'\?"),
        (lambda graph: fit(graph, epoch=1), r"Did you mean 'epochs'\?"),
        (lambda graph: fit(graph, criterion=print), "loss="),
        (lambda graph: fit(graph, verbose=True), "Unknown setting 'verbose'. There are: dataset, .*fanouts"),
        (lambda graph: predict(MODEL, graph), r"run's folder or the Result of fit, not a model.*model.inference"),
        (lambda graph: predict(graph, "run"), "first takes a run's folder or the Result of fit, not a Graph"),
        (lambda graph: predict("run", graph.to_pyg()), "must be a Graph.*not a Data.*from_pyg"),
        (lambda graph: predict("run", graph, graph.test), "not a Tensor.*nodes="),
        (lambda graph: load_model(MODEL), "takes the path.*not a GraphSAGE"),
    ],
)
def test_the_error_says_what_is_expected(awkward, call, message):
    with pytest.raises(InputError, match=message):
        call(awkward)

    assert os.listdir() == []
