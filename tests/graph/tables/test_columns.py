"""What each column becomes as a feature."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from sagehop.runtime import InputError
from tests.graph.tables.conftest import COUNT

RANDOM = np.random.default_rng(0)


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


def test_booleans_and_categories_are_encoded_and_useless_columns_left_out(table):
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


@pytest.mark.parametrize(
    "write", [list, lambda row: "|".join(map(str, row)), np.array], ids=["lists", "joined", "arrays"]
)
@pytest.mark.parametrize("tokens", [[["b", "a c"], ["a c"], ["it's", "b", "b"]], [[30, 1], [2], [1, 30, 2]]], ids=str)
def test_tokens_are_multi_hot(table, write, tokens):
    cells = [write(row) for row in tokens]
    graph = table(words=[*cells, None])
    expected = MultiLabelBinarizer().fit_transform([*([str(token) for token in row] for row in tokens), []])
    assert graph.x[:4].tolist() == expected.tolist()
    assert kinds(graph) == [("tokens", 3, 15)]


def test_words_and_numbers_between_spaces_are_lists(table):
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


def test_a_feature_file_is_kept_as_given_and_a_faulty_one_is_refused(table):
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


def test_with_no_feature_column_the_degree_is_the_feature(table):
    graph = table()
    assert kinds(graph) == [("degree", 17, 0)]
    assert graph.x[0, 0] > graph.x[1, 0] > graph.x[3, 0]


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
def test_a_decimal_mark_is_inferred_only_where_it_has_one_reading(load, cells, other, options, expected):
    nodes = "id;n;m;label\n" + "".join(f"{i};{cells[i % len(cells)]};{other};{i // 6}\n" for i in range(12))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load(nodes, "0 1\n", **options)
        return
    graph = load(nodes, "0 1\n", **options)
    encoding = graph.encoding["features"][0]
    assert (graph.x[:2, 0] * encoding["scale"] + encoding["mean"]).tolist() == pytest.approx(expected, abs=1e-3)


def test_too_many_categories_are_refused_unless_they_are_names(table, monkeypatch):
    monkeypatch.setattr("sagehop.graph.tables.vocabulary.MAX_CATEGORIES", 10)
    with pytest.raises(InputError, match="'c' has over 10 distinct values"):
        table(c=[f"k{i}" for i in range(11)])
    assert "c" in table(c=[f"k{i}" for i in range(COUNT)]).audit["left_out"]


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
        """None if the column was left out."""
        feature = graph.audit["features"][0]
        return feature["kind"] if feature["column"] else None

    spoiled = [*(cells * COUNT)[: COUNT - 1], odd]
    is_refused = expected not in (None, "category", "tokens", "number", "embedding")
    if is_refused:
        with pytest.raises(InputError, match=f"(row 60|line 61): .* in 'c' {expected}"):
            table(c=spoiled)
    else:
        assert kind(table(c=spoiled)) == kind(table(c=cells)) == expected


def test_a_decimal_mark_in_one_cell_does_not_rescale_the_others(table):
    with pytest.raises(InputError, match="--decimal"):
        table(c=["12,50"] + ["4,838", "5,120"] * 30)


def test_a_name_with_a_comma_can_be_given(table):
    assert table({"exclude": "a,b"}, a=[1, 2, 3], **{"a,b": [1, 5]}).num_features == 1


def test_digits_with_leading_zeros_are_numbers_on_request(table):
    graph = table({"numbers": "c"}, c=["007", "012"])
    assert graph.encoding["features"][0]["kind"] == "number"
    assert 7 < graph.encoding["features"][0]["mean"] < 12
