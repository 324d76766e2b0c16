import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch_geometric.nn import SimpleConv

from sagehop.graph import Graph, SparseRows, import_tables
from sagehop.train.evaluation import inputs
from sagehop.train.evaluation.inputs import Projection


def test_the_inputs_are_the_features_their_means_and_the_degree(awkward, monkeypatch):
    monkeypatch.setattr(inputs, "STRIP", 4)
    edges = awkward.to_pyg().edge_index
    one_hop = SimpleConv("mean")(awkward.x, edges)
    two_hops = SimpleConv("mean")(one_hop, edges)
    expected = torch.cat([awkward.x, one_hop, two_hops, torch.bincount(edges[1], minlength=60)[:, None]], dim=1)

    of_train, of_test = Projection.fitted_on(awkward).inputs(awkward, [awkward.train, awkward.test])

    np.testing.assert_allclose(of_train, expected[awkward.train], atol=1e-6)
    np.testing.assert_allclose(of_test, expected[awkward.test], atol=1e-6)


def test_a_wide_bag_is_cut_and_the_other_columns_stay_as_they_are():
    random = np.random.default_rng(0)
    words = [[f"w{word}" for word in random.choice(200, 8, replace=False)] for _ in range(300)]
    nodes = pd.DataFrame({"id": range(300), "age": random.normal(size=300), "words": words})
    nodes = nodes.assign(is_rare=random.random(300) < 0.05, label=random.choice(["a", "b"], 300))
    graph = import_tables(pd.DataFrame({"src": range(299), "dst": range(1, 300)}), nodes, "store", label="label")

    projection = Projection.fitted_on(graph)
    (found,) = projection.inputs(graph, [torch.arange(300)])

    assert (projection.bag_width, projection.own_width) == (200, 2 + 64)
    np.testing.assert_array_equal(found[:, :2], graph.x[:, [0, -1]])
    singular_values = np.linalg.svd(graph.x[:, 1:-1], compute_uv=False)
    assert np.square(found[:, 2:66]).sum() == pytest.approx(np.square(singular_values[:64]).sum(), rel=0.02)


def test_sparse_features_give_what_dense_ones_do(awkward):
    matrix = sparse.random_array((60, 300), density=0.03, dtype=np.float32, random_state=0)
    forms = (matrix.toarray(), SparseRows.from_matrix(matrix))
    graphs = [Graph.from_csr(awkward.indptr, awkward.indices, x=x) for x in forms]

    of_dense, of_sparse = (Projection.fitted_on(graph).inputs(graph, [torch.arange(60)])[0] for graph in graphs)

    np.testing.assert_allclose(of_sparse, of_dense, atol=1e-4)
