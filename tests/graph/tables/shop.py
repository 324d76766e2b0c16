"""Small random tables of a shop, their schema, and ways to compare their graph with the tables."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from sagehop.graph import EdgeType, import_schema

START = pd.Timestamp("2020-01-01")
LAST_TRAINING_DAY = 60
SCHEMA = """
[nodes.customers]
table = "customers.csv"

[nodes.orders]
table = "orders.csv"
time = "placed"
links = { customer = "customers", shop = "shops" }

[nodes.products]
table = "products.csv"

[nodes.shops]

[edges.viewed]
table = "views.csv"
src = { column = "who", nodes = "customers" }
dst = { column = "what", nodes = "products" }
time = "at"
weight = "seconds"

[edges.holds]
table = "lines.csv"
src = { column = "order", nodes = "orders" }
dst = { column = "product", nodes = "products" }
weight = "count"

[edges.knows]
table = "friends.csv"
src = { column = "a", nodes = "customers" }
dst = { column = "b", nodes = "customers" }

[labels]
nodes = "customers"
table = "labels.csv"
column = "left"
time = "asked"
"""
NUMBERS = itertools.count()


def day(numbers):
    return START + pd.to_timedelta(numbers, unit="D")


def seconds(dates):
    return (pd.to_datetime(pd.Series(dates)) - pd.Timestamp(0)).dt.total_seconds().to_numpy()


def shop_tables(seed=0):
    """Customers, orders and products all have small integers as their ids."""
    random = np.random.default_rng(seed)

    def among(limit, count):
        return random.integers(limit, size=count)

    asked = pd.DataFrame({"customer_id": among(30, 150), "day": among(10, 150) * 10}).drop_duplicates()
    return {
        "customers": pd.DataFrame(
            {
                "town": random.choice(["Oslo", "Rome", "Kyiv"], 40),
                "customer_id": random.permutation(40),
                "income": random.normal(50, 9, 40).round(2),
                "born": pd.Series(day(-among(9000, 40))).mask(np.arange(40) % 7 == 0),
            }
        ),
        "orders": pd.DataFrame(
            {
                "order_id": random.permutation(80),
                "customer": pd.Series(among(40, 80)).mask(np.arange(80) % 9 == 0),  # pandas writes these as floats
                "shop": random.choice(["north", "south", "web"], 80),
                "total": random.normal(20, 5, 80).round(2),
                "paid_by": random.choice(["card", "cash"], 80),
                "placed": day(among(100, 80)),
            }
        ),
        "products": pd.DataFrame({"id": range(50), "price": random.random(50).round(3)}),
        "views": pd.DataFrame(
            {
                "who": among(40, 60),
                "what": among(40, 60),
                "at": day(among(10, 60) * 10),
                "seconds": among(4, 60),
                "app": 1,
            }
        ),
        "lines": pd.DataFrame({"order": among(20, 70), "product": among(8, 70), "count": among(5, 70) / 2}),
        "friends": pd.DataFrame({"a": among(12, 40), "b": among(12, 40)}),
        "labels": pd.DataFrame(
            {
                "customer_id": asked.customer_id,
                "asked": day(asked.day),
                "left": random.choice(["gone", "stayed"], len(asked), p=[0.3, 0.7]),
                "split": np.select([asked.day <= LAST_TRAINING_DAY, asked.day < 90], ["train", "valid"], "test"),
            }
        ).reset_index(drop=True),
    }


def imported(tables, schema=SCHEMA, out=None, **options):
    """A table is a frame, or a file's text. With `.parquet` in the schema, frames are written so."""
    for name, table in tables.items():
        if isinstance(table, str):
            Path(f"{name}.csv").write_text(table)
        elif f"{name}.parquet" in schema:
            table.to_parquet(f"{name}.parquet", index=False)
        else:
            table.to_csv(f"{name}.csv", index=False)
    Path("graph.toml").write_text(schema)
    graph = import_schema("graph.toml", out or f"shop{next(NUMBERS)}", **options)
    graph.check()
    return graph


def ids_of(graph, node_type):
    return np.array([str(each) for each in graph.nodes[node_type].ids.to_pylist()])


def edges_of(graph, *edge_type):
    """Sorted rows of the source's id, the target's, and the weight and the time if it has them."""
    edge_type = EdgeType(*edge_type)
    relation = graph.edges[edge_type]
    sources = ids_of(graph, edge_type.src)[relation.indices.numpy()]
    targets = np.repeat(ids_of(graph, edge_type.dst), relation.indptr.diff().numpy())
    others = [values.tolist() for values in (relation.weight, relation.time) if values is not None]
    return sorted(zip(sources.tolist(), targets.tolist(), *others, strict=True))


def rows_of(sources, targets, *others):
    """As `edges_of` gives them."""
    return sorted(zip(map(str, sources), map(str, targets), *others, strict=True))
