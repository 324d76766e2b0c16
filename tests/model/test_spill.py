import os
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import GraphSAGE
from sagehop.model.inference import infer, storage, targets
from sagehop.model.inference.layout import TableBytes, lay_out
from sagehop.model.tables import SpilledTable, as_table
from sagehop.runtime import InputError, limits
from sagehop.train import fit, predict
from tests.jobs import QUICK, as_ranks, assert_same_within_rounding


def cramp(monkeypatch, budget):
    """Inference has `budget` bytes for its tables. Returns the list that gets the shape of each spilled one."""
    made = []

    class Noted(SpilledTable):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self.shape)

    monkeypatch.setattr(storage, "SpilledTable", Noted)
    monkeypatch.setattr(storage, "ALWAYS_FITS", 0)
    monkeypatch.setattr(storage, "USABLE", 1)
    monkeypatch.setattr(storage, "working_bytes", lambda *_: 0)
    monkeypatch.setattr(targets, "CPU_CHUNK", 2000)
    monkeypatch.setattr(limits, "free_memory", lambda: budget)
    for name in ("EDGES", "DEGREE", "BYTES"):
        monkeypatch.setattr(f"sagehop.model.inference.passes.REORDER_{name}", 0)
    return made


@pytest.mark.parametrize("budget", [0, 1800, 9000, 17000])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"aggr": "sum", "out_channels": 40, "norm": "layer", "residual": True, "normalize_features": True},
        {"aggr": "max", "project": True, "norm": "batch"},
        {"aggr": "std", "residual": True},
    ],
    ids=str,
)
def test_spilled_inference_is_the_full_batch_pass(awkward, monkeypatch, settings, budget):
    model = GraphSAGE(9, 70, 3, **{"out_channels": 3, **settings}).eval()
    expected, made, nodes = (
        model.double()(awkward.x.double(), awkward).float(),
        cramp(monkeypatch, budget),
        [5, 0, 55, 5],
    )
    assert_close(model.float().inference(awkward, scratch="scratch"), expected, atol=2e-3, rtol=1e-4)
    assert made and os.listdir("scratch") == []
    assert_close(model.inference(awkward, nodes), expected[nodes], atol=2e-3, rtol=1e-4)


def test_embeddings_and_half_precision(awkward, monkeypatch):
    model = GraphSAGE(9, 70, 3, 3).eval()

    @torch.no_grad()
    def answers():
        with torch.autocast("cpu", torch.bfloat16):
            half = model.inference(awkward).float()
        features = as_table(awkward.x)
        found = [
            infer(model.network(features), awkward, nodes, features, with_hidden=True) for nodes in (None, [9, 3, 3])
        ]
        return [each.hidden.dense() for each in found], half

    expected, _ = answers(), cramp(monkeypatch, 0)
    assert_close((got := answers())[0], expected[0])
    assert_close(got[1], expected[1], atol=0.02, rtol=0.02)


def cramped_fit(rank, graph):
    made = cramp(pytest.MonkeyPatch(), 0)
    fit(graph, QUICK, norm="none")
    return bool(made)


def test_a_run_spills_into_its_folder_and_a_full_disk_loses_nothing(awkward, monkeypatch):
    roomy = fit(awkward, QUICK, norm="none", out="roomy")
    assert as_ranks(2, cramped_fit, awkward) == [True, True]
    assert_same_within_rounding("run", "roomy")
    expected, _ = predict(roomy, awkward, embeddings=True).to_pydict(), cramp(monkeypatch, 0)
    assert_close(predict(roomy, awkward, embeddings=True).to_pydict(), expected, atol=1e-5, rtol=0)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"needs .* of disk in .*full.*--scratch"):
        patch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10}))
        fit(awkward, QUICK, norm="none", out="full", validation="sampled")
    assert list(Path("full/checkpoints").iterdir())


def test_the_layout_of_ten_times_products():
    n = 24_490_290 * 4
    layers = [
        TableBytes(0, n * 100, (n * 256,)),
        TableBytes(0, n * 256, (n * 47,) * 2),
        TableBytes(0, n * 47, (n * 47,)),
    ]
    assert lay_out(layers, 40e9, n * 100) == (
        [(False, (False,)), (False, (False, False)), (False, (False,))],
        n * 356,
        0,
    )
    assert lay_out(layers, 13e9, n * 100) == (
        [(False, (True,)), (False, (False, True)), (False, (False,))],
        n * 100,
        n * 559,
    )


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1, max_size=4), st.integers(0, 30))
def test_a_layout_keeps_within_its_budget_and_spills_nothing_needlessly(sizes, budget):
    layers = [TableBytes(messages, 1, (out,)) for messages, out in sizes]
    layout, whole = lay_out(layers, budget), lay_out(layers, 99)
    assert layout.memory <= max(budget, sizes[-1][1]) and not layout.layers[-1].outputs[0]
    assert (layout.disk == 0) == (whole.memory <= max(budget, sizes[-1][1]))
