import dataclasses
import json
import logging
import shutil
import signal
from pathlib import Path

import pytest
import torch

from sagehop.runtime import BusyError, InputError
from sagehop.runtime.disk.files import locked
from sagehop.runtime.stopping import Stopped
from sagehop.train import Config, fit, load_model, tune
from sagehop.train.trainer import Trainer
from sagehop.train.tuning import advisor, trial
from sagehop.train.tuning.clock import Clock
from sagehop.train.tuning.record import Record
from tests.typed_graphs import shop_graph

QUICK = {"hidden": 8, "fanouts": (3, 3), "epochs": 3, "batch_size": 17}


def trials_in(folder):
    """Without their times."""
    return [dataclasses.replace(each, seconds=0) for each in Record.read(Path(folder)).trials]


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_weights(one, other):
    torch.testing.assert_close(load_model(one).state_dict(), load_model(other).state_dict(), rtol=0, atol=0)


@pytest.fixture
def on_validation(monkeypatch):
    """Sets a function to be called before each epoch's validation, with its trainer and the count of all so far."""
    validate = Trainer.validate

    def choose(action):
        counts = iter(range(1, 10_000))

        def watched(trainer):
            action(trainer, next(counts))
            return validate(trainer)

        monkeypatch.setattr(Trainer, "validate", watched)

    return choose


@pytest.fixture
def slow_epochs(monkeypatch, on_validation):
    """The clock moves by 100 s in each epoch of the search in the folder `search`, and at no other time."""
    epochs = []
    on_validation(lambda trainer, count: epochs.append(count) if "/search/trial" in trainer.job.config.out else None)
    monkeypatch.setattr(Clock, "spent", property(lambda clock: 100.0 * len(epochs)))


def test_the_first_trial_is_the_recipe_and_the_folder_is_the_best_run(awkward, caplog):
    with caplog.at_level(logging.INFO, "sagehop"):
        result = tune(awkward, trials=4, out="search", **QUICK)

    trials = trials_in("search")
    assert trials[0].valid == fit(awkward, **QUICK).valid
    assert result.valid == max(each.valid for each in trials)
    assert {(tuple(each.settings["fanouts"]), each.settings["hidden"]) for each in trials} == {((3, 3), 8)}
    assert len({each.settings["lr"] for each in trials}) > 1
    assert [path.name for path in Path("search/search").iterdir()] == ["search.json"]
    assert [message.split()[0] for message in caplog.messages[:5]] == ["Searching", *["trial"] * 4]

    repeated = fit(awkward, Config.read("search/config.toml"), out="repeated")
    assert (repeated.valid, repeated.test) == (result.valid, result.test)
    assert_same_weights("search", "repeated")


def test_a_lower_error_wins(awkward):
    graph = dataclasses.replace(awkward, y=awkward.x[:, 0].double())

    result = tune(graph, trials=3, **QUICK)

    errors = [each.valid for each in trials_in(result.folder)]
    assert result.valid == min(errors) < max(errors)


def test_test_labels_guide_nothing(awkward):
    other_labels = awkward.y.clone()
    other_labels[awkward.test] = 0

    tune(awkward, trials=3, out="one", **QUICK)
    tune(dataclasses.replace(awkward, y=other_labels), trials=3, out="other", **QUICK)

    assert trials_in("one") == trials_in("other")
    assert_same_weights("one", "other")


def test_a_search_that_is_stopped_and_extended_equals_an_unbroken_one(awkward, on_validation, monkeypatch):
    monkeypatch.setattr(advisor, "TRIALS_BEFORE_MODELLING", 2)
    tune(awkward, trials=4, out="unbroken", **QUICK)
    validated = []

    def stop_in_the_second_trial(trainer, count):
        if count == 5:
            signal.raise_signal(signal.SIGTERM)
        validated.append(count)

    on_validation(stop_in_the_second_trial)
    with pytest.raises(Stopped):
        tune(awkward, trials=3, out="broken", **QUICK)
    for count in (3, 3, 4):
        tune(awkward, trials=count, out="broken", **QUICK)

    assert len(validated) == 4 * QUICK["epochs"]
    assert trials_in("broken") == trials_in("unbroken")
    assert_same_weights("broken", "unbroken")


def test_a_kill_while_the_best_run_is_replaced_is_repaired(awkward, slow_epochs, monkeypatch):
    tune(awkward, time_budget=100, trials=1, out="search", **QUICK)
    copy_file = shutil.copyfile
    moments = []

    def keep_a_copy_of_the_folder(source, target, **options):
        is_a_new_moment = Path(target).parent.name == "search" and Path(source).suffix in (".toml", ".json")
        if is_a_new_moment and Path(source).parent.name == "trial-1":
            moments.append(shutil.copytree("search", f"killed-{len(moments)}", copy_function=copy_file))
        return copy_file(source, target, **options)

    with monkeypatch.context() as patches:
        patches.setattr(shutil, "copyfile", keep_a_copy_of_the_folder)
        whole = tune(awkward, trials=1, out="search", **QUICK)

    assert len(moments) == 3
    for folder in moments:
        assert not Path(folder, "result.json").exists()
        assert tune(awkward, trials=1, out=folder, **QUICK).history == whole.history
        assert_same_weights(folder, "search")


def test_a_trial_that_the_budget_cuts_short_is_an_ordinary_run_and_goes_on(awkward, slow_epochs):
    settings = {**QUICK, "epochs": 4}

    short = tune(awkward, time_budget=200, out="search", **settings)

    config = Config.read("search/config.toml")
    assert (config.epochs, config.time_budget) == (2, 0)
    assert fit(awkward, config, out="repeated").valid == short.valid
    assert_same_weights("search", "repeated")
    assert tune(awkward, time_budget=200, out="search", **settings) == short

    longer = tune(awkward, time_budget=500, out="search", **settings)

    assert [each.state for each in trials_in("search")] == ["complete", "unfinished"]
    assert trials_in("search")[0].valid == fit(awkward, out="whole", **settings).valid <= longer.valid


def test_a_budget_that_is_too_small_for_an_epoch_says_so(awkward):
    with pytest.raises(InputError, match=r"before the first epoch.*larger --time-budget"):
        tune(awkward, time_budget=1e-6, out="search", **QUICK)

    assert tune(awkward, trials=1, out="search", **QUICK).best_epoch >= 1


def test_a_hopeless_trial_is_pruned(awkward, monkeypatch):
    monkeypatch.setattr(Trainer, "validate", lambda trainer: 0.9 if trainer.job.config.lr == Config.lr else 0.1)

    tune(awkward, trials=2, out="search", **{**QUICK, "epochs": 6})

    assert [(each.state, each.epochs) for each in trials_in("search")] == [("complete", 6), ("pruned", 3)]


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError()])
def test_a_trial_that_runs_out_of_memory_is_recorded_and_the_search_goes_on(awkward, on_validation, error):
    def fail_once(trainer, count):
        if count == 1:
            raise error

    on_validation(fail_once)

    result = tune(awkward, trials=2, **QUICK)

    failed, complete = trials_in(result.folder)
    assert "out of memory" in failed.failure.lower()
    assert result.valid == complete.valid


def test_a_trial_that_would_not_fit_is_not_started(awkward, monkeypatch):
    monkeypatch.setattr(trial.memory, "step_bytes", lambda *_, **__: 10**15)

    result = tune(awkward, trials=2, **QUICK)

    assert [(each.state, each.epochs) for each in trials_in(result.folder)] == [("complete", 3), ("failed", 0)]


def test_a_search_in_which_all_diverges_gives_the_cause(awkward):
    with pytest.raises(InputError, match=r"No trial gave a model.*lower the learning rate"):
        tune(awkward, trials=2, lr=1e30, norm="none", **QUICK)


def test_a_search_ends_when_all_has_been_tried(awkward, monkeypatch):
    monkeypatch.setattr(advisor, "RANDOM_DRAWS", 20)

    result = tune(awkward, trials=50, lr=0.01, dropout=0.1, **QUICK)

    assert sorted(each.settings["norm"] for each in trials_in(result.folder)) == ["batch", "layer", "none"]


def test_a_folder_that_holds_anything_else_is_refused_untouched(awkward, small):
    tune(awkward, trials=1, out="search", **QUICK)
    fit(awkward, out="run", **QUICK)
    shutil.copytree("search", "trained-on")
    fit(awkward, Config.read("search/config.toml"), epochs=4, out="trained-on")
    Path("own/search").mkdir(parents=True)
    Path("own/search/notes.txt").write_text("precious")
    before = files_in(".")

    for graph, settings, message in [
        (awkward, {"out": "run"}, "a run that is no search"),
        (awkward, {"out": "own"}, "not a sagehop search"),
        (awkward, {"out": "trained-on"}, "trained further"),
        (small, {"out": "search"}, "other data"),
        (awkward, {"out": "search", "seed": 1}, "seed 0, not 1"),
        (awkward, {"out": "search", "lr": Config.lr}, "lr searched"),
    ]:
        with pytest.raises(InputError, match=message):
            tune(graph, trials=2, **QUICK, **settings)
    with locked(Path("search"), ""), pytest.raises(BusyError):
        tune(awkward, trials=2, out="search", **QUICK)

    assert files_in(".") == before
    assert json.loads(Path("search/search/search.json").read_text())["best"]["trial"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs an end"),
        ({"trials": 0}, "at least 1"),
        ({"trials": 1, "metric": "rmse"}, "regression label"),
        ({"trials": 1, "lr": 0.1, "dropout": 0, "norm": "none", **QUICK}, "Nothing is left to search"),
    ],
)
def test_a_bad_request_leaves_no_folder(awkward, settings, message):
    with pytest.raises(InputError, match=message):
        tune(awkward, **settings)

    assert list(Path().iterdir()) == []


def test_several_ranks_are_refused(awkward, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "unused", "MASTER_PORT": "0"}.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(InputError, match="one process"):
        tune(awkward, trials=1)


@pytest.mark.parametrize("timed", [False, True])
def test_a_search_takes_types_and_time_and_keeps_the_hops_of_edge_fanouts(timed):
    result = tune(shop_graph(timed=timed), trials=3, hidden=8, epochs=1, edge_fanouts="viewed=2,2,2")

    assert len(trials_in(result.folder)) == 3
    assert load_model(result.folder).num_layers == 3
