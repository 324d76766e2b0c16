"""What two classes and several labels share: each answer is yes if its probability is above a threshold."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json
from sagehop.train.tasks.task import NodeTask
from sagehop.train.tasks.thresholds import choose
from sagehop.train.threshold_rule import DEFAULT, Threshold, ThresholdRule


class YesOrNo(NodeTask):
    @property
    def metric_names(self) -> Sequence[str]:
        return ("accuracy", "f1", "roc-auc", "average-precision")

    @property
    def rule(self) -> Threshold:
        return self.spec.threshold_rule or DEFAULT

    @property
    def thresholds(self) -> Sequence[float]:
        if not self.is_settled:
            raise InputError(f"The threshold has not been chosen by {self.rule} yet, as the run has not finished.")
        return self.spec.thresholds or (DEFAULT,) * self._num_thresholds

    def with_rule(self, rule: Threshold) -> Self:
        parsed = ThresholdRule.parse(rule)
        thresholds = (parsed.level,) * self._num_thresholds if parsed.is_fixed else None
        return type(self)(self.num_outputs, self.spec._replace(threshold_rule=parsed.setting, thresholds=thresholds))

    def with_thresholds(self, rule: Threshold, outputs: Outputs, labels: Tensor) -> Self:
        task = self.with_rule(rule)
        if task.is_settled:
            return task
        choice = choose(ThresholdRule.parse(rule), self._each_label(outputs, labels))
        return type(self)(self.num_outputs, task.spec._replace(thresholds=choice.thresholds), choice.warnings)

    def settled_on(self, outputs: Outputs, graph: Graph, seeds: Tensor) -> Self:
        return self if self.is_settled else self.with_thresholds(self.rule, outputs, graph.y[seeds])

    def notes(self) -> list[str]:
        if ThresholdRule.parse(self.rule).is_fixed or not self.is_settled:
            return []
        if self._num_thresholds == 1:
            found = f"The threshold is {self.thresholds[0]}"
        else:
            found = f"The labels' thresholds are from {min(self.thresholds):.4g} to {max(self.thresholds):.4g}"
        return [f"{found}, chosen on the validation nodes by --threshold {self.rule}."]

    def choices(self) -> Json:
        return {"threshold_rule": self.rule, "threshold": list(self.thresholds)}

    @property
    @abstractmethod
    def _num_thresholds(self) -> int: ...

    @abstractmethod
    def _each_label(self, outputs: Outputs, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each threshold, the nodes' probabilities of a yes, and the mask of those for which that is right."""
