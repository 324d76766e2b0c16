import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import contains_self_loops, homophily, is_undirected

from sagehop.graph import generate
from sagehop.runtime import InputError


@pytest.fixture(scope="module")
def graph():
    return generate(0.02)


def test_it_has_the_shape_of_products(graph):
    edge_index = graph.to_pyg().edge_index
    degree = graph.indptr.diff().float()
    assert (graph.num_nodes, graph.num_edges) == (48981, 2474366)
    assert (graph.num_features, graph.num_classes) == (100, 47)
    assert (len(graph.train), len(graph.valid), len(graph.test)) == (3932, 787, 44262)
    assert is_undirected(edge_index)
    assert not contains_self_loops(edge_index)
    pairs = edge_index[0] * graph.num_nodes + edge_index[1]
    assert len(pairs.unique()) == graph.num_edges
    assert homophily(edge_index, graph.y) == pytest.approx(0.81, abs=0.04)
    assert degree[graph.train].mean() > 3 * degree.mean()
    assert (degree == 0).any()
    assert abs(torch.corrcoef(edge_index.float())[0, 1]) < 0.02  # the ids are shuffled


def test_its_labels_need_its_edges(graph):
    mean = SimpleConv("mean")(graph.x[:, :40], graph.to_pyg().edge_index)

    def score(x):
        return RidgeClassifier().fit(x[graph.train], graph.y[graph.train]).score(x[graph.valid], graph.y[graph.valid])

    assert score(mean) > score(graph.x) + 0.25


def test_the_seed_fixes_it():
    digest = generate(0.001, seed=1).digest()
    assert generate(0.001, seed=1).digest() == digest
    assert generate(0.001, seed=2).digest() != digest


@pytest.mark.parametrize("scale", [0, -1, float("nan"), 800, 1e9])
def test_impossible_scales_are_refused(scale):
    with pytest.raises(InputError, match=r"[Ss]cale"):
        generate(scale)
