"""Each format is read with its types, or is refused by its name."""

import decimal
import io
import json
import pickle
import sqlite3
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

from sagehop.runtime import InputError
from tests.graph.tables.conftest import EDGES, NODES, NUMBERED, frame, pairs
from tests.notebook import kernel, printed

SPARK_PART = "part-00000-5d1e0c9a-c000.snappy.parquet"


def archive(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name in names:
            file.writestr(name, EDGES)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (archive("[Content_Types].xml", "xl/workbook.xml"), r"Excel workbook \(xlsx\)"),
        (archive("edges.npy"), "npz"),
        (archive("a.csv", "b.csv"), "zip archive of 2 files"),
        (pickle.dumps([1]), "pickle"),
        (b'<?xml version="1.0"?>\n<graphml>', "GraphML"),
        (b"graph [\n node [ id 1 ]\n]", "GML"),
        (b"*Vertices 3\n", "Pajek"),
        (json.dumps([{"src": "a", "dst": "b"}]).encode(), "one JSON document"),
        (json.dumps({"links": []}, indent=2).encode(), "one JSON document"),
        (b"%%MatrixMarket matrix array real general\n1 1\n1\n", "Matrix Market.*coordinate"),
        (pa.compress(EDGES.encode() * 99, "zstd", True)[:-5], "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(load, data, name):
    Path("edges").write_bytes(data)
    with pytest.raises(InputError, match=name):
        load(edges="edges")


def test_files_that_other_libraries_write_are_named(load):
    np.save("edges.npy", np.eye(2))
    sqlite3.connect("edges.db").execute("CREATE TABLE edges (src, dst)").connection.close()
    for file, name in (("edges.npy", "NumPy array"), ("edges.db", "SQLite")):
        with pytest.raises(InputError, match=name):
            load(edges=file)


@pytest.mark.parametrize(
    ("beside", "named", "message"),
    [
        ("t/_delta_log/0.json", "t", "Delta Lake"),
        ("t/_delta_log/0.json", f"t/{SPARK_PART}", "Delta Lake"),
        ("t/.hoodie/hoodie.properties", "t", "Hudi"),
        ("t/_temporary/0/part", "t", "unfinished Spark job.*_temporary"),
        ("t/.part.crc", "t", "unfinished Spark job.*_SUCCESS"),
        ("t/_temporary/0/part", f"t/{SPARK_PART}", "unfinished Spark job"),
        ("t/_SUCCESS", "t", None),
        ("t/.part.crc", f"t/{SPARK_PART}", None),
    ],
)
def test_a_folder_is_refused_if_its_files_may_not_be_its_rows(load, beside, named, message):
    Path(beside).parent.mkdir(parents=True)
    Path(beside).touch()
    frame(EDGES).to_parquet(f"t/{SPARK_PART}")
    if message is None:
        assert load(edges=named).num_edges == 8
    else:
        with pytest.raises(InputError, match=message):
            load(edges=named)


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_is_read_as_scipy_writes_it(load, first_id, symmetry):
    matrix = scipy.sparse.random_array((20, 20), density=0.1, random_state=0)
    matrix = (matrix + matrix.T).tocoo() if symmetry == "symmetric" else matrix
    scipy.io.mmwrite("edges.mtx", matrix, comment="one\ntwo", symmetry=symmetry)
    graph = load(NUMBERED.assign(id=NUMBERED.id + first_id), "edges.mtx", directed=True)
    assert pairs(graph) == sorted(zip(matrix.row + first_id, matrix.col + first_id, strict=True))
    assert graph.audit["edges"]["repeated"] == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [("20 20 3\n1 2\n", "3 entries, but it has 1"), ("20 9 1\n1 2\n", "square"), ("9 9 1\n1 2\n", "node 0 or node 1")],
)
def test_doubtful_matrices_are_refused(load, body, message):
    with pytest.raises(InputError, match=message):
        load(NUMBERED, "%%MatrixMarket matrix coordinate pattern general\n" + body)


UUIDS = [uuid.UUID(int=node << 100) for node in range(20)]


@pytest.mark.parametrize(
    ("ids", "texts"),
    [
        (pa.array([own.bytes for own in UUIDS], pa.binary(16)), map(str, UUIDS)),
        (pa.array(UUIDS), map(str, UUIDS)),
        (pa.array([decimal.Decimal(10 * node) for node in range(20)], pa.decimal128(38, 10)), range(0, 200, 10)),
        (pa.array([decimal.Decimal(10**30 + node) for node in range(20)]), range(10**30, 10**30 + 20)),
        (pa.array([f"k{node}".encode() for node in range(20)]), (f"k{node}" for node in range(20))),
    ],
    ids=["bytes of a UUID", "UUID", "decimal", "long decimal", "bytes"],
)
def test_ids_of_other_types_become_text(load, ids, texts):
    texts = list(map(str, texts))
    pq.write_table(pa.table({"id": ids, "label": NUMBERED.label}), "nodes.parquet")
    pq.write_table(pa.table({"src": ids[:1], "dst": ids[1:2]}), "edges.parquet")
    for edges in ("edges.parquet", f"{texts[0]},{texts[1]}\n"):
        graph = load("nodes.parquet", edges, directed=True)
        assert graph.ids.to_pylist() == texts
        assert pairs(graph) == [(texts[0], texts[1])]


@pytest.mark.parametrize(
    "codes", [[10, 500, 20, 10], ["10", "500", "20", "10"], [0.5, 1.5, 2.5, 0.5], ["a|b", "a", "b", "a|b"]]
)
@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_a_categorical_stays_one_in_a_file(load, codes, save):
    nodes = NUMBERED.assign(f=pd.Categorical(codes * 5))
    getattr(nodes, save)("nodes")
    graph = load("nodes", "5 6\n")
    assert graph.audit["features"][0]["kind"] == "category"
    assert graph.x.sum(0).sort().values.tolist() == [5, 5, 10]


def test_a_matrix_whose_first_and_last_nodes_are_not_listed_is_refused(load):
    with pytest.raises(InputError, match="neither the id 0 nor 20"):
        load(NUMBERED[1:], "%%MatrixMarket matrix coordinate pattern general\n20 20 1\n2 3\n", add_missing_nodes=True)


def test_types_that_polars_writes_are_read(load):
    columns = {
        "vector": pa.array([[0.5, 1], None, [2, 3], [4, 5]] * 5, pa.list_(pa.float32(), 2)),
        "kind": pa.DictionaryArray.from_arrays([0, 1] * 10, pa.array(["x", "y"], pa.string_view())),
    }
    graph = load(pa.table({"id": NUMBERED.id, "label": NUMBERED.label, **columns}), "5 6\n")
    assert graph.x[:3].tolist() == [[0.5, 1, 0, 1, 0], [0, 0, 1, 0, 1], [2, 3, 0, 1, 0]]


def test_pythons_nan_in_json_is_missing(load):
    rows = [{"id": f"NaN{node}", "label": node % 2, "n": node or float("nan")} for node in range(12)]
    graph = load("".join(json.dumps(row) + "\n" for row in rows), "NaN0,NaN1\n")
    assert graph.ids[0].as_py() == "NaN0"
    assert graph.x[0].tolist() == [0, 1]


def test_a_json_columns_type_follows_from_all_its_cells(load, monkeypatch):
    monkeypatch.setattr("sagehop.graph.tables.reading.records.block_size", lambda width: 1)
    rows = [{"id": f"2020-01-{day:02}", "label": day % 2, "n": day, "tags": []} for day in range(1, 13)]
    rows[-1] |= {"n": 0.5, "tags": ["x"], "late": True}
    graph = load("".join(json.dumps(row) + "\n" for row in rows), "2020-01-01,2020-01-02\n")
    assert graph.ids.to_pylist() == [row["id"] for row in rows]
    assert [own["kind"] for own in graph.encoding["features"]] == ["number", "tokens", "boolean"]


def test_an_import_runs_in_a_notebooks_kernel_without_widgets():
    Path("nodes.csv").write_text(NODES)
    Path("edges.csv").write_text(EDGES)
    code = (
        "import sys; sys.modules['ipywidgets'] = None; from sagehop.graph import import_tables; "
        "print(import_tables('edges.csv', 'nodes.csv', 'store', label='label').num_edges)"
    )
    with kernel() as run:
        assert "8\n" in printed(run(code))
