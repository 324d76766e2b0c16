"""`--like` on a graph of several tables. A store holds its encoding as a run does."""

import pytest
import torch

from sagehop.graph import encoding, import_tables
from sagehop.runtime import InputError
from tests.graph.tables.shop import SCHEMA, imported, shop_tables

SECTIONS = SCHEMA.strip().split("\n\n")


@pytest.fixture
def run():
    return imported(shop_tables(), out="run")


def without(*headings):
    return "\n\n".join(section for section in SECTIONS if not section.startswith(headings))


def test_the_run_decides_the_order_of_the_types_and_their_columns(run):
    tables = {name: table[table.columns[::-1]] for name, table in shop_tables().items()}
    lines = "\n".join(SECTIONS[::-1]).splitlines()
    schema = "\n".join(line for line in lines if not line.startswith(("time", "weight")))
    assert imported(tables, schema, like="run").digest() == run.digest()


def test_a_later_graph_needs_no_labels_and_keeps_the_runs_scaling(run):
    tables = shop_tables(1)
    graph = imported(tables, without("[labels]"), like="run")

    total = run.encoding["nodes"]["orders"]["features"][0]
    expected = (tables["orders"].total - total["mean"]) / total["scale"]
    assert graph.nodes["orders"].x[:, 0].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert (graph.encoding, graph.types, graph.dated) == (run.encoding, run.types, True)
    assert graph.y.tolist() == [-1] * 40


def test_a_shift_in_any_table_is_refused(run):
    tables = shop_tables(1)
    tables["products"]["price"] *= 100
    with pytest.raises(InputError, match=r"\[nodes.products\]: 1 column.*'price'.*--accept-shift"):
        imported(tables, like="run")
    assert "WARNING: 'price' of 'products' has shifted" in str(imported(tables, like="run", accept_shift=True).audit)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (without("[edges.knows]"), "edge types that this one lacks: 'customers.knows.customers'"),
        (SCHEMA.replace("shops", "stores"), "node types that this one lacks: 'shops'"),
        (SCHEMA.replace('"friends.csv"', '"friends.csv"\nweight = "w"'), "had no weight"),
        (SCHEMA.replace('"friends.csv"', '"friends.csv"\ndirected = true'), "were not directed"),
        (SCHEMA.replace('"products.csv"', '"products.csv"\ntime = "price"'), "had no time"),
        (SCHEMA.replace('table = "products.csv"', ""), "'products' had a table"),
        (SCHEMA.replace('"placed"', '"order_id"'), "is a plain number, but each of the run's times is a date"),
    ],
    ids=range(7),
)
def test_a_schema_that_is_unlike_the_runs_is_refused(run, schema, message):
    with pytest.raises(InputError, match=f"^graph.toml: .*{message}"):
        imported({}, schema, like="run")


def test_two_tables_cannot_stand_for_several(run):
    with pytest.raises(InputError, match="Describe such a graph with --schema"):
        import_tables("friends.csv", "customers.csv", "later", like="run")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ("\n".join([SECTIONS[2], *SECTIONS[:2], *SECTIONS[3:]]), "their types of nodes and edges, or in the order"),
        (SCHEMA.replace('weight = "count"', ""), "weights on its edges of the type 'orders.holds.products'"),
        (SCHEMA.replace('time = "at"', ""), "times on its edges of the type 'customers.viewed.products'"),
        (SCHEMA.replace('"friends.csv"', '"friends.csv"\ndirected = true'), "direction"),
        (SCHEMA.replace('"customers.csv"', '"customers.csv"\nexclude = ["born"]'), "other columns of dates"),
        (SCHEMA.replace('"orders.csv"', '"orders.csv"\nexclude = ["total"]'), "type 'orders', they have other columns"),
    ],
    ids=range(6),
)
def test_a_difference_in_any_type_is_named(run, schema, reason):
    assert reason in encoding.difference(run.encoding, imported({}, schema).encoding)


def test_the_names_of_columns_of_ids_and_times_are_no_difference(run):
    tables = shop_tables()
    tables["views"] = tables["views"].rename(columns={"at": "seen"})
    tables["orders"] = tables["orders"].rename(columns={"order_id": "id"})
    graph = imported(tables, SCHEMA.replace('"at"', '"seen"'))
    assert graph.encoding != run.encoding
    assert encoding.difference(graph.encoding, run.encoding) is None
    assert graph.digest() == run.digest()


def test_the_runs_own_schema_serves_tables_that_lack_the_labels_column():
    schema = without("[labels]") + '\n[labels]\nnodes = "orders"\ncolumn = "Paid_by"\nsplit = "part"'
    tables = shop_tables()
    run = imported(tables | {"orders": tables["orders"].assign(part=["train", "valid"] * 40)}, schema, out="run")
    tables["orders"] = tables["orders"].drop(columns="paid_by")

    graph = imported(tables, schema, like="run")

    assert graph.y.tolist() == [-1] * 80
    assert graph.nodes["orders"].x.equal(run.nodes["orders"].x)
    with pytest.raises(InputError, match="no one column 'paid'"):
        imported(tables, schema.replace("Paid_by", "paid"), like="run")


def test_a_later_table_of_labels_may_have_only_ids_and_times(run):
    tables = shop_tables()
    tables["labels"] = tables["labels"][["customer_id", "asked"]]
    graph = imported(tables, like="run")
    assert all(map(torch.equal, graph.label_rows, run.label_rows))
    assert set(graph.y.tolist()) == {-1}
