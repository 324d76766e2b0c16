"""Sparse features give what the same features give when they are dense."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows, import_tables
from sagehop.model import GraphSAGE
from sagehop.model.tables import SparseTable
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from sagehop.train import fit, predict
from tests.jobs import QUICK, assert_same_within_rounding

WORDS = 150
RELEASED = Path(__file__).parents[2] / "released"


@pytest.fixture
def dense(awkward):
    """The graph with bags of words as its features. Node 0 has no word, and no node has the first."""
    values = torch.randn(60, WORDS)
    x = torch.where(torch.rand(60, WORDS) < 0.04, values, 0)
    x[0] = 0
    x[:, 0] = 0
    return awkward.with_features(x)


@pytest.fixture
def sparse(dense):
    return dense.with_features(SparseRows.from_matrix(dense.x))


def count_every_matrix_as_large(monkeypatch):
    monkeypatch.setattr("sagehop.graph.sparse.LARGE", 0)


def sparse_forms_of(x):
    return [scipy.sparse.coo_array(x.numpy()), x.to_sparse(), x.to_sparse_csr()]


def as_features_of(graph, x):
    """What a new graph with the same edges makes of `x`."""
    return Graph.from_csr(graph.indptr, graph.indices, x=x).x


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"aggr": "sum", "norm": "batch", "residual": True, "hidden_channels": 64},
        {"normalize_features": True, "input_dropout": 0.4},
        {"num_layers": 1},
        {"aggr": "max", "input_dropout": 0.4},
    ],
    ids=str,
)
def test_a_model_gives_what_it_does_on_dense_features(dense, sparse, backend, settings):
    defaults = {"hidden_channels": 70, "num_layers": 2, "out_channels": 3, "dropout": 0.3}
    model = GraphSAGE(WORDS, **(defaults | settings))
    batch = next(iter(BlockLoader(dense, [3] * model.num_layers, [4, 0, 55, 4, 9])))

    def output_and_gradients(x, edges):
        out = model(x, edges, dropout_key=(1,))
        return out, torch.autograd.grad(out.square().sum(), list(model.parameters()))

    assert_close(output_and_gradients(sparse.x, batch), output_and_gradients(dense.x, batch), atol=2e-3, rtol=1e-3)
    assert_close(output_and_gradients(sparse.x, sparse), output_and_gradients(dense.x, dense), atol=2e-3, rtol=1e-3)
    for nodes in (None, [7, 0, 7]):
        assert_close(model.inference(sparse, nodes), model.inference(dense, nodes), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_large_product_and_its_gradient_are_torchs_on_any_threads(set_threads, threads):
    set_threads(threads)
    x = torch.where(torch.rand(5000, 40) < 0.1, torch.randn(5000, 40), 0)
    weight = torch.randn(65, 40, requires_grad=True)
    rows = torch.randint(5000, (4500,), dtype=torch.int32)
    grad = torch.randn(4500, 65)

    out = SparseTable(SparseRows.from_matrix(x)).take(rows).linear(weight)

    expected = x[rows] @ weight.T
    close = {"atol": 1e-3, "rtol": 1e-4}
    assert_close(out, expected, **close)
    assert_close(torch.autograd.grad(out, weight, grad), torch.autograd.grad(expected, weight, grad), **close)


def test_a_sparse_store_trains_and_predicts_as_the_dense_graph_does(dense, sparse):
    sparse.save("store")
    stored = Graph.open("store", mmap=False)

    dense_run = fit(dense, QUICK, norm="none", out="dense")
    fit(stored, QUICK, norm="none", out="sparse")
    bf16_run = fit(stored, QUICK, norm="none", precision="bf16")

    assert_same_within_rounding("dense", "sparse")
    of_stored, of_dense = (predict(dense_run, graph).drop_columns("split").to_pydict() for graph in (stored, dense))
    assert_close(of_stored, of_dense, atol=1e-5, rtol=0)
    assert_close(bf16_run.history[-1]["loss"], dense_run.history[-1]["loss"], atol=0, rtol=0.05)


def test_no_aggregator_makes_the_whole_table_dense(dense, sparse, monkeypatch):
    count_every_matrix_as_large(monkeypatch)
    monkeypatch.setattr("sagehop.model.inference.targets.CPU_CHUNK", 1000)
    monkeypatch.setattr("sagehop.graph.sparse.free_memory", lambda: dense.x[:55].nbytes)  # not quite every row
    model = GraphSAGE(WORDS, 8, 2, aggr="max")

    assert_close(model.inference(sparse), model.inference(dense))
    with pytest.raises(InputError, match="dense, which is not free"):
        sparse.to_pyg()


def test_a_gpu_trains_on_sparse_features_as_the_cpu_does_on_dense_ones(dense, sparse, gpu):
    gpu.hurry(4096)
    settings = {"norm": "none", "epochs": 2, "input_dropout": 0.2, "normalize_features": True}

    fit(sparse, QUICK, **settings, device="auto", out="sparse")
    with gpu.off():
        fit(dense, QUICK, **settings, out="dense")

    assert_same_within_rounding("dense", "sparse", slack=3)


def test_a_small_sparse_matrix_is_made_dense(dense):
    for matrix in sparse_forms_of(dense.x):
        assert torch.equal(as_features_of(dense, matrix), dense.x)


def test_a_large_sparse_matrix_stays_sparse_and_is_indexed_like_a_tensor(dense, monkeypatch):
    count_every_matrix_as_large(monkeypatch)

    for matrix in sparse_forms_of(dense.x):
        x = as_features_of(dense, matrix)
        assert isinstance(x, SparseRows)
        assert x.shape == (60, WORDS)
        for rows in (torch.tensor([3, 0, 3]), slice(5, 9), -1, dense.y == 1, [], [59]):
            assert torch.equal(x[rows], dense.x[rows])


def test_a_large_dense_matrix_stays_dense_and_pyg_always_gets_one(dense, sparse, monkeypatch):
    count_every_matrix_as_large(monkeypatch)

    assert isinstance(as_features_of(dense, dense.x), torch.Tensor)
    assert torch.equal(sparse.to_pyg().x, dense.x)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [("indices", WORDS, "out of range"), ("values", torch.nan, r"x\[\d+, \d+\] is nan"), ("indptr", 10**6, "indptr")],
)
def test_an_edit_is_checked_before_a_kernel_sees_it(sparse, part, value, message):
    model = GraphSAGE(WORDS, 8, 1)
    batch = next(iter(BlockLoader(sparse, [2])))

    getattr(sparse.x, part)[7] = value

    for use in (lambda: model(sparse.x, batch), sparse.check, lambda: sparse.x[[1]]):
        with pytest.raises(InputError, match=message):
            use()


def test_tables_import_sparse_as_they_would_dense(monkeypatch):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(400, size=length)) for length in rng.integers(9, size=300)]
    texts[3] = "w1 w1"  # a repeated word
    nodes = pd.DataFrame(
        {
            "id": range(300),
            "text": texts,
            "age": rng.random(300),
            "label": rng.integers(2, size=300),
            "town": rng.choice(["a", "b", None], 300),
        }
    )
    edges = pd.DataFrame({"src": range(299), "dst": range(1, 300)})
    dense = import_tables(edges, nodes, "dense", label="label", lists=["text"])

    count_every_matrix_as_large(monkeypatch)
    sparse = import_tables(edges, nodes, "sparse", label="label", lists=["text"])

    assert isinstance(sparse.x, SparseRows)
    assert torch.equal(sparse.x.to_dense(), dense.x)
    assert sparse.audit == dense.audit


def test_the_released_store_opens():
    graph = Graph.open(RELEASED / "store-3", mmap=False)

    assert graph.x.to_dense().tolist() == [[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, -3]]
    assert graph.num_edges == 4
