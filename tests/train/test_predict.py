import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from sklearn import metrics as sk

from sagehop.graph import Graph, import_tables, load_dataset
from sagehop.runtime import InputError
from sagehop.train import Config, fit, predict, predicting

QUICK = Config(fanouts=(5, 5), hidden=16, epochs=25, lr=0.03, dropout=0.0)
COUNT = 400
LABELS = {
    "multi-class": lambda a, b: np.select([a > 0.5, b > 0], ["high", "=mid"], "low"),
    "binary": lambda a, b: np.where(a > 1, "fraud", "ok"),
    "multi-label": lambda a, b: [["p"] * int(u > 0) + ["q"] * int(v > 0) for u, v in zip(a, b, strict=True)],
    "regression": lambda a, b: 1e9 + 1000 * a,
}


def tables(task="binary", seed=0):
    random = np.random.default_rng(seed)
    ids, (a, b) = np.array([f"{i:04}" for i in range(COUNT)]), random.normal(size=(2, COUNT))
    nodes = pd.DataFrame(
        {"id": ids, "a": a * 50, "b": b, "c": random.choice(["x", "y"], COUNT), "label": LABELS[task](a, b)}
    )
    return pd.DataFrame(ids[random.integers(COUNT, size=(900, 2))], columns=["src", "dst"]), nodes


def trained(task="binary", **settings):
    edges, nodes = tables(task)
    graph = import_tables(edges, nodes, "store", label="label", keep="a,b")
    return graph, nodes, fit(graph, QUICK, out="run", dataset="store", **settings)


@pytest.mark.parametrize("task", LABELS)
def test_each_task_learns_and_its_file_gives_the_runs_score(monkeypatch, task):
    monkeypatch.setattr(predicting, "CELLS", 300)
    graph, nodes, result = trained(task)
    predict("run", out="out.parquet")
    predict("run", out="out.csv")
    out, text = pd.read_parquet("out.parquet"), pd.read_csv("out.csv", dtype={"id": str}, float_precision="round_trip")
    assert list(out) == list(text) == ["id", "prediction", "probability"] and list(out.id) == list(text.id) == list(
        nodes.id
    )
    got, truth = out.iloc[graph.test.tolist()], nodes.label[graph.test.tolist()]
    if task == "regression":
        score = sk.root_mean_squared_error(truth, got.prediction)
        assert score < 200 and out.probability.isna().all() and list(text.prediction) == list(out.prediction)
        assert result.valid == pytest.approx(min(line["valid"] for line in result.history), rel=1e-4)
    elif task == "multi-label":
        score = sk.average_precision_score([["p" in row, "q" in row] for row in truth], np.stack(got.probability))
        assert [list(row) for row in out.prediction] == list(map(json.loads, text.prediction))
        assert [("q" in row) for row in out.prediction] == [json.loads(row)[1] > 0.5 for row in text.probability]
    elif task == "binary":
        score = sk.roc_auc_score(truth == "fraud", got.probability)
        assert list(out.prediction == "fraud") == list(out.probability > 0.5)
    else:
        score = sk.accuracy_score(truth, got.prediction)
        assert out.probability.min() >= 1 / 3 and "'=mid" in set(text.prediction)
    assert score == pytest.approx(result.test) and score > 0.8


def test_with_no_graph_named_it_is_the_one_trained_on_or_refused(awkward):
    awkward.save("store")
    result = fit(awkward, QUICK, epochs=1, dataset="store")
    assert predict(result) == predict(result, awkward)
    shutil.rmtree("store")
    other = dataclasses.replace(awkward, x=awkward.x + 1)
    other.save("store")
    with pytest.raises(InputError, match="not the graph that this run trained on"):
        predict(result)
    assert predict(result, "store") == predict(result, other)


@pytest.mark.parametrize("dataset", ["demo", "another-store"])
def test_a_dataset_that_only_lent_its_recipe_is_not_scored(small, dataset):
    dataclasses.replace(small, x=small.x + 1).save("another-store")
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


def test_a_new_graph_is_encoded_as_the_runs_was():
    graph, nodes, result = trained()
    before, edges = predict(result).to_pandas().set_index("id"), tables()[0]
    shutil.rmtree("store")
    extra = pd.DataFrame({"id": ["new"], "a": [9e3], "b": [np.nan], "c": ["z"]})
    later = pd.concat([nodes.drop(columns="label").sample(frac=1, random_state=0), extra]).iloc[:, ::-1].assign(more=1)
    later.rename(columns=str.upper).to_csv("later.csv", index=False)
    new = import_tables(edges, "later.csv", "new", like="run")
    assert new.encoding == graph.encoding and len(new.train) == 0 and new.audit["features"][2]["unseen"] == 1
    after = predict("run", "new").to_pandas().set_index("id")
    np.testing.assert_allclose(after.probability[before.index], before.probability, atol=1e-5)
    assert after.prediction["new"] == "fraud"

    import_tables(*tables(seed=1), "afresh", label="label", keep="a")
    for other in ("afresh", Graph.from_csr(graph.indptr, graph.indices, x=graph.x)):
        with pytest.raises(InputError, match=r"not encoded as the run's was.*--like run"):
            predict("run", other)
    for table, options, message in [
        (later.drop(columns="b"), {}, "no one column 'b', which the run names"),
        (later.assign(b="text"), {}, "'text' in 'b' is not a number"),
        (later, {"directed": True}, "cannot go with --like"),
        (later, {"feature_file": np.ones((COUNT + 1, 2))}, "no --feature-file"),
    ]:
        with pytest.raises(InputError, match=message):
            import_tables(edges, table, "bad", like="run", **options)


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
    for name, cells in (("first", first), ("later", later)):
        rows = (f"{i}\t{cells[i % len(cells)]}\t{i // 6}\n" for i in range(12))
        Path(name).write_text("id\tc\tlabel\n" + "".join(rows))
    edges = pd.DataFrame({"src": [0], "dst": [1]})
    graph = import_tables(edges, "first", "store", label="label", **options)
    fit(graph, QUICK, epochs=1, out="run")
    assert torch.equal(import_tables(edges, "later", "new", like="run").x, graph.x)


def test_a_row_number_is_not_taken_for_integer_ids(awkward):
    result = fit(awkward, QUICK, epochs=1)
    for table in (pd.DataFrame({"account": [15, 27, 15]}), pd.Series([15, 27, 15])):
        table.to_csv("wanted.csv")
        assert predict(result, awkward, nodes="wanted.csv")["id"].to_pylist() == [15, 27, 15]
    Path("wanted.csv").write_text("score,account\n1,15\n")
    with pytest.raises(InputError, match="could be any of 'score', 'account'"):
        predict(result, awkward, nodes="wanted.csv")
    Path("wanted.csv").write_text("15,27,9\n")
    with pytest.raises(InputError, match="one id on each line"):
        predict(result, awkward, nodes="wanted.csv")


def test_some_nodes_and_their_embeddings():
    graph, _, result = trained(epochs=1)
    everyone, wanted = predict(result, graph, embeddings=True).to_pandas().set_index("id"), ["0007", "0399", "0007"]
    hidden = result.model.convs[0](graph.x, graph.to_pyg().edge_index).relu().detach()
    np.testing.assert_allclose(np.stack(everyone.embedding), hidden, atol=1e-5)
    Path("list.txt").write_text("# wanted\n0007\n\n0399\n0007\n")
    Path("table.csv").write_text("x;ID\n1;0007\n2;0399\n3;0007\n")
    Path("other.csv").write_text("customer,x\n0007,1\n0399,2\n0007,3\n")
    for nodes in (wanted, pd.DataFrame({"id": wanted}), pd.Series(wanted), "list.txt", "table.csv", "other.csv"):
        some = predict(result, nodes=nodes, embeddings=True).to_pandas()
        assert list(some.id) == wanted
        np.testing.assert_allclose(np.stack(some.embedding), np.stack(everyone.embedding[wanted]), atol=1e-5)
        np.testing.assert_allclose(some.probability, everyone.probability[wanted], atol=1e-5)
    Path("list.txt").write_text("7\n0007\nzz\n")
    with pytest.raises(InputError, match=r"line 1: '7' is not a node of the graph. Unknown ids: 2"):
        predict(result, nodes="list.txt")


def test_formulas_stay_text_in_csv_and_parquet_is_exact():
    escaped = ["=1+1", "+1", "-a", "@x", "\tx", " =x", "'=x", "-1+1"]
    ids = [*escaped, "-5", "-1.5e3", "'t Hart", 'a,"b"']
    nodes = pd.DataFrame({"id": ids, "label": [-1, 1] * 6})
    result = fit(
        graph := import_tables(pd.DataFrame({"a": ids, "b": ids}), nodes, "store", label="label"), QUICK, epochs=1
    )
    for name in ("out.csv", "out.parquet"):
        predict(result, graph, name, embeddings=True)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == ["'" + text for text in escaped] + ids[len(escaped) :]
    assert {row["prediction"] for row in rows} <= {"-1", "1"} and len(json.loads(rows[0]["embedding"])) == 16
    assert pq.read_table("out.parquet")["id"].to_pylist() == ids


def test_only_predictions_are_replaced_and_only_by_whole_ones(awkward, monkeypatch):
    result = fit(awkward, QUICK, epochs=1)
    Path("mine.csv").write_text("id,age\n")
    for out, message in (("mine.csv", "not overwritten"), ("out.xlsx", "must end in")):
        with pytest.raises(InputError, match=message):
            predict(result, awkward, out)
    with pytest.raises(InputError, match="name the graph"):
        predict(result)
    predict(result, awkward, "out.csv", nodes=[3])
    predict(result, awkward, "out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == result.model.inference(awkward).argmax(1).tolist()
    whole = Path("out.csv").read_bytes()
    monkeypatch.setattr(predicting, "CELLS", 3)
    awkward.x[59] = 3.4e38 * result.model.convs[0].lin_r.weight[0].detach().sign()
    with pytest.raises(InputError, match="node 59 is not finite"):
        predict(result, awkward, "out.csv")
    assert Path("out.csv").read_bytes() == whole and not list(Path().glob(".*"))


def test_tolokers_from_two_csv_files_with_the_defaults(data_root):
    file = np.load(data_root / "tolokers.npz")
    ids = np.char.add("worker-", np.arange(len(file["node_labels"])).astype(str))
    split = np.select([file["train_masks"][0], file["val_masks"][0]], ["train", "valid"], "test")
    nodes = pd.DataFrame(file["node_features"]).add_prefix("f").assign(id=ids, banned=file["node_labels"], split=split)
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame(ids[file["edges"]], columns=["src", "dst"]).to_csv("edges.csv", index=False)
    graph = import_tables("edges.csv", "nodes.csv", "store", label="banned")
    predict(fit(graph), graph, "out.csv")
    test = pd.read_csv("out.csv").merge(nodes).query("split == 'test'")
    # 0.80 less the spread of seeds, as another processor's rounding acts like another seed.
    assert graph.num_edges == 1_038_000 and sk.roc_auc_score(test.banned, test.probability) >= 0.795


def test_what_released_versions_wrote_still_opens():
    shutil.copytree(Path(__file__).parents[1] / "released/runs-1", "runs")
    graph, (run,) = Graph.open(Path(__file__).parents[1] / "released/store-1", mmap=False), Path("runs").iterdir()
    result = fit(graph, fanouts=[2, 2], hidden=4, epochs=2)
    assert result.folder == run.absolute() and not (run / "curves.png").exists()  # found, and not trained again
    expected = torch.tensor([-0.3942, 0.2115, 0.0065])
    torch.testing.assert_close(result.model.inference(graph)[0], expected, atol=1e-4, rtol=0)
    assert predict(run, graph).to_pylist()[0] == {
        "id": 0,
        "prediction": 1,
        "probability": pytest.approx(0.4236, abs=1e-3),
    }
