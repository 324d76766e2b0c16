"""The first weights of a model of links, with which nodes that share features or neighbours are alike already.

From torch's own, the bias outweighs all else and every cosine is near 1. Four epochs on MovieLens then reach half the
recall that they do from these.
"""

import math

import torch
from torch import Tensor

from sagehop.model.base import Model

FAINT = 0.01  # of their usual size, for the terms that nodes have in common; with none, an output could be zero
COMMON_TERMS = ("bias", "lin_context", "degree")  # in a weight's name


@torch.no_grad()
def start_alike(model: Model, id_step: float) -> None:
    """Within a layer, all the weights of one shape become one matrix. A learned row is as large as a step of it."""
    for embedding in model.embeddings.values():
        embedding.weight.normal_(std=id_step)
    shared: dict[tuple[int, torch.Size], Tensor] = {}
    for name, weight in model.named_parameters():
        group, _, rest = name.partition(".")
        if group != "norms" and any(term in name for term in COMMON_TERMS):
            weight.mul_(FAINT)
        elif group == "id_features":
            weight.normal_(std=id_step / math.sqrt(weight.size(1)))
        elif group == "convs" and (".lin_l." in name or ".lin_r." in name):
            depth = int(rest.partition(".")[0])
            if (depth, weight.shape) not in shared:
                shared[depth, weight.shape] = _keeping_angles(*weight.shape, is_last=depth == model.num_layers - 1)
            weight.copy_(shared[depth, weight.shape])


def _keeping_angles(rows: int, columns: int, *, is_last: bool) -> Tensor:
    """A random projection; or where it can be and no ReLU follows, the identity."""
    if is_last and rows == columns:
        return torch.eye(rows)
    return torch.randn(rows, columns) / math.sqrt(max(rows, columns))
