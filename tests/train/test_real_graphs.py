"""Scores on real graphs, each a mean over several seeds."""

from statistics import mean

import pytest

from sagehop.graph import import_schema, propose_schema
from sagehop.train import Config, fit


def mean_test_score(graph, config, seeds):
    return mean(fit(graph, config, seed=seed).test for seed in range(seeds))


def test_cora_with_the_tutorials_settings_scores_as_pyg_does(cora):
    tutorial = Config(fanouts=(-1, -1), hidden=128, lr=0.001, epochs=20, dropout=0)
    assert mean_test_score(cora, tutorial, seeds=10) == pytest.approx(0.768, abs=0.01)


@pytest.mark.slow
def test_coras_recipe_reaches_81_percent(cora):
    # Another processor's rounding acts like other seeds, so allow three standard errors of this mean.
    standard_error = 0.002
    assert mean_test_score(cora, Config.resolve("cora"), seeds=10) >= 0.81 - 3 * standard_error


@pytest.mark.slow
def test_tolokers_reaches_a_roc_auc_of_80_percent(tolokers):
    config = Config(fanouts=(15, 10), hidden=128, dropout=0.2, lr=0.01, batch_size=512, epochs=30, metric="roc-auc")
    assert mean_test_score(tolokers, config, seeds=5) >= 0.80


@pytest.mark.slow
def test_formula_1_from_its_tables_with_no_setting(data_root):
    tables = sorted((data_root / "f1").glob("*.csv"))
    if not tables:
        pytest.skip("needs the Formula 1 tables")

    graph = import_schema(propose_schema(tables, "f1.toml").path, "f1")

    assert fit(graph).test >= 0.81
