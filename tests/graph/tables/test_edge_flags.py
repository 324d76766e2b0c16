"""`--weight`, `--time` and `--bipartite`, on one table of edges and one of nodes."""

from pathlib import Path

import pandas as pd
import pytest

from sagehop.graph import EdgeType, encoding
from sagehop.runtime import InputError
from tests.graph.tables.conftest import NUMBERED
from tests.graph.tables.shop import edges_of, ids_of, rows_of, seconds

EDGE = ("node", "to", "node")
WEIGHTED = "a,kg,b\n1,2,2\n2,0.5,1\n1,1,2\n3,4,3\n3,1,3\n4,0,5\n"
BOUGHT = pd.DataFrame({"user": [0, 1, 1, 19, 5], "item": [1, 1, 500, 0, 500], "rating": [1, 2, 3, 4, 5]})


def test_weights_add_up_in_both_directions_and_a_self_loop_counts_once(load):
    graph = load(NUMBERED, WEIGHTED, weight="kg")

    assert edges_of(graph, *EDGE) == rows_of([1, 2, 3, 4, 5], [2, 1, 3, 5, 4], [3.5, 3.5, 5, 0, 0])
    assert "3 undirected edges kept, 3 repeats added up" in str(graph.audit)
    assert "1 pairs are listed both ways" in str(graph.audit)
    assert (graph.is_plain, graph.recipe) == (True, "tables")
    assert load(NUMBERED, WEIGHTED, like="store0").digest() == graph.digest()
    assert "weights" in encoding.difference(load(NUMBERED, WEIGHTED, src="a", dst="b").encoding, graph.encoding)
    directed = load(NUMBERED, WEIGHTED, weight="kg", directed=True)
    assert edges_of(directed, *EDGE) == rows_of([1, 2, 3, 4], [2, 1, 3, 5], [3, 0.5, 5, 0])


@pytest.mark.parametrize(
    ("edges", "weight"),
    [
        ("1 0 1500.5\n2 2 2\n", 3),
        ("src;dst;w\n1;0;1.500,5\n2;2;2\n", "W"),
        ("%%MatrixMarket matrix coordinate real symmetric\n20 20 2\n2 1 1500.5\n3 3 2\n", "value"),
    ],
)
def test_weights_are_read_in_each_form_of_list(load, edges, weight):
    graph = load(NUMBERED, edges, weight=weight, directed=weight == "value")
    assert edges_of(graph, *EDGE) == rows_of([0, 1, 2], [1, 0, 2], [1500.5, 1500.5, 2])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-1", "line 3: the weight '-1' in 'w' is negative"),
        ("", "line 3: the weight in 'w' is missing"),
        ("NaN", "line 3: the weight 'NaN' in 'w' is not a number"),
        ("inf", "line 3: the weight 'inf' in 'w' is infinite"),
        ("1e39", "line 3: .* too large for float32"),
        ("heavy", "line 3: 'heavy' in 'w' is not a number"),
        ("3e38\n0,1,3e38", "between '[01]' and '[01]' add up to more than float32"),
    ],
)
def test_a_faulty_weight_is_refused(load, cell, message):
    with pytest.raises(InputError, match=message):
        load(NUMBERED, f"src,dst,w\n2,3,1\n1,0,{cell}\n", weight="w")


def test_an_edge_that_repeats_is_several_events_and_none_is_before_its_source(load):
    edges = "src,dst,t\n1,2,5\n1,2,5\n2,1,9\n15,1,3\n4,4,6\n"
    graph = load(NUMBERED.assign(since=range(20)), edges, time="t", node_time="since")
    sources = [1, 1, 2, 2, 2, 1, 15, 1, 4]
    assert edges_of(graph, *EDGE) == rows_of(sources, [2, 2, 1, 1, 1, 2, 1, 15, 4], [5, 5, 9, 5, 5, 9, 15, 3, 6])
    assert "5 undirected edges kept, each row an event" in str(graph.audit)
    assert load(NUMBERED.assign(since=range(20)), edges, like="store0").digest() == graph.digest()


def test_the_order_of_day_and_month_is_shown_given_or_the_runs(load):
    def times(edges, **options):
        return sorted(load(NUMBERED, edges, directed=True, **options).relation.time.tolist())

    unclear = "src,dst,t\n1,2,03/04/2020\n"
    assert times(unclear + "1,2,13/04/2020\n", time="t") == seconds(["2020-04-03", "2020-04-13"]).tolist()
    assert times(unclear, like="store0") == seconds(["2020-04-03"]).tolist()
    assert times(unclear, time="t", date_order="month-first") == seconds(["2020-03-04"]).tolist()
    with pytest.raises(InputError, match=r"line 2: '03/04/2020' in 't' .*--date-order"):
        times(unclear, time="t")


def test_dates_are_left_out_where_the_times_are_plain_numbers(load):
    nodes = NUMBERED.assign(born=pd.date_range("2020", periods=20))
    assert "plain numbers" in load(nodes, "src,dst,t\n1,2,5\n", time="t").audit["left_out"]["born"]


def test_bipartite_keeps_the_two_kinds_of_id_apart(load):
    graph = load(NUMBERED, BOUGHT, bipartite=True, weight="rating")

    assert graph.types[:3] == (("user", "item"), (("user", "to", "item"), ("item", "rev_to", "user")), "user")
    assert edges_of(graph, "user", "to", "item") == rows_of(BOUGHT.user, BOUGHT.item, BOUGHT.rating)
    assert graph.nodes["item"].ids.to_pylist() == [0, 1, 500]
    assert (graph.nodes["item"].num_features, graph.recipe) == (0, "typed")
    later = load(NUMBERED.drop(columns="label"), BOUGHT[:2][["rating", "item", "user"]], label=None, like="store0")
    assert later.types == graph.types
    assert edges_of(later, "item", "rev_to", "user") == [("1", "0", 1), ("1", "1", 2)]


def test_the_node_table_is_of_the_type_that_names_or_values_show(load):
    either = BOUGHT.assign(item=[1, 1, 5, 0, 5])

    def labelled(nodes, edges=either, **options):
        return load(nodes, edges, bipartite=True, **options).labelled

    assert labelled(NUMBERED.rename(columns={"id": "itemId"})) == "item"
    NUMBERED.to_csv("items.csv", index=False)
    assert labelled(Path("items.csv")) == "item"
    assert labelled(NUMBERED, pd.DataFrame({"user": [0, 1] * 10, "item": range(20)})) == "item"
    assert labelled(NUMBERED, nodes_of="user") == "user"
    with pytest.raises(InputError, match="--nodes-of user or --nodes-of item"):
        labelled(NUMBERED)
    with pytest.raises(InputError, match="--nodes-of user or --nodes-of item"):
        labelled(NUMBERED, BOUGHT, drop_dangling=True)


@pytest.mark.parametrize("edges", ["1 5\n2 6\n", "a,x\nb,y\n"])
def test_bipartite_needs_a_header(load, edges):
    with pytest.raises(InputError, match=r"looks like an edge.*Add a header"):
        load(edges=edges, bipartite=True)


def test_directed_bipartite_edges_have_no_reverse(load):
    graph = load(NUMBERED, BOUGHT, bipartite=True, src="item", dst="user", directed=True)
    assert list(graph.edges) == [EdgeType("item", "to", "user")]
    assert ids_of(graph, "item").tolist() == ["0", "1", "500"]


def test_directed_edges_that_only_leave_the_labelled_type_are_refused(load):
    with pytest.raises(InputError, match=r"No edge leads into 'user'.*Leave out --directed"):
        load(NUMBERED, BOUGHT, bipartite=True, src="user", dst="item", directed=True)


def test_times_in_plainly_different_units_are_refused(load):
    def load_from(first_node_time, edge_time, **options):
        nodes = pd.DataFrame({"id": range(40), "y": [0, 1] * 20, "at": range(first_node_time, first_node_time + 40)})
        edges = f"src,dst,t\n0,1,{edge_time}\n"
        return load(nodes.to_csv(index=False), edges, node_time="at", time="t", **options)

    second = 1_600_000_000
    with pytest.raises(InputError, match=r"line 2: the times in 't' look like seconds.*'at'.* like milliseconds"):
        load_from(second * 1000, second, label="y")
    with pytest.raises(InputError, match=r"look like dates such as 20080316, but .* like years"):
        load_from(1980, 19900101, label="y")
    assert load_from(0, second, label="y").num_edges == 2

    load_from(second, second, label="y")
    with pytest.raises(InputError, match="like milliseconds since 1970, but the run's times look like seconds"):
        load_from(second * 1000, second * 1000, label="y", like="store3")
