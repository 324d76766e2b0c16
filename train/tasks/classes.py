"""One class for each node. The outputs are logits."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from sagehop.graph import Graph, checks, label_forms
from sagehop.model.gpu_ops import summed_cross_entropy
from sagehop.model.head import Outputs, spans
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.memory import pool
from sagehop.sampler import Batch
from sagehop.train.tasks.metrics import METRICS, Ranking
from sagehop.train.tasks.task import NodeTask, Predictions
from sagehop.train.tasks.yes_or_no import YesOrNo

if TYPE_CHECKING:
    import pyarrow as pa

DOMINANT = 0.8  # above this share of one class, always naming it has a high accuracy
RARE = 0.1  # below this share of positives, ROC-AUC is high even where most alarms are false


class Classes(NodeTask):
    name = "multi-class"
    form = label_forms.CLASSES

    @classmethod
    def learned_from(cls, graph: Graph, target_scale: str = "linear") -> Self:
        seen = graph.y[graph.train].unique()
        if len(seen) < 2:
            raise InputError(f"Every training node has the class {int(seen)}, and training needs at least two classes.")
        return super().learned_from(graph, target_scale)

    @property
    def metric_names(self) -> Sequence[str]:
        return ("accuracy", "f1")

    def loss(self, outputs: Tensor, graph: Graph, batch: Batch) -> Tensor:
        return summed_cross_entropy(outputs, graph.y, batch.seeds)

    def targets(self, labels: Tensor) -> Tensor:
        return labels

    def example_targets(self, numbers: Tensor) -> Tensor:
        return torch.arange(len(numbers), device=numbers.device) % self.num_outputs

    def decisions(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.double().softmax(1)

    def known_labels(self, labels: Tensor, classes: "pa.Array") -> "pa.Array":
        import pyarrow as pa

        places = labels.numpy(force=True)
        return classes.take(pa.array(places, mask=places == checks.UNLABELLED))

    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        import pyarrow as pa

        best = self.decisions(outputs)
        probability = self._probability(outputs, best)
        return Predictions(classes.take(best.cpu().numpy()), pa.array(probability.cpu().numpy()))

    def _probability(self, outputs: Tensor, best: Tensor) -> Tensor:
        """That of the predicted class."""
        pooled = pool.empty(*outputs.shape, dtype=outputs.dtype, device=outputs.device)  # as the outputs are
        return torch.softmax(outputs, 1, out=pooled).gather(1, best[:, None])[:, 0].double()

    def _scores(self, metrics: Collection[str], outputs: Outputs, labels: Tensor) -> dict[str, float]:
        predicted = torch.cat([self.decisions(outputs.part(rows)) for rows in spans(len(outputs), outputs.width)])
        hits = torch.bincount(labels[predicted == labels], minlength=outputs.width)
        mentions = torch.bincount(predicted, minlength=outputs.width) + torch.bincount(labels, minlength=outputs.width)
        return {"accuracy": int(hits.sum()) / len(labels), "f1": self._f1(2 * hits.double() / mentions)}

    def _f1(self, of_each_class: Tensor) -> float:
        """The macro mean. A class that no node has or is predicted to have comes as NaN."""
        return float(of_each_class[~of_each_class.isnan()].mean())

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["accuracy"] if _shares(graph).max() <= DOMINANT else ["f1"]


class TwoClasses(YesOrNo, Classes):
    """Class 1 is the positive one."""

    name = "binary"

    def decisions(self, outputs: Tensor) -> Tensor:
        return (self.probabilities(outputs)[:, 1] > self.thresholds[0]).long()

    def choices(self) -> Json:
        return {**super().choices(), "threshold": self.thresholds[0]}

    @property
    def _num_thresholds(self) -> int:
        return 1

    def _each_label(self, outputs: Outputs, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        yield self.probabilities(outputs.part())[:, 1], labels == 1

    def _probability(self, outputs: Tensor, best: Tensor) -> Tensor:
        """That of the positive class, in float64 so that confident nodes are still ranked."""
        return self.probabilities(outputs)[:, 1]

    def _scores(self, metrics: Collection[str], outputs: Outputs, labels: Tensor) -> dict[str, float]:
        scores: dict[str, float] = {}
        if not all(METRICS[name].ranks for name in metrics):
            scores |= super()._scores(metrics, outputs, labels)
        if any(METRICS[name].ranks for name in metrics):
            negative, positive = outputs.part().double().unbind(1)
            scores |= Ranking.of(positive - negative, labels == 1).scores(metrics)
        return scores

    def _f1(self, of_each_class: Tensor) -> float:
        return float(of_each_class[1].nan_to_num(0))

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["average-precision" if _shares(graph)[1] < RARE else "roc-auc", "f1"]


def _shares(graph: Graph) -> Tensor:
    """Each class's share of the training nodes."""
    return torch.bincount(graph.y[graph.train]) / len(graph.train)
