"""Runs on graphs with types, weights, time and learned ids: training, resuming, ranks and predictions."""

import copy
import dataclasses
import signal

import pyarrow as pa
import pytest
import torch
from sklearn.metrics import accuracy_score
from torch.testing import assert_close

from sagehop.graph import Graph, NodeSet, Relation
from sagehop.graph.types import EDGE, NODE
from sagehop.model import TypedGraphSAGE
from sagehop.runtime import InputError
from sagehop.runtime.stopping import Stopped
from sagehop.sampler import BlockLoader
from sagehop.train import Config, RowAdam, fit, load_model, predict, prediction_rows
from sagehop.train.dry_run import dry_run
from sagehop.train.evaluation.selection import of_other_graph
from sagehop.train.job import prepare
from sagehop.train.runs.origin import unseen_by
from tests.jobs import as_ranks, assert_same_within_rounding, outcome, trainer_for
from tests.model.test_typed import with_another_future
from tests.typed_graphs import COUNTS, PLACED_BY, SOLD_BY, shop_graph

QUICK = Config(
    fanouts=(3, 2),
    hidden=8,
    batch_size=13,
    epochs=3,
    lr=0.02,
    norm="layer",
    residual=True,
    degree=True,
    id_embeddings=4,
    average_weights=True,
    scale_features=True,
    device="cpu",
)
EACH_KIND = pytest.mark.parametrize("kind", [{"weighted": True}, {"timed": True}], ids=str)


@EACH_KIND
def test_a_resumed_run_is_the_same_bit_for_bit(kind):
    graph = shop_graph(**kind)

    def stop(done, total):
        if done == 4:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Stopped):
        fit(graph, QUICK, out="resumed", on_step=stop)

    assert outcome(fit(graph, QUICK, out="resumed").folder) == outcome(fit(graph, QUICK, out="straight").folder)


def fit_each_kind(rank):
    for timed in (False, True):  # an epoch's last batch has one seed, so a rank's share is empty
        fit(shop_graph(timed=timed), QUICK, batch_size=37 if timed else 29, out=f"ranks-{timed}")
    return predict("ranks-True", shop_graph(timed=True), at=50, distributed=True, device="cpu")[
        "probability"
    ].to_pylist()


def test_two_ranks_give_the_run_of_one():
    first, second = as_ranks(2, fit_each_kind)

    for timed in (False, True):
        alone = fit(shop_graph(timed=timed), QUICK, batch_size=37 if timed else 29)
        assert_same_within_rounding(f"ranks-{timed}", alone.folder)
    assert first == second == predict("ranks-True", shop_graph(timed=True), at=50)["probability"].to_pylist()


@pytest.mark.parametrize("timed", [False, True])
def test_learned_rows_follow_torchs_sparse_adam(timed, backend):
    graph = shop_graph(timed=timed)
    model = TypedGraphSAGE(graph, 8, 3, 3, id_embeddings={"shop": (COUNTS["shop"], 4), "product": (40, 6)})
    ours = RowAdam(model.embeddings, lr=0.1)
    copies = {name: torch.zeros_like(each.weight, requires_grad=True) for name, each in model.embeddings.items()}
    theirs = torch.optim.SparseAdam(copies.values(), lr=0.1)

    for step, batch in enumerate(BlockLoader(graph, [2, 1, 1], graph.train[:12], batch_size=3, seed=0)):
        model(graph.x_dict, batch).square().sum().backward()
        for name, embedding in model.embeddings.items():
            ((rows, grad),) = embedding.touched
            copies[name].grad = torch.sparse_coo_tensor(rows[None], grad, copies[name].shape, check_invariants=True)
        theirs.step()
        ours.step(step)

    assert_close({name: each.weight for name, each in model.embeddings.items()}, copies, rtol=1e-4, atol=1e-5)
    assert 0 < model.embeddings["product"].weight.any(1).sum() < 40


@pytest.mark.parametrize("one_backward_pass", [False, True])
def test_learned_rows_add_up_the_gradients_of_several_batches(one_backward_pass):
    graph = shop_graph()
    whole = TypedGraphSAGE(graph, 8, 2, 3, id_embeddings={"product": (40, 6)})
    in_parts = copy.deepcopy(whole)

    for model, batch_size in ((whole, 12), (in_parts, 4)):
        optimizer = RowAdam(model.embeddings, lr=0.1, rows_repeat=False)
        loader = BlockLoader(graph, [-1, -1], graph.train[:12], batch_size)
        for step in range(2):
            losses = [model(graph.x_dict, batch).square().sum() for batch in loader]
            for loss in [sum(losses)] if one_backward_pass else losses:
                loss.backward()
            model(graph.x_dict, loader.sample(graph.valid, 0))  # with no backward pass, it counts for nothing
            optimizer.step(step)

    assert whole.embeddings["product"].weight.any()
    assert_close(in_parts.embeddings["product"].weight, whole.embeddings["product"].weight, rtol=1e-3, atol=1e-4)


def test_row_adam_refuses_what_it_could_not_update():
    model = TypedGraphSAGE(shop_graph(), 8, 2, id_embeddings={"product": (40, 6)})
    optimizer = RowAdam(model.embeddings, lr=0.1)

    with pytest.raises(InputError, match=r"takes model\.embeddings"):
        RowAdam(model, lr=0.1)
    with pytest.raises(InputError, match="lr must be"):
        RowAdam(model.embeddings, lr=-1)
    model.double()
    with pytest.raises(InputError, match="moved or cast"):
        optimizer.step(0)


def test_a_row_that_a_step_did_not_touch_stays_as_it_was():
    graph = shop_graph().with_features(torch.empty(COUNTS["order"], 0), "order")
    trainer = trainer_for(graph, dataclasses.replace(QUICK, weight_decay=0.5, batch_size=3))
    weight = trainer.model.embeddings["order"].weight
    steps = trainer.steps(0)
    next(steps)
    before = weight.clone()
    step, seeds = next(trainer.loader.schedule(0, first=1))
    is_touched = torch.isin(torch.arange(len(weight)), trainer.loader.sample(seeds, step).n_id_dict["order"])

    next(steps)

    assert before[~is_touched].any() and torch.equal(weight[~is_touched], before[~is_touched])
    assert not torch.equal(weight[is_touched], before[is_touched])
    assert torch.equal(trainer.kept_weights()["ids.0.weight"], weight)


def with_shops(graph, ids, order):
    """The shops are those numbered `order` in `graph`; one of -1 is new, and sells nothing."""
    shops = NodeSet(torch.empty(len(ids), 0), pa.chunked_array([ids]))
    old = graph.edges[SOLD_BY.reversed()]
    new_numbers = torch.tensor([order.index(shop) for shop in old.indices.tolist()])
    pairs = torch.stack([new_numbers, torch.repeat_interleave(old.indptr.diff())])
    edges = {each: relation for each, relation in graph.edges.items() if "shop" not in each}
    edges[SOLD_BY.reversed()] = Relation.from_edges(pairs, shops, graph.nodes["product"])
    return dataclasses.replace(graph, nodes={**graph.nodes, "shop": shops}, edges=edges)


def test_learned_rows_follow_their_ids_and_a_new_id_gets_zeros():
    graph = with_shops(shop_graph(), list("abcde"), [0, 1, 2, 3, 4])
    run = fit(graph, QUICK)
    model = load_model(run.folder)
    expected = model.inference(graph).softmax(1).amax(1)
    model.embeddings["shop"].weight[2] = 0
    without_c = model.inference(graph).softmax(1).amax(1)

    shuffled = predict(run, with_shops(graph, list("enbdca"), [4, -1, 1, 3, 2, 0]))
    renamed = predict(run, with_shops(graph, list("abXde"), [0, 1, 2, 3, 4]))

    assert not torch.allclose(expected, without_c)
    assert_close(torch.tensor(shuffled["probability"].to_pylist()), expected)
    assert_close(torch.tensor(renamed["probability"].to_pylist()), without_c)


def test_a_plain_graph_with_no_features_learns_from_ids():
    """A node's class is that of the one hub that it is linked to."""
    nodes = NodeSet(torch.empty(300, 0))
    classes = torch.arange(300) % 3
    relation = Relation.from_edges(torch.stack([classes, torch.arange(300)]), nodes, nodes)
    train, valid, test = torch.arange(300).tensor_split(3)
    graph = Graph.from_parts({NODE: nodes}, {EDGE: relation}, y=classes, train=train, valid=valid, test=test)

    assert fit(graph, QUICK, epochs=6, dropout=0).test == 1
    with pytest.raises(InputError, match="or else --id-embeddings"):
        fit(graph, QUICK, id_embeddings=0)


def test_predictions_at_a_labels_time_are_the_final_scores():
    graph = shop_graph(timed=True)
    run = fit(graph, QUICK, neighbours="uniform", metric="accuracy")
    nodes, times = graph.seeds(graph.test)

    found = [
        predict(run, graph, at=time, nodes=[node]) for node, time in zip(nodes.tolist(), times.tolist(), strict=True)
    ]

    found = pa.concat_tables(found)
    assert accuracy_score(graph.y[graph.test], found["prediction"]) == pytest.approx(run.test)
    assert found["time"].to_pylist() == times.tolist()
    assert found["label"].null_count == 0


def test_predictions_by_default_follow_the_last_event_and_at_a_time_ignore_later_ones():
    graph = shop_graph(timed=True)
    run = fit(graph, QUICK)
    altered = with_another_future(graph, 60, seed=0)

    assert predict(run, graph, at=60, embeddings=True) == predict(run, altered, at=60, embeddings=True)
    assert predict(run, graph) == predict(run, graph, at=graph.end) != predict(run, graph, at=99)
    predict(run, graph, "out.csv")
    predict(run, graph, "out.csv", at=60)  # it knows the file for its own


def test_a_labelled_event_is_scored_as_of_its_own_time_and_not_before_it_happens():
    parts = shop_graph(timed=True)
    train, valid = torch.arange(200).tensor_split(2)
    graph = Graph.from_parts(parts.nodes, parts.edges, "order", y=torch.arange(200) % 2, train=train, valid=valid)
    times = graph.nodes["order"].time
    run = fit(graph, QUICK, epochs=1)

    assert predict(run, graph)["time"].to_pylist() == times.tolist()
    assert predict(run, graph, at=30)["id"].to_pylist() == (times <= 30).nonzero()[:, 0].tolist()
    with pytest.raises(InputError, match="later than 30"):
        predict(run, graph, at=30, nodes=[int(times.argmax())])


def test_the_probabilities_of_several_labels_do_not_depend_on_the_other_nodes():
    graph = shop_graph(timed=True)
    labels = torch.randint(2, (len(graph.y), 7), generator=torch.Generator().manual_seed(0), dtype=torch.int8)
    graph = dataclasses.replace(graph, y=labels)
    run = fit(graph, QUICK, epochs=1)

    alone = pa.concat_tables(predict(run, graph, nodes=[node]) for node in range(20))

    assert alone["probability"].to_pylist() == predict(run, graph)["probability"].to_pylist()[:20]


def test_the_time_column_has_one_type_in_every_batch_of_rows(monkeypatch):
    graph = shop_graph(timed=True, label_rows=False)
    times = torch.arange(60).double() + 100
    times[-1] += 0.5
    customers = dataclasses.replace(graph.nodes["customer"], time=times)
    nodes = {"customer": customers, "order": graph.nodes["order"]}
    graph = dataclasses.replace(graph, nodes=nodes, edges={PLACED_BY: graph.edges[PLACED_BY]})
    run = fit(graph, QUICK, epochs=1, id_embeddings=0)
    monkeypatch.setattr(prediction_rows, "CELLS", 30)

    assert predict(run, graph)["time"].to_pylist() == times.tolist()


def test_a_run_that_learned_from_later_labels_says_so_when_it_starts_or_scores_another(caplog):
    graph = shop_graph(timed=True)
    early, middle, late = graph.label_rows.times.argsort().tensor_split(3)
    past = dataclasses.replace(graph, train=early, valid=middle, test=late[:0])
    future = dataclasses.replace(graph, train=late, valid=middle, test=late[:0])
    past.save("past")
    future.save("future")
    forward, backward = (fit(Graph.open(store), QUICK, epochs=1, dataset=store).folder for store in ("past", "future"))

    unseen_by(forward, future, None)
    assert "their future" not in caplog.text
    unseen_by(backward, past, None)
    assert "later than 50 of this graph's validation and test labels" in caplog.text
    assert "later than 50 of the scored" in of_other_graph(past, None, future).notes[-1]
    assert "later than" not in " ".join(of_other_graph(future, None, past).notes)


def test_nothing_after_the_training_period_decides_a_scaling_or_the_unit_of_time():
    graph = shop_graph(timed=True)
    graph = graph.with_features((3 * graph.nodes["order"].x).exp(), "order")
    is_early = graph.label_rows.times < 50
    graph = dataclasses.replace(
        graph, train=is_early.nonzero()[:, 0], valid=(~is_early).nonzero()[:, 0], test=graph.test[:0]
    )

    jobs = [prepare(each, QUICK) for each in (graph, with_another_future(graph, 50, seed=1))]

    assert jobs[0].model.time_unit == jobs[1].model.time_unit
    assert jobs[0].scalings["order"].to_json() == jobs[1].scalings["order"].to_json()


@EACH_KIND
def test_a_dry_run_counts_the_learned_rows(kind):
    graph = shop_graph(**kind)

    narrow, wide = (dry_run(graph, dataclasses.replace(QUICK, id_embeddings=width)).memory for width in (4, 10_004))

    assert wide - narrow > 4 * COUNTS["shop"] * 10_000 * 4


def test_fanouts_by_edge_type_are_one_setting_however_they_are_spelled():
    as_text = Config(edge_fanouts=" viewed = 1, 2 ; order.holds.product=3,-1")

    assert as_text == Config(edge_fanouts={("order", "holds", "product"): [3, -1], "viewed": (1, 2)})
    assert as_text.edge_fanouts == "order.holds.product=3,-1;viewed=1,2"


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ({"timed": True}, {"validation": "exact"}, "validation is sampled"),
        ({"weighted": True}, {"aggr": "max"}, "edge weights"),
        ({}, {"aggr": "lstm"}, "mean, sum or max"),
        ({}, {"conv": torch.nn.Linear}, "conv serves a graph with no types"),
        ({}, {"sampler": "pyg-lib"}, "no types, weights or times"),
        ({}, {"edge_fanouts": "bought=1,1"}, "no edge type 'bought'"),
        ({}, {"edge_fanouts": "viewed"}, "name each edge type once"),
        ({}, {"fanouts": (2,)}, "all that the model reads have some"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_apply_is_refused(kind, settings, message):
    with pytest.raises(InputError, match=message):
        fit(shop_graph(**kind), QUICK, **settings)


def test_at_is_refused_without_time():
    graph = shop_graph()

    with pytest.raises(InputError, match="--at needs a graph with times"):
        predict(fit(graph, QUICK, epochs=1), graph, at=5)


def test_the_default_time_of_a_dated_graph_can_be_passed_back():
    graph = dataclasses.replace(shop_graph(timed=True), dated=True)
    run = fit(graph, QUICK, epochs=1)

    by_default = predict(run, graph)

    assert predict(run, graph, at=by_default["time"][0].as_py()) == by_default


def test_a_plain_run_refuses_a_graph_that_differs_in_having_weights(awkward):
    relation = dataclasses.replace(awkward.relation, weight=torch.rand(awkward.num_edges))
    weighted = dataclasses.replace(awkward, edges={EDGE: relation})

    for trained_on, other in ((weighted, awkward), (awkward, weighted)):
        run = fit(trained_on, QUICK, id_embeddings=0, epochs=1)
        assert len(predict(run, trained_on)) == awkward.num_nodes
        with pytest.raises(InputError, match="edge weights"):
            predict(run, other)
