"""Finding a column that gives the label away."""

import numpy as np

THRESHOLD = 0.9  # of the label's variance; unlike accuracy, a rare class cannot be ignored to reach it
MAX_ROWS, MAX_CELLS, MIN_ROWS = 20_000, 1 << 23, 20
MAX_OUTPUTS = 100


def sample_rows(labelled: np.ndarray, hashes: np.ndarray, width: int) -> np.ndarray:
    """The nodes to look at, in an order that their ids alone decide."""
    nodes = np.flatnonzero(labelled)
    return nodes[np.argsort(hashes[nodes] & np.uint64(0xFFFFFFFF))[: min(MAX_ROWS, max(200, MAX_CELLS // width))]]


def explained(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the label's variance that a small tree on `x`, fitted to half of the rows, explains in the rest."""
    from sklearn.tree import DecisionTreeRegressor

    if len(y) < MIN_ROWS:
        return 0.0
    if y.dtype.kind == "f" or y.ndim == 2:
        target = y.reshape(len(y), -1)[:, :MAX_OUTPUTS].astype(np.float64)
        target -= target.mean(0)
    else:
        classes, counts = np.unique(y, return_counts=True)
        target = (y[:, None] == classes[np.argsort(-counts)[:MAX_OUTPUTS]]).astype(np.float64)
    rows = max(200, MAX_CELLS // 8 // (x.shape[1] * target.shape[1]))  # bounds the tree's work
    x, target = x[:rows], target[:rows]
    tree = DecisionTreeRegressor(max_leaf_nodes=max(16, 2 * target.shape[1]), random_state=0).fit(x[::2], target[::2])
    held = target[1::2]
    variance = np.square(held - held.mean(0)).sum()
    return 1 - np.square(tree.predict(x[1::2]).reshape(held.shape) - held).sum() / variance if variance else 0.0
