"""A graph and its audit, as a user sees them."""

import dataclasses
import json
import pickle

import pandas as pd
from IPython.core.formatters import DisplayFormatter

from sagehop.graph import Graph, audit, import_tables


def in_a_notebook(value):
    return DisplayFormatter().format(value)[0]


def test_an_audit_is_a_dict_that_prints_as_text():
    nodes = pd.DataFrame({"id": range(20), "label": ["<b>", "c"] * 10})
    graph = import_tables({"src": [0], "dst": [1]}, nodes, "store", label="label")
    plain = json.loads(json.dumps(graph.audit))
    assert graph.audit == plain == pickle.loads(pickle.dumps(graph.audit))
    assert str(graph.audit) == audit.render(plain)
    assert in_a_notebook(graph.audit) == {"text/plain": audit.render(plain)}


def test_a_graph_shows_its_sizes_without_reading_its_edges_or_features():
    graph = Graph.from_csr([0, 1, 2, 2], [1, 0], x=[[1.0], [2.0], [3.0]], y=[0, 1, 2], train=[0, 1], valid=[2])
    relation = dataclasses.replace(graph.relation, indices=graph.indices.to("meta"))
    unreadable = dataclasses.replace(
        graph.with_features(graph.x.to("meta")), edges=dict.fromkeys(graph.edges, relation)
    )
    assert str(unreadable).splitlines() == [
        "Graph: 3 nodes, 2 directed edges, 1 features",
        "Task: multi-class, 3 classes",
        "Split: 2 train, 1 valid, 0 test",
        "Recipe: plain",
    ]
    assert in_a_notebook(graph) == {"text/plain": str(graph)}
    assert "no labels" in str(Graph.from_csr([0, 0], []))
