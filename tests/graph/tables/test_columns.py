"""Features, labels and the split."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from sagehop.graph import audit
from sagehop.runtime import InputError

COUNT = 60
RANDOM = np.random.default_rng(0)
LABELS = np.random.default_rng(1).integers(2, size=COUNT)


@pytest.fixture(params=["frame", "csv"])
def table(request, load):
    """Imports these columns, each repeated to `COUNT` rows, as a frame and as the CSV that pandas makes of it."""

    def run(options=None, **columns):
        columns = {"id": range(COUNT), "label": LABELS, **columns}
        nodes = pd.DataFrame({name: (list(cells) * COUNT)[:COUNT] for name, cells in columns.items()})
        return load(nodes if request.param == "frame" else nodes.to_csv(), "0 1\n0 2\n", **options or {})

    return run


def kinds(graph):
    return [(item["kind"], item["width"], item["missing"]) for item in graph.audit["features"]]


def test_numbers_are_standardised_on_the_training_nodes(table):
    values = 1.7e9 + RANDOM.normal(size=COUNT)
    values[5] = np.nan
    graph = table(n=values, split=["Train", "TRAIN", "val", "Test", None, "validation"])
    expected = StandardScaler().fit(values[graph.train][:, None]).transform(values[:, None])
    np.testing.assert_allclose(graph.x, np.c_[np.nan_to_num(expected), np.isnan(values)], atol=1e-5)
    assert [split.tolist()[:2] for split in (graph.train, graph.valid, graph.test)] == [[0, 1], [2, 5], [3, 9]]
    assert kinds(graph) == [("number", 2, 1)]


def test_booleans_categories_and_what_is_left_out(table):
    graph = table(
        flag=[True, False, None],
        word=["Yes", "no"],
        country=["NA", "DE", None, "Portland, OR"],
        zip=["02134", "10001"],
        code=[3, 9],
        same=[1],
        name=[f"Person {i}x Number{i}" for i in range(COUNT)],
        when=pd.date_range("2020-01-01", periods=COUNT, freq="7h"),
        day=pd.date_range("2020-01-01", periods=COUNT).strftime("%d %b %Y"),
        options={"categories": "code"},
    )
    assert graph.x[:3].tolist() == [
        [1, 0, 1, 0, 1, 0, 1, 0, 1, 0],
        [0, 0, 0, 1, 0, 0, 0, 1, 0, 1],
        [0, 1, 1, 0, 0, 0, 1, 0, 1, 0],
    ]
    assert graph.audit["left_out"].keys() == {"column 1", "same", "name", "when", "day"}
    with pytest.raises(InputError, match="'same' cannot be a feature: every node has the same value"):
        table(same=[1], options={"features": ["same"]})


@pytest.mark.parametrize("write", [list, "|".join, np.array], ids=["lists", "joined", "arrays"])
@pytest.mark.parametrize("tokens", [[["b", "a c"], ["a c"], ["it's", "b", "b"]], [[30, 1], [2], [1, 30, 2]]], ids=str)
def test_tokens_are_multi_hot(table, write, tokens):
    cells = [write(map(str, row) if write.__name__ == "join" else row) for row in tokens]
    graph = table(words=[*cells, None])
    expected = MultiLabelBinarizer().fit_transform([*([str(token) for token in row] for row in tokens), []])
    assert graph.x[:4].tolist() == expected.tolist() and kinds(graph) == [("tokens", 3, 15)]


def test_words_and_numbers_between_spaces(table):
    words = [" ".join(RANDOM.choice(list("abcdefgh"), 5)) for _ in range(COUNT)]
    graph = table(
        words=words,
        tokens=["3 17 40", "17", "5 3"],
        vector=["0.5 1", "2 -1e-3"],
        few=["a b", "b c"],
        options={"lists": "few"},
    )
    assert [kind[:2] for kind in kinds(graph)] == [("tokens", 8), ("tokens", 4), ("embedding", 2), ("tokens", 3)]


@pytest.mark.parametrize("write", [list, np.array, lambda row: list(np.array(row))])
def test_embeddings_are_kept_as_given(table, write):
    rows = [[0.5, 1.0, -2.0], [3.0, 0.25, 1e-3]]
    graph = table(e=[*map(write, rows), None], bits=[write([0, 1, 0]), write([1, 1, 0])])
    np.testing.assert_allclose(graph.x[:3], [[*rows[0], 0, 0, 1, 0], [*rows[1], 0, 1, 1, 0], [0, 0, 0, 1, 0, 1, 0]])
    with pytest.raises(InputError, match=r"(row 3|line 4).*is not a list of 3 numbers.*like it: 20"):
        table(e=[*map(write, rows), write([1.5])])


def test_a_feature_file_and_no_features_at_all(table):
    x = RANDOM.normal(size=(COUNT, 3))
    x[4, 1] = np.nan
    np.save("x.npy", x)
    graph = table({"feature_file": "x.npy"})
    np.testing.assert_allclose(graph.x, np.nan_to_num(x), rtol=1e-6)
    assert kinds(graph) == [("file", 3, 1)]
    np.save("objects.npy", x.astype(object))
    for source, message in ((x[1:], "each of the 60 nodes"), ("objects.npy", "Cannot read"), (x * 1e39, "too large")):
        with pytest.raises(InputError, match=message):
            table({"feature_file": source})
    graph = table()
    assert kinds(graph) == [("degree", 17, 0)] and graph.x[0, 0] > graph.x[1, 0] > graph.x[3, 0]


@pytest.mark.parametrize(
    ("cells", "other", "options", "expected"),
    [
        (["1,234", "2,5"], "1", {}, [1.234, 2.5]),
        (["1.234,5", "2"], "1", {}, [1234.5, 2]),
        (["1,234.5", "2"], "1", {}, [1234.5, 2]),
        (["1.234", "2"], "0,5", {}, [1234, 2]),
        (["1,234", "2"], "0.5", {}, [1234, 2]),
        (["1,234", "2"], "1", {"decimal": "comma"}, [1.234, 2]),
        (["+3", "−2", "N/A"], "1", {}, [3, -2]),  # noqa: RUF001
        (["1,234", "2"], "1", {}, "line 2: '1,234'.*--decimal"),
        (["1.234", "2"], "1", {}, "line 2: '1.234'.*--decimal"),
        (["1.5", "2.5", "3,5"], "1", {}, "line 4: '3,5' in 'n' is not a number with a decimal point"),
        (["$5", "$6"], "1", {}, "line 2: '\\$5' in 'n' is not a number"),
    ],
)
def test_decimal_marks(load, cells, other, options, expected):
    nodes = "id;n;m;label\n" + "".join(f"{i};{cells[i % len(cells)]};{other};{i // 6}\n" for i in range(12))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load(nodes, "0 1\n", **options)
        return
    graph = load(nodes, "0 1\n", **options)
    encoding = graph.encoding["features"][0]
    assert (graph.x[:2, 0] * encoding["scale"] + encoding["mean"]).tolist() == pytest.approx(expected, abs=1e-3)


def test_the_limit_on_categories(table, monkeypatch):
    monkeypatch.setattr("sagehop.graph.tables.vocabulary.MAX_CATEGORIES", 10)
    with pytest.raises(InputError, match="'c' has over 10 distinct values"):
        table(c=[f"k{i}" for i in range(11)])
    assert "c" in table(c=[f"k{i}" for i in range(COUNT)]).audit["left_out"]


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
def test_labels(table, cells, options, task, classes, y):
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
        ({"train_mask": [1, 0], "test_mask": [0, 1, 0]}, {}, "puts a node in two of"),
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


@pytest.mark.parametrize("labels", [(np.arange(1000) < 30) * 1, RANDOM.normal(size=1000)], ids=["rare", "regression"])
def test_a_drawn_split_is_stratified_and_independent_of_row_order(load, labels):
    def parts(nodes, **options):
        graph = load(nodes, "0 1\n", **options)
        return [set(graph.ids.take(split.numpy()).to_pylist()) for split in (graph.train, graph.valid, graph.test)]

    nodes = pd.DataFrame({"id": range(1000), "label": labels})
    drawn = parts(nodes)
    assert drawn == parts(nodes.sample(frac=1, random_state=0)) != parts(nodes, seed=1)
    assert list(map(len, drawn)) == [800, 100, 100]
    top = labels >= np.quantile(labels, 0.9 if labels.dtype.kind == "f" else 0.98)
    assert [int(top[list(part)].sum()) for part in drawn] == [top.sum() * tenths // 10 for tenths in (8, 1, 1)]


def test_a_split_with_no_validation_nodes_gets_some(table):
    graph = table(split=["train", "train", "test"])
    assert (len(graph.train), len(graph.valid)) == (36, 4) and torch.equal(graph.test, torch.arange(2, COUNT, 3))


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
    assert graph.num_features == 5 and "drawn" in graph.audit["split"]["method"]


def test_the_drawn_split_is_that_of_earlier_releases(table):
    def rank(node):
        return int.from_bytes(hashlib.md5(f"0:{node}".encode()).digest()[8:], "little")

    graph = table(label=[0, 1])
    assert set(graph.valid.tolist()) == {node for first in (0, 1) for node in sorted(range(first, 60, 2), key=rank)[:3]}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["F", "N"], ["F", "N"]),
        (["yes", "true", "no"], ["no", "true", "yes"]),
        (["T", "t"], ["T", "t"]),
        (["Y", "N", "NA", "None"], ["N", "NA", "None", "Y"]),
        (["Z\u00fcrich", "Zu\u0308rich", "Zurich"], ["Zurich", "Z\u00fcrich"]),
        (["a", r"\N", "b"], ["a", "b"]),
        (["arts; crafts", "music"], ["arts; crafts", "music"]),
    ],
)
def test_distinct_categories_stay_apart(table, cells, values):
    assert table(c=cells).encoding["features"] == [{"column": "c", "kind": "category", "values": values}]


TITLES = [f"Film {i} of {i * 7919 % 1000}th Street{i}" for i in range(COUNT)]
SENTENCES = [" ".join(RANDOM.choice(list("abcdefgh"), 5)) for _ in range(COUNT)]


@pytest.mark.parametrize(
    ("cells", "odd", "expected"),
    [
        (TITLES, "Love; Actually", None),
        (TITLES, "Either|Or", None),
        (["red", "green"], "red;green", "category"),
        (["red", "green"], "[red]", "category"),
        (["a;b", "b", "c;a"], "a|b", "tokens"),
        (SENTENCES, "a, b", "tokens"),
        (["3 17", "5", "17 4 3"], "3 2.5", "tokens"),
        (["3 17", "5 3", "17 4"], "3 x", "tokens"),
        (["5", "170", "42"], "007", "number"),
        (["[0, 1, 0]", "[1, 1, 0]"], "[0, 2, 1]", "embedding"),
        (["[0, 3, 0]", "[7, 7, 1]"], "[0, 2, 1]", "embedding"),
        (["[0.5, 1]", "[1, 2.5]"], "NA", "embedding"),
        (["[0, 1, 0]", "[1, 1, 0]"], "[0, 1]", "is not a list of 3"),
        (["0.5 1", "1 2.5"], "0.5 x", "is not a list of 2"),
        (["1,234.5", "2,000"], "1;2", "is not a number"),
        (["001", "012", "120"], "1.5", "category"),
        (["4.123", "0.5", "5.678"], "1,5", "is not a number with a decimal point"),
        (["4.123", "5.678"], "1,5", "is not a number with a decimal point"),
        (["y", "n"], "Y", "is not true or false"),
        (["[0.1 0.2]"], "[0.1 ... 0.9]", "was cut short"),
        (["5", "7"], "5 7", "is not a number"),
        (["true", "false"], "ture", "is not true or false.*--categories"),
        (["10001", "94110"], "02134", "may be a code or a number.*--numbers"),
    ],
)
def test_one_odd_cell_does_not_change_a_columns_kind(table, cells, odd, expected):
    def kind(graph):
        return graph.audit["features"][0]["column"] and graph.audit["features"][0]["kind"]

    spoiled = [*(cells * COUNT)[: COUNT - 1], odd]
    if expected and " " in expected:
        with pytest.raises(InputError, match=f"(row 60|line 61): .* in 'c' {expected}"):
            table(c=spoiled)
    else:
        assert kind(table(c=spoiled)) == kind(table(c=cells)) == expected


def test_a_decimal_mark_in_one_cell_does_not_rescale_the_others(table):
    with pytest.raises(InputError, match="--decimal"):
        table(c=["12,50"] + ["4,838", "5,120"] * 30)


def test_columns_that_are_named_as_features_are_no_split(table):
    assert table({"categories": "department"}, department=["Training", "Testing"]).num_features == 2


def test_a_name_with_a_comma_can_be_given(table):
    assert table({"exclude": "a,b"}, a=[1, 2, 3], **{"a,b": [1, 5]}).num_features == 1


def test_leading_zeros_in_numbers(table):
    graph = table({"numbers": "c"}, c=["007", "012"])
    assert graph.encoding["features"][0]["kind"] == "number" and 7 < graph.encoding["features"][0]["mean"] < 12


def test_the_audit_gives_each_label_its_share_of_the_nodes(table):
    text = audit.render(table(label=[["x", "y"], ["y"], None]).audit)
    assert "'x': 20 (50.0%)" in text and "'y': 40 (100.0%)" in text


def test_huge_amounts_have_a_finite_audit(table):
    label = table({"task": "regression"}, label=[1e200, 3e200]).audit["label"]
    assert (label["mean"], label["deviation"]) == pytest.approx((2e200, 1e200))
