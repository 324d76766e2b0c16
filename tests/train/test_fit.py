import dataclasses
import json
import os
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch_geometric.nn as pyg
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagehop.graph import Graph
from sagehop.runtime import DivergedError, InputError
from sagehop.sampler import BlockLoader
from sagehop.train import Config, fit
from tests.jobs import trainer_for

QUICK = Config(fanouts=(5, 5), hidden=32, epochs=3, batch_size=128, lr=0.02, device="cpu")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def saved(result):
    with safetensors.safe_open(result.folder / "model.safetensors", "pt") as file:
        arguments = json.loads(file.metadata()["arguments"])
    return arguments, safetensors.torch.load_file(result.folder / "model.safetensors")


def test_the_run_folder(small):
    result = fit(small, QUICK)
    assert result.folder.parent == Path("runs").absolute()
    assert Config.resolve(file=result.folder / "config.toml").identity() == QUICK.identity() | {"metric": "accuracy"}
    lines = [json.loads(line) for line in (result.folder / "metrics.jsonl").read_text().splitlines()]
    assert [(line["epoch"], line["steps"]) for line in lines] == [(1, 4), (2, 4), (3, 4)]
    assert lines[2]["loss"] < lines[0]["loss"] and lines[0]["train_seconds"] > 0
    report = json.loads((result.folder / "result.json").read_text())
    assert report["valid"] == max(line["valid"] for line in lines) == lines[report["best_epoch"] - 1]["valid"]
    assert report["versions"]["torch"] == torch.__version__ and report["hardware"]["threads"] >= 1
    assert (result.folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(result.folder / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == pytest.approx([line["loss"] for line in lines])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "bf16"},
        {"norm": "layer", "aggr": "max"},
        {"aggr": "pool"},
        {"norm": "batch", "validation": "sampled"},
    ],
    ids=str,
)
def test_pyg_loads_the_weights_and_gets_the_scores(small, settings):
    result, data = fit(small, QUICK, **settings), small.to_pyg()
    arguments, weights = saved(result)
    model = pyg.GraphSAGE(**arguments).eval()
    model.load_state_dict(weights)
    logits = model(data.x, data.edge_index)
    right = (logits.argmax(1) == data.y).double()
    assert (right[small.valid].mean(), right[small.test].mean()) == pytest.approx((result.valid, result.test), abs=3e-4)
    torch.testing.assert_close(result.model.inference(small), logits, atol=1e-4, rtol=1e-4)


def test_normalised_features_travel_with_the_model(small):
    result = fit(small, QUICK, normalize_features=True, input_dropout=0.2)
    arguments, weights = saved(result)
    model = pyg.GraphSAGE(**arguments).eval()
    model.load_state_dict(weights)
    logits = model(small.x / small.x.abs().sum(1, keepdim=True), small.to_pyg().edge_index)
    assert (logits.argmax(1) == small.y)[small.test].double().mean() == pytest.approx(result.test, abs=3e-4)
    batch = next(iter(BlockLoader(small, [-1, -1], small.valid)))
    torch.testing.assert_close(result.model(small.x, batch), logits[small.valid])
    torch.testing.assert_close(result.model.inference(small), logits)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_lstm_trains_and_its_saved_model_gives_its_scores(awkward, precision):
    result = fit(awkward, QUICK, aggr="lstm", precision=precision, epochs=8)
    assert result.history[-1]["loss"] < result.history[0]["loss"]
    right = result.model.inference(awkward, awkward.test).argmax(1) == awkward.y[awkward.test]
    assert right.double().mean() == pytest.approx(result.test)
    assert type(result.model.convs[0].aggr_module).__name__ == "LastNeighbourLSTM"
    arguments, weights = saved(result)
    pyg.GraphSAGE(**arguments).load_state_dict(weights)


def test_a_missing_pyg_lib_says_how_to_get_it(awkward, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyg_lib.sampler", None)
    with pytest.raises(InputError, match=r"pyg-lib is not installed.*conda-forge"):
        fit(awkward, QUICK, sampler="pyg-lib")
    assert os.listdir() == []


def test_pyg_refuses_weights_with_residuals(awkward):
    result = fit(awkward, QUICK, residual=True, hidden=9)
    arguments, weights = saved(result)
    with pytest.raises(TypeError, match="residual"):
        pyg.GraphSAGE(**arguments)
    with pytest.raises(RuntimeError, match="residual"):
        pyg.GraphSAGE(9, 9, 2, 3).load_state_dict(weights)
    assert result.model.residual is not None


def test_two_runs_give_the_same_weights_and_leave_torchs_state(small):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    one, same, other = (saved(fit(small, QUICK, out=out, seed=seed))[1] for out, seed in (("a", 1), ("b", 1), ("c", 2)))
    torch.testing.assert_close(one, same, atol=0, rtol=0)
    assert not torch.equal(one["convs.0.lin_l.weight"], other["convs.0.lin_l.weight"])
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


def test_the_plain_kernels_train_alike(small, monkeypatch):
    tuned = fit(small, QUICK, out="a", norm="layer")
    monkeypatch.setattr("sagehop.runtime.backends.on_numba", lambda *tensors: False)
    plain = fit(small, QUICK, out="b", norm="layer")
    assert [line["loss"] for line in plain.history] == pytest.approx([line["loss"] for line in tuned.history], rel=1e-3)


def test_test_labels_guide_nothing(small):
    y = small.y.clone()
    y[small.test] = 46
    ours, theirs = fit(small, QUICK), fit(dataclasses.replace(small, y=y), QUICK)
    torch.testing.assert_close(saved(ours)[1], saved(theirs)[1], atol=0, rtol=0)
    assert ours.folder != theirs.folder


def test_sampled_validation_is_repeatable(small):
    trainer = trainer_for(small, dataclasses.replace(QUICK, validation="sampled", fanouts=(1, 1)))
    list(trainer.steps(0))
    assert len({trainer.validate() for _ in range(5)}) == 1


def test_early_stopping_keeps_the_best_epoch(awkward):
    result = fit(awkward, QUICK, epochs=100, patience=4, batch_size=32)  # the last batch has one seed
    assert len(result.history) == result.best_epoch + 4
    assert result.valid == max(line["valid"] for line in result.history)


def test_a_finished_run_is_found_and_not_repeated(awkward):
    first = fit(awkward, QUICK)
    before = snapshot(first.folder)
    assert fit(awkward, QUICK, threads=1) == first
    shorter = fit(awkward, QUICK, epochs=2)
    assert len(shorter.history) == 2 and fit(awkward, QUICK, epochs=2) == shorter
    assert snapshot(first.folder) == before


def test_out_overwrites_nothing(awkward, small):
    fit(awkward, QUICK, out="run")
    Path("mine").mkdir()
    Path("mine/result.json").write_text("precious")
    before = snapshot(".")
    for graph, settings, message in [
        (awkward, {"out": "run", "lr": 0.5}, "another run, with lr 0.02, not 0.5"),
        (awkward, {"out": "run", "epochs": 2}, "epochs 3, not 2"),
        (small, {"out": "run"}, "other data"),
        (awkward, {"out": "mine"}, "not a sagehop run"),
        (awkward, {"out": "mine/result.json"}, "Not a directory"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(graph, QUICK, **settings)
    assert snapshot(".") == before


def test_a_second_job_on_a_folder_is_refused(awkward):
    with pytest.raises(InputError, match="Another job is training"):
        fit(awkward, QUICK, out="run", on_step=lambda *_: fit(awkward, QUICK, out="run"))


def test_an_oserror_of_the_callers_own_stays_what_it_is(awkward):
    with pytest.raises(FileNotFoundError, match="no-such-log"):
        fit(awkward, QUICK, on_step=lambda *_: Path("no-such-log").read_text())


def test_a_sampled_sum_is_scored_on_sums_of_the_size_that_it_saw(small):
    degrees = small.indptr.diff().double()
    graph = dataclasses.replace(small, x=torch.full((small.num_nodes, 1), 0.01), y=degrees)
    result = fit(graph, QUICK, aggr="sum", fanouts=(3,), epochs=40, lr=0.1)
    assert result.test < 0.05 * degrees.std()


def test_divergence_names_its_cause(awkward):
    with pytest.raises(DivergedError, match=r"loss became (nan|inf) in epoch 1.*lower the learning rate"):
        fit(awkward, QUICK, lr=1e30, batch_size=8)
    with pytest.raises(DivergedError, match="features reach"):
        fit(dataclasses.replace(awkward, x=awkward.x.sign() * 3e38), QUICK, aggr="sum")
    assert not list(Path("runs").rglob("result.json"))


def test_what_cannot_be_trained_is_refused_before_any_file_is_written(awkward):
    csr = awkward.indptr, awkward.indices
    cases = [
        (Graph.from_csr(*csr), {}, "no features"),
        (Graph.from_csr(*csr, x=awkward.x, y=awkward.y, train=[0]), {}, "valid split is empty"),
        (awkward, {"metric": "roc-auc"}, "two classes"),
        (
            Graph.from_csr(*csr, x=awkward.x, y=awkward.y % 2, train=[0, 4], valid=[1]),
            {"metric": "roc-auc"},
            "only one",
        ),
        (Graph.from_csr(*csr, x=awkward.x, y=awkward.y, train=[1, 4], valid=[0]), {}, "has the class 1"),
        (awkward, {"learning_rate": 1}, "Unknown setting"),
        (awkward.to_pyg(), {}, "Graph.from_pyg"),
        *([] if torch.cuda.is_available() else [(awkward, {"device": "cuda"}, "cuda was asked for")]),
    ]
    for graph, settings, message in cases:
        with pytest.raises(InputError, match=message):
            fit(graph, QUICK, **settings)
    assert os.listdir() == []


def test_the_test_split_is_optional(awkward):
    graph = Graph.from_csr(awkward.indptr, awkward.indices, x=awkward.x, y=awkward.y, train=[0, 1], valid=[2])
    assert fit(graph, QUICK).test is None
