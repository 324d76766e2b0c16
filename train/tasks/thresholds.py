"""Choosing the probability above which a node is predicted to have a label."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.train.threshold_rule import DEFAULT, MACRO_F1, PRECISION, RECALL, ThresholdRule

# Logits this close count as tied. Another chunk size or processor may round them into the other order.
ROUNDING = 1e-6


class Choice(NamedTuple):
    """A threshold for each label, and a sentence for each way in which the rule could not be followed."""

    thresholds: tuple[float, ...]
    warnings: Sequence[str]


class Candidates(NamedTuple):
    """The thresholds that part some nodes in different ways, in falling order. The first flags none.

    Attributes:
        flagged, hits: The nodes above each threshold, and the positive ones among them.
    """

    thresholds: Tensor
    flagged: Tensor
    hits: Tensor
    positives: int
    negatives: int

    @classmethod
    def of(cls, probabilities: Tensor, is_positive: Tensor) -> "Candidates":
        """Each lies halfway between two neighbouring probabilities, or between an outermost one and 0 or 1."""
        falling, order = probabilities.sort(descending=True)
        above = torch.nn.functional.pad(falling, (1, 0), value=1)
        below = torch.nn.functional.pad(falling, (0, 1), value=0)
        is_gap = above - below > ROUNDING * below * (1 - above)
        is_gap[0] = True  # not even a probability of 1 is above the threshold 1
        halfway = (above + below) / 2
        thresholds = torch.where(halfway < above, halfway, below)  # two floats may have none between them
        hits = torch.nn.functional.pad(is_positive.to(order.device)[order].cumsum(0), (1, 0))
        flagged = is_gap.nonzero()[:, 0]
        positives = int(hits[-1])
        return cls(thresholds[flagged], flagged.double(), hits[flagged].double(), positives, len(order) - positives)

    def precision(self) -> Tensor:
        return self.hits / self.flagged.clamp(min=1)

    def recall(self) -> Tensor:
        return self.hits / self.positives

    def macro_f1(self) -> Tensor:
        """The mean of the positive class's F1 and the negative class's."""
        passed = self.positives + self.negatives - self.flagged
        rightly_passed = self.negatives - (self.flagged - self.hits)
        return self.hits / (self.flagged + self.positives) + rightly_passed / (passed + self.negatives)


def choose(rule: ThresholdRule, labels: Iterable[tuple[Tensor, Tensor]]) -> Choice:
    """For each label in turn, from the nodes' float64 probabilities and the mask of those that have it."""
    thresholds = []
    one_sided = 0
    shortfalls = []
    for probabilities, is_positive in labels:
        if not is_positive.any() or (is_positive.all() and rule.goal != RECALL):
            one_sided += 1
            thresholds.append(DEFAULT)
            continue
        candidates = Candidates.of(probabilities, is_positive)
        if rule.goal == MACRO_F1:
            best = candidates.macro_f1().argmax()
        else:
            best, level = _reaching(rule, candidates)
            if level < rule.level:
                shortfalls.append(level)
        thresholds.append(float(candidates.thresholds[best]))
    return Choice(tuple(thresholds), _warnings(rule, len(thresholds), one_sided, shortfalls))


def _reaching(rule: ThresholdRule, candidates: Candidates) -> tuple[Tensor, float]:
    """The best candidate that reaches the rule's level, or else the nearest level that any does; and that level."""
    levels = candidates.precision() if rule.goal == PRECISION else candidates.recall()
    level = min(rule.level, float(levels.max()))
    reaching = (levels >= level).nonzero()[:, 0]
    if rule.goal == PRECISION:
        return reaching[candidates.hits[reaching].argmax()], level  # of equals the first, which flags the fewest
    return reaching[0], level


def _warnings(rule: ThresholdRule, count: int, one_sided: int, shortfalls: Sequence[float]) -> list[str]:
    def for_labels(some: int) -> str:
        return "" if count == 1 else f" for {some:,} of {count:,} labels"

    warnings = []
    if one_sided:
        warnings.append(
            f"The validation nodes are all positive or all negative{for_labels(one_sided)}, "
            f"so the threshold stays {DEFAULT} there."
        )
    if shortfalls:
        warnings.append(
            f"No threshold reaches a {rule.goal} of {rule.level} on the validation nodes{for_labels(len(shortfalls))}. "
            f"The nearest is taken, which gives {'' if count == 1 else 'as little as '}{min(shortfalls):.4g}."
        )
    return warnings
