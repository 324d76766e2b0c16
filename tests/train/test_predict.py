"""`predict`: its values for each task, the graph and the nodes that it takes, and its files."""

import csv
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from sagehop.graph import Graph, import_tables, load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.train import Config, fit, predict, prediction_rows
from sagehop.train.runs.result import Result

CONFIG = Config(fanouts=(5, 5), hidden=16, epochs=25, lr=0.03, dropout=0.0)
COUNT = 400  # nodes in the tables


def label_sets(a, b):
    has_label = pd.DataFrame({"p": a > 0, "q": b > 0})
    return [list(has_label.columns[row]) for row in has_label.to_numpy()]


# Each task's labels, as a function of two features.
LABELS = {
    "multi-class": lambda a, b: np.select([a > 0.5, b > 0], ["high", "=mid"], "low"),
    "binary": lambda a, b: np.where(a > 1, "fraud", "ok"),
    "multi-label": label_sets,
    "regression": lambda a, b: 1e9 + 1000 * a,
}


def random_tables(task="binary", seed=0):
    """A user's edges and nodes. The ids have leading zeros, and so must stay text."""
    random = np.random.default_rng(seed)
    ids = np.array([f"{number:04}" for number in range(COUNT)])
    a, b = random.normal(size=(2, COUNT))
    category = random.choice(["x", "y"], COUNT)
    nodes = pd.DataFrame({"id": ids, "a": a * 50, "b": b, "c": category, "label": LABELS[task](a, b)})
    edges = pd.DataFrame(ids[random.integers(COUNT, size=(900, 2))], columns=["src", "dst"])
    return edges, nodes


class Trained(NamedTuple):
    """The tables, their graph in the folder "store", and its run in the folder "run"."""

    edges: pd.DataFrame
    nodes: pd.DataFrame
    graph: Graph
    result: Result

    def rows_of_test_nodes(self, table):
        return table.iloc[self.graph.test.tolist()]


def train(task="binary", **settings):
    edges, nodes = random_tables(task)
    graph = import_tables(edges, nodes, "store", label="label", keep="a,b")
    return Trained(edges, nodes, graph, fit(graph, CONFIG, out="run", dataset="store", **settings))


# Each task learns, and its files give the run's score.


@pytest.fixture
def in_chunks(monkeypatch):
    monkeypatch.setattr(prediction_rows, "CELLS", 300)


def predict_to_both_formats(run):
    """The Parquet file and the CSV file, as they are read back. Both have a row for each node, in order."""
    predict("run", out="out.parquet")
    predict("run", out="out.csv")
    parquet = pd.read_parquet("out.parquet")
    text = pd.read_csv("out.csv", dtype={"id": str}, float_precision="round_trip")
    for table in (parquet, text):
        assert list(table.columns) == ["id", "prediction", "probability", "split", "label"]
        assert list(table.id) == list(run.nodes.id)
    return parquet, text


def test_many_classes_give_the_likeliest_and_its_probability(in_chunks):
    run = train("multi-class")

    parquet, text = predict_to_both_formats(run)

    score = sk.accuracy_score(run.rows_of_test_nodes(run.nodes).label, run.rows_of_test_nodes(parquet).prediction)
    assert score == pytest.approx(run.result.test)
    assert score > 0.8
    assert parquet.probability.min() >= 1 / 3
    assert "'=mid" in set(text.prediction)


def test_two_classes_give_the_probability_of_the_rarer(in_chunks):
    run = train("binary")

    parquet, _ = predict_to_both_formats(run)

    is_fraud = run.rows_of_test_nodes(run.nodes).label == "fraud"
    score = sk.roc_auc_score(is_fraud, run.rows_of_test_nodes(parquet).probability)
    assert score == pytest.approx(run.result.test)
    assert score > 0.8
    assert list(parquet.prediction == "fraud") == list(parquet.probability > 0.5)


def test_several_labels_give_a_list_and_a_probability_for_each(in_chunks):
    run = train("multi-label")

    parquet, text = predict_to_both_formats(run)

    truth = [["p" in labels, "q" in labels] for labels in run.rows_of_test_nodes(run.nodes).label]
    score = sk.average_precision_score(truth, np.stack(run.rows_of_test_nodes(parquet).probability))
    assert score == pytest.approx(run.result.test)
    assert score > 0.8
    assert [list(labels) for labels in parquet.prediction] == [json.loads(cell) for cell in text.prediction]
    assert ["q" in labels for labels in parquet.prediction] == [json.loads(cell)[1] > 0.5 for cell in text.probability]


def test_a_regression_gives_amounts_in_the_labels_unit(in_chunks):
    run = train("regression")

    parquet, text = predict_to_both_formats(run)

    truth = run.rows_of_test_nodes(run.nodes).label
    error = sk.root_mean_squared_error(truth, run.rows_of_test_nodes(parquet).prediction)
    assert error == pytest.approx(run.result.test)
    assert 0.8 < error < 200
    assert run.result.valid == pytest.approx(min(line["valid"] for line in run.result.history), rel=1e-4)
    assert parquet.probability.isna().all()
    assert list(text.prediction) == list(parquet.prediction)


@pytest.mark.slow
def test_tolokers_from_two_csv_files_with_the_defaults(data_root):
    file = np.load(data_root / "tolokers.npz")
    ids = np.char.add("worker-", np.arange(len(file["node_labels"])).astype(str))
    split = np.select([file["train_masks"][0], file["val_masks"][0]], ["train", "valid"], "test")
    nodes = pd.DataFrame(file["node_features"]).add_prefix("f").assign(id=ids, banned=file["node_labels"], split=split)
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame(ids[file["edges"]], columns=["src", "dst"]).to_csv("edges.csv", index=False)

    graph = import_tables("edges.csv", "nodes.csv", "store", label="banned")
    predict(fit(graph), graph, "out.csv")

    assert graph.num_edges == 1_038_000
    test = pd.read_csv("out.csv").merge(nodes).query("split == 'test'")
    assert sk.roc_auc_score(test.banned, test.probability) >= 0.84  # seeds give 0.851 to 0.853
    assert sk.recall_score(test.banned, test.prediction) > 0.5


# Which graph is scored.


def test_with_no_graph_named_it_is_the_one_trained_on(awkward):
    awkward.save("store")
    result = fit(awkward, CONFIG, epochs=1, dataset="store")

    assert predict(result) == predict(result, awkward)


def test_a_store_that_has_changed_is_scored_only_if_it_is_named(awkward):
    awkward.save("store")
    result = fit(awkward, CONFIG, epochs=1, dataset="store")
    shutil.rmtree("store")
    changed = awkward.with_features(awkward.x + 1)
    changed.save("store")

    with pytest.raises(InputError, match="not the graph that this run trained on"):
        predict(result)
    assert predict(result, "store") == predict(result, changed)


@pytest.mark.parametrize("dataset", [None, "demo", "another-store"])
def test_a_graph_from_memory_must_be_named_whatever_dataset_lent_its_recipe(small, dataset):
    small.with_features(small.x + 1).save("another-store")
    result = fit(small, Config.resolve(dataset), epochs=1, fanouts=[2])

    with pytest.raises(InputError, match="name the graph"):
        predict(result)


def test_a_dataset_is_found_again_under_a_data_root_that_the_run_was_not_told(cora, data_root):
    result = fit(cora, Config.resolve("cora"), epochs=1, hidden=4, data_root="elsewhere")

    assert predict(result, data_root=data_root) == predict(result, cora)


def test_a_named_dataset_that_was_trained_on_is_found_again():
    demo = load_dataset("demo")
    result = fit(demo, Config.resolve("demo"), epochs=1, fanouts=[2])

    assert predict(result) == predict(result, demo)


# A later graph, imported like the run's.


def test_a_new_graph_is_encoded_as_the_runs_was():
    run = train()
    before = predict(run.result).to_pandas().set_index("id")
    shutil.rmtree("store")
    shuffled = run.nodes.drop(columns="label").sample(frac=1, random_state=0)
    new_node = pd.DataFrame({"id": ["new"], "a": [9e3], "b": [np.nan], "c": ["z"]})
    later = pd.concat([shuffled, new_node])[["c", "b", "a", "id"]].assign(more=1)
    later.rename(columns=str.upper).to_csv("later.csv", index=False)

    new = import_tables(run.edges, "later.csv", "new", like="run")
    after = predict("run", "new").to_pandas().set_index("id")

    assert new.encoding == run.graph.encoding
    assert len(new.train) == 0
    assert new.audit["features"][2]["unseen"] == 1  # the category "z"
    assert_allclose(after.probability[before.index], before.probability, atol=1e-5)
    assert after.prediction["new"] == "fraud"


def test_a_graph_that_is_encoded_otherwise_is_refused():
    graph = train(epochs=1).graph
    import_tables(*random_tables(seed=1), "afresh", label="label", keep="a")
    without_encoding = Graph.from_csr(graph.indptr, graph.indices, x=graph.x)

    for other in ("afresh", without_encoding):
        with pytest.raises(InputError, match=r"not encoded as the run's was.*--like run"):
            predict("run", other)


def test_a_table_that_cannot_be_encoded_as_the_runs_is_refused():
    run = train(epochs=1)
    later = run.nodes.drop(columns="label")

    for table, options, message in [
        (later.drop(columns="b"), {}, "no one column 'b', which the run names"),
        (later.assign(b="text"), {}, "'text' in 'b' is not a number"),
        (later, {"directed": True}, "cannot go with --like"),
        (later, {"feature_file": np.ones((COUNT, 2))}, "no --feature-file"),
    ]:
        with pytest.raises(InputError, match=message):
            import_tables(run.edges, table, "bad", like="run", **options)


def write_twelve_nodes(name, cells):
    rows = [f"{node}\t{cells[node % len(cells)]}\t{node // 6}\n" for node in range(12)]
    Path(name).write_text("id\tc\tlabel\n" + "".join(rows))


@pytest.mark.parametrize(
    ("first", "later", "options"),
    [
        (["1.100", "2.101", "3"], ["1.100", "2.101", "3"], {"decimal": "comma"}),
        (["1", "2", "02134"], ["1.0", "2.0", "2134"], {"categories": "c"}),
        (["True", "False"], ["true", "false"], {"categories": "c"}),
        (["[1, 2]", "[3]"], ["[1 2]", "[3]"], {}),
        (["a b|c", "a b"], ["c|a b", "a b"], {}),
        (["[0.5, 1]", ""], ["[0.5 1]", "NA"], {}),
    ],
)
def test_a_later_table_may_spell_its_cells_another_way(first, later, options):
    write_twelve_nodes("first", first)
    write_twelve_nodes("later", later)
    edges = pd.DataFrame({"src": [0], "dst": [1]})
    graph = import_tables(edges, "first", "store", label="label", **options)
    fit(graph, CONFIG, epochs=1, out="run")

    new = import_tables(edges, "later", "new", like="run")

    assert torch.equal(new.x, graph.x)


# Which nodes are scored.


def test_a_row_number_is_not_taken_for_integer_ids(awkward):
    result = fit(awkward, CONFIG, epochs=1)
    wanted = [15, 27, 15]

    for table in (pd.DataFrame({"account": wanted}), pd.Series(wanted)):
        table.to_csv("wanted.csv")  # with pandas' index as its first column
        assert predict(result, awkward, nodes="wanted.csv")["id"].to_pylist() == wanted


def test_a_file_of_nodes_that_is_ambiguous_is_refused(awkward):
    result = fit(awkward, CONFIG, epochs=1)
    Path("two-columns.csv").write_text("score,account\n1,15\n")
    Path("one-line.csv").write_text("15,27,9\n")

    with pytest.raises(InputError, match="could be any of 'score', 'account'"):
        predict(result, awkward, nodes="two-columns.csv")
    with pytest.raises(InputError, match="one id on each line"):
        predict(result, awkward, nodes="one-line.csv")


def test_an_unknown_node_is_named_with_its_line():
    run = train(epochs=1)
    Path("list.txt").write_text("7\n0007\nzz\n")

    with pytest.raises(InputError, match=r"line 1: '7' is not a node of the graph. Unknown ids: 2"):
        predict(run.result, nodes="list.txt")


def test_an_embedding_is_the_last_hidden_layer():
    run = train(epochs=1)

    table = predict(run.result, run.graph, embeddings=True).to_pandas()

    hidden = run.result.model.convs[0](run.graph.x, run.graph.to_pyg().edge_index).relu().detach()
    assert_allclose(np.stack(table.embedding), hidden, atol=1e-5)


def test_some_nodes_get_their_rows_of_the_whole_table_however_they_are_given():
    run = train(epochs=1)
    wanted = ["0007", "0399", "0007"]
    expected = predict(run.result, embeddings=True).to_pandas().set_index("id").loc[wanted]
    Path("list.txt").write_text("# wanted\n0007\n\n0399\n0007\n")
    Path("table.csv").write_text("x;ID\n1;0007\n2;0399\n3;0007\n")
    Path("other.csv").write_text("customer,x\n0007,1\n0399,2\n0007,3\n")

    for nodes in (wanted, pd.DataFrame({"id": wanted}), pd.Series(wanted), "list.txt", "table.csv", "other.csv"):
        some = predict(run.result, nodes=nodes, embeddings=True).to_pandas()
        assert list(some.id) == wanted
        assert_allclose(np.stack(some.embedding), np.stack(expected.embedding), atol=1e-5)
        assert_allclose(some.probability, expected.probability, atol=1e-5)


# The files.


def test_formulas_stay_text_in_csv_and_parquet_is_exact():
    formulas = ["=1+1", "+1", "-a", "@x", "\tx", " =x", "'=x", "-1+1"]
    harmless = ["-5", "-1.5e3", "'t Hart", 'a,"b"']
    ids = formulas + harmless
    nodes = pd.DataFrame({"id": ids, "label": [-1, 1] * 6})
    graph = import_tables(pd.DataFrame({"a": ids, "b": ids}), nodes, "store", label="label")
    result = fit(graph, CONFIG, epochs=1)

    predict(result, graph, "out.csv", embeddings=True)
    predict(result, graph, "out.parquet", embeddings=True)

    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == ["'" + formula for formula in formulas] + harmless
    assert {row["prediction"] for row in rows} <= {"-1", "1"}
    assert len(json.loads(rows[0]["embedding"])) == CONFIG.hidden
    assert pq.read_table("out.parquet")["id"].to_pylist() == ids


def test_only_a_file_of_predictions_is_replaced(awkward):
    result = fit(awkward, CONFIG, epochs=1)
    Path("mine.csv").write_text("id,age\n")
    predict(result, awkward, "out.csv", nodes=[3])

    predict(result, awkward, "out.csv")

    assert pd.read_csv("out.csv").prediction.tolist() == result.model.inference(awkward).argmax(1).tolist()
    with pytest.raises(InputError, match="not overwritten"):
        predict(result, awkward, "mine.csv")
    with pytest.raises(InputError, match="must end in"):
        predict(result, awkward, "out.xlsx")


def test_rows_are_written_before_the_last_ones_are_computed(awkward, monkeypatch):
    result = fit(awkward, CONFIG, out="run", epochs=1)
    expected = predict(result, awkward, embeddings=True).to_pandas()
    events = []
    share, write = Ranks.share, pq.ParquetWriter.write_batch
    monkeypatch.setattr("sagehop.model.inference.targets.CPU_CHUNK", 200)
    monkeypatch.setattr(Ranks, "share", lambda *given: (events.append("chunk") or each for each in share(*given)))
    monkeypatch.setattr(pq.ParquetWriter, "write_batch", lambda *given: events.append("write") or write(*given))

    predict(result, awkward, "rows.parquet", embeddings=True)

    assert events[-6:] == ["chunk", "write"] * 3
    pd.testing.assert_frame_equal(pd.read_parquet("rows.parquet"), expected, rtol=1e-4, atol=1e-6)


def test_a_failure_at_the_last_node_leaves_the_earlier_file_whole(awkward, monkeypatch):
    result = fit(awkward, CONFIG, epochs=1)
    predict(result, awkward, "out.csv")
    whole = Path("out.csv").read_bytes()
    monkeypatch.setattr(prediction_rows, "CELLS", 3)  # so that the other nodes have been written by then
    root_weights = result.model.convs[0].lin_r.weight[0].detach()
    awkward.x[59] = 3.4e38 * root_weights.sign()  # finite, but its product with them is not

    with pytest.raises(InputError, match="node 59 is not finite"):
        predict(result, awkward, "out.csv")

    assert Path("out.csv").read_bytes() == whole
    assert not list(Path().glob(".*"))
