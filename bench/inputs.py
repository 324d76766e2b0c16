"""A graph written in the forms that users start from."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sagehop.graph import Graph, ogb

TABLE_FEATURES = 8


def write_edge_index(graph: Graph, folder: Path) -> None:
    """Every edge, shuffled."""
    order = np.random.default_rng(0).permutation(graph.num_edges)
    np.save(folder / "edge_index.npy", graph.to_pyg().edge_index.numpy().take(order, axis=1))


def write_ogb(graph: Graph, folder: Path) -> None:
    """As ogbn-products' raw files."""
    edges, root = _listed_once(graph), folder / "ogbn_products"
    counts = [[graph.num_nodes]], [[edges.shape[1]]]
    splits = ([nodes.numpy()] for nodes in (graph.train, graph.valid, graph.test))
    tables: list[Any] = [edges, graph.x.numpy().T, [graph.y.numpy()], *counts, *splits]
    for name, columns in zip(ogb.DATASETS["ogbn-products"].files(), tables, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(root / name, "wb", compresslevel=1) as file:
            table = pa.table({str(at): column for at, column in enumerate(columns)})
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
    (root / "RELEASE_v1.txt").touch()


def write_tables(graph: Graph, folder: Path) -> None:
    """Two CSV files with text ids. The edges are shuffled."""
    ids = pc.binary_join_element_wise("user-", pa.array(np.arange(graph.num_nodes) * 7919).cast(pa.string()), "")
    features = {f"f{at}": column for at, column in enumerate(graph.x[:, :TABLE_FEATURES].numpy().T)}
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table({"id": ids, **features, "label": graph.y.numpy()}), folder / "nodes.csv", options)
    edges = np.random.default_rng(0).permutation(_listed_once(graph), axis=1)
    schema = pa.schema({"src": pa.string(), "dst": pa.string()})
    with pyarrow.csv.CSVWriter(folder / "edges.csv", schema, write_options=options) as writer:
        for part in np.array_split(edges, edges.shape[1] // 10**6 + 1, axis=1):
            writer.write_table(pa.table([ids.take(end) for end in part], schema=schema))


def _listed_once(graph: Graph) -> np.ndarray:
    edges = graph.to_pyg().edge_index.numpy()
    return edges[::-1, edges[0] >= edges[1]]


WRITERS = {"edge_index": write_edge_index, "ogb": write_ogb, "tables": write_tables}
