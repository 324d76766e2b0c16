"""Fast GraphSAGE training on large graphs."""

__version__ = "0.5.0"
