import base64
import dataclasses
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from torch_geometric.nn import GraphConv

from sagehop.graph import Graph, import_tables
from sagehop.runtime import InputError
from sagehop.train import evaluate, fit, predict
from sagehop.train.evaluation import boosting, judge, judges, sections
from tests.train.watching import snapshot

RELEASED = Path(__file__).parents[2] / "released"
SMALL = {"fanouts": (5,), "hidden": 8, "epochs": 4, "lr": 0.1, "batch_size": 64}
NODES = 600


def ring(label, **changes):
    """A node's one source is the next node. `label` makes the labels from its own features and from its source's."""
    x = torch.randn(NODES, 3)
    y = label(x, x.roll(-1, 0))
    splits = dict(zip(("train", "valid", "test"), torch.arange(NODES).split([300, 100, 200]), strict=True))
    indices = torch.arange(NODES).roll(-1)
    regression = y.is_floating_point()
    return Graph.from_csr(torch.arange(NODES + 1), indices, x=x, y=y, regression=regression, **splits | changes)


def two_classes(**changes):
    return ring(lambda own, source: source[:, 0] + torch.randn(NODES) / 2 > 0.5, **changes)


def predictions_on_test(result, graph):
    return predict(result, graph).to_pandas().iloc[graph.test]


def tables(ids, classes=("ok", "fraud")):
    random = np.random.default_rng(0)
    size = random.normal(size=len(ids))
    label = np.array(classes)[(size + random.normal(size=len(ids)) > 0.5).astype(int)]
    return pd.DataFrame({"src": ids[1:], "dst": ids[:-1]}), pd.DataFrame({"id": ids, "size": size, "label": label})


@pytest.fixture
def imported_run():
    graph = import_tables(*tables(range(200)), "store", label="label")
    return fit(graph, dataset="store", out="run", **SMALL | {"threshold": "macro-f1"})


# The figures.


def test_two_classes_agree_with_scikit_learn_and_the_graph_is_seen_to_help():
    graph = two_classes()
    result = fit(graph, threshold="macro-f1", **SMALL)
    before = snapshot(result.folder)

    found = evaluate(result, graph, "report.html")

    true, rows = graph.y[graph.test], predictions_on_test(result, graph)
    assert found.score.value == pytest.approx(metrics.roc_auc_score(true, rows.probability))
    assert found.score.low < found.score.value < found.score.high
    assert found.details["confusion"]["counts"] == metrics.confusion_matrix(true, rows.prediction).tolist()
    positive = found.details["classes"][1]
    assert positive["precision"] == pytest.approx(metrics.precision_score(true, rows.prediction))
    assert positive["recall"] == pytest.approx(metrics.recall_score(true, rows.prediction))
    assert found.comparison["constant"].score == (0.5, 0.5, 0.5)
    assert found.comparison["features"].score.value < 0.65 < 0.8 < found.comparison["neighbours"].score.value
    assert found.verdict.startswith("The graph helped")
    assert found.verdict in repr(found)
    assert "not clearly better" not in repr(found)
    assert snapshot(result.folder) == before


def test_amounts_are_boosted_on_the_models_scale_and_a_useless_graph_is_not_praised():
    graph = ring(lambda own, source: (5 + 2 * own[:, 0].abs()).exp())
    result = fit(graph, target_scale="log", **SMALL)

    found = evaluate(result, graph)

    x, logs = graph.x.numpy(), graph.y.log1p().numpy()
    boosted = HistGradientBoostingRegressor(max_iter=10).fit(x[graph.train], logs[graph.train]).predict(x[graph.test])
    features = found.comparison["features"]
    assert features.score.value == pytest.approx(metrics.root_mean_squared_error(logs[graph.test], boosted), rel=1e-3)
    assert features.lead.value == pytest.approx(features.score.value - result.test)
    assert found.verdict.startswith("The graph did not help")


def test_a_model_that_has_learned_nothing_is_said_to_be_no_better_than_a_constant():
    graph = ring(lambda own, source: torch.randn(NODES))

    found = evaluate(fit(graph, **SMALL), graph)

    assert found.notes[0] == "The model is not clearly better than a constant guess."


def test_several_labels_agree_with_scikit_learn():
    graph = ring(lambda own, source: source > 0.5)
    result = fit(graph, threshold="recall=0.8", **SMALL)

    found = evaluate(result, graph)

    predicted = [[label in labels for label in range(3)] for labels in predictions_on_test(result, graph).prediction]
    expected = metrics.precision_score(graph.y[graph.test], predicted, average=None)
    assert {row["name"]: row["precision"] for row in found.details["classes"]} == dict(enumerate(expected))
    assert found.score.value == pytest.approx(result.test)
    assert found.verdict.startswith("The graph helped")


def test_the_score_by_degree_is_that_of_each_bins_nodes(awkward):
    result = fit(awkward, **SMALL)

    bins = evaluate(result, awkward, split="train").details["by_degree"]

    degree = awkward.indptr.diff()[awkward.train].numpy()
    is_right = (predict(result, awkward)["prediction"].to_numpy() == awkward.y.numpy())[awkward.train]
    assert (bins[0]["max_degree"], sum(row["nodes"] for row in bins)) == (0, len(degree))
    for row in bins:
        members = (row["min_degree"] <= degree) & (degree <= row["max_degree"])
        assert row["scores"] == {"model": pytest.approx(is_right[members].mean())}


@pytest.mark.parametrize("split", ["test", "valid"])
def test_no_baseline_or_its_threshold_sees_a_scored_label(split):
    """With the scored labels turned over, the same decisions have the opposite accuracy."""
    graph = two_classes()
    y = graph.y.clone()
    y[getattr(graph, split)] ^= 1
    settings = SMALL | {"epochs": 1, "metric": "accuracy", "threshold": "macro-f1"}

    one, other = (evaluate(fit(g, **settings), g, split=split) for g in (graph, dataclasses.replace(graph, y=y)))

    for key in ("constant", "features", "neighbours"):
        assert one.comparison[key].score.value == pytest.approx(1 - other.comparison[key].score.value)


# Bounds.


def test_a_large_graph_is_sampled_and_the_headline_stays_exact(monkeypatch):
    monkeypatch.setattr(judge, "SAMPLE", 80)
    monkeypatch.setattr(boosting, "CELLS", 1000)
    monkeypatch.setattr(sections, "MOST_CONFUSED", 2)
    graph = ring(lambda own, source: source.argmax(1))
    result = fit(graph, metric="f1", **SMALL)

    found = evaluate(result, graph)

    predicted = predictions_on_test(result, graph).prediction
    assert found.score.value == pytest.approx(metrics.f1_score(graph.y[graph.test], predicted, average="macro"))
    assert (found.nodes, found.compared_nodes) == (200, 80)
    assert "a seeded sample of 80" in repr(found)
    assert "100 of the 300 training nodes" in repr(found)
    assert np.sum(found.details["confusion"]["counts"]) == 200
    assert evaluate(result, graph).to_json() == found.to_json()


def test_very_many_classes_leave_boosting_out_and_cut_the_tables():
    graph = ring(lambda own, source: torch.randint(5000, (NODES,)))
    result = fit(graph, **SMALL | {"epochs": 1})

    found = evaluate(result, graph)

    assert found.score.value == result.test
    assert list(found.comparison) == ["model", "constant"]
    assert "Boosting is left out" in repr(found)
    assert len(found.details["classes"]) == 50


def test_very_many_labels_get_a_score_alone(monkeypatch):
    monkeypatch.setattr(judges, "MOST_RESAMPLED_LABELS", 2)
    graph = ring(lambda own, source: source > 0)
    result = fit(graph, **SMALL)

    found = evaluate(result, graph)

    assert found.score == (pytest.approx(result.test), None, None)
    assert "with 3 labels they would take too long" in repr(found)


# Which nodes.


def test_with_no_test_split_the_validation_split_is_scored_and_said_to_flatter():
    graph = two_classes(test=None)
    result = fit(graph, **SMALL)

    found = evaluate(result, graph)

    assert (found.split, found.score.value) == ("valid", pytest.approx(result.valid))
    assert "flatters" in repr(found)
    with pytest.raises(InputError, match="has no test nodes"):
        evaluate(result, graph, split="test")


def test_a_later_store_is_scored_on_the_labelled_nodes_that_the_run_did_not_learn_from(imported_run):
    import_tables(*tables(range(300)), "later", like="run")

    found = evaluate("run", "later", threshold="recall=0.9")

    assert found.nodes == 100 + len(Graph.open("store").test)
    assert "not the graph that the run trained on" in found.report.read_text()
    assert len(found.comparison) == 4
    assert found.details["threshold"] == evaluate("run", threshold="recall=0.9").details["threshold"]


def test_labels_of_a_class_that_the_run_never_saw_are_said_to_be_left_out(imported_run):
    edges, nodes = tables(range(500, 600))
    nodes.loc[:6, "label"] = "new"
    import_tables(edges, nodes, "later", like="run")

    found = evaluate("run", "later")

    assert found.nodes == 93
    assert "Left out: 7 label(s) of classes that the run never saw" in repr(found)


def test_a_later_store_has_baselines_only_if_the_runs_own_is_found(imported_run):
    import_tables(*tables(range(500, 600)), "later", like="run")
    Path("store").rename("moved")

    assert "Name it with --trained-on" in repr(evaluate("run", "later"))
    assert len(evaluate("run", "later", trained_on="moved").comparison) == 4
    for scored in ("later", "moved"):
        with pytest.raises(InputError, match="its hash differs"):
            evaluate("run", scored, trained_on="later")
    with pytest.raises(InputError, match="--threshold with a number"):
        evaluate("run", "later", threshold="recall=0.9")


def test_a_split_of_one_class_gets_a_metric_that_is_defined(imported_run):
    edges, nodes = tables(range(500, 600))
    import_tables(edges, nodes.assign(label="ok"), "later", like="run")

    found = evaluate("run", "later")

    assert found.metric == "accuracy"
    assert "too close to call" in found.verdict
    assert json.loads(found.to_json())["comparison"]["model"]["metrics"]["roc-auc"] is None


def test_features_that_come_from_the_degree_are_called_so():
    edges, nodes = tables(range(100))
    graph = import_tables(edges, nodes.drop(columns="size"), "store", label="label")
    assert evaluate(fit(graph, **SMALL), graph).comparison["features"].name == "Boosting on the degree alone"


# Runs and files.


@pytest.mark.parametrize(("sample", "store"), [("runs-1/graph-4dbf5b1b30", "store-1"), ("checkpoint-1", "store-2")])
def test_a_released_run_is_evaluated_whether_or_not_it_finished(sample, store):
    shutil.copytree(RELEASED / sample, "run")

    found = evaluate("run", RELEASED / store)

    assert len(found.comparison) == 4
    assert ("has not finished" in repr(found)) == (sample == "checkpoint-1")


def test_a_run_with_layers_of_ones_own_is_evaluated_and_then_resumes(awkward):
    result = fit(awkward, conv=GraphConv, out="run", **SMALL)

    assert evaluate(result, awkward).score.value == result.test
    with pytest.raises(InputError, match="pass the conv="):
        evaluate("run", awkward)
    assert len(fit(awkward, conv=GraphConv, out="run", **SMALL | {"epochs": 5}).history) == 5


def test_bad_input_is_refused_and_nothing_is_written(imported_run):
    edges, nodes = tables(range(50))
    import_tables(edges, nodes.drop(columns="label"), "unlabelled", like="run")
    Path("mine.html").write_text("<!doctype html>")
    before = snapshot(Path())

    for arguments, message in [
        ({"out": "mine.html"}, "not overwritten"),
        ({"out": "run/result.json"}, "must end in .html"),
        ({"out": "mine.html/report.html"}, "Cannot write"),
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"threshold": "high"}, "threshold must be"),
        ({"graph": "unlabelled"}, "has no labels"),
        ({"graph": nodes}, "must be a Graph"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate("run", **arguments)
    assert snapshot(Path()) == before


def test_a_graph_with_another_kind_of_label_is_refused():
    result = fit(two_classes(), **SMALL)
    with pytest.raises(InputError, match=r"multi-class with 3 output.*was binary"):
        evaluate(result, ring(lambda own, source: own.argmax(1)))


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text_and_the_page_needs_nothing_else(with_plots):
    classes = ("<script>機械</script>", '$\\frac{$ "\x1b[31m')
    graph = import_tables(*tables(range(200), classes), "store", label="label", positive=classes[1])

    found = evaluate(fit(graph, out="<b>\x1b", **SMALL), graph)

    page = found.report.read_text(encoding="utf-8")
    assert "&lt;script&gt;機械" in page
    assert "$\\frac{$ &quot;\\x1b[31m" in page
    for text in (page, found._repr_html_()):
        assert not re.search("<script|<b>|\x1b|http:|https:|href=", text)
    assert "\x1b" not in repr(found)
    pictures = re.findall('src="data:image/svg[+]xml;base64,(.*?)"', page)
    assert len(pictures) == page.count("src=") == 3
    assert all(ElementTree.fromstring(base64.b64decode(picture)).tag.endswith("svg") for picture in pictures)
