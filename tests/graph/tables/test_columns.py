"""Features, labels and the split."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from sagehop.graph import audit
from sagehop.runtime import InputError

COUNT = 60
RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["frame", "csv"])
def table(request, load):
    """Imports these columns, each repeated to `COUNT` rows, as a frame and as the CSV that pandas makes of it."""

    def run(options=None, **columns):
        columns = {"id": range(COUNT), "label": [0, 1], **columns}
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
        options={"categories": "code"},
    )
    assert graph.x[:3].tolist() == [
        [1, 0, 1, 0, 1, 0, 1, 0, 1, 0],
        [0, 0, 0, 1, 0, 0, 0, 1, 0, 1],
        [0, 1, 1, 0, 0, 0, 1, 0, 1, 0],
    ]
    assert graph.audit["left_out"].keys() == {"column 1", "same", "name", "when"}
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
    monkeypatch.setattr("sagehop.graph.tables.features.MAX_CATEGORIES", 10)
    with pytest.raises(InputError, match="'c' has over 10 distinct values"):
        table(c=[f"k{i}" for i in range(11)])
    assert "c" in table(c=[f"k{i}" for i in range(COUNT)]).audit["left_out"]


@pytest.mark.parametrize(
    ("cells", "options", "task", "classes", "y"),
    [
        (["b", "a", "c", None], {}, "multi-class", ["a", "b", "c"], [1, 0, 2, -1]),
        ([10, 2, -1, None], {}, "multi-class", [-1, 2, 10], [2, 1, 0, -1]),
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
    graph = table(options, label=cells, n=[0, 0, 1])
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
        ({"label": [1, -1], "q": [1, -1]}, {"label": "label,q"}, "must be 0 or 1"),
        ({"label": ["x"]}, {}, "training needs two"),
        ({"label": ["1.5", "2.5", "high"]}, {"task": "regression"}, "'high' in 'label' is not a number"),
        ({"label": ["a", "b"]}, {"positive": "c"}, "the classes are"),
        ({"label": ["a", "b", "c"]}, {"positive": "c"}, "--positive is for two classes"),
        ({"split": ["train", "dev"]}, {}, "'dev' in 'split' is none of.*like it: 30"),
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


def test_a_column_that_gives_a_rare_label_away_is_named(load):
    y = np.arange(4000) % 100 == 0
    nodes = pd.DataFrame({"id": range(4000), "label": y, "noise": RANDOM.normal(size=4000)})
    nodes = nodes.assign(refund=y * 5 + RANDOM.random(4000), status=np.where(y, "closed", "open"), hint=nodes.noise + y)
    report = load(nodes, "0 1\n").audit
    assert [item["column"] for item in report["features"] if item["gives_label_away"]] == ["refund", "status"]
    assert "WARNING: 'refund' predicts" in audit.render(report) and "True: 40 (1.0%), the positive" in audit.render(
        report
    )
