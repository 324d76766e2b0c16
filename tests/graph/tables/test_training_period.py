"""Nothing that is later than the last training label decides how a graph is encoded."""

import numpy as np
import pandas as pd
import pytest

from sagehop.graph import encoding
from sagehop.runtime import InputError
from tests.graph.tables.shop import LAST_TRAINING_DAY, SCHEMA, day, ids_of, imported, seconds, shop_tables

UNTIL = day(LAST_TRAINING_DAY)


def with_another_future(tables):
    """New nodes, missing cells, categories, classes, dates and amounts, all after the training period."""
    future = {name: table.copy() for name, table in tables.items()}

    def add(name, **columns):
        future[name] = pd.concat([future[name], pd.DataFrame(columns)], ignore_index=True)

    orders = future["orders"]
    is_later = orders.placed > UNTIL
    orders.loc[is_later, "total"] = np.resize([np.nan, 1e6], is_later.sum())
    orders.loc[is_later, "paid_by"] = [f"voucher {number}" for number in range(is_later.sum())]
    orders.loc[is_later, "note"] = np.resize(["late", "lost"], is_later.sum())
    orders.loc[is_later, "returned"] = day(200)
    orders.loc[is_later, "gift"] = 7
    add("orders", order_id=range(100, 300), customer=77, shop="app", placed=day(70), paid_by="coins")
    add("customers", customer_id=[77], town="Lima")
    add("products", id=[88, 89], price=[np.nan, 500])
    add("views", who=[77, 1], what=[88, 89], at=day(61), seconds=1)
    add("lines", order=[100], product=49, count=1)
    add("labels", customer_id=77, asked=day(np.arange(100, 300)), left=["gone"] * 199 + ["banned"], split="test")
    return future


@pytest.mark.parametrize("seed", range(2))
def test_later_rows_change_neither_the_encoding_nor_earlier_features(seed):
    tables = shop_tables(seed)
    tables["orders"]["gift"] = np.arange(80) % 2
    graph = imported(tables)
    future = with_another_future(tables)

    later = imported(future, out="later")

    assert encoding.without_hints(later.encoding) == encoding.without_hints(graph.encoding)
    is_early = (tables["orders"].placed <= UNTIL).tolist()
    assert later.nodes["orders"].x[:80][is_early].equal(graph.nodes["orders"].x[is_early])
    assert later.x[:40].equal(graph.x)
    assert later.nodes["products"].x[:50].equal(graph.nodes["products"].x)
    assert [name for name in ids_of(later, "shops") if name != "app"] == ids_of(graph, "shops").tolist()
    assert later.audit["label"]["unseen"] == 1
    assert "in the training period" in later.audit["node_types"]["orders"]["left_out"]["note"]
    assert imported(future, like="later").digest() == later.digest()  # its own later rows are no shift


def test_each_table_is_scaled_on_its_own_part_of_the_period():
    tables = shop_tables()
    customers, orders, products, views, lines, _, labels = tables.values()
    early_orders = orders[orders.placed <= UNTIL]
    early_products = {*views.what[views["at"] <= UNTIL], *lines["product"][lines.order.isin(early_orders.order_id)]}
    trained_on = labels.customer_id[labels.split == "train"]

    graph = imported(tables)

    for name, place, values, decides in [
        ("orders", 0, orders.total, orders.placed <= UNTIL),
        ("products", 0, products.price, products.id.isin(early_products)),
        ("customers", 3, customers.income, customers.customer_id.isin(trained_on)),
    ]:
        assert 0 < decides.sum() < len(decides)
        expected = (values - values[decides].mean()) / values[decides].std(ddof=0)
        np.testing.assert_allclose(graph.nodes[name].x[:, place], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("days", "split", "sizes"),
    [
        (range(100), None, [80, 10, 10]),
        ([0] * 78 + [1] * 15 + [2] * 4 + [3] * 3, None, [78, 15, 7]),
        ([0] * 98 + [1, 2], None, [98, 1, 1]),
        ([0, 0, 1] + [2] * 97, None, [2, 1, 97]),
        ([0] * 50 + [1] * 50, None, [50, 50, 0]),
        (range(100), ["train"] * 50 + ["test"] * 50, [45, 5, 50]),
    ],
)
def test_timed_labels_are_split_by_time_with_no_time_in_two_parts(load, days, split, sizes):
    nodes = pd.DataFrame({"id": range(100), "label": [0, 1] * 50, "t": days} | ({"split": split} if split else {}))
    graph = load(nodes.sample(frac=1, random_state=0), "0 1\n", node_time="t")

    times = [graph.nodes["node"].time[rows].tolist() for rows in graph.splits.values()]
    assert list(map(len, times)) == sizes
    assert max(times[0]) < min(times[1]) <= max(times[1]) < min(times[2], default=np.inf)
    assert f"valid from {min(times[1]):.0f}" in str(graph.audit)
    assert "WARNING" not in str(graph.audit)
    assert (graph.num_features, graph.dated, graph.recipe) == (0, False, "timed")  # with no feature from degree


def test_a_split_that_ignores_time_is_noted_and_one_time_cannot_be_split(load):
    nodes = pd.DataFrame({"id": range(9), "label": [0, 1, 1] * 3, "t": range(9)})
    graph = load(nodes.assign(split=["train", "train", "valid"] * 3), "0 1\n", node_time="t")
    assert "WARNING: 4 training labels are later" in str(graph.audit)
    with pytest.raises(InputError, match="have the time 5, so none is later"):
        load(nodes.assign(t=5), "0 1\n", node_time="t")


def test_labels_in_the_node_table_may_have_a_time_of_their_own():
    tables = shop_tables()
    customers = tables["customers"].assign(left=[0, 1] * 20, asked=day(np.arange(40)))
    graph = imported(tables | {"customers": customers}, SCHEMA.replace('table = "labels.csv"', ""))
    assert graph.label_rows.nodes.tolist() == list(range(40))
    np.testing.assert_array_equal(graph.label_rows.times, seconds(customers.asked))
    assert graph.nodes["customers"].num_dates == 1


def test_a_column_that_gives_timed_labels_away_is_refused_and_a_date_only_if_a_seed_sees_it():
    tables = shop_tables()
    ids = np.arange(200)
    has_left = ids % 3 == 0
    customers = pd.DataFrame({"customer_id": ids, "height": np.random.default_rng(0).random(200)})
    tables["labels"] = pd.concat(
        [pd.DataFrame({"customer_id": ids, "asked": day(n), "left": has_left}) for n in range(30)]
    )

    def with_columns(**columns):
        return imported(tables | {"customers": customers.assign(**columns)})

    with pytest.raises(InputError, match=r"\[nodes.customers\]: The label is given away by 'closed'.*the key exclude"):
        with_columns(closed=has_left)
    with pytest.raises(InputError, match="given away by 'closed'"):
        with_columns(closed=pd.Series(day(-ids - 1)).where(has_left))
    assert with_columns(closed=pd.Series(day(ids + 30)).where(has_left)).nodes["customers"].num_dates == 1


def test_the_labels_of_a_set_are_those_of_the_period(load):
    cells = [["a"], ["a", "b"]] * 9 + [["b", "c"], ["c"]]
    graph = load(pd.DataFrame({"id": range(20), "label": cells, "t": range(20)}), "0 1\n", node_time="t")
    assert graph.encoding["label"]["classes"] == ["a", "b"]
    assert graph.y[-3:].tolist() == [[1, 1], [0, 1], [0, 0]]
