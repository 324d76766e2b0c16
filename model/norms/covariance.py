"""The statistics of a product's output, from the covariance of its input, before the product is made."""

import torch
from torch import Tensor

from sagehop.model.kernels import cpu_gram
from sagehop.model.layers.layer import Product
from sagehop.model.norms.statistics import Statistics
from sagehop.runtime.distributed.ranks import Ranks

LEAST_ROWS = 24  # for each input, from which this is faster than a pass over the output
MOST_INPUTS = 2  # for each output, likewise
CANCELLATION = 1000  # by how much the sizes of a variance's terms may exceed it. Independent inputs give their number.
PROBE_ROWS = 64


def product_statistics(product: Product, eps: float, ranks: Ranks) -> Statistics | None:
    """Differentiable in the weight and bias. None, on every rank or none, where it would be slower or less exact."""
    x, weight, bias = product
    inputs = x.size(1)
    too_wide = inputs > min(MOST_INPUTS * len(weight), CANCELLATION)
    objects = too_wide or x.requires_grad or not weight.requires_grad  # as a rank does that has multiplied first
    count, objections = ranks.add_up_in_step(torch.tensor([len(x), objects]))
    if objections or count < LEAST_ROWS * max(1, inputs):
        return None

    centre = _centre(x, count, ranks)
    moments = ranks.add_up_in_step(cpu_gram.gram(x, centre)) / count
    second_moments, offset = moments[:-1], moments[-1]
    covariance = torch.addr(second_moments, offset, offset, alpha=-1)
    weight = weight.double()
    variance = (weight @ covariance * weight).sum(1)
    largest_terms = (weight.detach().abs() @ second_moments.diagonal().sqrt()).square()
    if not (largest_terms < CANCELLATION * (variance + eps)).all():
        return None
    mean = weight @ (offset + centre)
    return Statistics(count, mean if bias is None else mean + bias, variance)


def _centre(x: Tensor, count: Tensor, ranks: Ranks) -> Tensor:
    """Near each column's median, around which a value that most rows share is exactly zero."""
    median = x[:: len(x) // PROBE_ROWS + 1].median(0).values if len(x) else x.new_zeros(x.size(1))
    return (ranks.add_up_in_step(median.double() * len(x)) / count).float()
