"""Imports with no labels, whose task is their links."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sagehop.graph import import_schema, import_tables, propose_schema
from sagehop.graph.links.preparing import for_links
from sagehop.runtime import InputError
from tests.graph.tables.conftest import EDGES, NODES, as_run, pairs

VISITS = "user,place\n1,1\n1,7\n2,7\n3,9\n"


def test_edges_alone_give_nodes_with_no_labels_and_no_features(links):
    graph = links("src,dst\nb,a\nc,b\n")

    assert pairs(graph) == [("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")]
    assert graph.x.shape == (3, 0)
    assert graph.y.tolist() == [-1] * 3
    assert not any(map(len, graph.splits.values()))
    assert graph.is_plain and not graph.has_labels and "label" not in graph.encoding
    assert graph.recipe == "links"
    assert "Task: links" in str(graph) and "task='links'" in repr(graph)
    assert "There is no label" in repr(graph.audit) and "--label" in repr(graph.audit)


def test_the_order_of_the_rows_changes_nothing(links):
    assert links("src,dst\nb,a\nc,b\n").digest() == links("src,dst\nc,b\nb,a\n").digest()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5 6\n6 7\n", "56 67"),
        ("# A graph\n# FromNodeId\tToNodeId\n5\t6\n6\t7\n", "56 67"),
        ("# Nodes: 3 Edges: 2\n5 6\n6 7\n", "56 67"),
        ("5,6,0.5\n6,7,2\n", "56 67"),
        ("node_1,node_2\n5,6\n6,7\n", "56 67"),
        (",0,1\n0,5,6\n1,6,7\n", "56 67"),
        ("My edges\n\ntarget;source\n6;5\n7;6\n", "56 67"),
        ("n1,n2\nn3,n4\n", "n1n2 n3n4"),
        ("a,b\nb,a\n", "ab ba"),
        ("word,next\ngo,to\nto,be\n", "goto tobe"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n2 3\n", "12 23"),
    ],
)
def test_a_header_is_told_from_an_edge_with_no_node_table(links, text, expected):
    assert [f"{source}{target}" for source, target in pairs(links(text, directed=True))] == expected.split()


def test_a_first_row_that_names_a_node_is_not_taken_for_a_header(links):
    with pytest.raises(InputError, match="could be the columns, or an edge"):
        links("ann,bob\nbob,cy\n")


@pytest.mark.parametrize("directed", [False, True])
def test_bipartite_edges_run_from_the_first_column_to_the_second(links, directed):
    graph = links(VISITS, bipartite=True, directed=directed)

    assert graph.labelled == "user"
    assert list(graph.edges) == [("user", "to", "place"), ("place", "rev_to", "user")][: 2 - directed]
    assert graph.nodes["place"].ids.to_pylist() == ["1", "7", "9"]


def test_a_later_bipartite_graph_has_new_nodes_and_the_table_of_either_type(links):
    places = "place,size\n1,0.5\n7,1.5\n9,4.5\n"
    first = links(VISITS, places, bipartite=True)
    later = links("place,user\n7,4\n10,1\n", "place,size\n7,1.5\n10,2.5\n", like=as_run("store0"))

    assert first.labelled == later.labelled == "user"
    assert later.encoding == first.encoding
    assert later.ids.to_pylist() == ["1", "4"]
    assert later.nodes["place"].x[0] == first.nodes["place"].x[1]
    with pytest.raises(InputError, match="had a table"):
        links(VISITS, like="run")


@pytest.mark.parametrize("bipartite", [False, True])
def test_a_later_graph_needs_no_node_table(links, bipartite):
    first = links(VISITS, bipartite=bipartite)
    later = links(VISITS + "44,55\n", like=as_run("store0"))

    assert (later.encoding, later.recipe, later.has_labels) == (first.encoding, "links", False)
    assert later.num_nodes == first.num_nodes + 2
    assert later.num_features == 0


def test_a_label_a_split_and_a_statistic_are_no_features_unless_kept(links):
    nodes = pd.DataFrame({"id": range(4), "age": [1.5, 2, 3, 5], "label": list("abab"), "in_degree": [1, 2, 2, 1]})
    nodes = nodes.assign(part=["train", "test"] * 2, degree=["BSc", "MSc"] * 2)
    edges = "src,dst\n0,1\n1,2\n2,3\n"
    graph = links(edges, nodes)
    kept = links(edges, nodes, keep=["label", "in_degree"])

    assert [feature["column"] for feature in graph.audit["features"]] == ["age", "degree"]
    assert "--label label" in repr(graph.audit)
    assert [feature["column"] for feature in kept.audit["features"]] == ["age", "label", "in_degree", "degree"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": NODES, "split": "city"}, "--split is for an import with labels.*--edge-split"),
        ({"nodes": NODES, "task": "binary"}, "--task is for an import with labels.*--label"),
        ({"label": "label"}, "--label is for an import with a node table"),
        ({"node_time": "t"}, "--node-time is for an import with a node table"),
        ({"bipartite": True, "feature_file": {"a": [1]}}, "--nodes-of src or --nodes-of dst"),
        ({"bipartite": True, "edges": "u1,i1\nu2,i1\n"}, "has no header"),
    ],
)
def test_refusals(links, options, message):
    with pytest.raises(InputError, match=message):
        links(**{"edges": EDGES, **options})


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize("distinct_times", [4, 30, 10_000])
def test_no_node_that_first_occurs_in_a_held_out_event_decides_the_scaling(links, bipartite, distinct_times):
    random = np.random.default_rng(distinct_times)
    times = np.sort(random.integers(distinct_times, size=200))
    edges = pd.DataFrame({"user": range(5, 205), "friend": random.integers(5, size=200), "t": times})
    nodes = pd.DataFrame({"user": range(205), "joined": np.arange(205) + 0.5})

    graph = links(edges, nodes, time="t", bipartite=bipartite)

    first_held_out = float(for_links(graph).links.valid.time.min())
    until = float(graph.audit["split"]["training_period"])
    early = edges[edges.t <= until]
    seen = early.user if bipartite else np.union1d(early.user, early.friend)
    assert until < first_held_out and len(early) > 80
    assert graph.encoding["features"][0]["mean"] == pytest.approx(nodes.joined[seen].mean())


def test_a_proposed_schema_with_no_labels_imports():
    Path("visits.csv").write_text("user_id,place_id\n" + "".join(f"{row % 7},{row % 5}\n" for row in range(30)))

    proposal = propose_schema("visits.csv", "graph.toml")
    graph = import_schema("graph.toml", "store")

    assert proposal.is_ready and "learn the links" in str(proposal)
    assert (graph.labelled, graph.recipe, graph.num_edges) == ("user", "links", 60)
    assert import_schema("graph.toml", "later", like=as_run("store")).digest() == graph.digest()


def test_a_schema_can_be_told_that_there_is_no_label():
    rows = "".join(f"{row % 7},{row % 5},{row % 3},train\n" for row in range(30))
    Path("ratings.csv").write_text("user,film,stars,split\n" + rows)

    assert "--label none" in str(propose_schema("ratings.csv", "unclear.toml"))
    assert propose_schema("ratings.csv", "graph.toml", label="none").is_ready
    assert import_schema("graph.toml", "store").info()["num_train_edges"] == 30


def test_a_stray_word_among_integer_ids_gets_a_warning(links):
    edges = "src,dst\n1,2\n3,4\n5,6\n"

    assert "WARNING: the ids are integers but for 1, such as '#REF!'" in repr(links(edges + "5,#REF!\n").audit)
    assert "WARNING" not in repr(links(edges).audit) + repr(links(EDGES).audit)


def test_the_store_must_be_named():
    with pytest.raises(InputError, match="out="):
        import_tables("edges.csv")
