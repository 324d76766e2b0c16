"""The graph, its store on disk, and where graphs come from."""

from sagehop.graph.datasets import load_dataset
from sagehop.graph.generator import generate
from sagehop.graph.graph import Graph

__all__ = ["Graph", "generate", "load_dataset"]
