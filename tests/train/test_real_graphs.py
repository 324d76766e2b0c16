from statistics import mean

import pytest

from sagehop.train import Config, fit


def test_cora_with_the_tutorials_settings_scores_as_pyg_does(cora):
    tutorial = Config(fanouts=(-1, -1), hidden=128, lr=0.001, epochs=20, dropout=0)
    assert mean(fit(cora, tutorial, seed=seed).test for seed in range(10)) == pytest.approx(0.768, abs=0.01)


def test_coras_recipe(cora):
    # Another processor's rounding acts like other seeds, so allow three standard errors of this mean.
    assert mean(fit(cora, Config.resolve("cora"), seed=seed).test for seed in range(10)) >= 0.81 - 3 * 0.002


def test_tolokers(tolokers):
    config = Config(fanouts=(15, 10), hidden=128, dropout=0.2, lr=0.01, batch_size=512, epochs=30, metric="roc-auc")
    assert mean(fit(tolokers, config, seed=seed).test for seed in range(5)) >= 0.80
