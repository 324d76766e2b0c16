"""A link's score: the cosine of its source's *query* and its target's *key*."""

from typing import NamedTuple

import torch
from torch import Tensor

ROLE_SHARE = 4  # each role of a directed edge gets one column in so many


class Similarity(NamedTuple):
    """Usually a node's embedding is both its query and its key.

    For `directed` edges within one type that would score an edge and its reverse alike. An embedding is then
    `[common | as a source | as a target]`, and a query or a key is the common part and its own.
    """

    directed: bool

    def queries(self, embeddings: Tensor) -> Tensor:
        """From embeddings of unit length, and of that length too."""
        if not self.directed:
            return embeddings
        role = embeddings.size(1) // ROLE_SHARE
        return unit(embeddings[:, :-role])

    def keys(self, embeddings: Tensor) -> Tensor:
        if not self.directed:
            return embeddings
        role = embeddings.size(1) // ROLE_SHARE
        return unit(torch.cat([embeddings[:, : -2 * role], embeddings[:, -role:]], dim=1))


def unit(rows: Tensor) -> Tensor:
    return torch.nn.functional.normalize(rows, dim=1)
