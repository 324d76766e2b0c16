"""A number for each node. The one output is that number or its logarithm, standardised on the training nodes."""

import math
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from sagehop.graph import Graph, label_forms
from sagehop.model.head import Outputs
from sagehop.runtime.disk.manifest import Json
from sagehop.sampler import Batch
from sagehop.train.tasks.log_scale import log_offset
from sagehop.train.tasks.task import NodeTask, OutputSpec, Predictions

if TYPE_CHECKING:
    import pyarrow as pa

HUGE = 1e300  # from this scale, a value's distance from the mean may be beyond float64
# On a log scale, predictions stop at this many times the largest training amount. The model extrapolates linearly,
# so with no ceiling one odd feature of a new node could give 1e12 where no amount is over 1,000.
HEADROOM = 10


class Amounts(NodeTask):
    name = "regression"
    form = label_forms.AMOUNTS

    @classmethod
    def learned_from(cls, graph: Graph, target_scale: str = "linear") -> Self:
        amounts = graph.y[graph.train]
        offset = log_offset(amounts, target_scale)
        values = _on_scale(amounts, offset)
        unit = _unit_of(values)
        mean = float((values / unit).mean()) * unit
        deviation = float((values / unit).std(correction=0)) * unit
        ceiling = None if offset is None else min(HEADROOM * float(amounts.max()), sys.float_info.max)
        return cls(1, OutputSpec(cls.name, mean, deviation or 1.0, offset, ceiling))

    @property
    def metric_names(self) -> Sequence[str]:
        names = ("rmse", "mae", "r2", "rmsle")
        return names if self.spec.log_offset is None else (*names, "log-rmse")

    def choices(self) -> Json:
        offset = self.spec.log_offset
        return {"target_scale": "linear"} if offset is None else {"target_scale": "log", "log_offset": offset}

    def notes(self) -> list[str]:
        if self.spec.log_offset is None:
            return []
        return [
            f"The label is learned on a log scale, as log({self.spec.log_offset:g} + y), and predicted in its own "
            "units; --target-scale linear learns it as it is."
        ]

    def targets(self, labels: Tensor) -> Tensor:
        mean, scale = self.spec.mean, self.spec.scale
        values = _on_scale(labels, self.spec.log_offset)
        standardised = (values - mean) / scale if scale < HUGE else values / scale - mean / scale
        return standardised[:, None].float()

    def example_targets(self, numbers: Tensor) -> Tensor:
        return numbers

    def decisions(self, outputs: Tensor) -> Tensor:
        """A value beyond float64's range becomes its nearest end."""
        mean, scale = self.spec.mean, self.spec.scale
        standardised = outputs[:, 0].double()
        values = standardised * scale + mean if scale < HUGE else (standardised + mean / scale) * scale
        if self.spec.log_offset is not None:
            values = (values.exp() - self.spec.log_offset).clamp(min=0, max=self.spec.ceiling)
        return values.clamp(-sys.float_info.max, sys.float_info.max)

    def probabilities(self, outputs: Tensor) -> None:
        return None

    def known_labels(self, labels: Tensor, classes: "pa.Array") -> "pa.Array":
        import pyarrow as pa

        return pa.array(labels.numpy(force=True), mask=labels.isnan().cpu().numpy())

    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        import pyarrow as pa

        values = self.decisions(outputs).cpu().numpy()
        return Predictions(pa.array(values), pa.nulls(len(values), pa.float64()))

    def loss(self, outputs: Tensor, graph: Graph, batch: Batch) -> Tensor:
        squares = torch.nn.functional.mse_loss(outputs.float(), self.padded_targets(graph, batch), reduction="none")
        return (squares[:, 0] * (batch.seeds >= 0)).sum()

    def _scores(self, metrics: Collection[str], outputs: Outputs, labels: Tensor) -> dict[str, float]:
        predicted = self.decisions(outputs.part())
        offset = self.spec.log_offset
        functions = {
            "rmse": lambda: _rmse(predicted, labels),
            "mae": lambda: _mae(predicted, labels),
            "r2": lambda: _r2(predicted, labels),
            "rmsle": lambda: _rmse(predicted.clamp(min=0).log1p(), labels.clamp(min=0).log1p()),
            "log-rmse": lambda: _rmse(_on_scale(predicted, offset), _on_scale(labels, offset)),
        }
        return {name: functions[name]() for name in metrics}

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        if self.spec.log_offset is None:
            return ["rmse"]
        return ["rmsle" if self.spec.log_offset == 1 else "log-rmse"]

    def _is_defined(self, metric: str, graph: Graph, labels: Tensor) -> bool:
        if metric == "rmsle":
            return not (graph.y[graph.train] < 0).any()
        return super()._is_defined(metric, graph, labels)

    def _objection(self, metric: str, graph: Graph) -> str | None:
        if metric == "log-rmse" and self.spec.log_offset is None:
            return "log-rmse needs a label that is learned on a log scale. Pass --target-scale log."
        if metric == "rmsle" and not self._is_defined(metric, graph, graph.y[graph.valid]):
            return "rmsle needs amounts of at least 0, but a training node has a negative one."
        return super()._objection(metric, graph)


def _on_scale(amounts: Tensor, offset: float | None) -> Tensor:
    """As they are learned. On a log scale a negative amount, which no training node has, counts as 0."""
    return amounts if offset is None else (amounts.clamp(min=0) + offset).log()


def _errors(predicted: Tensor, y: Tensor) -> tuple[Tensor, float]:
    """The errors in a unit near the largest value, so that none overflows, and that unit."""
    unit = _unit_of(torch.stack([predicted, y]))
    return predicted / unit - y / unit, unit


def _root_mean_square(values: Tensor) -> float:
    """The squares are taken in units near the largest value, as those of 1e-200 would vanish."""
    unit = _unit_of(values)
    return float((values / unit).square().mean().sqrt()) * unit


def _rmse(predicted: Tensor, y: Tensor) -> float:
    errors, unit = _errors(predicted, y)
    return min(_root_mean_square(errors) * unit, sys.float_info.max)


def _mae(predicted: Tensor, y: Tensor) -> float:
    errors, unit = _errors(predicted, y)
    return min(float(errors.abs().mean()) * unit, sys.float_info.max)


def _r2(predicted: Tensor, y: Tensor) -> float:
    """NaN if `y` has one value."""
    errors, error_unit = _errors(predicted, y)
    unit = _unit_of(y)
    deviation = float((y / unit).std(correction=0))
    if deviation == 0:
        return math.nan
    ratio = _root_mean_square(errors) / deviation * (error_unit / unit)
    return max(1 - ratio * ratio, -sys.float_info.max)


def _unit_of(values: Tensor) -> float:
    """A power of two near the largest magnitude. Dividing by it rounds nothing, and keeps sums and squares in range."""
    _, exponent = math.frexp(float(values.abs().max()))
    return math.ldexp(1, max(exponent - 1, sys.float_info.min_exp))
