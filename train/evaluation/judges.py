"""The judges of classes, of several labels and of amounts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sagehop.graph.tables.names import shown
from sagehop.train.evaluation import boosting, sections
from sagehop.train.evaluation.boosting import Booster
from sagehop.train.evaluation.judge import Judge
from sagehop.train.evaluation.plots import COLOURS
from sagehop.train.evaluation.predicted import Predicted
from sagehop.train.evaluation.sections import ClassCounts, Section
from sagehop.train.tasks.amounts import Amounts
from sagehop.train.tasks.classes import Classes, TwoClasses
from sagehop.train.tasks.label_sets import LabelSets

FEWEST_SAMPLED_OF_LABELS = 1_000
SAMPLED_LOGITS = 1_000_000  # each takes a walk down a tree in every round
FEWEST_SAMPLED_OF_CLASSES = 10_000
SAMPLED_PAIRS = 500_000  # of node and label, which are sorted for each resample
MOST_RESAMPLED_LABELS = 1_000
FEWEST_RESAMPLES = 100
RESAMPLED_LABELS = 5_000  # resamples times labels, as each label is ranked apart
ENOUGH_OF_A_CLASS = 5  # nodes; a ranking's interval rests on the rarer of two classes


class ClassJudge(Judge):
    @property
    def sample_size(self) -> int:
        return min(super().sample_size, max(FEWEST_SAMPLED_OF_CLASSES, SAMPLED_LOGITS // self.task.num_outputs))

    def scorable(self, predicted: Predicted) -> Predicted:
        return predicted.as_classes()

    def constant(self, labels: Tensor) -> Tensor:
        return (torch.bincount(labels, minlength=self.task.num_outputs) / len(labels)).log().clamp(boosting.NEVER)

    def booster(self, inputs: np.ndarray, labels: Tensor, rounds: int) -> Booster:
        return boosting.classifier(inputs, labels.numpy(), self.task.num_outputs, rounds)

    def sections(self) -> list[Section]:
        scorable = self.scorable_model
        true = scorable.labels
        predicted = scorable.each_part(scorable.task.decisions)
        hits, flagged, support = (
            torch.bincount(classes, minlength=self.task.num_outputs)
            for classes in (true[true == predicted], predicted, true)
        )
        listed = sections.commonest(support, sections.MOST_ROWS)
        counts = ClassCounts(listed, hits[listed], flagged[listed], support[listed])
        plotted = self._plotted()
        drawn = self._drawn_classes(support)
        return [
            sections.of_each("class", self.names, counts),
            sections.confusion(self.names, true, predicted, sections.commonest(support, sections.MOST_CONFUSED)),
            *sections.curves(self._curves_of(plotted, drawn, plotted.labels[:, None] == drawn), len(self.model)),
        ]

    def _drawn_classes(self, support: Tensor) -> Tensor:
        return sections.commonest(support, len(COLOURS))


class TwoClassJudge(ClassJudge):
    @property
    def trees_per_round(self) -> int:
        return 1

    def scorable(self, predicted: Predicted) -> Predicted:
        return predicted

    def is_enough(self, labels: Tensor) -> bool:
        return super().is_enough(labels) and int(torch.bincount(labels, minlength=2).min()) >= ENOUGH_OF_A_CLASS

    def notes(self) -> list[str]:
        is_flagged = self.model.each_part(self.task.decisions) == 1
        is_positive = self.model.labels == 1
        found, flagged, positives = (int(mask.sum()) for mask in (is_flagged & is_positive, is_flagged, is_positive))
        return [
            f"At the threshold {self.task.choices()['threshold']:.4g}, the model flags {flagged:,} node(s) as "
            f"{shown(self.names[1])}, and finds {found:,} of the {positives:,} that are."
        ]

    def _drawn_classes(self, support: Tensor) -> Tensor:
        return torch.tensor([1])


class LabelSetJudge(Judge):
    @property
    def sample_size(self) -> int:
        return min(super().sample_size, max(FEWEST_SAMPLED_OF_LABELS, SAMPLED_PAIRS // self.task.num_outputs))

    @property
    def resamples(self) -> int:
        if self.task.num_outputs > MOST_RESAMPLED_LABELS:
            return 0
        return min(super().resamples, max(FEWEST_RESAMPLES, RESAMPLED_LABELS // self.task.num_outputs))

    def constant(self, labels: Tensor) -> Tensor:
        return (labels.sum(0) / len(labels)).logit().clamp(boosting.NEVER, -boosting.NEVER)

    def booster(self, inputs: np.ndarray, labels: Tensor, rounds: int) -> Booster:
        return boosting.labeller(inputs, labels.numpy(), rounds)

    def sections(self) -> list[Section]:
        labels = self.model.labels
        support = _column_sums(labels)
        listed = sections.commonest(support, sections.MOST_ROWS)
        predicted = self.model.each_part(lambda part: self.task.decisions(part)[:, listed])
        hits = predicted & (labels[:, listed] == 1)
        counts = ClassCounts(listed, _column_sums(hits), _column_sums(predicted), support[listed])
        plotted = self._plotted()
        drawn = listed[: len(COLOURS)]
        return [
            sections.of_each("label", self.names, counts),
            sections.confusion_of_labels(self.names, counts, len(labels)),
            *sections.curves(self._curves_of(plotted, drawn, plotted.labels[:, drawn] == 1), len(labels)),
        ]


class AmountJudge(Judge):
    def constant(self, labels: Tensor) -> Tensor:
        return self.task.targets(labels).mean(0)

    def booster(self, inputs: np.ndarray, labels: Tensor, rounds: int) -> Booster:
        return boosting.regressor(inputs, self.task.targets(labels)[:, 0].numpy(), rounds)

    def sections(self) -> list[Section]:
        plotted = self._plotted()
        spec = self.task.spec
        predicted, true = (
            (standardised[:, 0].double() * spec.scale + spec.mean).numpy()
            for standardised in (plotted.outputs.part(), self.task.targets(plotted.labels))
        )
        unit = "amount" if spec.log_offset is None else f"log({spec.log_offset:g} + amount)"
        return [sections.residuals(predicted, true, unit, len(self.model))]


_JUDGES: dict[str, type[Judge]] = {
    Classes.name: ClassJudge,
    TwoClasses.name: TwoClassJudge,
    LabelSets.name: LabelSetJudge,
    Amounts.name: AmountJudge,
}


def judge_for(model: Predicted, names: Sequence[object]) -> Judge:
    return _JUDGES[model.task.name](model, names)


def _column_sums(ones: Tensor) -> Tensor:
    """By NumPy, as torch would first copy all of it to int64."""
    return torch.from_numpy(ones.numpy().sum(0))
