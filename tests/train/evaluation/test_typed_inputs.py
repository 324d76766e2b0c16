"""Boosting's inputs, and the whole evaluation, on graphs with types and time."""

import numpy as np
import pytest
import torch

from sagehop.graph import Graph
from sagehop.train import Config, evaluate, fit
from sagehop.train.evaluation.typed_inputs import TypedInputs
from tests.model.test_typed import with_another_future
from tests.typed_graphs import PLACED_BY, shop_graph


def test_a_seeds_inputs_have_its_features_and_the_mean_of_its_earlier_orders():
    graph = shop_graph(timed=True)
    fitted = TypedInputs.fitted_on(graph)
    nodes, times = graph.label_rows
    placed, orders = graph.edges[PLACED_BY], graph.nodes["order"]
    means = []
    for node, time in zip(nodes, times, strict=True):
        own = placed.indices[placed.indptr[node] : placed.indptr[node + 1]]
        means.append(orders.x[own[orders.time[own] < time]].mean(0).nan_to_num())

    (found,) = fitted.inputs(graph, [torch.arange(len(nodes))])

    assert found.shape == (len(nodes), fitted.width)
    np.testing.assert_array_equal(found[:, : fitted.own_width], graph.x[nodes])
    for column in torch.stack(means).T:
        assert np.isclose(found, column[:, None], atol=1e-5).all(0).any()


def test_no_later_event_reaches_them():
    graph = shop_graph(timed=True, weighted=True)
    rows = (graph.label_rows.times <= 50).nonzero()[:, 0]
    fitted = TypedInputs.fitted_on(graph)

    np.testing.assert_array_equal(*(fitted.inputs(each, [rows]) for each in (graph, with_another_future(graph, 50, 0))))


@pytest.mark.parametrize("kind", ["timed", "featureless"])
def test_the_report_has_the_runs_score_and_every_baseline(kind):
    graph = shop_graph(timed=True)
    if kind == "featureless":
        parts = shop_graph(weighted=True).with_features(torch.empty(60, 0))
        graph = Graph.from_parts(parts.nodes, parts.edges, "customer", y=parts.y, **parts.splits)
    run = fit(graph, Config(fanouts=(3, 2), hidden=8, epochs=1, device="cpu"))

    evaluation = evaluate(run, graph)

    assert evaluation.score.value == pytest.approx(run.test)
    assert list(evaluation.comparison) == ["model", "constant", "features", "neighbours"]
