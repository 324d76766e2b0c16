"""A graph written in the forms that users start from."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sagehop.graph import Graph, ogb

TABLE_FEATURES = 8
ID_STEP = 7919  # between the numbers in consecutive ids, so that an id is not its row's number
EDGES_PER_WRITE = 1_000_000


def write_edge_index(graph: Graph, folder: Path) -> None:
    """Every edge, shuffled."""
    order = np.random.default_rng(0).permutation(graph.num_edges)
    np.save(folder / "edge_index.npy", graph.to_pyg().edge_index.numpy().take(order, axis=1))


def write_ogb(graph: Graph, folder: Path) -> None:
    """As ogbn-products' raw files."""
    root = folder / "ogbn_products"
    edges = _listed_once(graph)
    tables = [  # each as an array of its columns, in the order of the dataset's files
        edges,
        graph.x.to_dense().numpy().T,
        graph.y.numpy()[None],
        np.array([[graph.num_nodes]]),
        np.array([[edges.shape[1]]]),
        graph.train.numpy()[None],
        graph.valid.numpy()[None],
        graph.test.numpy()[None],
    ]
    for name, columns in zip(ogb.DATASETS["ogbn-products"].files(), tables, strict=True):
        table = pa.table({str(number): column for number, column in enumerate(columns)})
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(root / name, "wb", compresslevel=1) as file:
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
    (root / "RELEASE_v1.txt").touch()


def write_tables(graph: Graph, folder: Path) -> None:
    """Two CSV files with text ids. The edges are shuffled."""
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    numbers = pa.array(np.arange(graph.num_nodes) * ID_STEP).cast(pa.string())
    ids = pc.binary_join_element_wise("user-", numbers, "")
    features = {f"f{number}": column for number, column in enumerate(graph.x.to_dense()[:, :TABLE_FEATURES].numpy().T)}
    nodes = pa.table({"id": ids, **features, "label": graph.y.numpy()})
    pyarrow.csv.write_csv(nodes, folder / "nodes.csv", options)

    edges = np.random.default_rng(0).permutation(_listed_once(graph), axis=1)
    writes = edges.shape[1] // EDGES_PER_WRITE + 1
    schema = pa.schema({"src": pa.string(), "dst": pa.string()})
    with pyarrow.csv.CSVWriter(folder / "edges.csv", schema, write_options=options) as writer:
        for sources, targets in np.array_split(edges, writes, axis=1):
            writer.write_table(pa.table([ids.take(sources), ids.take(targets)], schema=schema))


def _listed_once(graph: Graph) -> np.ndarray:
    """An undirected graph's edges in one direction only, from the lower id to the higher."""
    sources, targets = graph.to_pyg().edge_index.numpy()
    downward = sources >= targets
    return np.stack([targets[downward], sources[downward]])


WRITERS = {"edge_index": write_edge_index, "ogb": write_ogb, "tables": write_tables}
