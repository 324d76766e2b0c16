"""Telling `graph.x` from `graph.x[batch.n_id]` when a batch reaches every node, so that both have one shape."""

import math

import torch
from torch import Tensor

from sagehop.graph import SparseRows
from sagehop.runtime import InputError

PROBE_CELLS = 1 << 20  # of the features, compared at most
# By how much more a table must correlate with the graph's features in their own order than in `n_id`'s.
# A cast, rescaled or noisy copy is far above it, a gathered one below zero, and an unrelated one near zero.
MARGIN = 0.25
CHANCE = 4  # over the root of the numbers compared, which is added: a few can agree by chance


class RowOrder:
    """What a batch knows of the order of a table's rows.

    Attributes:
        features: Those of the graph that it was sampled from.
        n_id: None until a user has asked for it. Before that, no table can have been gathered by it.
    """

    def __init__(self) -> None:
        self.features: Tensor | SparseRows | None = None
        self.n_id: Tensor | None = None

    def __getstate__(self) -> dict[str, Tensor | None]:
        return {"features": None, "n_id": self.n_id}  # a saved batch does not take the graph with it

    def check(self, x: Tensor | SparseRows) -> None:
        """Refuse a table unless it is known to be in the graph's order."""
        if self.n_id is None or len(self.n_id) != len(x) or x is self.features or isinstance(x, torch.nn.Parameter):
            return
        if not self._follows_the_graph(x, self.n_id.long().cpu()):
            raise InputError(
                "This batch reaches every node, and x looks gathered by batch.n_id, or cannot be told from a table "
                "that is. Pass graph.x, not graph.x[batch.n_id]. If x is another whole table, in the order of the "
                "graph's nodes, call the model before you read batch.n_id."
            )

    def _follows_the_graph(self, x: Tensor | SparseRows, n_id: Tensor) -> bool:
        misplaced = (n_id != torch.arange(len(n_id))).nonzero()[:, 0]
        if len(misplaced) == 0:
            return True
        if self.features is None or self.features.shape != x.shape:
            return False
        probes = misplaced[:: len(misplaced) * x.size(1) // PROBE_CELLS + 1]
        given, in_place = _rows(x, probes), _rows(self.features, probes)
        if torch.equal(given, in_place.to(given.dtype)):
            return True
        gathered = _rows(self.features, n_id[probes])
        chance = CHANCE / math.sqrt(max(1, given[1:].numel()))
        return _correlation(given, in_place) - _correlation(given, gathered) > MARGIN + chance


def _rows(table: Tensor | SparseRows, rows: Tensor) -> Tensor:
    return table[rows.to(table.device)].detach().cpu()


def _correlation(one: Tensor, other: Tensor) -> float:
    """The mean of their columns' correlations, over the columns that vary in `one`."""
    one, other = (torch.nn.functional.normalize(each.double() - each.double().mean(0), dim=0) for each in (one, other))
    return float((one * other).sum() / one.square().sum())
