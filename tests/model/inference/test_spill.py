"""Exact inference with its tables on disk."""

import collections
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from sagehop.model import GraphSAGE
from sagehop.model.inference import infer, infer_in_parts, passes, storage, targets
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables import DenseTable, SpilledTable, as_tables
from sagehop.model.tables.shared import SharedTable
from sagehop.runtime import InputError, limits
from sagehop.runtime.distributed.rendezvous import joined
from sagehop.train import fit, predict
from tests.jobs import QUICK, as_ranks, assert_same_within_rounding


def limit_memory(monkeypatch, budget):
    """Inference has `budget` bytes for its tables. Returns the list that gets the shape of each spilled one."""
    spilled_shapes = []

    def spilled_table(*arguments):
        table = SpilledTable(*arguments)
        spilled_shapes.append(table.shape)
        return table

    monkeypatch.setattr(storage, "SpilledTable", spilled_table)
    monkeypatch.setattr(storage, "ALWAYS_FITS", 0)
    monkeypatch.setattr(storage, "USABLE", 1)
    monkeypatch.setattr(storage, "working_bytes", lambda *_: 0)
    monkeypatch.setattr(limits, "free_memory", lambda: budget)
    # As on a large graph, there are several chunks, and the targets are reordered.
    monkeypatch.setattr(targets, "CPU_CHUNK", 2000)
    for threshold in ("REORDER_EDGES", "REORDER_DEGREE", "REORDER_BYTES"):
        monkeypatch.setattr(passes, threshold, 0)
    return spilled_shapes


@pytest.mark.parametrize("budget", [0, 1800, 9000, 17000])
@pytest.mark.parametrize(
    "settings",
    [
        {"out_channels": 3},
        {"out_channels": 40, "aggr": "sum", "norm": "layer", "residual": True, "normalize_features": True},
        {"out_channels": 3, "aggr": "max", "project": True, "norm": "batch"},
        {"out_channels": 3, "degree": True, "scaling": FeatureScaling([2, 5], [0, 1], [0.1, 2], [1, 3])},
        {"out_channels": 3, "aggr": "std", "residual": True},
    ],
    ids=str,
)
def test_spilled_inference_is_the_full_batch_pass(awkward, monkeypatch, settings, budget):
    model = GraphSAGE(9, 70, 3, **settings).eval()
    expected = model.double()(awkward.x.double(), awkward).float()
    model.float()
    spilled_shapes = limit_memory(monkeypatch, budget)

    assert_close(model.inference(awkward, scratch="scratch"), expected, atol=2e-3, rtol=1e-4)
    assert spilled_shapes
    assert os.listdir("scratch") == []
    nodes = [5, 0, 55, 5]
    assert_close(model.inference(awkward, nodes), expected[nodes], atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("nodes", [None, [9, 3, 3]], ids=str)
def test_spilling_leaves_the_embeddings_as_they_are(awkward, monkeypatch, nodes):
    model = GraphSAGE(9, 70, 3, 3).eval()
    features = as_tables(awkward.x)

    @torch.no_grad()
    def embeddings():
        return infer(model.network(features), awkward, nodes, features, with_hidden=True).hidden.dense()

    expected = embeddings()
    limit_memory(monkeypatch, 0)

    assert_close(embeddings(), expected)


def test_bf16_tables_spill(awkward, monkeypatch):
    model = GraphSAGE(9, 70, 3, 3)

    with torch.autocast("cpu", torch.bfloat16):
        expected = model.inference(awkward)
        limit_memory(monkeypatch, 0)
        out = model.inference(awkward)

    assert_close(out, expected, atol=0.02, rtol=0.02)


def fit_with_no_memory(rank, graph):
    """Returns whether it spilled."""
    spilled_shapes = limit_memory(pytest.MonkeyPatch(), 0)
    fit(graph, QUICK, norm="none", out="spilled")
    return bool(spilled_shapes)


def test_a_run_on_two_ranks_and_a_prediction_are_the_same_when_they_spill(awkward, monkeypatch):
    run = fit(awkward, QUICK, norm="none", out="in-memory")
    expected = predict(run, awkward, embeddings=True).drop_columns("split").to_pydict()

    assert as_ranks(2, fit_with_no_memory, awkward) == [True, True]
    assert_same_within_rounding("spilled", "in-memory")
    limit_memory(monkeypatch, 0)
    assert_close(predict(run, awkward, embeddings=True).drop_columns("split").to_pydict(), expected, atol=1e-5, rtol=0)


def test_a_run_spills_into_its_folder_and_a_full_disk_loses_nothing(awkward, monkeypatch):
    limit_memory(monkeypatch, 0)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=10))

    with pytest.raises(InputError, match=r"needs .* of disk in .*the-run.*--scratch"):
        fit(awkward, QUICK, norm="none", out="the-run", validation="sampled")

    assert list(Path("the-run/checkpoints").iterdir())


def infer_with_shared_tables(rank, model, graph, can_share):
    """Returns the outputs, the same from parts, and how many shared tables had a part that this rank did not write."""
    patch = pytest.MonkeyPatch()
    patch.setattr(storage, "SHARED_FROM", 0)
    patch.setattr(targets, "CPU_CHUNK", 2000)
    if not can_share and rank == 2:
        patch.setattr(os, "readlink", lambda path: "a file of some other process")
    written = collections.Counter()
    write = DenseTable.write

    def counting(table, rows, values):
        written[table] += len(values) * isinstance(table, SharedTable)
        write(table, rows, values)

    patch.setattr(DenseTable, "write", counting)
    features = as_tables(graph.x)
    with joined(True, "cpu", 1, 60) as ranks, torch.no_grad():
        outputs = infer(model.network(features), graph, None, features, ranks=ranks).outputs
        outputs += 1  # which must not reach the other ranks
        ranks.meet()
        parts = [part.outputs for part in infer_in_parts(model.network(features), graph, None, features, ranks=ranks)]
    assert max(map(len, parts)) < len(outputs) / 2
    return (
        (outputs - 1).tolist(),
        torch.cat(parts).tolist(),
        sum(0 < count < len(table) for table, count in written.items()),
    )


@pytest.mark.parametrize("can_share", [True, False])
def test_the_ranks_of_a_machine_each_write_a_part_of_one_table(awkward, can_share):
    model = GraphSAGE(9, 70, 3, 3, aggr="max", project=True).eval()
    expected = model(awkward.x, awkward).tolist()

    outputs, from_parts, shared = zip(*as_ranks(3, infer_with_shared_tables, model, awkward, can_share), strict=True)

    assert_close(outputs, (expected,) * 3, atol=1e-5, rtol=1e-4)
    assert_close(from_parts, (expected,) * 3, atol=1e-5, rtol=1e-4)
    assert [count > 0 for count in shared] == [can_share] * 3
