"""Graphs of several types, with weights and times: what they promise, and their stores."""

import dataclasses

import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import EdgeType, Graph, NodeSet, Relation
from sagehop.graph.types import EDGE, MAX_NODE_TYPES, NODE
from sagehop.runtime import InputError
from tests.typed_graphs import PLACED_BY, VIEWED, shop_graph


def nodes_at(*times):
    return NodeSet(torch.zeros(len(times), 1), time=torch.tensor(times, dtype=torch.float64))


def test_a_row_is_sorted_by_the_later_of_an_edges_time_and_its_sources():
    sources, targets = nodes_at(5, 0, 9), nodes_at(99, 99)

    relation = Relation.from_edges(
        [[2, 0, 1, 1], [0, 0, 1, 0]], sources, targets, weight=[1, 2, 3, 4], time=[1, 2, 3, 7]
    )

    assert relation.indptr.tolist() == [0, 3, 4]
    assert relation.indices.tolist() == [0, 1, 2, 1]
    assert relation.time.tolist() == [5, 7, 9, 3]
    assert relation.weight.tolist() == [2, 4, 1, 3]


@pytest.mark.parametrize("mmap", [True, False])
def test_a_store_gives_back_every_part(mmap):
    graph = shop_graph(timed=True, weighted=True)
    shops = dataclasses.replace(graph.nodes["shop"], ids=pa.chunked_array([list("abcde")]))
    graph = dataclasses.replace(graph, nodes={**graph.nodes, "shop": shops}, dated=True)

    graph.save("store")
    opened = Graph.open("store", mmap=mmap, verify=True)

    assert_close(opened.tensors(), graph.tensors(), atol=0, rtol=0, equal_nan=True)
    assert (opened.types, opened.dated, opened.digest()) == (graph.types, True, graph.digest())
    assert opened.nodes["shop"].ids.to_pylist() == list("abcde")
    assert opened.ids is None


def test_the_hash_covers_names_and_times():
    graph = shop_graph(timed=True)
    renamed = {each._replace(name=each.name.upper()): relation for each, relation in graph.edges.items()}
    later = {**graph.edges, VIEWED: dataclasses.replace(graph.edges[VIEWED], time=graph.edges[VIEWED].time + 1)}

    digests = {dataclasses.replace(graph, edges=edges).digest() for edges in (graph.edges, renamed, later)}

    assert len(digests) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda relation: {"time": relation.time.flip(0)}, "time falls within a row"),
        (lambda relation: {"time": relation.time - 1}, "at least its source's"),
        (lambda _: {"time": None}, "at least its source's"),
        (lambda relation: {"weight": -torch.ones(relation.num_edges)}, "not negative"),
        (lambda _: {"weight": torch.ones(3)}, "weight has 3 values"),
        (lambda relation: {"indices": relation.indices + 200}, "out of range"),
    ],
)
def test_a_relation_that_breaks_a_promise_is_refused_by_name(change, message):
    graph = shop_graph(timed=True)
    graph.edges[PLACED_BY] = dataclasses.replace(graph.edges[PLACED_BY], **change(graph.edges[PLACED_BY]))

    with pytest.raises(InputError, match=f"order.placed_by.customer: .*{message}"):
        graph.check()


def test_a_label_before_its_node_is_refused():
    nodes = nodes_at(5, 6)
    parts = {NODE: nodes}, {EDGE: Relation.from_edges([[0], [1]], nodes, nodes)}

    with pytest.raises(InputError, match=r"label_times\[1\] is 5.5, which is before"):
        Graph.from_parts(*parts, y=[0, 1], label_nodes=[0, 1], label_times=[5, 5.5])


def test_unknown_types_and_too_many_are_refused():
    nodes = nodes_at(1)
    relation = Relation.from_edges([[0], [0]], nodes, nodes)

    with pytest.raises(InputError, match="names the node type 'b'"):
        Graph.from_parts({"a": nodes}, {EdgeType("a", "to", "b"): relation}, "a")
    with pytest.raises(InputError, match=f"1 to {MAX_NODE_TYPES} node types"):
        Graph.from_parts({str(number): nodes for number in range(MAX_NODE_TYPES + 1)}, {EDGE: relation})


def test_a_seeds_time_is_its_labels_or_else_after_every_event():
    rows = torch.tensor([3, -1])
    with_rows = shop_graph(timed=True)
    without = shop_graph(timed=True, label_rows=False)
    last = max(float(relation.time.max()) for relation in without.edges.values() if relation.time is not None)

    assert with_rows.seeds(rows).nodes.tolist() == [with_rows.label_rows.nodes[3], -1]
    assert with_rows.seeds(rows).times[0] == with_rows.label_rows.times[3]
    assert last < without.seeds(rows).times[0] < last + 1e-9


def test_where_no_node_or_edge_has_a_time_the_graph_ends_after_its_labels_or_else_its_dates():
    nodes = NodeSet(torch.zeros(3, 1), dates=[[1000], [torch.nan], [9000]])
    parts = {NODE: nodes}, {EDGE: Relation.from_edges([[0, 1], [1, 2]], nodes, nodes)}

    assert 2000 < Graph.from_parts(*parts, label_nodes=[0, 1], label_times=[2000, 1500]).end < 2001
    assert 9000 < Graph.from_parts(*parts).end < 9001


def test_nodes_take_arrays_and_whole_times():
    nodes = NodeSet(torch.ones(2, 1).double().numpy(), time=torch.tensor([1_700_000_001, 1_700_000_000]))

    graph = Graph.from_parts({NODE: nodes}, {EDGE: Relation.from_edges([[0, 1], [0, 0]], nodes, nodes)})

    assert graph.relation.time.tolist() == [1_700_000_000, 1_700_000_001]
    assert_close(graph.x, torch.ones(2, 1))


def test_a_method_refuses_an_unknown_node_type():
    graph = shop_graph()

    with pytest.raises(InputError, match="'shpo', but the graph has customer"):
        graph.degrees("shpo")
    with pytest.raises(InputError, match="'shpo', but the graph has customer"):
        graph.with_features(graph.x, "shpo")
