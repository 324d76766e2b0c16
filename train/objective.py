"""What a model is trained toward: the loss of each task."""

import math
import sys

import torch
from torch import Tensor
from torch.nn import functional

from sagehop.graph import Graph, checks
from sagehop.train.runs.model_file import OutputSpec


def meaning_of(graph: Graph) -> OutputSpec:
    """A regression's model learns its targets standardised on the training nodes."""
    if graph.task != "regression":
        return OutputSpec(graph.task)
    values = graph.y[graph.train]
    unit = unit_of(values)
    mean, deviation = float((values / unit).mean()), float((values / unit).std(correction=0))
    return OutputSpec(graph.task, mean * unit, deviation * unit or 1.0)


def unit_of(values: Tensor) -> float:
    """A power of two near the largest magnitude. Dividing by it rounds nothing, and keeps sums and squares in range."""
    _, exponent = math.frexp(float(values.abs().max()))
    return math.ldexp(1, max(exponent - 1, sys.float_info.min_exp))


def loss_of(outputs: Tensor, y: Tensor, real: Tensor, meaning: OutputSpec) -> Tensor:
    """The sum over the `real` rows, with no read on the host. The others are padding."""
    if meaning.task in ("binary", "multi-class"):
        labels = y.masked_fill(~real, checks.UNLABELLED)
        return functional.cross_entropy(outputs.float(), labels, ignore_index=checks.UNLABELLED, reduction="sum")
    regression = meaning.task == "regression"
    targets = meaning.standardised(y[:, None]) if regression else y
    measure = functional.mse_loss if regression else functional.binary_cross_entropy_with_logits
    each = measure(outputs.float(), torch.where(real[:, None], targets, 0).float(), reduction="none")
    return (each.mean(1) * real).sum()
