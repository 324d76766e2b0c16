from pathlib import Path

import pytest

from sagehop.graph import datasets
from sagehop.runtime import InputError
from sagehop.train import Config
from sagehop.train.recipes import OF_DATASETS, RECIPES


def test_flags_beat_the_file_which_beats_the_recipe():
    Path("job.toml").write_text('\ufeffdataset = "Cora"\r\nhidden = 7\r\nlr = 1\r\n', encoding="utf-8")

    config = Config.resolve(None, "job.toml", lr=0.25, fanouts="4, -1")

    assert config.lr == 0.25
    assert config.fanouts == (4, -1)
    assert config.dataset == "cora"
    assert config.hidden == 7
    assert config.weight_decay == RECIPES["cora"]["weight_decay"]
    assert config.weight_decay != Config().weight_decay


def test_every_named_dataset_has_a_recipe():
    assert set(OF_DATASETS) == set(datasets.NAMES)


def test_a_store_has_no_recipe_even_under_a_datasets_name():
    assert Config.resolve("./cora").identity() == Config().identity()


def test_a_config_is_read_back_from_its_toml():
    config = Config(dataset='a "b"\\c\né😀', lr=1e-7, residual=True, fanouts=[-1])
    Path("job.toml").write_text(config.to_toml(), encoding="utf-8")
    assert Config.resolve(file="job.toml") == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hiden = 3", "Unknown setting 'hiden'. Did you mean 'hidden'"),
        ("batch-size = 3", "Did you mean 'batch_size'"),
        ("file = 3", "Unknown setting 'file'"),
        ("fanouts = [5, 0]", "fanout of 0"),
        ('fanouts = "5;5"', "commas"),
        ("hidden = 1.5", "hidden must be a whole number"),
        ("hidden = 100000000000", "at most 16384"),
        ("epochs = 0", "at least 1"),
        ("lr = nan", "finite"),
        ("lr = 0", "above 0"),
        ("dropout = 1", "below 1"),
        ('residual = "no"', "true or false"),
        ('aggr = "avg"', "one of mean"),
        ("dataset = 3", "name or a path"),
        ("lr =", "as TOML"),
    ],
)
def test_bad_settings_are_named(text, message):
    Path("job.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Config.resolve(file="job.toml")
