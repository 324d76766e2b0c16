"""An edge table's column of train, valid and test."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sagehop.graph import Graph, import_schema, propose_schema
from sagehop.graph.links.preparing import for_links
from sagehop.runtime import InputError
from tests.graph.tables.conftest import NODES, as_run

RELEASED = Path(__file__).parents[2] / "released"
ENDS = ["a,b", "b,e", "e,f", "b,a"]
EXPECTED = {"ab": 0, "ba": 0, "be": 1, "eb": 1, "ef": 2, "fe": 2}


def edges_with(header, cells):
    return "".join(
        f"{ends},{cell}\n" for ends, cell in zip(["one,other", *ENDS], [header, *cells.split()], strict=True)
    )


SPLIT = edges_with("split", "train valid test train")


def splits(graph, edge_type=None):
    """By the two ids, joined."""
    edge_type = edge_type or next(iter(graph.edges))
    relation = graph.edges[edge_type]
    sources = graph.nodes[edge_type.src].ids.take(relation.indices.numpy()).to_pylist()
    targets = np.repeat(graph.nodes[edge_type.dst].ids.to_pylist(), relation.indptr.diff())
    return {f"{src}{dst}": part for src, dst, part in zip(sources, targets, relation.split.tolist(), strict=True)}


@pytest.mark.parametrize(
    ("edges", "name"),
    [
        (SPLIT, "split"),
        (edges_with("Set", "Training DEV testing train"), "set"),
        (edges_with("phase", "train val test train"), "phase"),
        (edges_with("val_mask,test_mask", "0,0 1,0 0,1 0,0"), "test_mask"),
        (SPLIT.partition("\n")[2], "3"),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_split_is_taken_whether_or_not_it_is_named(links, edges, name, is_named):
    graph = links(edges, edge_split=name if is_named else None)

    assert splits(graph) == EXPECTED
    assert "2 train, 1 valid, 1 test rows" in repr(graph.audit)
    assert ("taken as their split" in repr(graph.audit)) != is_named
    assert "Edge split: 2 train, 2 valid, 2 test" in str(graph)


def test_a_labelled_import_takes_a_split_only_if_it_is_named(load):
    without = load(NODES, "one,other\n" + "\n".join(ENDS))

    assert load(NODES, SPLIT).digest() == without.digest()
    assert splits(load(NODES, SPLIT, edge_split="split")) == EXPECTED


def test_a_column_that_is_no_split_or_is_turned_down_is_not_used(links):
    assert links(edges_with("set", "red blue train green"), src="one", dst="other").relation.split is None
    assert links(SPLIT, edge_split="none").relation.split is None


def test_a_reverse_type_has_the_split_too_and_two_types_have_no_reverses_among_them(links):
    graph = links("user,place,phase\n1,2,train\n2,1,test\n1,2,train\n", bipartite=True)
    forward, backward = graph.edges

    assert splits(graph, forward) == {"12": 0, "21": 2}
    assert splits(graph, backward) == {"21": 0, "12": 2}
    assert graph.info()["num_test_edges"] == 1


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"weight": "w"}, {"weight": "w", "directed": True}])
@pytest.mark.parametrize("again", ["a,b", "b,a"])
def test_a_repeat_or_a_reverse_in_another_split_is_refused(links, options, again):
    edges = f"src,dst,w,split\na,b,1,train\nb,c,1,train\n{again},1,test\n"
    message = (
        "between '[ab]' and '[ab]' is train in edges.csv, line 2, but test in edges.csv, line 4.*--edge-split none"
    )
    with pytest.raises(InputError, match=message):
        links(edges, **options)


def test_training_holds_out_the_given_test_edges(links):
    edges = pd.DataFrame({"user": np.arange(100) // 10, "place": np.arange(100) % 10, "split": "train"})
    edges.loc[::9, "split"] = "test"

    prepared = for_links(links(edges, bipartite=True))

    test = prepared.links.test
    assert sorted((10 * test.src + test.dst).tolist()) == list(range(0, 100, 9))
    assert prepared.links.valid.size == 4


def test_events_of_one_pair_may_be_in_any_splits_that_follow_the_time(links):
    nodes = "id,size\na,1.5\nb,2.5\nc,90.5\n"
    events = "src,dst,t,split\na,b,1,train\na,b,2,train\nb,c,2,valid\na,b,3,test\n"

    graph = links(events, nodes, time="t", directed=True)

    assert graph.relation.split.tolist() == [0, 0, 2, 1]
    assert graph.encoding["features"][0]["mean"] == 2
    with pytest.raises(InputError, match=r"does not follow the time: 2 training edge.* first validation"):
        links(events + "c,a,2.5,train\nc,b,9,train\n", time="t", directed=True)


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (edges_with("split", "0 1 2 0"), {}, "line 2: '0' in 'split' is none of train.*because of its name"),
        (edges_with("split", "train NA test train"), {}, "line 3: .* leaves its edge in no split"),
        (edges_with("split", "test valid test test"), {}, "needs edges to train on"),
        (edges_with("split,fold", "train,test " * 4), {}, "any of 'split', 'fold'. Choose with --edge-split"),
        (SPLIT, {"edge_split": "part"}, "no one column 'part', which --edge-split names"),
        (SPLIT, {"edge_split": "one", "src": "one", "dst": "other"}, "another role than --edge-split"),
        ([{"src": [1], "dst": [2]}, {"src": [2], "dst": [3], "split": ["test"]}], {}, "has a split, but .* has none"),
    ],
)
def test_refusals(links, edges, options, message):
    with pytest.raises(InputError, match=message):
        links(edges, **options)


def test_a_schema_proposes_the_split_and_a_later_table_need_not_have_it(links):
    rows = [f"{row % 7},{row % 5},{'test' if row > 25 else 'train'}\n" for row in range(30)]
    Path("visits.csv").write_text("user,place,split\n" + "".join(rows))
    propose_schema("visits.csv", "graph.toml")
    first = import_schema("graph.toml", "first")
    again = links("visits.csv", like=as_run("first"))
    Path("visits.csv").write_text("user,place\n1,2\n")

    assert 'split = "split"' in Path("graph.toml").read_text()
    assert first.info()["num_test_edges"] == 4
    assert again.digest() == first.digest()
    assert "num_test_edges" not in import_schema("graph.toml", "later", like="run").info()


def test_the_released_store_opens_and_a_later_graph_follows_its_encoding(links):
    graph = Graph.open(RELEASED / "store-5", mmap=False)
    later = links("user,place\nann,zoo\n", like=RELEASED / "store-5")

    assert splits(graph) == {"annbar": 0, "anngym": 0, "bobbar": 1, "cygym": 2}
    assert (graph.has_labels, graph.recipe, graph.num_features) == (False, "links", 0)
    assert "2 train, 1 valid, 1 test rows in 'split'" in repr(graph.audit)
    assert later.types == graph.types
