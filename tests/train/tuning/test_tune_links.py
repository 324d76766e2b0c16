"""Searches on graphs with no labels."""

import dataclasses
from pathlib import Path

import pytest

from sagehop.cli import run_tables
from sagehop.runtime import InputError
from sagehop.train import Config, tune
from sagehop.train.job import outline_of, prepare
from sagehop.train.links import effort
from sagehop.train.runs.summary import summarise
from sagehop.train.tuning import wording
from sagehop.train.tuning.advisor import Advisor
from sagehop.train.tuning.link_cost import LinkCosts
from sagehop.train.tuning.link_space import LinkSpace
from sagehop.train.tuning.record import Record, State, Trial
from sagehop.train.tuning.request import SEARCHED_FOR_LINKS
from tests.link_graphs import random_links

START = Config(fanouts=(10,), hidden=64, id_embeddings=64, batch_size=128, negatives=32, dropout=0.0, epochs=100)
QUICK = {"epochs": 2, "hidden": 8, "id_embeddings": 8, "batch_size": 256, "device": "cpu"}


@pytest.fixture(scope="module")
def costs():
    return LinkCosts(prepare(random_links("bipartite", nodes=300, edges=6000), START))


def test_a_search_starts_with_the_recipe_goes_on_and_leaves_a_run_that_info_shows():
    graph = random_links("bipartite")

    tune(graph, trials=1, out="search", **QUICK)
    result = tune(graph, trials=2, out="search", **QUICK)

    record = Record.read(Path("search"))
    recipe, second = (trial.settings for trial in record.trials)
    assert recipe.items() <= Config.following(outline_of(graph), **QUICK).identity().items()
    assert second == recipe | {"temperature": 2 * recipe["temperature"]}
    assert result.valid == max(trial.valid for trial in record.trials)
    assert record.data == graph.digest()
    assert "negatives, batch 256, ids 8 wide" in wording.outcome(record)[1]
    summary = summarise(Path("search"))
    other = dataclasses.replace(summary, candidates=10, all_candidates=False)
    shown = run_tables.render([run_tables.Run(summary, record), run_tables.Run(other, None)])
    assert all(text in shown for text in ("all 60 candidates", "a fixed sample of 10", "different candidates"))


def test_the_settings_of_links_are_left_to_search_when_those_of_labels_are_given():
    graph = random_links("undirected")
    of_labels = {"fanouts": (3,), "dropout": 0.0, "norm": "none", "lr": 0.01, **QUICK}

    assert tune(graph, trials=1, out="search", **of_labels).metric == "mrr"
    with pytest.raises(InputError, match="Nothing is left"):
        tune(graph, trials=1, out="other", temperature=0.1, negatives=8, input_dropout=0.0, **of_labels)


def test_draws_vary_every_setting_that_is_not_fixed_and_are_affordable(costs):
    space = LinkSpace(START, ("lr",), costs, 3 * costs.epoch(START))
    record = Record("", {}, [], {}, 1)
    for number in range(1, 11):
        config = Advisor(record, START, space).propose()
        assert costs.epoch(config) <= 3 * costs.epoch(START)
        assert space.config_at(space.point_near(config)) == config
        settings = {name: getattr(config, name) for name in (*SEARCHED_FOR_LINKS, "id_embeddings")}
        record.trials.append(Trial(number, settings, State.COMPLETE, number / 10))

    assert [name for name in settings if len({each.settings[name] for each in record.trials}) == 1] == ["lr"]


@pytest.mark.parametrize("change", [{"negatives": 256}, {"fanouts": (10, 10)}, {"id_embeddings": 128}, {"hidden": 128}])
def test_more_costs_more(costs, change):
    assert costs.epoch(dataclasses.replace(START, **change)) > costs.epoch(START)


def test_a_trial_is_held_only_against_those_whose_epochs_had_as_many_candidates(costs, monkeypatch):
    monkeypatch.setattr(effort, "FEWEST_CANDIDATES", 1)
    short = dataclasses.replace(START, epoch_size=128)
    record = Record("", {}, [], {}, 1, [Trial(1, {}, State.COMPLETE, 0.9, curve=[0.9] * 10)])
    judge = Advisor(record, short, LinkSpace(short, (), costs, 0))

    assert costs.yardstick(short) != costs.yardstick(START)
    assert judge.is_hopeless(short, [0.1] * 10, steps_an_epoch=100)
    assert not judge.is_hopeless(START, [0.1] * 10, steps_an_epoch=100)


def test_a_score_among_fewer_candidates_is_not_listed_beside_final_ones(monkeypatch):
    monkeypatch.setattr(LinkCosts, "yardstick", lambda costs, config: 5)
    monkeypatch.setattr(Advisor, "is_hopeless", lambda advisor, config, *_: config.input_dropout > 0)

    tune(random_links("undirected"), trials=2, out="search", temperature=0.1, **QUICK)

    pruned = Record.read(Path("search")).trials[1]
    assert (pruned.state, pruned.epochs, pruned.valid) == (State.PRUNED, 1, None)
