"""Any number of labels for each node. The outputs are a logit for each label."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs, spans
from sagehop.train.tasks.metrics import Ranking
from sagehop.train.tasks.task import MetricFunction, NodeTask, Predictions

if TYPE_CHECKING:
    import pyarrow as pa


class LabelSets(NodeTask):
    name = "multi-label"

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()

    def example_targets(self, numbers: Tensor) -> Tensor:
        return (numbers > 0).float()

    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        import pyarrow as pa

        has_label = (outputs > 0).cpu().numpy()
        offsets = np.append(0, has_label.sum(1).cumsum())
        _nodes, labels = has_label.nonzero()
        probabilities = outputs.double().sigmoid().cpu().numpy()
        return Predictions(
            pa.ListArray.from_arrays(offsets, classes.take(labels)),
            pa.FixedSizeListArray.from_arrays(probabilities.reshape(-1), self.num_outputs),
        )

    def _summed_loss(self, outputs: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        targets = torch.where(real[:, None], targets, 0)
        each = torch.nn.functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return (each.mean(1) * real).sum()

    def _metrics(self) -> dict[str, MetricFunction]:
        return {
            "accuracy": _accuracy,
            "f1": _micro_f1,
            "roc-auc": lambda logits, y: _mean_over_labels(Ranking.roc_auc, logits, y),
            "average-precision": lambda logits, y: _mean_over_labels(Ranking.average_precision, logits, y),
        }

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["average-precision", "f1"]


def _accuracy(logits: Outputs, y: Tensor) -> float:
    """A node counts if all its labels are right."""
    return sum(int((predicted == true).all(1).sum()) for predicted, true in _masks(logits, y)) / len(y)


def _micro_f1(logits: Outputs, y: Tensor) -> float:
    """Over all pairs of node and label."""
    hits = mentions = 0
    for predicted, true in _masks(logits, y):
        hits += int((predicted & true).count_nonzero())
        mentions += int(predicted.count_nonzero()) + int(true.count_nonzero())
    return 2 * hits / max(1, mentions)


def _masks(logits: Outputs, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The predicted labels and the true ones, for a few nodes at a time."""
    for rows in spans(len(logits), logits.width):
        yield logits.part(rows) > 0, y[rows] > 0


def _mean_over_labels(metric: Callable[[Ranking], float], logits: Outputs, y: Tensor) -> float:
    """Over those that some nodes have and some lack."""
    each = []
    for columns in spans(logits.width, len(logits)):
        scores = logits.part(columns=columns)
        labels = y[:, columns]
        is_mixed = labels.amin(0) != labels.amax(0)
        for column in is_mixed.nonzero()[:, 0].tolist():
            each.append(metric(Ranking.of(scores[:, column], labels[:, column] == 1)))
    return sum(each) / len(each)
