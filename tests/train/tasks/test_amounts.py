"""Regression targets: at the ends of float64, and on a log scale."""

import dataclasses
import json
import logging
import sys

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from sagehop.runtime import InputError
from sagehop.train import Config, fit, predict
from sagehop.train.tasks import OutputSpec, task_of
from sagehop.train.tasks.log_scale import log_offset

CONFIG = Config(fanouts=(3, 3), hidden=4, epochs=2, batch_size=16, lr=0.05)
ON_LOG_SCALE = Config(fanouts=(3,), epochs=20, lr=0.1, target_scale="auto")


@pytest.mark.parametrize("unit", [1e200, 1e-200, 4e307, 1e-310])
def test_a_regression_is_the_same_in_any_unit(awkward, caplog, with_curves, unit):
    y = (3 * awkward.x[:, 0].double() + 3).clamp(-4, 4)
    plain = fit(dataclasses.replace(awkward, y=y), CONFIG)
    largest = sys.float_info.max / max(unit, 1)  # a prediction stays finite
    expected = predict(plain, awkward)["prediction"].to_numpy().clip(-largest, largest)
    graph = dataclasses.replace(awkward, y=y * unit)

    with caplog.at_level(logging.INFO, "sagehop"):
        result = fit(graph, CONFIG)
    predictions = predict(result, graph)["prediction"].to_numpy()

    assert result.valid / unit == pytest.approx(plain.valid, rel=1e-4)
    assert result.test / unit == pytest.approx(plain.test, rel=1e-4)
    assert predictions / unit == pytest.approx(expected, abs=1e-4)
    assert f"valid {result.history[0]['valid']:.4e}" in caplog.text
    scores, plain_scores = scores_of(result)["test"], scores_of(plain)["test"]
    assert scores["mae"] / unit == pytest.approx(plain_scores["mae"], rel=1e-4)
    assert scores["r2"] == pytest.approx(plain_scores["r2"], abs=1e-4)
    assert "rmsle" not in scores  # as a training label is negative


def scores_of(result):
    return json.loads((result.folder / "result.json").read_text())["scores"]


COUNT = 500
AMOUNTS = {  # a function that draws them, and their offset
    "ages": (lambda random: random.integers(0, 95, COUNT), None),
    "ratings": (lambda random: random.integers(1, 6, COUNT), None),
    "years": (lambda random: random.integers(1900, 2025, COUNT), None),
    "shares": (lambda random: random.random(COUNT), None),
    "percentages": (lambda random: 100 * random.random(COUNT), None),
    "one outlier": (lambda random: [*random.uniform(1, 9, 20), 1e12], None),
    "a few zeros": (lambda random: [*random.normal(1e6, 1e5, COUNT), *[0] * 30], None),
    "one negative": (lambda random: [*random.lognormal(5, 2, COUNT), -1], None),
    "all zeros": (lambda random: [0] * COUNT, None),
    "views": (lambda random: random.lognormal(9, 2, COUNT).round(), 1),
    "mostly zeros": (lambda random: random.lognormal(1, 2, COUNT).round() * (random.random(COUNT) < 0.2), 1),
    "tiny": (lambda random: 10 ** random.uniform(-9, -3, COUNT), 1e-9),
}


@pytest.mark.parametrize("name", AMOUNTS)
def test_auto_takes_logarithms_of_amounts_that_span_orders_of_magnitude(name):
    draw, offset = AMOUNTS[name]

    for seed in range(5):
        amounts = torch.tensor(draw(np.random.default_rng(seed)), dtype=torch.float64)
        assert log_offset(amounts, "auto") == offset


def test_counts_are_learned_on_a_log_scale_and_scored_as_scikit_learn_does(awkward, caplog):
    y = (3 * awkward.x[:, 0].double() + 3).exp().floor()
    y[awkward.valid[0]] = y[awkward.test[0]] = -5
    graph = dataclasses.replace(awkward, y=y)

    with caplog.at_level(logging.INFO, "sagehop"):
        result = fit(graph, ON_LOG_SCALE)
    predictions = predict(result, graph)["prediction"].to_numpy()

    true, predicted = y[graph.test].numpy(), predictions[graph.test]
    rmsle = sk.root_mean_squared_log_error(true.clip(0), predicted)
    assert (result.metric, result.test) == ("rmsle", pytest.approx(rmsle))
    assert rmsle < np.log1p(true.clip(0)).std()
    assert scores_of(result)["test"] == pytest.approx(
        {
            "rmse": sk.root_mean_squared_error(true, predicted),
            "mae": sk.mean_absolute_error(true, predicted),
            "r2": sk.r2_score(true, predicted),
            "rmsle": rmsle,
            "log-rmse": rmsle,
        }
    )
    assert caplog.text.count("--target-scale linear") == 1
    assert json.loads((result.folder / "result.json").read_text())["target_scale"] == "log"


def test_tiny_amounts_are_scored_on_their_own_log_scale(awkward):
    graph = dataclasses.replace(awkward, y=1e-6 * (3 * awkward.x[:, 0].double()).exp())

    result = fit(graph, ON_LOG_SCALE)

    offset = json.loads((result.folder / "result.json").read_text())["log_offset"]
    true = np.log(offset + graph.y[graph.test].numpy())
    predicted = np.log(offset + predict(result, graph, nodes=graph.test.tolist())["prediction"].to_numpy())
    assert (result.metric, result.test) == ("log-rmse", pytest.approx(sk.root_mean_squared_error(true, predicted)))
    assert result.test < true.std()


def test_on_a_log_scale_no_prediction_is_negative_or_infinite():
    task = task_of(OutputSpec("regression", 5, 2, log_offset=1), 1)

    assert task.decisions(torch.tensor([[-1e30], [-3], [1e30]])).tolist() == [0, 0, sys.float_info.max]


def test_an_odd_feature_of_a_new_node_gives_at_most_ten_times_the_largest_training_amount(awkward):
    graph = dataclasses.replace(awkward, y=(3 * awkward.x[:, 0].double() + 3).exp())
    result = fit(graph, ON_LOG_SCALE)
    x = graph.x.clone()
    x[0, 0] = 100

    predictions = predict(result, graph.with_features(x))["prediction"].to_numpy()

    assert predictions[0] == predictions.max() == 10 * graph.y[graph.train].max()


@pytest.mark.parametrize("setting", [{"target_scale": "log"}, {"metric": "rmsle"}], ids=str)
def test_logarithms_of_negative_training_labels_are_refused(awkward, setting):
    with pytest.raises(InputError, match="needs amounts of at least 0"):
        fit(dataclasses.replace(awkward, y=awkward.x[:, 0].double()), CONFIG, **setting)
