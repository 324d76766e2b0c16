"""The graph, its store on disk, and where graphs come from."""

from sagehop.graph.datasets import load_dataset
from sagehop.graph.generator import generate
from sagehop.graph.graph import Graph
from sagehop.graph.importing import import_dataset, import_tables
from sagehop.graph.sparse import SparseRows

__all__ = ["Graph", "SparseRows", "generate", "import_dataset", "import_tables", "load_dataset"]
