"""The graph, its store on disk, and where graphs come from."""

from sagehop.graph.datasets import load_dataset
from sagehop.graph.events_generator import generate_events
from sagehop.graph.generator import generate
from sagehop.graph.graph import Graph
from sagehop.graph.importing import import_dataset, import_schema, import_tables
from sagehop.graph.mag_generator import generate_mag
from sagehop.graph.node_set import NodeSet
from sagehop.graph.relation import Relation
from sagehop.graph.sparse import SparseRows
from sagehop.graph.tables.proposing import propose_schema
from sagehop.graph.types import EdgeType

__all__ = [
    "EdgeType",
    "Graph",
    "NodeSet",
    "Relation",
    "SparseRows",
    "generate",
    "generate_events",
    "generate_mag",
    "import_dataset",
    "import_schema",
    "import_tables",
    "load_dataset",
    "propose_schema",
]
