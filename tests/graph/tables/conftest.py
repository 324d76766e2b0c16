import itertools
from pathlib import Path

import pytest

from sagehop.graph import import_tables

NODES = """id,age,city,label
a,1.5,Oslo,yes
b,2.25,Rome,no
007,4,Oslo,no
7,,New York,yes
e,8,Rome,no
f,1234.5,,no
g,3,Oslo,
"""
EDGES = "src,dst\na,b\nb,007\n7,a\ne,f\n"


@pytest.fixture
def load():
    """Imports tables, where text with a line break is a file's content."""
    numbers = itertools.count()

    def run(nodes=NODES, edges=EDGES, label="label", **options):
        tables = {"nodes": nodes, "edges": edges}
        for name, table in tables.items():
            if isinstance(table, str) and "\n" in table:
                tables[name] = Path(f"{name}.csv")
                tables[name].write_bytes(table.encode())
        return import_tables(**tables, out=f"store{next(numbers)}", label=label, **options)

    return run
