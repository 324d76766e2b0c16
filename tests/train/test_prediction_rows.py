"""What predictions say besides the answer: the split, the known label, and each class's probability."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from sagehop.graph import Graph, import_tables
from sagehop.runtime import InputError
from sagehop.train import Config, fit, predict, prediction_rows

CONFIG = Config(fanouts=(2, 2), hidden=4, epochs=1)
AWKWARD_NAMES = ['=a,"b"', "two\nlines", "two_lines"]


def train(labels):
    """On 60 nodes, which have these labels in turn, and of which the last has none."""
    column = pd.Series([labels[node % len(labels)] for node in range(59)] + [None])
    nodes = pd.DataFrame({"id": range(60), "a": np.random.default_rng(0).normal(size=60), "y": column})
    graph = import_tables(pd.DataFrame({"src": [0, 1], "dst": [1, 2]}), nodes, "store", label="y")
    return graph, fit(graph, CONFIG)


@pytest.mark.parametrize(
    "labels", [["ok", "ok", "fraud"], [7, 3, 5], [["p"], [], ["p", 'q"é']], [0.5, -2.25, 9.5]], ids=str
)
def test_each_row_has_its_split_and_its_known_label(labels, monkeypatch):
    monkeypatch.setattr(prediction_rows, "CELLS", 20)
    graph, result = train(labels)
    nodes = list(range(59, -1, -1))

    table = predict(result, graph, nodes=nodes, embeddings=True)
    predict(result, graph, "out.csv", nodes=nodes)

    split_of = {node: split for split in ("train", "valid", "test") for node in getattr(graph, split).tolist()}
    known = [labels[node % 3] for node in nodes[1:]]
    assert table.column_names == ["id", "prediction", "probability", "embedding", "split", "label"]
    assert table["split"].to_pylist() == [split_of.get(node) for node in nodes]
    assert table["label"].to_pylist() == [None, *known]
    cells = pd.read_csv("out.csv").label
    assert pd.isna(cells[0])
    assert [json.loads(cell) if isinstance(labels[0], list) else cell for cell in cells[1:]] == known


def test_labels_of_another_kind_are_left_out_and_further_classes_are_not(awkward):
    result = fit(awkward, CONFIG)
    unlabelled = Graph.from_csr(awkward.indptr, awkward.indices, x=awkward.x)
    amounts = dataclasses.replace(awkward, y=awkward.y.double())
    further = dataclasses.replace(awkward, y=awkward.y + 5)

    for graph in (unlabelled, amounts):
        table = predict(result, graph)
        assert table.schema == predict(result, awkward).schema
        assert table["label"].null_count == 60
    assert predict(result, further)["label"].to_pylist() == further.y.tolist()


def test_each_class_gets_a_column_of_its_own_by_its_name():
    graph, result = train(AWKWARD_NAMES)

    predict(result, graph, "out.csv", probabilities=True)

    table = pd.read_csv("out.csv")
    assert list(table.columns[5:]) == ['probability_=a,"b"', "probability_two_lines_", "probability_two_lines"]
    assert_allclose(table.iloc[:, 5:], result.model.inference(graph).softmax(1), atol=1e-6)


def test_each_label_gets_a_column_and_what_repeats_is_a_dictionary():
    graph, result = train([["p"], [], ["p", "q"]])

    predict(result, graph, "out.parquet", probabilities=True)

    table = pd.read_parquet("out.parquet")
    assert np.array_equal(table[["probability_p", "probability_q"]], np.stack(table.probability))
    group = pq.read_metadata("out.parquet").row_group(0)
    columns = map(group.column, range(group.num_columns))
    encoded = [column.path_in_schema.split(".")[0] for column in columns if column.has_dictionary_page]
    assert encoded == ["prediction", "split", "label"]


def test_probabilities_are_refused_for_amounts_and_for_too_many_classes(awkward):
    for y, message in [(awkward.y.double(), "predicts amounts"), (awkward.y * 5000, "at most 10,000 columns")]:
        graph = dataclasses.replace(awkward, y=y)
        with pytest.raises(InputError, match=message):
            predict(fit(graph, CONFIG), graph, "out.csv", probabilities=True)

    assert not Path("out.csv").exists()


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_predictions_old_and_new_are_replaced_but_not_with_a_column_of_the_users(out):
    graph, result = train(AWKWARD_NAMES)
    table = predict(result, graph).to_pandas()
    write = pd.DataFrame.to_csv if out == "out.csv" else pd.DataFrame.to_parquet
    write(table[["id", "prediction", "probability"]], out, index=False)

    for options in ({"probabilities": True, "embeddings": True}, {}, {}):
        predict(result, graph, out, **options)

    for theirs in (table.assign(note=1), table.assign(probability_adjusted=1), table.drop(columns="probability")):
        write(theirs, out, index=False)
        with pytest.raises(InputError, match="not overwritten"):
            predict(result, graph, out)
