"""Batch norm's statistics: those of one batch, and the running ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sagehop.sampler import Batch


class Statistics(NamedTuple):
    """The mean and the biased variance of each column, over so many `rows` of every rank."""

    rows: Tensor
    mean: Tensor
    variance: Tensor

    @classmethod
    def from_moments(cls, moments: Tensor) -> "Statistics":
        """From the kernels' `column_moments`."""
        counts, sums, squares = moments
        rows = counts[0].clamp(min=1)
        deviations = (squares - sums * sums / rows).clamp(min=0)
        return cls(counts[0], sums / rows, deviations / rows)


def running(module: nn.BatchNorm1d) -> tuple[Tensor, Tensor]:
    """The running mean and variance."""
    assert module.running_mean is not None and module.running_var is not None
    return module.running_mean, module.running_var


def track(module: nn.BatchNorm1d, batch: Statistics) -> None:
    """Move the running statistics toward a batch's. As in PyG, a single row leaves them alone."""
    assert module.momentum is not None and module.num_batches_tracked is not None
    mean, variance = running(module)
    has_several_rows = batch.rows > 1
    rate = torch.where(has_several_rows, module.momentum, 0).to(mean.dtype)
    unbiased = batch.variance.detach() * batch.rows / (batch.rows - 1).clamp(min=1)
    mean += rate * (batch.mean.detach() - mean)
    variance += rate * (unbiased - variance)
    module.num_batches_tracked += has_several_rows.long()


@contextmanager
def tracking_in_proportion(model: nn.Module, batch: object) -> Iterator[None]:
    """Inside, the model's batch norms move their running statistics only `batch.fullness` of the usual way.

    Otherwise the few rows of a short batch would weigh as much as a full one's, and just before validation.
    """
    norms = batch_norms_in(model)
    statistics = [tensor for norm in norms if norm.training and norm.track_running_stats for tensor in running(norm)]
    fullness = batch.fullness if statistics and isinstance(batch, Batch) else 1
    if not isinstance(fullness, Tensor) and fullness == 1:
        yield
        return
    earlier = [tensor.clone() for tensor in statistics]
    yield
    for before, after in zip(earlier, statistics, strict=True):
        # Through `data`, as torch's batch norm saves them for a backward pass that does not read them.
        after.data.copy_(before.lerp(after, fullness))


def batch_norms_in(module: nn.Module) -> list[nn.BatchNorm1d]:
    return [each for each in module.modules() if isinstance(each, nn.BatchNorm1d)]


@contextmanager
def tracking_at(norms: nn.Module, momentum: float) -> Iterator[None]:
    """Inside, these norms take each batch's own statistics, and move their running ones by `momentum`."""
    momenta = {norm: norm.momentum for norm in batch_norms_in(norms)}
    was_training = norms.training
    try:
        norms.train()
        for norm in momenta:
            norm.momentum = momentum
        yield
    finally:
        norms.train(was_training)
        for norm, usual in momenta.items():
            norm.momentum = usual
