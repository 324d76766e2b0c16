"""One class for each node. The outputs are logits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.model.head import Outputs, spans
from sagehop.runtime import InputError
from sagehop.runtime.memory import pool
from sagehop.train.tasks.metrics import Ranking
from sagehop.train.tasks.task import MetricFunction, NodeTask, Predictions

if TYPE_CHECKING:
    import pyarrow as pa

DOMINANT = 0.8  # above this share of one class, always naming it has a high accuracy
RARE = 0.1  # below this share of positives, ROC-AUC is high even where most alarms are false


class Classes(NodeTask):
    name = "multi-class"

    @classmethod
    def learned_from(cls, graph: Graph) -> Self:
        seen = graph.y[graph.train].unique()
        if len(seen) < 2:
            raise InputError(f"Every training node has the class {int(seen)}, and training needs at least two classes.")
        return super().learned_from(graph)

    def targets(self, labels: Tensor) -> Tensor:
        return labels

    def example_targets(self, numbers: Tensor) -> Tensor:
        return torch.arange(len(numbers), device=numbers.device) % self.num_outputs

    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        import pyarrow as pa

        best = outputs.argmax(1)
        probability = self._probability(outputs, best)
        return Predictions(classes.take(best.cpu().numpy()), pa.array(probability.cpu().numpy()))

    def _probability(self, outputs: Tensor, best: Tensor) -> Tensor:
        """That of the predicted class."""
        pooled = pool.empty(*outputs.shape, dtype=outputs.dtype, device=outputs.device)  # as the outputs are
        return torch.softmax(outputs, 1, out=pooled).gather(1, best[:, None])[:, 0].double()

    def _summed_loss(self, outputs: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        targets = targets.masked_fill(~real, checks.UNLABELLED)
        return torch.nn.functional.cross_entropy(outputs, targets, ignore_index=checks.UNLABELLED, reduction="sum")

    def _metrics(self) -> dict[str, MetricFunction]:
        return {"accuracy": _accuracy, "f1": _macro_f1}

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["accuracy"] if _shares(graph).max() <= DOMINANT else ["f1"]


class TwoClasses(Classes):
    """Class 1 is the positive one."""

    name = "binary"

    def _probability(self, outputs: Tensor, best: Tensor) -> Tensor:
        """That of the positive class, in float64 so that confident nodes are still ranked."""
        return outputs.double().softmax(1)[:, 1]

    def _metrics(self) -> dict[str, MetricFunction]:
        return {
            "accuracy": _accuracy,
            "f1": lambda logits, y: float(_f1_of_each(logits, y)[1].nan_to_num(0)),
            "roc-auc": lambda logits, y: _ranking(logits, y).roc_auc(),
            "average-precision": lambda logits, y: _ranking(logits, y).average_precision(),
        }

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["average-precision" if _shares(graph)[1] < RARE else "roc-auc", "f1"]


def _shares(graph: Graph) -> Tensor:
    """Each class's share of the training nodes."""
    return torch.bincount(graph.y[graph.train]) / len(graph.train)


def _predicted(logits: Outputs) -> Tensor:
    return torch.cat([logits.part(rows).argmax(1) for rows in spans(len(logits), logits.width)])


def _accuracy(logits: Outputs, y: Tensor) -> float:
    return int((_predicted(logits) == y).sum()) / len(y)


def _macro_f1(logits: Outputs, y: Tensor) -> float:
    scores = _f1_of_each(logits, y)
    return float(scores[~scores.isnan()].mean())


def _f1_of_each(logits: Outputs, y: Tensor) -> Tensor:
    """NaN for a class that no node has or is predicted to have."""
    predicted = _predicted(logits)
    hits = torch.bincount(y[predicted == y], minlength=logits.width)
    mentions = torch.bincount(predicted, minlength=logits.width) + torch.bincount(y, minlength=logits.width)
    return 2 * hits.double() / mentions


def _ranking(logits: Outputs, y: Tensor) -> Ranking:
    negative, positive = logits.part().double().unbind(1)
    return Ranking.of(positive - negative, y == 1)
