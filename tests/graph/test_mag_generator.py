import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from torch_geometric.nn import SimpleConv

from sagehop.graph import EdgeType, generate_mag

CITES = EdgeType("paper", "cites", "paper")


@pytest.fixture(scope="module")
def graph():
    return generate_mag(0.01)


def pairs_of(relation):
    return torch.stack([relation.indices.long(), torch.repeat_interleave(relation.indptr.diff())])


def test_it_has_a_hundredth_of_ogbn_mag(graph):
    shapes = {name: tuple(x.shape) for name, x in graph.x_dict.items()}
    counts = {edge_type.name: relation.num_edges for edge_type, relation in graph.edges.items()}
    forward = {"writes": 71457, "cites": 54163, "has_topic": 75051, "affiliated_with": 10440}

    assert shapes == {"paper": (7364, 128), "author": (11346, 0), "institution": (349, 0), "field_of_study": (600, 0)}
    assert counts == forward | {f"rev_{name}": count for name, count in forward.items()}
    assert (len(graph.train), len(graph.valid), len(graph.test)) == (6296, 648, 420)
    assert (graph.labelled, graph.num_classes, graph.recipe) == ("paper", 349, "typed")


def test_its_edges_are_distinct_and_reversed_and_have_hubs(graph):
    for edge_type in graph.types.edges[::2]:
        relation = graph.edges[edge_type]
        pairs = pairs_of(relation)
        reverses = pairs_of(graph.edges[edge_type.reversed()])

        assert set(zip(*pairs.tolist(), strict=True)) == set(zip(*reverses.flip(0).tolist(), strict=True))
        assert len((pairs[0] * relation.num_dst + pairs[1]).unique()) == relation.num_edges
        assert relation.indptr.diff().max() > 10 * relation.indptr.diff().median()
    citing, cited = pairs_of(graph.edges[CITES])
    assert (citing != cited).all()
    assert abs(torch.corrcoef(torch.stack([citing, cited]).float())[0, 1]) < 0.05  # the ids are shuffled


def test_its_labels_need_its_edges(graph):
    both_ways = torch.cat([pairs_of(graph.edges[CITES]), pairs_of(graph.edges[CITES.reversed()])], 1)
    mean = SimpleConv("mean")(graph.x, both_ways)

    def score(x):
        return RidgeClassifier().fit(x[graph.train], graph.y[graph.train]).score(x[graph.valid], graph.y[graph.valid])

    assert score(mean) > score(graph.x) + 0.15


def test_the_seed_fixes_it():
    digest = generate_mag(0.001, seed=1).digest()
    assert generate_mag(0.001, seed=1).digest() == digest
    assert generate_mag(0.001, seed=2).digest() != digest
