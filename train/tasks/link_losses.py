"""Each link's loss, from its own score and its source's scores with the batch's negatives."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sagehop.model import ops
from sagehop.model.kernels import kernels_for

Strike = Callable[[Tensor], None]  # writes -inf over the scores of the pairs that must not count
LinkLoss = Callable[[Tensor, Tensor, Tensor, Strike], Tensor]  # of queries, the targets' keys and the negatives'

PAPERS_NEGATIVES = 20  # Q in Hamilton, Ying and Leskovec 2017


def softmax_loss(queries: Tensor, targets: Tensor, negatives: Tensor, strike: Strike) -> Tensor:
    """The cross-entropy of telling the target from the negatives. The queries have been divided by the temperature."""
    own = (queries * targets).sum(1)
    return torch.log1p(_SumOfExponentials.apply(queries, negatives, strike) * torch.exp(-own))


def sigmoid_loss(queries: Tensor, targets: Tensor, negatives: Tensor, strike: Strike) -> Tensor:
    """The GraphSAGE paper's: -log sigmoid(own score) - Q * mean of log sigmoid(-score) over the negatives."""
    offsets = torch.zeros(len(queries), len(negatives), device=queries.device)
    strike(offsets)
    counted = offsets.isfinite().sum(1).clamp(min=1)
    of_negatives = softplus(ops.linear(queries, negatives) + offsets).sum(1) / counted
    return softplus(-(queries * targets).sum(1)) + PAPERS_NEGATIVES * of_negatives


LOSSES: dict[str, LinkLoss] = {"softmax": softmax_loss, "sigmoid": sigmoid_loss}


class _SumOfExponentials(torch.autograd.Function):
    """Each query's sum of exp(score) over the negatives. A cosine is bounded, so no maximum need be taken off.

    One (links, negatives) matrix serves both passes.
    """

    @staticmethod
    def forward(ctx: ops.Context, queries: Tensor, negatives: Tensor, strike: Strike) -> Tensor:
        scores = kernels_for(queries).linear(queries.contiguous(), negatives.contiguous(), None, None)
        strike(scores)
        exponentials = scores.exp_()
        ctx.save_for_backward(exponentials, queries, negatives)
        return exponentials.sum(1)

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        exponentials, queries, negatives = ops.saved(ctx)
        of_queries, of_negatives, _ = kernels_for(queries).linear_backward(
            exponentials, queries * grad[:, None], negatives, None, 1.0, True
        )
        assert of_queries is not None
        return of_queries * grad[:, None], of_negatives, None
