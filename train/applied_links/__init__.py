"""A saved model of links at work: on a graph, and for `predict`."""
