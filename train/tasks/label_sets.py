"""Any number of labels for each node. The outputs are a logit for each label."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph, label_forms
from sagehop.model.head import Outputs, spans
from sagehop.sampler import Batch
from sagehop.train.tasks.metrics import METRICS, Ranking
from sagehop.train.tasks.task import Predictions
from sagehop.train.tasks.yes_or_no import YesOrNo
from sagehop.train.threshold_rule import DEFAULT

if TYPE_CHECKING:
    import pyarrow as pa


class LabelSets(YesOrNo):
    name = "multi-label"
    form = label_forms.LABEL_SETS

    def targets(self, labels: Tensor) -> Tensor:
        return labels.float()

    def example_targets(self, numbers: Tensor) -> Tensor:
        return (numbers > 0).float()

    def decisions(self, outputs: Tensor) -> Tensor:
        if self.rule == DEFAULT:
            return outputs > 0  # which spares each epoch's validation the probabilities
        return self._above_thresholds(self.probabilities(outputs))

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Not by torch's sigmoid, whose last bit depends on where in a tensor an output lies, and so on its batch."""
        return outputs.to(torch.float64, copy=True).neg_().exp_().add_(1).reciprocal_()

    def known_labels(self, labels: Tensor, classes: "pa.Array") -> "pa.Array":
        return _as_lists(labels > 0, classes, is_null=self.form.is_unlabelled(labels))

    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        import pyarrow as pa

        probabilities = self.probabilities(outputs)
        return Predictions(
            _as_lists(self._above_thresholds(probabilities), classes),
            pa.FixedSizeListArray.from_arrays(probabilities.cpu().numpy().reshape(-1), self.num_outputs),
        )

    @property
    def _num_thresholds(self) -> int:
        return self.num_outputs

    def _above_thresholds(self, probabilities: Tensor) -> Tensor:
        return probabilities > probabilities.new_tensor(self.thresholds)

    def _each_label(self, outputs: Outputs, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for logits, has_label in _columns(outputs, labels):
            yield self.probabilities(logits), has_label

    def loss(self, outputs: Tensor, graph: Graph, batch: Batch) -> Tensor:
        targets = self.padded_targets(graph, batch)
        each = torch.nn.functional.binary_cross_entropy_with_logits(outputs.float(), targets, reduction="none")
        return (each.mean(1) * (batch.seeds >= 0)).sum()

    def _scores(self, metrics: Collection[str], outputs: Outputs, labels: Tensor) -> dict[str, float]:
        scores: dict[str, float] = {}
        if not all(METRICS[name].ranks for name in metrics):
            scores |= self._scores_of_decisions(outputs, labels)
        if any(METRICS[name].ranks for name in metrics):
            scores |= _scores_of_rankings(metrics, outputs, labels)
        return scores

    def _scores_of_decisions(self, outputs: Outputs, labels: Tensor) -> dict[str, float]:
        """For accuracy a node counts if all its labels are right. F1 is over all pairs of node and label."""
        right = hits = mentions = 0
        for rows in spans(len(outputs), outputs.width):
            predicted = self.decisions(outputs.part(rows))
            true = labels[rows] > 0
            right += int((predicted == true).all(1).sum())
            hits += int((predicted & true).count_nonzero())
            mentions += int(predicted.count_nonzero()) + int(true.count_nonzero())
        return {"accuracy": right / len(labels), "f1": 2 * hits / max(1, mentions)}

    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        return ["average-precision", "f1"]


def _scores_of_rankings(metrics: Collection[str], outputs: Outputs, labels: Tensor) -> dict[str, float]:
    """The means over the labels that some nodes have and some lack."""
    is_mixed = (labels.amin(0) != labels.amax(0)).tolist()
    mixed = itertools.compress(_columns(outputs, labels), is_mixed)
    each = [Ranking.of(logits, has_label).scores(metrics) for logits, has_label in mixed]
    return {name: sum(scores[name] for scores in each) / len(each) for name in each[0]}


def _columns(outputs: Outputs, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each label's logits, which are made for a few labels at a time, and the mask of the nodes that have it."""
    for columns in spans(outputs.width, len(outputs)):
        yield from zip(outputs.part(columns=columns).T, (labels[:, columns] == 1).T, strict=True)


def _as_lists(has_label: Tensor, classes: "pa.Array", is_null: Tensor | None = None) -> "pa.Array":
    """The names of each node's labels."""
    import pyarrow as pa

    mask = has_label.cpu().numpy()
    offsets = np.append(0, mask.sum(1).cumsum())
    _nodes, labels = mask.nonzero()
    nulls = None if is_null is None else pa.array(is_null.cpu().numpy())
    return pa.ListArray.from_arrays(offsets, classes.take(labels), mask=nulls)
