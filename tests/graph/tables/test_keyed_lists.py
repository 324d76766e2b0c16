"""A feature file of `{id: [tokens]}`. The oracle is the same lists as a column of the node table."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sagehop.runtime import InputError
from tests.graph.tables.conftest import COUNT, LABELS, content

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"id": RANDOM.permutation(COUNT), "label": LABELS})
EDGES = "0 1\n0 2\n"
TOKENS = {str(node): RANDOM.choice(30, 1 + node % 5, replace=False).tolist() for node in range(COUNT)}
BITS = {key: RANDOM.integers(2, size=4).tolist() for key in TOKENS}


def written(lists):
    Path("features.json").write_text(lists if isinstance(lists, str) else json.dumps(lists))
    return "features.json"


@pytest.fixture
def keyed(load):
    return lambda lists, edges=EDGES, **options: load(TABLE, edges, feature_file=written(lists), **options)


@pytest.mark.parametrize(
    ("lists", "options"),
    [
        (TOKENS, {}),
        ({key: [f"é {item}" for item in items] for key, items in TOKENS.items()}, {}),
        ({key: RANDOM.choice(30, 3, replace=False).tolist() for key in TOKENS}, {}),
        ({key: RANDOM.random(3).tolist() for key in list(TOKENS)[2:]}, {}),
        ({key: items for key, items in TOKENS.items() if key != "7"} | {"3": None, "4": [], "5": [1, None]}, {}),
        (BITS, {"numbers": "feature-file"}),
    ],
)
def test_it_equals_the_same_lists_in_a_column(load, keyed, monkeypatch, lists, options):
    monkeypatch.setattr("sagehop.graph.tables.reading.keyed.ITEMS_AT_ONCE", 20)
    monkeypatch.setattr("sagehop.graph.tables.reading.keyed.MAX_RECORD", 100)
    expected = load(TABLE.assign(words=[lists.get(str(node)) for node in TABLE.id]), EDGES)
    graph = keyed(lists, **options)
    assert content(graph) == content(expected)
    assert graph.audit["features"] == [expected.audit["features"][0] | {"column": None}]


def test_every_spelling_gives_the_same_graph(load, keyed, monkeypatch):
    expected = content(keyed(TOKENS))
    monkeypatch.setattr("sagehop.graph.tables.reading.keyed.ITEMS_AT_ONCE", 20)
    text = json.dumps(TOKENS, indent=1).replace("\n", "\r\n")
    Path("packed").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    in_python = {int(key): np.array(items) for key, items in TOKENS.items()}
    mixed = {f"{key}.0": items for key, items in TOKENS.items()} | {"4.0": [*map(str, TOKENS["4"][1:]), TOKENS["4"][0]]}
    for source in ("packed", in_python, mixed):
        assert content(load(TABLE, EDGES, feature_file=source)) == expected


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ('{"1": [1], "2": [2], "1": [3]}', "the key '1' is given twice"),
        ('{"1": [1], "1.0": [3]}', "given twice, once as '1.0'"),
        ('{"1": [1], "2": "a b"}', "key '2': 'a b' is not a list"),
        ('{"1": [[1, 2]]}', r"key '1': the item '\[1, 2\]' is no number or text"),
        ('{"1": [1], "2": [2, 3', "cut off"),
        ('{"1": [1], "2": [2]', "cut off"),
        ('{"1": [1],\n "2": [2],}', "line 2, at '}': a key in double quotes"),
        ('{"id": 1, "words": [1]}\n{"id": 2, "words": [2]}\n', "is JSON Lines"),
        ('{"1": [1]} {"2": [2]}', "more follows"),
        ("{}", "no key"),
        ('{"1": null, "2": []}', "no node's list has an item"),
        ('{"1": ["\\ud800"]}', "not valid Unicode"),
        (TOKENS | {"99": [1]}, "'99' is not an id.*1 of 61.*--drop-dangling"),
        (TOKENS | {"9": [0.5]}, "key '9'.*differ in length.*--lists feature-file"),
        (TOKENS | {"9": [float("inf")]}, "key '9'.*not whole"),
        (BITS, "only zeros and ones.*--numbers feature-file.*--lists feature-file"),
        ({key: [0, 0, 0, 0, int(key)] for key in TOKENS}, "most of their items are repeats"),
        ({key: [1.0, float(key)] for key in TOKENS}, "written with a decimal point"),
        ({str(node): [label] for node, label in TABLE.to_numpy().tolist()}, "given away.*--keep feature-file"),
    ],
)
def test_a_faulty_or_unclear_file_is_refused(keyed, lists, message):
    with pytest.raises(InputError, match=message):
        keyed(lists)


def test_keys_that_are_no_node_are_dropped_or_added_as_edges_are(keyed):
    lists = TOKENS | {"98": [100], "99": [101]}
    dropped = keyed(lists, drop_dangling=True)
    assert content(dropped) == content(keyed(TOKENS))
    assert "62 keys of features.json, 2 that are no node dropped" in str(dropped.audit)
    added = keyed(lists, "0 97\n0 98\n", add_missing_nodes=True)
    vocabulary = np.array(added.encoding["features"][0]["values"])
    assert added.ids[COUNT:].to_pylist() == [97, 98, 99]
    assert [vocabulary[row > 0].tolist() for row in added.x[COUNT:].numpy()] == [[], ["100"], ["101"]]
    for flag in ("drop_dangling", "add_missing_nodes"):
        with pytest.raises(InputError, match="The keys must be the nodes' ids"):
            keyed({"99": [1]}, **{flag: True})


def test_a_later_graph_needs_such_a_file_and_is_encoded_alike(load, keyed):
    first = keyed(TOKENS)
    later = keyed(TOKENS | {"0": [*TOKENS["0"], "new"]}, like="store0")
    assert content(later) == content(first)
    assert later.audit["features"][0]["unseen"] == 1
    for other in (None, np.ones((COUNT, 30))):
        with pytest.raises(InputError, match="had a --feature-file of lists by id"):
            load(TABLE, EDGES, like="store0", feature_file=other)


def test_a_later_graph_may_not_have_such_a_file_if_the_first_had_none(load, keyed):
    load(TABLE, EDGES)
    with pytest.raises(InputError, match=r"had no --feature-file\. Leave it out"):
        keyed(TOKENS, like="store0")


@pytest.mark.parametrize("indent", [None, 2])
def test_such_a_file_among_the_nodes_is_told_its_flag(load, indent):
    with pytest.raises(InputError, match="pass it with --feature-file"):
        load([TABLE, written(json.dumps(TOKENS, indent=indent))], EDGES)
