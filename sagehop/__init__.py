"""Fast GraphSAGE training on large graphs."""

__version__ = "0.2.0"
