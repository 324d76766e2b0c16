"""A constant guess and two kinds of boosting. They learn from the nodes that the run did, and see no scored label."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.train.evaluation import boosting
from sagehop.train.evaluation.boosting import Effort
from sagehop.train.evaluation.inputs import Projection
from sagehop.train.evaluation.judge import Judge
from sagehop.train.evaluation.predicted import Predicted
from sagehop.train.evaluation.sampling import sample
from sagehop.train.evaluation.typed_inputs import TypedInputs

log = logging.getLogger(__name__)

CONSTANT, FEATURES, NEIGHBOURS = "constant", "features", "neighbours"
HELD_OUT = 10  # one in so many training nodes chooses the thresholds, where the validation nodes are being scored

Inputs = Projection | TypedInputs  # what boosting sees of a node


class Baselines(NamedTuple):
    """Those that could be fitted, and what a reader should know of them."""

    predicted: dict[str, Predicted]
    notes: list[str]


def fit_baselines(judge: Judge, own: Graph, compared: Predicted) -> Baselines:
    """On `own`, the graph that the run trained on, for the nodes of `compared`. None of those is a training node."""
    lesson = _Lesson.of(judge, own, compared)
    constant = judge.constant(own.y[lesson.train])
    predicted = {CONSTANT: lesson.settled(constant.expand(len(lesson.valid), -1), constant.expand(len(compared), -1))}

    projection: Inputs = Projection.fitted_on(own) if own.is_plain else TypedInputs.fitted_on(own)
    effort = Effort.affordable(len(lesson.train), projection.width, judge.trees_per_round)
    if effort is None:
        trees = f"{judge.trees_per_round:,} tree(s) on {projection.width:,} inputs"
        return Baselines(predicted, [f"Boosting is left out: each round would grow {trees}, which takes too long."])

    train = sample(lesson.train, effort.rows)
    of_train, of_valid, of_compared = lesson.inputs(projection, train)
    for name, width in ((FEATURES, projection.own_width), (NEIGHBOURS, projection.width)):
        if width == 0:  # with nothing to go by, boosting guesses a constant
            predicted[name] = predicted[CONSTANT]
            continue
        log.info(f"Boosting on {width:,} inputs of {len(train):,} training nodes")
        booster = judge.booster(of_train[:, :width], own.y[train], effort.rounds)
        on_valid, on_compared = (torch.from_numpy(booster(rows[:, :width])) for rows in (of_valid, of_compared))
        predicted[name] = lesson.settled(on_valid, on_compared)
    return Baselines(predicted, _notes(effort, len(lesson.train), projection))


@dataclass(frozen=True)
class _Lesson:
    """The baselines learn from `own`'s nodes `train`, and any thresholds are chosen on its nodes `valid`."""

    own: Graph
    train: Tensor
    valid: Tensor
    compared: Predicted

    @classmethod
    def of(cls, judge: Judge, own: Graph, compared: Predicted) -> "_Lesson":
        train, valid = own.train, own.valid
        rule = judge.task.spec.threshold_rule
        chooses_thresholds = rule is not None and not judge.task.with_rule(rule).is_settled
        if not chooses_thresholds:
            valid = valid[:1]  # scikit-learn refuses to predict for none
        elif own is compared.graph and torch.isin(compared.nodes, valid).any():
            valid = sample(train, max(1, len(train) // HELD_OUT))
            train = train[~torch.isin(train, valid)]
        return cls(own, train, sample(valid, judge.sample_size), compared)

    def inputs(self, projection: Inputs, train: Tensor) -> list[np.ndarray]:
        """Those of these training nodes, the validation nodes and the compared ones, in one pass over each graph."""
        compared = self.compared
        if self.own is compared.graph:
            return projection.inputs(self.own, [train, self.valid, compared.nodes])
        return projection.inputs(self.own, [train, self.valid]) + projection.inputs(compared.graph, [compared.nodes])

    def settled(self, on_valid: Tensor, on_compared: Tensor) -> Predicted:
        """A baseline's outputs, with thresholds of its own by the run's rule."""
        task = self.compared.task
        if task.spec.threshold_rule is not None:
            task = task.with_thresholds(task.spec.threshold_rule, Outputs(on_valid), self.own.y[self.valid])
        return Predicted(task, Outputs(on_compared), self.compared.graph, self.compared.nodes)


def _notes(effort: Effort, available_rows: int, projection: Inputs) -> list[str]:
    limits = []
    if effort.rows < available_rows:
        limits.append(f"learned from a sample of {effort.rows:,} of the {available_rows:,} training nodes")
    if effort.rounds < boosting.ROUNDS:
        limits.append(f"had at most {effort.rounds} of its usual {boosting.ROUNDS} rounds")
    notes = [f"To bound the time, boosting {' and '.join(limits)}, so it could do somewhat better."] if limits else []
    return notes + projection.notes
