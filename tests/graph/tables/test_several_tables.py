"""A schema's tables against pandas' joins of them."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.graph import EdgeType, import_schema, import_tables, propose_schema
from sagehop.runtime import InputError
from tests.graph.tables.shop import SCHEMA, day, edges_of, ids_of, imported, rows_of, seconds, shop_tables

UNTIMED = """
[nodes.people]
table = "people.csv"
links = { boss = "people" }

[nodes.teams]

[edges.plays_in]
table = "plays.csv"
src = { column = "who", nodes = "people" }
dst = { column = "team", nodes = "teams" }
directed = true

[labels]
nodes = "teams"
table = "labels.csv"
column = "won"
"""
CLUB = {
    "people": "id,boss,since,age\n1,,2020-01-05,30\n2,1,2020-02-05,40\n3,NA,2021-01-05,50\n4,4,2021-01-06,60\n",
    "plays": "who,team\n1,7.0\n2,7\n1,10\n3,2\n4,9\n2,7\n1,8\n",
    "labels": "team,won,split\n9,yes,train\n10,no,train\n7,yes,valid\n2,no,test\n",
}


@pytest.mark.parametrize(("seed", "ending"), [(0, "csv"), (1, "parquet")])
def test_the_edges_are_the_tables_joins(seed, ending, monkeypatch):
    monkeypatch.setattr("sagehop.graph.edge_runs.MAX_RUN_BYTES", 500)
    monkeypatch.setattr("sagehop.graph.tables.column.CHUNK_BYTES", 300)
    tables = shop_tables(seed)
    graph = imported(tables, SCHEMA.replace("csv", ending))

    orders = tables["orders"]
    placed = orders.dropna().astype({"customer": int})
    expected = rows_of(placed.order_id, placed.customer, seconds(placed.placed))
    assert edges_of(graph, "orders", "customer", "customers") == expected
    assert edges_of(graph, "customers", "rev_customer", "orders") == rows_of(placed.customer, placed.order_id)
    assert edges_of(graph, "shops", "rev_shop", "orders") == rows_of(orders.shop, orders.order_id)

    views = tables["views"]
    events = views.seconds, seconds(views["at"])
    assert edges_of(graph, "customers", "viewed", "products") == rows_of(views.who, views.what, *events)
    assert edges_of(graph, "products", "rev_viewed", "customers") == rows_of(views.what, views.who, *events)

    lines = tables["lines"].groupby(["order", "product"], as_index=False).sum()
    lines = lines.merge(orders, left_on="order", right_on="order_id")
    expected = rows_of(lines.order, lines["product"], lines["count"], seconds(lines.placed))
    assert edges_of(graph, "orders", "holds", "products") == expected
    assert edges_of(graph, "products", "rev_holds", "orders") == rows_of(lines["product"], lines.order, lines["count"])

    a, b = tables["friends"].a, tables["friends"].b
    assert edges_of(graph, "customers", "knows", "customers") == sorted({*rows_of(a, b), *rows_of(b, a)})
    assert len(graph.edges) == 9

    labels = tables["labels"]
    assert ids_of(graph, "customers")[graph.label_rows.nodes].tolist() == labels.customer_id.astype(str).tolist()
    np.testing.assert_array_equal(graph.label_rows.times, seconds(labels.asked))
    np.testing.assert_array_equal(graph.y, labels.left == "gone")
    np.testing.assert_array_equal(graph.valid, np.flatnonzero(labels.split == "valid"))
    np.testing.assert_array_equal(graph.nodes["orders"].time, seconds(orders.placed))
    np.testing.assert_array_equal(graph.nodes["customers"].dates[:, 0], seconds(tables["customers"].born))
    assert [nodes.num_features for nodes in graph.nodes.values()] == [4, 3, 1, 0]
    assert (graph.dated, graph.recipe, graph.encoding["names"]["id"]) == (True, "timed", "customer_id")


def test_the_order_of_the_edges_rows_does_not_matter():
    tables = shop_tables()
    shuffled = {name: tables[name].sample(frac=1, random_state=0) for name in ("views", "lines", "friends")}
    assert imported(tables).digest() == imported(tables | shuffled).digest()


def test_a_type_with_no_table_has_the_ids_that_edges_name():
    graph = imported(CLUB, UNTIMED)

    assert ids_of(graph, "teams").tolist() == ["10", "2", "7", "8", "9"]
    assert graph.x.shape == (5, 0)
    assert graph.y.tolist() == [0, 0, 1, -1, 1]
    assert [rows.tolist() for rows in graph.splits.values()] == [[0, 4], [2], [1]]
    assert edges_of(graph, "people", "boss", "people") == [("2", "1"), ("4", "4")]
    assert edges_of(graph, "people", "rev_boss", "people") == [("1", "2"), ("4", "4")]
    assert list(graph.edges)[2:] == [EdgeType("people", "plays_in", "teams")]
    np.testing.assert_allclose(graph.nodes["people"].x[:, 0], (np.arange(4) - 1.5) / np.arange(4).std(), 1e-6)
    assert "dates" in graph.audit["node_types"]["people"]["left_out"]["since"]
    assert (graph.recipe, graph.is_timed, graph.encoding["names"]["id"]) == ("typed", False, "team")


def test_a_table_that_nothing_refers_to_needs_no_ids():
    tables = shop_tables()
    schema = SCHEMA[: SCHEMA.index("[edges.holds]")] + SCHEMA[SCHEMA.index("[labels]") :]
    graph = imported(tables | {"orders": tables["orders"].drop(columns="order_id")}, schema)
    assert graph.nodes["orders"].ids.to_pylist() == list(range(1, 81))
    assert graph.nodes["orders"].x.equal(imported(tables, schema).nodes["orders"].x)


def test_a_schema_of_one_table_of_each_gives_the_store_that_the_flags_do():
    schema = """
    [nodes.people]
    table = "people.csv"
    [edges.knows]
    table = "knows.csv"
    src = { column = "a", nodes = "people" }
    dst = { column = "b", nodes = "people" }
    [labels]
    nodes = "people"
    column = "y"
    """
    people = pd.DataFrame({"id": range(20), "y": [0, 1] * 10})
    graph = imported({"people": people, "knows": "a,b\n1,2\n2,5\n"}, schema)
    by_flags = import_tables("knows.csv", "people.csv", "flags", label="y")
    assert (graph.digest(), graph.encoding, graph.recipe) == (by_flags.digest(), by_flags.encoding, "tables")
    assert import_schema("graph.toml", "again", like="flags").digest() == graph.digest()


def changed(name, row, **cells):
    tables = shop_tables()
    tables[name] = tables[name].astype(dict.fromkeys(cells, object))
    for column, cell in cells.items():
        tables[name].loc[row, column] = cell
    return tables


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("orders", {"customer": 99}, r"links.customer: orders.csv, line 5: '99' is not an id in customers.csv"),
        ("orders", {"shop": "NULL"}, r"orders.csv, line 5: 'NULL' is not an id in the node type 'shops'"),
        ("orders", {"placed": None}, r"\[nodes.orders\]: orders.csv, line 5: the time in 'placed' is missing"),
        ("views", {"at": "soon"}, r"\[edges.viewed\]: views.csv, line 5: 'soon' in 'at' cannot be read as a date"),
        ("views", {"what": 99}, r"views.csv, line 5: '99' is not an id in products.csv"),
        ("views", {"what": None}, r"views.csv, line 5: '' is not an id.*An empty cell names no node"),
        ("lines", {"order": 99}, r"lines.csv, line 5: '99' is not an id in orders.csv"),
        ("customers", {"born": "2020-13-45"}, r"customers.csv, line 5: '2020-13-45' in 'born' cannot be read"),
        ("labels", {"customer_id": 99}, r"\[labels\]: labels.csv, line 5: '99' is not an id in customers.csv"),
        ("labels", {"asked": None}, r"labels.csv, line 5: the time in 'asked' is missing"),
    ],
)
def test_a_faulty_cell_is_refused_with_its_line(name, cells, message):
    with pytest.raises(InputError, match=f"^graph.toml: .*{message}"):
        imported(changed(name, 3, **cells), out="store")
    assert not Path("store").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"placed"', '"when"', r"\[nodes.orders\]: orders.csv has no one column 'when'.*is the key time"),
        ("{ customer =", "{ buyer =", r"\[nodes.orders\]: orders.csv has no one column 'buyer'"),
        ('"seconds"', '"who"', r"\[edges.viewed\]: In views.csv, 'who' has another role"),
        ('"left"', '"gone"', r"\[labels\]: labels.csv has no one column 'gone'.*is the key column"),
        ("lines.csv", "none.csv", r"\[edges.holds\].*none.csv"),
        ('weight = "count"', 'split = "count"', r"\[edges.holds\]: lines.csv, line 2: .* none of train"),
        ('time = "at"', 'time = "app"', r"views.csv, line 2: the time in 'app' is a plain number, but .* is a date"),
        ('time = "asked"', "", r"labels.csv, line \d+: the node '\d+' has a label already, in labels.csv, line"),
        ('time = "placed"', 'time = "placed"\nfeatures = ["shop"]', "'shop' is a link"),
        (
            '[labels]\nnodes = "customers"',
            '[nodes.x]\ntable = "views.csv"\n[labels]\nnodes = "x"',
            "No edge leads into",
        ),
    ],
)
def test_a_faulty_schema_is_refused_with_its_place(old, new, message):
    with pytest.raises(InputError, match=f"^graph.toml: .*{message}"):
        imported(shop_tables(), SCHEMA.replace(old, new))


def test_a_label_is_refused_twice_at_one_time_and_before_its_node():
    tables = shop_tables()
    twice = pd.concat([tables["labels"], tables["labels"][2:3]])
    with pytest.raises(InputError, match=rf"line {len(twice) + 1}: .* at this time already, in labels.csv, line 4"):
        imported(tables | {"labels": twice})
    orders = tables["orders"]
    early = pd.DataFrame({"order_id": orders.order_id, "asked": orders.placed, "left": [0, 1] * 40})
    early.loc[5, "asked"] = day(-1)
    with pytest.raises(InputError, match="line 7: '2019-12-31' in 'asked' is before its node's own time"):
        imported(
            tables | {"labels": early}, SCHEMA.replace('[labels]\nnodes = "customers"', '[labels]\nnodes = "orders"')
        )


def test_dangling_links_and_labels_are_dropped_or_added_on_request():
    tables = changed("orders", 3, customer=98)
    tables["labels"].loc[0, "customer_id"] = 99

    dropped = imported(tables, drop_dangling=True)
    added = imported(tables, add_missing_nodes=True)

    link = dropped.audit["edge_types"]["orders.customer.customers"]
    assert (link["kept"], link["empty"], link["dangling"]) == (70, 9, 1)
    assert dropped.audit["label"]["table"]["dangling"] == 1
    assert dropped.y.tolist() == added.y[1:].tolist()
    assert ids_of(added, "customers")[40:].tolist() == ["98", "99"]
    assert added.label_rows.nodes[0] == 41
    with pytest.raises(InputError, match="each needs a time"):
        imported(changed("lines", 3, order=99), add_missing_nodes=True)


def test_a_wrong_guess_of_an_id_is_named_with_the_column_that_the_edges_mean():
    tables = shop_tables()
    tables["products"] = tables["products"].assign(sku=range(50), id=range(100, 150))
    with pytest.raises(InputError, match=r"'id' was taken as the id.*'sku' holds all the edges' ids"):
        imported(tables)


def test_the_commands_print_each_table():
    imported(shop_tables())

    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    text = run("import", "--schema", "graph.toml", "--out", "store")
    for line in ("Nodes 'shops': 3 that the edges name", "71 links in 'customer', 9 empty cells", "not used: 'app'"):
        assert line in text
        assert line in run("info", "store")
    assert "orders: 80 nodes, 3 features, timed" in run("info", "store")
    assert json.loads(run("info", "store", "--json"))["edge_types"]["customers.viewed.products"]["num_edges"] == 60
    with pytest.raises(InputError, match="--weight belongs to another form"):
        run("import", "--schema", "graph.toml", "--weight", "w", "--out", "other")


def test_formula_1_imports_from_the_schema_that_is_proposed():
    folder = Path(os.environ.get("SAGEHOP_TEST_DATA", "")) / "f1"
    if not folder.is_dir():
        pytest.skip("$SAGEHOP_TEST_DATA has no f1")
    propose_schema(sorted(folder.glob("*.csv")), "graph.toml")

    graph = import_schema("graph.toml", "f1")

    results = pd.read_csv(folder / "results.csv")
    expected = rows_of(results.resultId, results.driverId, seconds(results.date))
    assert edges_of(graph, "results", "driverId", "drivers") == expected
    assert len(graph.train) == (pd.read_csv(folder / "labels.csv").split == "train").sum()


def test_a_type_with_no_table_may_have_lists_by_id_and_its_tokens_are_the_training_periods():
    Path("shops.json").write_text(json.dumps({"north": [1, 2], "south": [2], "web": [], "app": [3]}))
    schema = SCHEMA.replace("[nodes.shops]", '[nodes.shops]\nfeature_file = "shops.json"')

    graph = imported(changed("orders", 3, shop="app", placed=day(99)), schema, out="run")

    assert ids_of(graph, "shops").tolist() == ["app", "north", "south", "web"]
    assert graph.nodes["shops"].x.tolist() == [[0, 0], [1, 1], [0, 1], [0, 0]]
    assert imported({}, schema, like="run").digest() == graph.digest()


def test_edges_of_one_time_are_in_the_order_of_their_ids_whatever_that_of_the_nodes_rows():
    def sources_by_target(graph, edge_type):
        relation = graph.edges[edge_type]
        sources = ids_of(graph, edge_type.src)[relation.indices.numpy()]
        rows = np.split(sources, relation.indptr[1:-1].numpy())
        return {target: row.tolist() for target, row in zip(ids_of(graph, edge_type.dst), rows, strict=True)}

    tables = shop_tables()
    graph = imported(tables)
    shuffled = imported({name: table.sample(frac=1, random_state=0) for name, table in tables.items()})

    for edge_type in graph.edges:
        assert sources_by_target(graph, edge_type) == sources_by_target(shuffled, edge_type)
    for friends in sources_by_target(graph, EdgeType("customers", "knows", "customers")).values():
        assert friends == sorted(friends, key=int)


def test_ids_may_be_written_as_floats_with_a_decimal_comma():
    tables = shop_tables()
    tables["orders"]["shop"] = np.arange(80.0) % 3
    with_commas = tables["orders"].to_csv(index=False, sep=";", decimal=",")
    graph = imported(tables | {"orders": with_commas})

    assert ids_of(graph, "shops").tolist() == ["0", "1", "2"]
    assert graph.digest() == imported(tables).digest()


@pytest.mark.parametrize(
    ("shops", "expected"), [(["7", "7.0", "8.0", "web"], ["7", "8", "web"]), (["1", "1.0", "1.1", "2"],) * 2]
)
def test_a_word_among_the_ids_of_a_type_with_no_table_respells_no_other(shops, expected):
    tables = shop_tables()
    tables["orders"]["shop"] = shops * 20
    assert ids_of(imported(tables), "shops").tolist() == expected


def test_a_type_with_no_table_and_no_id_is_refused_with_its_column():
    tables = shop_tables()
    tables["orders"]["shop"] = None
    with pytest.raises(InputError, match=r"no id of it is in 'shop' of orders\.csv"):
        imported(tables)
