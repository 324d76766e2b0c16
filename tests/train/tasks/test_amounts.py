"""Regression targets at the ends of float64."""

import dataclasses
import logging
import sys

import pytest

from sagehop.train import Config, fit, predict

CONFIG = Config(fanouts=(3, 3), hidden=4, epochs=2, batch_size=16, lr=0.05)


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
