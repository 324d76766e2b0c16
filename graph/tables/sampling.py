"""A sample of the nodes that does not depend on the order of the table's rows."""

import numpy as np


def sample_of(nodes: np.ndarray, hashes: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of `nodes`, in rising order: those with the least `hashes`, of which every node has one."""
    if len(nodes) <= count:
        return nodes
    return np.sort(nodes[np.argpartition(hashes[nodes], count)[:count]])
