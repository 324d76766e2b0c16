import io
import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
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


@pytest.fixture
def links(load):
    """As `load`, with no label, and by default no node table."""
    return lambda edges, nodes=None, **options: load(nodes, edges, **{"label": None, **options})


def as_run(store):
    """A run's folder has a copy of its store's encoding."""
    Path("run").mkdir()
    shutil.copy(Path(store) / "encoding.json", "run")
    return "run"


def content(graph):
    """The ids and the arrays, as lists that can be compared."""
    names = ("indptr", "indices", "x", "y", "train", "valid", "test")
    return graph.ids.to_pylist(), [getattr(graph, name).tolist() for name in names]


def pairs(graph):
    """The edges, sorted, by the user's ids of their source and target."""
    ids = graph.ids.to_pylist()
    return sorted((ids[source], ids[target]) for source, target in graph.to_pyg().edge_index.T.tolist())


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str, "src": str, "dst": str})


NUMBERED = pd.DataFrame({"id": range(20), "f": [0.5, 0.5, 2.5, 2.5] * 5, "label": ["a", "b"] * 10})


COUNT = 60
LABELS = np.random.default_rng(1).integers(2, size=COUNT)


@pytest.fixture(params=["frame", "csv"])
def table(request, load):
    """Imports these columns, each repeated to `COUNT` rows, as a frame and as the CSV that pandas makes of it."""

    def run(options=None, **columns):
        columns = {"id": range(COUNT), "label": LABELS, **columns}
        nodes = pd.DataFrame({name: (list(cells) * COUNT)[:COUNT] for name, cells in columns.items()})
        return load(nodes if request.param == "frame" else nodes.to_csv(), "0 1\n0 2\n", **options or {})

    return run
