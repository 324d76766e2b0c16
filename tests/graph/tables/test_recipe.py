import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.graph import Graph, import_tables, sparse
from sagehop.graph.tables import recipe
from sagehop.graph.tables.recipe import typed_recipe_for
from sagehop.runtime import InputError
from sagehop.train import Config, fit
from sagehop.train.recipes import RECIPES

RELEASED = Path(__file__).parents[2] / "released"


def imported(with_words=False):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(100), "age": random.random(100), "label": random.choice(["a", "b"], 100)})
    if with_words:
        nodes["words"] = [[f"w{word}" for word in random.integers(300, size=8)] for _ in range(100)]
    edges = pd.DataFrame(random.integers(100, size=(200, 2)), columns=["src", "dst"])
    return import_tables(edges, nodes, "store", label="label")


@pytest.mark.parametrize(
    ("with_words", "limits", "expected"),
    [
        (False, [], "tables"),
        (True, [], "words"),
        (True, [(sparse, "LARGE", 0)], "words"),
        (False, [(recipe, "SMALL_NODES", 99)], "large-tables"),
        (True, [(recipe, "SMALL_EDGES", 300)], "large-words"),
    ],
)
def test_an_import_names_a_recipe_by_its_size_and_its_features(monkeypatch, with_words, limits, expected):
    for limit in limits:
        monkeypatch.setattr(*limit)

    imported(with_words).save("copy")

    assert Graph.open("copy").recipe == expected
    assert Config.resolve("store") == Config(dataset="store", **RECIPES[expected])


@pytest.mark.parametrize("store", ["store-1", "store-2", "store-3"])
def test_an_earlier_store_keeps_plain(store):
    assert Graph.open(RELEASED / store).recipe == "plain"
    assert Config.resolve(RELEASED / store).identity() == Config().identity()


def test_fit_follows_it_unless_it_is_given_a_config_or_another():
    graph = imported()

    results = [fit(graph, epochs=1), fit(graph, Config(), epochs=1), fit(graph, recipe="plain", epochs=1)]
    command = CliRunner().invoke(app, ["train", "store", "--recipe", "plain", "--epochs", "1", "--out", "run"])

    assert [result.model.degree is None for result in results] == [False, True, True]
    assert results[1].folder == results[2].folder
    assert command.exit_code == 0
    assert json.loads(Path("run/result.json").read_text())["valid"] == results[1].valid
    with pytest.raises(InputError, match="no recipe 'best'"):
        fit(graph, recipe="best")


def test_one_huge_value_leaves_the_others_apart_and_the_recipe_learns_from_them():
    values = np.random.default_rng(0).normal(100, 10, 400).round(2)
    label = np.where(values + np.random.default_rng(1).normal(0, 6, 400) > 100, "high", "low")
    values[0] = 1e13
    nodes = pd.DataFrame({"id": range(400), "v": values, "label": label, "split": ["train", "valid"] * 200})

    graph = import_tables(pd.DataFrame({"src": [0], "dst": [399]}), nodes, "store", label="label")

    assert len(graph.x.unique()) == len(np.unique(values))
    assert fit(graph, epochs=20).valid > 0.85


def test_a_typed_graph_with_many_labels_waits_fewer_epochs():
    few, many = (Config.resolve(recipe=typed_recipe_for(count, timed=True)) for count in (50_000, 50_001))

    assert many == dataclasses.replace(few, epochs=100, patience=5, weight_decay=0) != few
