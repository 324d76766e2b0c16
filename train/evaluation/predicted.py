"""What the model or a baseline gives for some labelled nodes, and its scores there."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs, spans
from sagehop.train.tasks import NodeTask
from sagehop.train.tasks.classes import Classes
from sagehop.train.tasks.metrics import METRICS


@dataclass(frozen=True)
class Predicted:
    """A row of `outputs` for each of the graph's `nodes`, on the CPU. `task` has the thresholds that go with them."""

    task: NodeTask
    outputs: Outputs
    graph: Graph
    nodes: Tensor

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def labels(self) -> Tensor:
        return self.graph.y[self.nodes]

    def take(self, rows: Tensor) -> "Predicted":
        outputs = dataclasses.replace(self.outputs, held=self.outputs.held.index_select(0, rows))
        return dataclasses.replace(self, outputs=outputs, nodes=self.nodes[rows])

    def each_part(self, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        """What `reduce` makes of the outputs, which it is given for a few nodes at a time."""
        return torch.cat([reduce(self.outputs.part(rows)) for rows in spans(len(self), self.outputs.width)])

    def as_classes(self) -> "Predicted":
        """With each node's predicted class in place of its logits. Accuracy and F1 need no more."""
        width = self.outputs.width
        decisions = _Decisions(self.each_part(self.task.decisions)[:, None], width)
        return dataclasses.replace(self, task=_DecidedClasses(width, self.task.spec), outputs=decisions)

    def score(self, metric: str) -> float:
        """NaN if these nodes' labels leave it undefined."""
        if METRICS[metric].needs_variety:
            labels = self.labels
            if (labels == labels[0]).all():
                return math.nan
        return self.task.score(metric, self.outputs, self.graph, self.nodes)

    def scores(self) -> dict[str, float]:
        """By every metric that is defined."""
        return self.task.scores(self.outputs, self.graph, self.nodes)


@dataclass(frozen=True)
class _Decisions(Outputs):
    """Each node's predicted class in place of its logits, of which there may be 100,000."""

    num_classes: int

    @property
    def width(self) -> int:
        return self.num_classes


class _DecidedClasses(Classes):
    """It scores `_Decisions`."""

    def decisions(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0]
