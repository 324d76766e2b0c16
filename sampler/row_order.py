"""Telling `graph.x` from `graph.x[batch.n_id]` when a batch reaches every node, so that both have one shape."""

import torch
from torch import Tensor

from sagehop.graph import SparseRows
from sagehop.runtime import InputError


class RowOrder:
    """What a batch knows of the order of a table's rows.

    Attributes:
        features: Those of the graph that it was sampled from.
        n_id: None until a user has asked for it. Before that, no table can have been gathered by it.
    """

    def __init__(self, features: Tensor | SparseRows | None = None) -> None:
        self.features = features
        self.n_id: Tensor | None = None

    def __getstate__(self) -> dict[str, Tensor | None]:
        return {"features": None, "n_id": self.n_id}  # a saved batch does not take the graph with it

    def check(self, x: Tensor | SparseRows) -> None:
        """Refuse a table that `n_id` may have gathered, unless it is known to be in the graph's order."""
        if self.n_id is None or len(self.n_id) != len(x):
            return
        if x is self.features or isinstance(x, torch.nn.Parameter):  # gathering gives a new, plain tensor
            return
        if (self.n_id.diff() > 0).all():  # gathering by it moves no row
            return
        if self.features is not None and _is_rescaled_copy(x, self.features):
            return
        raise InputError(
            "This batch reaches every node, and x is gathered by batch.n_id, or cannot be told from a table "
            "that is. Pass graph.x, not graph.x[batch.n_id]. If x is another whole table, in the order of the "
            "graph's nodes, call the model before you read batch.n_id."
        )


def _is_rescaled_copy(x: Tensor | SparseRows, features: Tensor | SparseRows) -> bool:
    """Whether each column of `x` ranks the nodes as that of `features` does. Moving unequal rows would change that."""
    if x.shape != features.shape:
        return False
    copy = x.to_dense().detach()
    original = features.to_dense().to(copy.device)
    if torch.equal(copy, original.to(copy.dtype)):  # the usual case needs no sort
        return True
    ranked = copy.gather(0, original.argsort(dim=0))
    return bool((ranked[1:] >= ranked[:-1]).all())
