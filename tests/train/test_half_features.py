"""Features in float16, against the same values in float32."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph, import_tables
from sagehop.model import GraphSAGE, ops
from sagehop.model.tables.half import HalfTable
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader
from sagehop.train import evaluate, fit, predict
from tests.jobs import QUICK
from tests.typed_graphs import shop_graph


def in_type(graph, *dtypes):
    """The features after each of these conversions."""
    for dtype in dtypes:
        for name, x in graph.x_dict.items():
            graph = graph.with_features(x.to(dtype), name)
    return graph


def test_the_kernel_widens_every_float16_as_torch_does():
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).view(-1, 64)
    itself = Block.one_edge_each(torch.arange(len(every), dtype=torch.int32), len(every))

    both = ops.aggregate(every, itself, "sum", every, None, torch.float32)

    assert_close(both, every.float().repeat(1, 2), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("typed", "settings"),
    [
        (False, {}),
        (False, {"fanouts": (3, -1), "residual": True, "hidden": 2}),
        (False, {"aggr": "pool", "input_dropout": 0.2}),
        (False, {"aggr": "lstm", "normalize_features": True}),
        (False, {"scale_features": True, "aggr": "max"}),
        (False, {"task": "links", "id_embeddings": 4}),
        (True, {"residual": True}),
    ],
    ids=str,
)
def test_a_run_is_that_of_the_widened_features_which_are_never_made(awkward, monkeypatch, typed, settings):
    awkward.x[3, 0] = 1000  # a heavy tail
    graph = shop_graph() if typed else awkward
    config = dataclasses.replace(QUICK, norm="layer", epochs=2, lr=0.002, **settings)
    expected = fit(in_type(graph, torch.float16, torch.float32), config, out="wide")
    in_type(graph, torch.float16).save("store")
    monkeypatch.setattr("sagehop.model.tables.LARGE", 0)
    monkeypatch.setattr(HalfTable, "dense", None)

    found = fit(Graph.open("store"), config, out="half")

    assert found.history[-1]["loss"] == pytest.approx(expected.history[-1]["loss"], rel=2e-3)
    column = "embedding" if "task" in settings else "probability"
    assert_close(
        predict(found, "store")[column].to_pylist(), predict(expected, graph)[column].to_pylist(), atol=1e-2, rtol=0
    )


def test_a_model_takes_them_in_a_loop_of_ones_own_and_a_half_model_stays_half(awkward):
    model = GraphSAGE(9, 8, 2)
    batch = next(iter(BlockLoader(awkward, [3, 3])))
    x = awkward.x.half()

    assert_close(model(x, batch), model(x.float(), batch))
    assert model.half()(x, batch).dtype == torch.float16


def tables(values):
    count = len(values)
    edges = pd.DataFrame({"src": range(count), "dst": np.roll(np.arange(count), 1)})
    return edges, pd.DataFrame({"id": range(count), "label": np.arange(count) % 2, "size": values})


def test_tables_are_imported_in_half_precision_and_evaluated():
    edges, nodes = tables(np.random.default_rng(0).normal(size=200))

    wide, half = (import_tables(edges, nodes, str(flag), label="label", half=flag) for flag in (False, True))

    assert_close(half.x, wide.x.half(), atol=0, rtol=0)
    assert evaluate(fit(half, QUICK, epochs=1), half) is not None


def test_a_feature_that_is_too_large_is_refused_and_leaves_no_store():
    edges, nodes = tables(np.random.default_rng(0).normal(size=200))
    features = np.random.default_rng(1).normal(size=(200, 2)).astype(np.float32)
    features[5, 1] = 1e6

    with pytest.raises(InputError, match=r"half precision ends at 65,504\. Leave out --half"):
        import_tables(edges, nodes, "store", label="label", feature_file=features, half=True)

    assert not Path("store").exists()


@pytest.mark.parametrize(("centre", "spread"), [(40.75, 0.003), (-73.98, 0.05), (5e-9, 1e-9)])
def test_a_feature_that_rounding_would_blur_is_refused(centre, spread):
    edges, nodes = tables(np.random.default_rng(0).normal(size=200))
    features = np.random.default_rng(1).normal([0, centre], [1, spread], size=(200, 2)).astype(np.float32)

    with pytest.raises(InputError, match=r"Feature \d runs from .* Standardise it, or leave out --half"):
        import_tables(edges, nodes, "store", label="label", feature_file=features, half=True)

    assert not Path("store").exists()


def test_a_constant_a_year_and_a_sorted_feature_are_kept_whatever_the_blocks(monkeypatch):
    monkeypatch.setattr("sagehop.graph.half.BLOCK", 8)
    edges, nodes = tables(np.random.default_rng(0).normal(size=200))
    features = np.column_stack([np.full(200, 0.1), 2015 + np.arange(200) % 3, np.linspace(40, 50, 200)])
    options = {"label": "label", "feature_file": features.astype(np.float32)}

    wide, half = (import_tables(edges, nodes, str(flag), half=flag, **options) for flag in (False, True))

    assert_close(half.x, wide.x.half(), atol=0, rtol=0)


def test_the_released_store_opens():
    graph = Graph.open(shutil.copytree(Path(__file__).parents[1] / "released/store-6", "store"), mmap=False)

    assert (graph.x.dtype, graph.x.tolist()) == (torch.float16, [[0.5, -2], [1, 65504], [0, 0.25]])
