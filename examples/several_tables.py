"""Writes the four tables of a small generated shop, for docs/tables-and-time.md. No customer in it is real.

    python examples/several_tables.py shop

Customers order at their own pace until they leave. Most leave after they have bought a flimsy product, and nothing
in their own row says so. A label asks, on the first of a month, whether a customer will order nothing for 60 days.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

CUSTOMERS = 400
PRODUCTS = 40
OPENING = pd.Timestamp("2023-01-01")
DAYS = 730
HORIZON = pd.Timedelta(days=60)
LABEL_DATES = pd.date_range("2023-04-01", "2024-10-01", freq="MS")

random = np.random.default_rng(0)

customers = pd.DataFrame(
    {
        "customer_id": [f"C{number:03}" for number in range(CUSTOMERS)],
        "region": random.choice(["north", "south", "east", "west"], CUSTOMERS),
        "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(random.integers(50 * 365, size=CUSTOMERS), unit="D"),
    }
)
products = pd.DataFrame(
    {
        "product_id": range(1, PRODUCTS + 1),
        "price": random.uniform(5, 80, PRODUCTS).round(2),
        "rating": random.uniform(1, 5, PRODUCTS).round(1),
    }
)


def orders_of(customer: str) -> list[dict]:
    """From some day on, until the customer leaves."""
    orders = []
    pace = random.uniform(8, 20)  # days between orders
    day = random.uniform(0, DAYS - 150)
    while day < DAYS:
        product = random.integers(PRODUCTS)
        orders.append(
            {
                "customer_id": customer,
                "product_id": products.product_id[product],
                "quantity": random.integers(1, 4),
                "placed_at": (OPENING + pd.Timedelta(days=day)).floor("min"),
            }
        )
        is_flimsy = products.rating[product] < 1.6
        if random.random() < (0.6 if is_flimsy else 0.01):
            break
        day += random.exponential(pace)
    return orders


def labels_on(date: pd.Timestamp, orders: pd.DataFrame) -> pd.DataFrame:
    """For the customers who have ordered in the 60 days before."""
    before = orders[orders.placed_at.between(date - HORIZON, date, inclusive="left")]
    after = orders[orders.placed_at.between(date, date + HORIZON, inclusive="left")]
    active = before.customer_id.drop_duplicates().sort_values()
    churned = ~active.isin(after.customer_id)
    return pd.DataFrame({"customer_id": active, "date": date, "churned": churned.astype(int)})


orders = pd.DataFrame([order for customer in customers.customer_id for order in orders_of(customer)])
orders = orders.sort_values("placed_at", kind="stable")
orders.insert(0, "order_id", range(1, len(orders) + 1))
labels = pd.concat([labels_on(date, orders) for date in LABEL_DATES])

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "shop")
folder.mkdir(parents=True, exist_ok=True)
for name, table in {"customers": customers, "products": products, "orders": orders, "labels": labels}.items():
    table.to_csv(folder / f"{name}.csv", index=False, mode="x")  # never over a file that is there
    print(f"Wrote {len(table):,} generated rows to {folder / name}.csv")
