import dataclasses
import os

import numpy as np
import pandas as pd
import pytest
from torch.testing import assert_close
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.graph import import_tables
from sagehop.runtime import InputError
from sagehop.train import Config, evaluate, fit, predict, tune
from tests.jobs import QUICK, outcome
from tests.train.watching import stop_after

SMALL = {"fanouts": (3, 3), "hidden": 8, "epochs": 3, "norm": "layer"}


def store(name, nodes=200, factor=1, **options):
    """An amount and a feature that both have heavy tails."""
    random = np.random.default_rng(nodes)
    size = np.exp(3 * random.normal(size=nodes))
    table = pd.DataFrame({"id": range(nodes), "size": size, "y": factor * size * np.exp(random.normal(size=nodes))})
    edges = pd.DataFrame(random.integers(nodes, size=(400, 2)), columns=["src", "dst"])
    return import_tables(edges, table, name, label="y", **options)


@pytest.fixture
def first():
    return fit(store("first"), out="first-run", **SMALL)


def test_it_starts_with_the_runs_settings_weights_and_units(first):
    later = store("later", nodes=300, factor=50, like="first-run", accept_shift=True)

    result = fit(later, init=first, lr=1e-12, epochs=1)

    assert result.model.scaling is not None
    assert_close(result.model.state_dict(), first.model.state_dict())
    assert_close(*(np.array(predict(run, later)["prediction"]) for run in (result, first)))


def test_the_commands_config_repeats_it_and_the_first_run_is_untouched(first):
    before = outcome("first-run")
    words = ["train", "first", "--init", "first-run", "--out", "second"]

    CliRunner().invoke(app, words, catch_exceptions=False)
    CliRunner().invoke(app, ["train", "--config", "second/config.toml", "--out", "third"], catch_exceptions=False)

    assert outcome("second") == outcome("third") != before == outcome("first-run")
    assert Config.resolve(init="second").dataset == os.path.abspath("first")
    assert outcome("second").history[0][1] < before.history[0][1]  # the first epoch's loss


def test_it_resumes_exactly_and_other_first_weights_make_another_run(awkward):
    for seed in (1, 2):
        fit(awkward, QUICK, seed=seed, out=f"seed-{seed}")
    stop_after(4, awkward, init="seed-1")

    with pytest.raises(InputError, match="other first weights"):
        fit(awkward, QUICK, init="seed-2")
    fit(awkward, QUICK, init="seed-1")

    folders = [fit(awkward, QUICK, init=init, out=None).folder for init in ("seed-1", "seed-2", None)]
    assert len(set(folders)) == 3
    assert outcome("run") == outcome(folders[0])


def test_what_does_not_suit_the_run_is_refused_before_anything_is_written(first):
    same = store("same", like="first-run")
    other = store("other", nodes=300)

    with pytest.raises(InputError, match="--like first-run"):
        fit(other, init="first-run")
    with pytest.raises(InputError, match="hidden 8, not 9; 2 fanouts, not 1"):
        fit(same, init="first-run", hidden=9, fanouts=[2])
    with pytest.raises(InputError, match="target_scale log, not linear"):
        fit(same, Config(), init="first-run")
    with pytest.raises(InputError, match="is not a sagehop run"):
        fit(same, init="same")
    with pytest.raises(InputError, match="cannot start from"):
        tune(same, init="first-run", trials=1)
    assert "runs" not in os.listdir()


def test_a_graph_with_other_classes_is_refused(awkward):
    fit(awkward, QUICK)
    with pytest.raises(InputError, match="3 output"):
        fit(dataclasses.replace(awkward, y=awkward.y % 2), init="run")


def test_another_kind_of_label_is_named_and_not_the_metric_that_came_with_the_run(awkward, first):
    fit(awkward, QUICK)
    with pytest.raises(InputError, match="needs 1 for a regression one"):
        fit(dataclasses.replace(awkward, y=awkward.y.double()), init="run")
    with pytest.raises(InputError, match="--like first-run"):
        fit(awkward, init="first-run")


def test_ids_that_the_run_trained_on_and_that_are_now_scored_are_left_out(caplog):
    graph = store("first")
    fit(graph, out="first-run", dataset="first", **SMALL)
    redrawn = store("redrawn", like="first-run", seed=1)

    result = fit(redrawn, init="first-run", epochs=1, dataset="redrawn")

    known = set(graph.train.tolist()) & {*redrawn.valid.tolist(), *redrawn.test.tolist()}
    assert f"trained on {len(known)} ids" in caplog.text
    unseen = [node for node in redrawn.test.tolist() if node not in known]
    predicted = np.array(predict(result)["prediction"])[unseen]
    assert 0 < len(unseen) < len(redrawn.test)
    errors = predicted - redrawn.y[unseen].numpy()
    assert result.scores["test"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert evaluate(result).nodes == len(unseen)
