import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.graph import propose_schema
from sagehop.graph.tables.proposing import keys, samples
from sagehop.graph.tables.proposing.words import affinity
from sagehop.graph.tables.schema_file import read_schema_file
from sagehop.runtime import InputError

ROWS = 200


def ids(count, prefix=None):
    return [f"{prefix}{number}" if prefix else number for number in range(1, count + 1)]


def drawn(values, seed=0):
    return np.random.default_rng(seed).choice(values, ROWS)


def dates(year, count=ROWS, spelling="%Y-%m-%d"):
    return pd.date_range(f"{year}-01-01", periods=count).strftime(spelling)


def propose(label=None, **tables):
    """The proposal, and its file as a dict."""
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    proposal = propose_schema([f"{name}.csv" for name in tables], "graph.toml", label=label)
    if proposal.is_ready:
        read_schema_file(proposal.path)
    else:
        with pytest.raises(InputError, match="CHOOSE"):
            read_schema_file(proposal.path)
    return proposal, tomllib.loads(proposal.path.read_text(encoding="utf-8"))


def choices(proposal):
    return {doubt.place: doubt.text for doubt in proposal.doubts if doubt.must_choose}


USERS = {"id": ids(40), "orders": np.arange(40) % 9}
ORDERS = {"id": ids(ROWS), "user_id": drawn(ids(40)), "total": drawn([1.5, 2.5]), "placed_at": dates(2020)}


@pytest.mark.parametrize(
    ("column", "table", "expected"),
    [
        *[("category_id", "categories", 3), ("MovieID", "movies", 3), ("person", "people", 3), ("userid", "Users", 3)],
        *[("addressId", "dim_addresses", 3), ("from_account", "accounts", 3), ("orderItemId", "order_items", 3)],
        *[("OwnerUserId", "users", 2), ("o_custkey", "customer", 1), ("orders", "orders", 0)],
        *[("order_count", "orders", 0), ("num_orders", "orders", 0), ("paid", "payments", 0), ("id", "users", 0)],
        ("recipient_id", "recipients", 3),
    ],
)
def test_a_columns_name_may_say_whose_ids_it_holds(column, table, expected):
    assert affinity(column, table) == expected


def test_a_shop_has_nodes_links_edges_and_timed_labels():
    proposal, schema = propose(
        users=USERS | {"birthday": dates(1980, 40)},
        products={"sku": ids(30, "P"), "price": np.arange(30) / 4},
        orders=ORDERS | {"status_id": drawn(ids(4))},
        lines={"id": ids(ROWS), "order_id": drawn(ids(ROWS)), "item": drawn(ids(30, "P")), "count": drawn(ids(5))},
        churn={"user_id": drawn(ids(40)), "as_of": dates(2021), "left": drawn([0, 1]), "set": drawn(["train", "val"])},
    )

    assert proposal.is_ready
    assert schema == {
        "nodes": {
            "users": {"table": "users.csv", "id": "id"},
            "products": {"table": "products.csv", "id": "sku"},
            "orders": {
                "table": "orders.csv",
                "id": "id",
                "time": "placed_at",
                "links": {"user_id": "users"},
                "categories": ["status_id"],
            },
        },
        "edges": {
            "lines": {
                "table": "lines.csv",
                "src": {"column": "order_id", "nodes": "orders"},
                "dst": {"column": "item", "nodes": "products"},
            }
        },
        "labels": {
            "nodes": "users",
            "table": "churn.csv",
            "id": "user_id",
            "time": "as_of",
            "column": "left",
            "split": "set",
        },
    }


def test_a_bank_has_labelled_events_and_a_birth_that_only_its_values_show():
    accounts = ids(30, "DE")
    _, schema = propose(
        "fraud",
        Accounts={"iban": accounts, "nacimiento": dates(1970, 30), "BranchId": np.arange(30) % 3},
        Branches={"BranchId": [0, 1, 2], "opened": dates(1960, 3)},
        Transfers={"payer": drawn(accounts), "payee": drawn(accounts, 1), "on": dates(2020), "fraud": drawn([0, 1])},
    )

    assert "time" not in schema["nodes"]["Accounts"]
    assert schema["nodes"]["Transfers"]["time"] == "on"
    assert schema["nodes"]["Transfers"]["links"] == {"payer": "Accounts", "payee": "Accounts"}
    assert schema["labels"] == {"nodes": "Transfers", "column": "fraud"}


def test_citations_have_ends_that_are_found_by_values_and_a_type_with_no_table():
    _, schema = propose(
        papers={"paper_id": ids(50), "label": np.arange(50) % 3},
        cites={"cited": drawn(ids(50)), "citing": drawn(ids(50), 1), "weight": drawn([0.5, 1])},
        writes={"author": drawn(ids(70, "a")), "paper": drawn(ids(50), 2)},
    )

    assert schema["edges"]["cites"]["src"] == {"column": "citing", "nodes": "papers"}
    assert schema["edges"]["cites"]["weight"] == "weight"
    assert schema["edges"]["writes"]["src"] == {"column": "author", "nodes": "author"}
    assert schema["nodes"]["author"] == {}
    assert schema["labels"] == {"nodes": "papers", "column": "label"}


def test_a_list_of_pairs_with_a_split_is_edges_and_no_labels():
    _, schema = propose(visits={"user": drawn(ids(20)), "place": drawn(ids(90)), "split": drawn(["train", "test"])})

    assert list(schema["nodes"]) == ["user", "place"]
    assert list(schema["edges"]) == ["visits"]
    assert "labels" not in schema


def test_files_that_differ_in_a_number_or_a_split_are_one_table():
    labels = {"user_id": drawn(ids(40)), "date": dates(2021), "left": drawn([0, 1])}

    _, schema = propose(
        users=USERS, orders_2020=ORDERS, orders_2021=ORDERS | {"id": ids(ROWS, "b")}, train=labels, test=labels
    )

    assert schema["nodes"]["orders"]["table"] == ["orders_2020.csv", "orders_2021.csv"]
    assert schema["labels"]["table"] == ["train.csv", "test.csv"]


def test_ids_with_repeats_are_still_the_tables_own():
    _, schema = propose(users={"id": ids(40) + ids(9), "age": 1}, orders=ORDERS)

    assert schema["nodes"]["users"]["id"] == "id"
    assert schema["nodes"]["orders"]["links"] == {"user_id": "users"}


def test_a_name_alone_makes_no_link():
    _, schema = propose(users=USERS, orders=ORDERS | {"partner_user_id": drawn(ids(9, "x"))})

    assert schema["nodes"]["orders"]["links"] == {"user_id": "users"}


@pytest.mark.parametrize(
    ("columns", "place", "named"),
    [
        ({"shipped_at": dates(2021)}, "[nodes.orders] time", '"placed_at" or "shipped_at"'),
        ({"placed_at": dates(2020, spelling="%Y-%m-%d 10:00 CST")}, "[nodes.orders] time", "cannot be read"),
        ({"placed_at": [None, *dates(2020)[1:]]}, "[nodes.orders] time", "some rows lack it"),
        ({"placed_at": drawn(["01/02/2020", "03/04/2020"])}, "date_order", '"day-first" or "month-first"'),
        ({"seller_id": drawn(ids(40), 1)}, "[nodes.orders] links.seller_id", '"users" or "orders"'),
    ],
)
def test_what_could_be_silently_wrong_is_left_to_the_user(columns, place, named):
    proposal, _ = propose(users=USERS, orders=ORDERS | columns)

    assert list(choices(proposal)) == [place]
    assert named in choices(proposal)[place]
    assert f"{place}: " in str(proposal)


def test_events_with_only_a_year_among_dated_ones_are_left_to_the_user():
    calls = {"user_id": drawn(ids(40)), "year": drawn([2020, 2021]), "minutes": drawn([0.5, 2, 9])}

    proposal, _ = propose(users=USERS, orders=ORDERS, calls=calls)

    assert '"year"' in choices(proposal)["[nodes.calls] time"]


def test_an_events_untimed_rows_are_left_to_the_user():
    payments = {"id": ids(ROWS), "order_id": drawn(ids(ROWS)), "user_id": drawn(ids(40)), "refund_user_id": drawn([1])}

    proposal, _ = propose(users=USERS, orders=ORDERS, payments=payments)

    assert "future" in choices(proposal)["[nodes.payments] time"]


def test_the_time_of_labelled_nodes_with_later_events_is_left_to_the_user():
    proposal, _ = propose("vip", users=USERS | {"joined": dates(2019, 40), "vip": np.arange(40) % 2}, orders=ORDERS)

    assert list(choices(proposal)) == ["[nodes.users] time"]


@pytest.mark.parametrize(
    ("column", "year", "is_time"), [("created", 2019, True), ("created", 2022, False), ("last_seen", 2019, False)]
)
def test_a_things_date_is_its_time_only_if_it_is_its_start(column, year, is_time):
    _, schema = propose(users=USERS | {column: dates(year, 40)}, orders=ORDERS)

    assert ("time" in schema["nodes"]["users"]) == is_time


@pytest.mark.parametrize("is_scanned", [True, False])
def test_links_are_found_beyond_the_sample(monkeypatch, is_scanned):
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 20)
    monkeypatch.setattr(keys, "SCANNED_ROWS", 10**6 if is_scanned else 1)

    _, schema = propose(users={"id": ids(500), "age": 1}, orders=ORDERS | {"user_id": drawn(ids(500)[400:])})

    assert schema["nodes"]["orders"]["links"] == {"user_id": "users"}


def test_odd_names_stay_text():
    odd = 'x"\\\x1b[2J\n[labels]\u202e'
    table = 'my "users".v1'

    proposal, schema = propose(**{table: USERS}, orders=ORDERS | {f"{odd}_id": drawn(["a", "b"])})

    assert list(schema) == ["nodes"]
    assert schema["nodes"]["orders"]["links"] == {"user_id": table}
    assert schema["nodes"]["orders"]["categories"] == [f"{odd}_id"]
    for text in (str(proposal), proposal.path.read_text(encoding="utf-8")):
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(("label", "message"), [("totl", "Did you mean 'total'"), ("id", "'users.id', 'orders.id'")])
def test_a_label_that_is_in_no_one_table_is_refused(label, message):
    with pytest.raises(InputError, match=message):
        propose(label, users=USERS, orders=ORDERS)

    assert not Path("graph.toml").exists()


def test_no_file_is_overwritten():
    Path("graph.toml").write_text("mine")

    with pytest.raises(InputError, match="already exists"):
        propose(users=USERS, orders=ORDERS)

    assert Path("graph.toml").read_text() == "mine"


def test_the_command_lists_what_to_check():
    propose(users=USERS, orders=ORDERS)

    result = CliRunner().invoke(app, ["schema", "users.csv", "orders.csv", "--out", "sub/b.toml", "--label", "orders"])

    assert "The labels have no time" in result.output
    assert read_schema_file("sub/b.toml").labels.nodes == "users"


def test_formula_1_needs_no_flag_and_no_edit(data_root):
    tables = sorted(Path(data_root, "f1").glob("*.csv"))
    if not tables:
        pytest.skip("SAGEHOP_TEST_DATA has no folder f1")

    schema = read_schema_file(propose_schema(tables, "graph.toml").path)

    assert len(schema.nodes) == 9
    assert [name for name, nodes in schema.nodes.items() if not nodes.time] == ["circuits", "constructors", "drivers"]
    assert sum(len(nodes.links) for nodes in schema.nodes.values()) == 13
    assert schema.nodes["results"].categories == ("statusId",)
    assert (schema.labels.nodes, schema.labels.columns, schema.labels.time) == ("drivers", ("did_not_finish",), "date")


def test_small_integers_are_a_link_if_they_have_the_name_of_a_tables_ids_and_span_them():
    products = {"sku": ids(30), "price": np.arange(30) / 4}
    _, schema = propose(users=USERS, products=products, orders=ORDERS | {"sku": drawn(ids(30))})

    assert schema["nodes"]["orders"]["links"] == {"user_id": "users", "sku": "products"}


def test_a_weight_may_have_a_decimal_comma():
    friends = {"from_user": drawn(ids(40)), "to_user": drawn(ids(40), 1), "weight": drawn(["0,5", "1,25"])}
    _, schema = propose(users=USERS, friends=friends)

    assert schema["edges"]["friends"]["weight"] == "weight"


def test_labels_apart_from_timed_nodes_are_said_to_take_their_time():
    proposal, _ = propose(users=USERS, orders=ORDERS, labels={"order_id": ids(ROWS), "fraud": drawn([0, 1])})

    assert "as of its node's time" in str(proposal)
    assert "may see events" not in str(proposal)
