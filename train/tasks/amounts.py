"""A number for each node. The one output is that number, standardised on the training nodes."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.train.tasks.task import MetricFunction, NodeTask, OutputSpec, Predictions

if TYPE_CHECKING:
    import pyarrow as pa

HUGE = 1e300  # from this scale, a value's distance from the mean may be beyond float64


class Amounts(NodeTask):
    name = "regression"

    @classmethod
    def learned_from(cls, graph: Graph) -> Self:
        values = graph.y[graph.train]
        unit = _unit_of(values)
        mean = float((values / unit).mean()) * unit
        deviation = float((values / unit).std(correction=0)) * unit
        return cls(1, OutputSpec(cls.name, mean, deviation or 1.0))

    def targets(self, labels: Tensor) -> Tensor:
        mean, scale = self.spec.mean, self.spec.scale
        standardised = (labels - mean) / scale if scale < HUGE else labels / scale - mean / scale
        return standardised[:, None].float()

    def example_targets(self, numbers: Tensor) -> Tensor:
        return numbers

    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        import pyarrow as pa

        values = self._in_users_units(outputs).cpu().numpy()
        return Predictions(pa.array(values), pa.nulls(len(values), pa.float64()))

    def _summed_loss(self, outputs: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        targets = torch.where(real[:, None], targets, 0)
        squares = torch.nn.functional.mse_loss(outputs, targets, reduction="none")
        return (squares[:, 0] * real).sum()

    def _metrics(self) -> dict[str, MetricFunction]:
        return {"rmse": self._rmse}

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["rmse"]

    def _in_users_units(self, outputs: Tensor) -> Tensor:
        """A vector of float64. A value beyond that type's range becomes its nearest end."""
        mean, scale = self.spec.mean, self.spec.scale
        standardised = outputs[:, 0].double()
        values = standardised * scale + mean if scale < HUGE else (standardised + mean / scale) * scale
        return values.clamp(-sys.float_info.max, sys.float_info.max)

    def _rmse(self, outputs: Outputs, y: Tensor) -> float:
        """The squares are taken in units near the largest value, as those of 1e200 would overflow."""
        predicted = self._in_users_units(outputs.part())
        unit = _unit_of(torch.stack([predicted, y]))
        errors = predicted / unit - y / unit
        error_unit = _unit_of(errors)
        return float((errors / error_unit).square().mean().sqrt()) * error_unit * unit


def _unit_of(values: Tensor) -> float:
    """A power of two near the largest magnitude. Dividing by it rounds nothing, and keeps sums and squares in range."""
    _, exponent = math.frexp(float(values.abs().max()))
    return math.ldexp(1, max(exponent - 1, sys.float_info.min_exp))
