import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

from sagehop.graph import EdgeType, Graph
from sagehop.runtime import InputError
from tests.typed_graphs import shop_graph

WRITES = ("author", "writes", "paper")
CITES = ("paper", "cites", "paper")


@pytest.fixture
def papers():
    data = HeteroData()
    data["author"].num_nodes = 3
    data["paper"].x = torch.arange(8.0).view(4, 2)
    data["paper"].y = torch.tensor([0, 1, 1, 0])
    data["paper"].train_mask = torch.tensor([True, True, False, False])
    data["paper"].year = torch.tensor([2001, 2003, 2002, 2004])
    data[WRITES].edge_index = torch.tensor([[2, 0, 1, 0], [3, 0, 1, 1]])
    data[WRITES].share = torch.tensor([1.0, 0.5, 0.25, 0.75])
    data[CITES].edge_index = torch.tensor([[3, 1, 2], [0, 0, 0]])
    return data


def edges_of(store, *attributes):
    return sorted(zip(*store.edge_index.tolist(), *(store[name].tolist() for name in attributes), strict=True))


def test_pygs_typed_data_comes_back_as_it_was(papers):
    data = ToUndirected()(papers)

    back = Graph.from_pyg(data, weight_attr="share", time_attr="year").to_pyg()

    assert back.validate()
    assert back.metadata() == data.metadata()
    assert back["author"].num_nodes == 3
    for name in ("x", "y", "train_mask"):
        assert torch.equal(back["paper"][name], data["paper"][name])
    assert back["paper"].time.tolist() == data["paper"].year.tolist()
    assert edges_of(back[CITES]) == edges_of(data[CITES])
    for edge_type in (WRITES, tuple(EdgeType(*WRITES).reversed())):
        assert edges_of(back[edge_type], "edge_weight") == edges_of(data[edge_type], "share")
        assert "time" not in back[edge_type]


def test_no_weight_time_or_reverse_is_taken_unasked(papers):
    papers["paper"].time = papers["paper"].year
    papers[WRITES].edge_weight = papers[WRITES].share

    graph = Graph.from_pyg(papers)

    assert (graph.is_weighted, graph.is_timed) == (False, False)
    assert list(graph.edges) == [WRITES, CITES]
    assert graph.labelled == "paper"


@pytest.mark.parametrize("timed", [False, True])
def test_a_typed_graph_comes_back_from_pyg_unchanged(timed):
    graph = shop_graph(timed=timed, weighted=True)

    back = Graph.from_pyg(graph.to_pyg(), weight_attr="edge_weight", time_attr="time" if timed else None)

    assert back.types == graph.types
    expected = graph.tensors() | {name: rows.sort().values for name, rows in graph.splits.items()}
    torch.testing.assert_close(back.tensors(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("times", "of_edges"),
    [
        ({"time": [5, 1, 3]}, [1, 5]),
        ({"time": [9, 7]}, [7, 9]),
        ({"time": [5, 1, 3], "edge_time": [2, 4]}, [4, 5]),
    ],
)
def test_a_datas_times_are_its_nodes_or_its_edges(times, of_edges):
    data = Data(edge_index=torch.tensor([[0, 1], [2, 2]]), num_nodes=3)
    data.update({name: torch.tensor(values) for name, values in times.items()})

    graph = Graph.from_pyg(data, time_attr="time")

    assert graph.indices.tolist() == [1, 0]
    assert graph.relation.time.tolist() == of_edges
    assert Graph.from_pyg(graph.to_pyg(), time_attr="time").digest() == graph.digest()


def test_times_that_could_be_of_nodes_or_of_edges_need_a_name_that_says_which():
    times = torch.tensor([1, 2])
    data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=2)

    with pytest.raises(InputError, match="node_time or edge_time"):
        Graph.from_pyg(data.clone().update({"t": times}), time_attr="t")
    assert Graph.from_pyg(data.update({"edge_time": times}), time_attr="edge_time").nodes["node"].time is None


def test_labels_may_have_times_of_their_own(papers):
    rows = {"y": [1, 0, 1], "label_nodes": [0, 0, 3], "label_times": [2005, 2006, 2005]}

    graph = Graph.from_pyg(papers, time_attr="year", train=[0, 2], valid={"paper": [1]}, **rows)

    seeds = graph.seeds(graph.valid)
    assert (seeds.nodes.tolist(), seeds.times.tolist()) == ([0], [2006])


@pytest.mark.parametrize(
    ("store", "attributes", "options", "message"),
    [
        ("author", {"y": torch.zeros(3)}, {}, "author, paper. Name it with labelled="),
        ("author", {}, {"labelled": "author"}, "ToUndirected"),
        ("author", {}, {"labelled": "venue"}, "'venue', but the graph has author, paper"),
        ("author", {}, {"weight_attr": "w"}, "no edges have"),
        ("author", {}, {"time_attr": "t"}, "no nodes or edges have"),
        ("author", {}, {"train": {"author": [0]}}, "the labelled type is paper"),
        ("author", {"year": torch.zeros(2)}, {"time_attr": "year"}, "node type author: year has the shape"),
        ("author", {"num_nodes": 2}, {}, "edge type author.writes.paper: .*out of range"),
        (WRITES, {"edge_attr": torch.ones(4, 3)}, {}, "edge_attr cannot be carried over"),
        (WRITES, {"share": -torch.ones(4)}, {"weight_attr": "share"}, "not negative"),
        (("paper", "in", "venue"), {"edge_index": torch.zeros(2, 1)}, {}, "'venue', which is empty"),
        (("paper", "near", "paper"), {"adj_t": torch.eye(4)}, {}, "no edge_index, but only adj_t"),
    ],
)
def test_what_cannot_be_carried_over_is_named(papers, store, attributes, options, message):
    papers[store].update(attributes)

    with pytest.raises(InputError, match=message):
        Graph.from_pyg(papers, **options)


@pytest.mark.parametrize("time_attr", [None, "time"])
def test_a_graph_with_no_labels_keeps_each_edges_split(time_attr):
    data = HeteroData(user={"num_nodes": 3}, place={"num_nodes": 2})
    visits = {"edge_index": torch.tensor([[0, 1, 2], [1, 0, 1]]), "part": torch.tensor([2, 1, 0])}
    data["user", "visits", "place"].update(visits | {"time": torch.tensor([9.0, 5.0, 1.0])})

    graph = Graph.from_pyg(data, time_attr=time_attr, edge_split_attr="part")
    back = graph.to_pyg()

    edges = back["user", "visits", "place"]
    assert graph.labelled == "user"
    assert sorted(zip(edges.edge_index[0].tolist(), edges.edge_split.tolist(), strict=True)) == [(0, 2), (1, 1), (2, 0)]
    assert Graph.from_pyg(back, time_attr=time_attr, edge_split_attr="edge_split").digest() == graph.digest()


@pytest.mark.parametrize(
    ("part", "name", "message"),
    [([0, 256], "part", r"split\[1\] is 256"), ([0], "part", "there are 2 edges"), ([0, 1], "set", "edge_split_attr")],
)
def test_a_faulty_edge_split_is_refused(part, name, message):
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3, part=torch.tensor(part))
    with pytest.raises(InputError, match=message):
        Graph.from_pyg(data, edge_split_attr=name)
