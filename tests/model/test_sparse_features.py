import dataclasses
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


@pytest.fixture
def words(awkward):
    """The graph with dense and with sparse features. Node 0 has no word, and no node has the first."""
    x = torch.randn(60, 150) * (torch.rand(60, 150) < 0.04)
    x[0] = x[:, 0] = 0
    return dataclasses.replace(awkward, x=x), dataclasses.replace(awkward, x=SparseRows.from_matrix(x))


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
def test_a_model_gives_what_it_does_on_dense_features(words, backend, settings):
    model = GraphSAGE(150, **{"hidden_channels": 70, "num_layers": 2, **settings}, out_channels=3, dropout=0.3)
    batch = next(iter(BlockLoader(words[0], [3] * model.num_layers, [4, 0, 55, 4, 9])))

    def answers(graph):
        outputs = [model.train()(graph.x, over, dropout_key=(1,)) for over in (batch, graph)]
        return outputs, [torch.autograd.grad(out.square().sum(), list(model.parameters())) for out in outputs]

    assert_close(*map(answers, words), atol=2e-3, rtol=1e-3)
    for nodes in (None, [7, 0, 7]):
        assert_close(*(model.inference(graph, nodes) for graph in words), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("threads", [1, 4])
def test_the_gradient_with_several_threads(set_threads, threads):
    set_threads(threads)
    x, weight = torch.randn(5000, 40) * (torch.rand(5000, 40) < 0.1), torch.randn(65, 40, requires_grad=True)
    rows, grad = torch.randint(5000, (4500,), dtype=torch.int32), torch.randn(4500, 65)
    outputs = SparseTable(SparseRows.from_matrix(x)).take(rows).linear(weight), x[rows] @ weight.T
    assert_close(*((out, torch.autograd.grad(out, weight, grad)) for out in outputs), atol=1e-3, rtol=1e-4)


def test_a_store_a_run_and_predictions(words):
    words[1].save("store")
    graphs = {"dense": words[0], "sparse": Graph.open("store", mmap=False)}
    runs = [fit(graph, QUICK, norm="none", out=name) for name, graph in graphs.items()]
    assert_same_within_rounding("dense", "sparse")
    assert_close(*(predict(runs[0], graph).to_pydict() for graph in graphs.values()), atol=1e-5, rtol=0)
    half = fit(graphs["sparse"], QUICK, norm="none", precision="bf16")
    assert_close(half.history[-1]["loss"], runs[0].history[-1]["loss"], atol=0, rtol=0.05)


def test_no_aggregator_makes_the_whole_table_dense(words, monkeypatch):
    monkeypatch.setattr("sagehop.model.inference.targets.CPU_CHUNK", 1000)
    monkeypatch.setattr("sagehop.graph.sparse.LARGE", 0)
    monkeypatch.setattr("sagehop.graph.sparse.free_memory", lambda: 4 * 55 * 150)
    model = GraphSAGE(150, 8, 2, aggr="max")
    assert_close(*(model.inference(graph) for graph in words))
    with pytest.raises(InputError, match="dense, which is not free"):
        words[1].to_pyg()


def test_on_a_gpu(words, gpu):
    gpu.hurry(4096)
    settings = {"norm": "none", "epochs": 2, "input_dropout": 0.2, "normalize_features": True}
    fit(words[1], QUICK, **settings, device="auto", out="sparse")
    with gpu.off():
        fit(words[0], QUICK, **settings, out="dense")
    assert_same_within_rounding("dense", "sparse", slack=3)


def test_only_a_large_sparse_matrix_stays_sparse(words, monkeypatch):
    dense, csr = words[0], (words[0].indptr, words[0].indices)
    forms = scipy.sparse.coo_array(dense.x.numpy()), dense.x.to_sparse(), dense.x.to_sparse_csr()
    assert all(torch.equal(Graph.from_csr(*csr, x=x).x, dense.x) for x in forms)
    monkeypatch.setattr("sagehop.graph.sparse.LARGE", 0)
    for x in (Graph.from_csr(*csr, x=x).x for x in forms):
        assert isinstance(x, SparseRows) and x.shape == (60, 150)
        for rows in (torch.tensor([3, 0, 3]), slice(5, 9), -1, dense.y == 1, [], [59]):
            assert torch.equal(x[rows], dense.x[rows])
    assert torch.equal(words[1].to_pyg().x, dense.x) and isinstance(Graph.from_csr(*csr, x=dense.x).x, torch.Tensor)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [("indices", 150, "out of range"), ("values", torch.nan, r"x\[\d+, \d+\] is nan"), ("indptr", 10**6, "indptr")],
)
def test_an_edit_is_checked_before_a_kernel_sees_it(words, part, value, message):
    graph, model = words[1], GraphSAGE(150, 8, 1)
    batch = next(iter(BlockLoader(graph, [2])))
    getattr(graph.x, part)[7] = value
    for use in (lambda: model(graph.x, batch), graph.check, lambda: graph.x[[1]]):
        with pytest.raises(InputError, match=message):
            use()


def test_tables_import_sparse_as_they_would_dense(monkeypatch):
    rng = np.random.default_rng(0)
    text = [" ".join(f"w{word}" for word in rng.integers(400, size=size)) for size in rng.integers(9, size=300)]
    nodes = pd.DataFrame({"id": range(300), "text": text, "age": rng.random(300), "label": rng.integers(2, size=300)})
    nodes.loc[3, "text"], nodes["town"] = "w1 w1", rng.choice(["a", "b", None], 300)
    edges = pd.DataFrame({"src": range(299), "dst": range(1, 300)})
    dense = import_tables(edges, nodes, "dense", label="label", lists=["text"])
    monkeypatch.setattr("sagehop.graph.sparse.LARGE", 0)
    sparse = import_tables(edges, nodes, "sparse", label="label", lists=["text"])
    assert (
        isinstance(sparse.x, SparseRows) and torch.equal(sparse.x.to_dense(), dense.x) and sparse.audit == dense.audit
    )


def test_the_released_store_opens():
    graph = Graph.open(Path(__file__).parents[1] / "released/store-3", mmap=False)
    assert graph.x.to_dense().tolist() == [[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, -3]] and graph.num_edges == 4
