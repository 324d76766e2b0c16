"""The work of an import on each part of a graph: a node type, an edge type, and the labels."""
