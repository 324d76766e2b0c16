"""Fast GraphSAGE training on large graphs."""

__version__ = "0.4.0"
