"""Labels and the split."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import torch

from sagehop.graph import audit
from sagehop.runtime import InputError
from tests.graph.tables.conftest import COUNT

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("cells", "options", "task", "classes", "y"),
    [
        (["b", "a", "c", None], {}, "multi-class", ["a", "b", "c"], [1, 0, 2, -1]),
        ([10, 2, -1, None], {"task": "multi-class"}, "multi-class", [-1, 2, 10], [2, 1, 0, -1]),
        ([10, 2, -1, None], {"unlabelled": -1}, "binary", [2, 10], [1, 0, -1, -1]),
        ([-2, 0, -1], {}, "multi-class", [-2, -1, 0], [0, 2, 1, 0]),
        ([1, -1, 1], {}, "binary", [-1, 1], [1, 0, 1, 1]),
        (["1", "2", "unknown", "?"], {"unlabelled": ["unknown", "?"]}, "binary", [2, 1], [1, 0, -1, -1]),
        ([0.5, -999, 1.5, 2], {"unlabelled": "-999"}, "regression", None, [0.5, np.nan, 1.5, 2]),
        (["0", "1.0", "1", "2"], {"numbers": "label"}, "multi-class", [0, 1, 2], [0, 1, 1, 2]),
        (["+1", "-1", "1"], {"task": "binary"}, "binary", [-1, 1], [1, 0, 1, 1]),
        (["0.5", "-9.90", "2", "3"], {"unlabelled": "-9.9"}, "regression", None, [0.5, np.nan, 2, 3]),
        ([[False, True], [True, True]], {}, "multi-label", [0, 1], [[0, 1], [1, 1]] * 2),
        (["T", "F", "N"], {}, "multi-class", ["F", "N", "T"], [2, 0, 1, 2]),
        (["F", "N", "F"], {}, "binary", ["F", "N"], [0, 1, 0, 0]),
        (["yes", "no", "true"], {}, "multi-class", ["no", "true", "yes"], [2, 0, 1, 2]),
        (["1.1", "1.10", "2"], {"task": "multi-class"}, "multi-class", ["1.1", "1.10", "2"], [0, 1, 2, 0]),
        (["caf\u00e9", "cafe\u0301", "tea"], {}, "binary", ["caf\u00e9", "tea"], [0, 0, 1, 0]),
        (["a", "b", r"\N", "a"], {}, "binary", ["a", "b"], [0, 1, -1, 0]),
        (["a;b", "a", "c"], {"task": "multi-class"}, "multi-class", ["a", "a;b", "c"], [1, 0, 2, 1]),
        (["01", "1", "2"], {}, "multi-class", ["01", "1", "2"], [0, 1, 2, 0]),
        ([1, 1, 1, 0], {}, "binary", [0, 1], [1, 1, 1, 0]),
        ([2, 1, 1], {}, "binary", [2, 1], [0, 1, 1, 0]),
        (["TRUE", "true", "true", "False"], {}, "binary", ["False", "true"], [1, 1, 1, 0]),
        (["ok", "fraud", "ok"], {}, "binary", ["ok", "fraud"], [0, 1, 0, 0]),
        (["ok", "fraud", "ok"], {"positive": "ok"}, "binary", ["fraud", "ok"], [1, 0, 1, 1]),
        ([1, 0], {"positive": "0"}, "binary", [1, 0], [0, 1, 0, 1]),
        ([0.5, 2, 3, None], {}, "regression", None, [0.5, 2, 3, np.nan]),
        ([1, 2, 3], {"task": "regression"}, "regression", None, [1, 2, 3, 1]),
        ([["x", "y"], [], ["y"], None], {}, "multi-label", ["x", "y"], [[1, 1], [0, 0], [0, 1], [-1, -1]]),
        (["10|2", "2"], {}, "multi-label", [2, 10], [[1, 1], [1, 0]] * 2),
        (["x,y", "x", "y"], {"task": "multi-label"}, "multi-label", ["x", "y"], [[1, 1], [1, 0], [0, 1], [1, 1]]),
        ([[0, 1, 1], [1, 0, 0]], {}, "multi-label", [0, 1, 2], [[0, 1, 1], [1, 0, 0]] * 2),
        ([[0, 1], [1, 0]], {}, "multi-label", [0, 1], [[0, 1], [1, 0]] * 2),
        ([1, 0], {"label": "label,n"}, "multi-label", ["label", "n"], [[1, 0], [0, 0], [1, 1], [0, 0]]),
    ],
)
def test_a_labels_values_give_its_task_and_classes(table, cells, options, task, classes, y):
    graph = table({"keep": "n", **options}, label=cells, n=[0, 0, 1])
    graph.check()
    assert (graph.task, graph.encoding["label"].get("classes")) == (task, classes)
    np.testing.assert_equal(graph.y[:4].numpy(), y)
    assert graph.audit["label"].get("positive") == (classes[1] if task == "binary" else None)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": range(18, 78)}, {}, "60 distinct whole numbers.*--task"),
        ({"label": ["x,y", "x", "y"]}, {}, "--task multi-label"),
        ({"label": ["good", "bad", "Good"]}, {}, "both 'Good' and 'good'"),
        ({"label": ["good", "bad", "NA"]}, {}, "has the value 'NA'"),
        ({"label": [0, 1, -1]}, {}, "--unlabelled -1, or keep it with --task multi-class"),
        ({"label": ["a|b", "b|c", "NA", "a"]}, {}, "--unlabelled NA, or keep it with --task multi-label"),
        ({"label": ["ok;checked"] * 2 + ["ok", "bad"] * 30}, {}, "one class or several labels"),
        ({"train_mask_0": [1, 0], "train_mask_1": [0, 1]}, {}, "Choose with --split"),
        ({"label": [0, -1]}, {}, "--unlabelled -1"),
        ({"label": ["a", "b", "-1"]}, {}, "--unlabelled -1"),
        ({"label": [0.5, 1.5, 2, -999]}, {}, "--unlabelled -999, or keep it with --task regression"),
        ({"label": [0, 1, -1]}, {"task": "binary"}, "--unlabelled"),
        ({"label": ["1", "2", "unknown"]}, {}, "--unlabelled unknown"),
        ({"label": ["yes", "no", "none"]}, {}, "--unlabelled none"),
        ({"label": ["1"] + ["+1", "-1"] * 30}, {}, "--numbers label"),
        ({"label": ["02"] + ["1", "2", "3"] * 20}, {}, "both '02' and '2'.*--numbers label"),
        ({"label": ["35%", "12%", "7%"]}, {}, "Write amounts as plain numbers"),
        ({"label": ["T", "t", "F"]}, {}, "both 'T' and 't'"),
        ({"label": ["1.1", "1.10"]}, {}, "both '1.1' and '1.10'"),
        ({"label": ["1", "1.0", "2"]}, {}, "both '1' and '1.0'"),
        ({"label": [1.5] + [0, 1, 2] * 20}, {}, "a few such as 1.5.*--task regression"),
        ({"label": ["ok; checked"] + ["ok", "bad"] * 30}, {}, "one class or several labels"),
        ({"label": ["ok; checked", "ok", "bad"]}, {}, "one class or several labels"),
        ({"label": ["x"] + ["0", "1"] * 30}, {}, "--unlabelled x"),
        ({"label": ["a", "a", "b"], "split": ["train", "val", "test"]}, {}, "the class 'a'.*at least two classes"),
        ({"train_mask": [1, 0], "test_mask": [0, 1, 0]}, {}, "puts its row in two of"),
        ({"train_mask": [1, 0, 2]}, {}, "neither true nor false"),
        ({"train_mask": [1, 0], "split": ["test", "train"]}, {}, "one split in 'split' and another in 'train_mask'"),
        ({"label": [1, -1], "q": [1, -1]}, {"label": "label,q"}, "must be 0 or 1"),
        ({"label": ["x"]}, {}, "training needs two"),
        ({"label": ["1.5", "2.5", "high"]}, {"task": "regression"}, "'high' in 'label' is not a number"),
        ({"label": ["a", "b"]}, {"positive": "c"}, "the classes are"),
        ({"label": ["a", "b", "c"]}, {"positive": "c"}, "--positive is for two classes"),
        ({"split": ["train", "spare"]}, {}, "'spare' in 'split' is none of.*like it: 30"),
        ({"split": ["test"]}, {}, "Training needs labelled nodes"),
    ],
)
def test_doubtful_labels_and_splits_are_refused(table, columns, options, message):
    with pytest.raises(InputError, match=message):
        table(options, **columns)


@pytest.mark.parametrize(
    "labels", [(np.arange(1000) < 30).astype(int), RANDOM.normal(size=1000)], ids=["rare", "regression"]
)
def test_a_drawn_split_is_stratified_and_independent_of_row_order(load, labels):
    def parts(nodes, **options):
        graph = load(nodes, "0 1\n", **options)
        return [set(graph.ids.take(split.numpy()).to_pylist()) for split in (graph.train, graph.valid, graph.test)]

    nodes = pd.DataFrame({"id": range(1000), "label": labels})
    drawn = parts(nodes)
    assert parts(nodes.sample(frac=1, random_state=0)) == drawn
    assert parts(nodes, seed=1) != drawn
    assert list(map(len, drawn)) == [800, 100, 100]
    top = labels >= np.quantile(labels, 0.9 if labels.dtype.kind == "f" else 0.98)
    assert [int(top[list(part)].sum()) for part in drawn] == [top.sum() * tenths // 10 for tenths in (8, 1, 1)]


def test_a_split_with_no_validation_nodes_gets_some(table):
    graph = table(split=["train", "train", "test"])
    assert (len(graph.train), len(graph.valid)) == (36, 4)
    assert torch.equal(graph.test, torch.arange(2, COUNT, 3))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"train_mask": [True, False, False], "val_mask": [False, True, False], "test_mask": [False, False, True]}, {}),
        ({"Is Train": [1, 0, 0], "Is Valid": [0, 1, 0], "Is Test": [0, 0, 1]}, {"features": "n"}),
        ({"train": ["yes", None, None], "validation": [None, "yes", None], "test": [None, None, "yes"]}, {}),
        ({"val_mask": [0, 1, 0], "test_mask": [0, 0, 1]}, {}),
        (
            {"train_mask": [1, 0, 0], "val_mask": [0, 1, 0], "test_mask": [0, 0, 1], "set": ["test", "train"]},
            {"split": "train_mask"},
        ),
        ({"train_masks": [1, 0, 0], "dev_masks": [0, 1, 0], "test_masks": [0, 0, 1]}, {}),
        ({"split_train": [1, 0, 0], "split_val": [0, 1, 0], "split_test": [0, 0, 1]}, {}),
        ({"fold": ["Train", "Val", "Test"]}, {}),
        ({"split": ["train", "val", "test"], "train_mask": [1, 1, 0]}, {"split": "split"}),
    ],
)
def test_a_split_is_found_in_any_usual_form_and_is_no_feature(table, columns, options):
    graph = table(options, n=RANDOM.normal(size=COUNT), **columns)
    assert [part.tolist() for part in (graph.train, graph.valid, graph.test)] == [
        list(range(first, COUNT, 3)) for first in range(3)
    ]
    assert graph.num_features == 1


def test_columns_that_only_sound_like_a_split_are_features(table):
    graph = table(train=[0, 1, 1], is_valid=[1, 0], mode=["train", "bus", "car"])
    assert graph.num_features == 5
    assert "drawn" in graph.audit["split"]["method"]


def test_the_drawn_split_is_that_of_earlier_releases(table):
    def rank(node):
        return int.from_bytes(hashlib.md5(f"0:{node}".encode()).digest()[8:], "little")

    graph = table(label=[0, 1])
    evens = sorted(range(0, COUNT, 2), key=rank)
    odds = sorted(range(1, COUNT, 2), key=rank)
    assert set(graph.valid.tolist()) == {*evens[:3], *odds[:3]}


def test_columns_that_are_named_as_features_are_no_split(table):
    assert table({"categories": "department"}, department=["Training", "Testing"]).num_features == 2


def test_the_audit_gives_each_label_its_share_of_the_nodes(table):
    text = audit.render(table(label=[["x", "y"], ["y"], None]).audit)
    assert "'x': 20 (50.0%)" in text
    assert "'y': 40 (100.0%)" in text


def test_huge_amounts_have_a_finite_audit(table):
    label = table({"task": "regression"}, label=[1e200, 3e200]).audit["label"]
    assert (label["mean"], label["deviation"]) == pytest.approx((2e200, 1e200))
