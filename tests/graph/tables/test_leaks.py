"""A column that gives the label away is refused, and a strong but honest one is not."""

import numpy as np
import pandas as pd
import pytest

from sagehop.graph import audit
from sagehop.runtime import InputError

COUNT = 4000
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=COUNT)
UNIFORM = RANDOM.random(COUNT)
RARE = np.arange(COUNT) % 100 == 0
EVEN = RANDOM.integers(2, size=COUNT)
CLASSES = RANDOM.integers(4, size=COUNT)
MANY = RANDOM.integers(300, size=COUNT)
AMOUNTS = np.exp(3 * RANDOM.normal(size=COUNT))
SPEND = np.where(UNIFORM < 0.1, AMOUNTS, 0)
TAGS = [["p"] * a + ["q"] * int(b > 1) for a, b in zip(EVEN, CLASSES, strict=True)]

LEAKS = {
    "an amount that only positives have": (RARE, np.where(RARE, 5 + UNIFORM, 0)),
    "a status": (RARE, np.where(RARE, "closed", "open")),
    "whether it is missing": (RARE, np.where(RARE, NOISE, np.nan)),
    "a copy with a few faults": (EVEN, EVEN ^ (UNIFORM < 0.005)),
    "other codes for many classes": (MANY, MANY * 7919 % 1009),
    "a finer category": (MANY % 3, np.char.add("k", MANY.astype(str))),
    "the amount in other units": (AMOUNTS, np.log(AMOUNTS)),
    "the amount's negative, rounded": (NOISE, (-NOISE * 50).round()),
    "a token": (RARE, [["x", f"w{word}"] + ["fraud"] * int(flag) for word, flag in zip(MANY, RARE, strict=True)]),
    "a token for each class": (CLASSES, [[f"c{own}", f"w{word}"] for own, word in zip(CLASSES, MANY, strict=True)]),
    "one number of a vector": (EVEN, np.c_[NOISE, EVEN + 0.5].tolist()),
    "a multiple of an amount that is mostly zero": (SPEND, 3 * SPEND),
    "a copy with gaps": (EVEN, np.where(UNIFORM < 0.1, np.nan, EVEN)),
    "an amount with gaps": (AMOUNTS, np.where(UNIFORM < 0.1, np.nan, AMOUNTS)),
    "whether it has tokens": (
        EVEN,
        [[f"w{word}", "x"][: own * (1 + word % 2)] for own, word in zip(EVEN, MANY, strict=True)],
    ),
    "a score for each class": (CLASSES, (np.eye(4)[CLASSES] + RANDOM.random((COUNT, 4)) / 9).tolist()),
    "one of several labels": (TAGS, EVEN),
}
HONEST = {
    "ROC-AUC 0.99": (EVEN, 3.3 * EVEN + NOISE),
    "ROC-AUC 0.99 on a rare class": (RARE, 3.3 * RARE + NOISE),
    "right 95% of the time": (EVEN, EVEN ^ (UNIFORM < 0.05)),
    "one class set apart": (CLASSES, 9 * (CLASSES == 0) + NOISE),
    "a trait of one class": (CLASSES, CLASSES == 0),
    "zero for most negatives": (EVEN, np.where(EVEN | (UNIFORM < 0.3), 9 + NOISE, 0)),
    "a noisy share of an amount that is mostly zero": (SPEND, SPEND * np.exp(NOISE)),
    "last month's amount": (AMOUNTS, AMOUNTS * np.exp(0.5 * NOISE)),
    "a constant, with the rows sorted by label": (np.sort(EVEN), UNIFORM < 0.01),
}


def nodes(label, **columns):
    return pd.DataFrame({"id": range(COUNT), "label": label, "noise": np.roll(NOISE, 1), **columns})


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_refused(load, leak):
    label, column = LEAKS[leak]
    with pytest.raises(InputError, match=r"given away by 'c',.* --exclude c\..* --keep c\."):
        load(nodes(label, c=column), "0 1\n")


@pytest.mark.parametrize("honest", HONEST)
def test_a_strong_feature_imports(load, honest):
    label, column = HONEST[honest]
    assert load(nodes(label, c=column), "0 1\n").num_features == 2


@pytest.mark.parametrize(
    "label", [np.arange(24) % 2, np.arange(60) < 6, np.arange(3000) % 500], ids=["small", "rare", "many"]
)
def test_an_exact_copy_shows_in_few_nodes(load, label):
    table = pd.DataFrame({"id": range(len(label)), "label": label, "c": label * 7})
    with pytest.raises(InputError, match="given away by 'c'"):
        load(table, "0 1\n")


def test_a_copy_on_the_training_nodes_alone_is_refused(load):
    split = np.where(UNIFORM < 0.6, "train", "valid")
    with pytest.raises(InputError, match="given away by 'c'"):
        load(nodes(EVEN, c=np.where(split == "train", EVEN, 0), split=split), "0 1\n")


def test_a_label_that_is_spread_over_columns_is_refused(load):
    dummies = pd.get_dummies(CLASSES, prefix="is", drop_first=True)
    with pytest.raises(InputError, match="--exclude is_1,is_2,is_3"):
        load(nodes(CLASSES, **dummies), "0 1\n")


def test_a_leak_is_left_out_or_kept_by_name(load):
    table = nodes(EVEN, copy=EVEN)
    assert load(table, "0 1\n", exclude="Copy").num_features == 1
    for options in ({"keep": "copy"}, {"features": ["noise", "copy"]}):
        graph = load(table, "0 1\n", **options)
        assert graph.x[:, 1].tolist() == EVEN.tolist()
        assert "WARNING: 'copy' predicts" in audit.render(graph.audit)
    with pytest.raises(InputError, match="--keep feature-file"):
        load(nodes(EVEN), "0 1\n", feature_file=np.c_[NOISE, EVEN])
    assert load(nodes(EVEN), "0 1\n", feature_file=np.c_[NOISE, EVEN], keep="feature-file").num_features == 3


def test_chance_does_not_refuse_a_wide_and_short_table(load):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 1000))).assign(id=range(40))
    assert load(table.assign(label=np.arange(40) < 3), "0 1\n").num_features == 1000
