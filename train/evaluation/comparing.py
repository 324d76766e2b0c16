"""The model beside the baselines, on the same nodes and the same resamples of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from sagehop.graph import Graph
from sagehop.train.evaluation.baselines import CONSTANT, FEATURES, NEIGHBOURS, Baselines, fit_baselines
from sagehop.train.evaluation.inputs import has_only_degree
from sagehop.train.evaluation.judge import Judge
from sagehop.train.evaluation.paired import Paired
from sagehop.train.evaluation.predicted import Predicted
from sagehop.train.evaluation.result import MODEL, Row
from sagehop.train.evaluation.sampling import Bootstrap, sample
from sagehop.train.evaluation.selection import Selection
from sagehop.train.evaluation.verdict import Gains, verdict


@dataclass(frozen=True)
class Comparison:
    """`predicted` has the model first, and then each baseline that could be fitted."""

    judge: Judge
    metric: str
    predicted: dict[str, Predicted]
    notes: list[str]

    @classmethod
    def of(cls, judge: Judge, metric: str, selection: Selection, own: Graph | None) -> "Comparison":
        """`own` is the graph that the run trained on, if that is at hand."""
        comparable = selection.is_comparable.nonzero()[:, 0]
        obstacle = _obstacle(judge, own, len(comparable))
        rows = sample(torch.arange(len(judge.model)) if obstacle else comparable, judge.sample_size)
        model = judge.scorable_model.take(rows)
        if obstacle or own is None:
            baselines = Baselines({}, [f"The baselines are left out: {obstacle}"])
        else:
            baselines = fit_baselines(judge, own, judge.model.take(rows))
        scorable = {key: judge.scorable(predicted) for key, predicted in baselines.predicted.items()}
        notes = []
        if len(rows) < len(judge.model):
            which = "a seeded sample of " if obstacle or len(rows) < len(comparable) else ""
            unseen = "" if obstacle or selection.is_comparable.all() else " that the run did not learn from"
            notes.append(f"Every row of the table is on the same nodes: {which}{len(rows):,}{unseen}.")
        if not judge.is_enough(model.labels):
            notes.append("On so few nodes the intervals are too narrow.")
        return cls(judge, metric, {MODEL: model, **scorable}, notes + baselines.notes)

    @property
    def model(self) -> Predicted:
        return self.predicted[MODEL]

    @cached_property
    def paired(self) -> Paired:
        undefined = dict.fromkeys(self.judge.task.metric_names, math.nan)
        scores = {key: undefined | predicted.scores() for key, predicted in self.predicted.items()}
        bootstrap = Bootstrap(len(self.model), len(self.model), self.judge.resamples)
        return Paired(self.metric, self.predicted, scores, bootstrap)

    def rows(self) -> dict[str, Row]:
        names = {
            MODEL: "This model",
            CONSTANT: "A constant guess",
            FEATURES: f"Boosting on {self._own_inputs}",
            NEIGHBOURS: "Boosting on neighbour means",
        }
        return self.paired.rows(names)

    def verdict(self) -> str:
        if NEIGHBOURS not in self.predicted:
            return "Whether the graph helped is not known, as boosting was left out."
        if not self.judge.is_enough(self.model.labels) or math.isnan(self.paired.value(MODEL)):
            return "Whether the graph helped is too close to call: there are too few nodes, or too few of one class."
        gain = self.paired.gain
        gains = Gains(gain(MODEL, FEATURES), gain(MODEL, NEIGHBOURS), gain(NEIGHBOURS, FEATURES))
        return verdict(gains, self._own_inputs)

    def warnings(self) -> list[str]:
        """The verdict rests on boosting, which may itself be worse than a constant, as on amounts with a heavy tail."""
        if CONSTANT not in self.predicted:
            return []
        lead = self.paired.gain(MODEL, CONSTANT)
        is_in_doubt = lead.low is not None and lead.low <= 0
        return ["The model is not clearly better than a constant guess."] if is_in_doubt else []

    @property
    def _own_inputs(self) -> str:
        return "the degree alone" if has_only_degree(self.model.graph) else "the features alone"


def _obstacle(judge: Judge, own: Graph | None, comparable_nodes: int) -> str | None:
    """Why there can be no baselines."""
    if not judge.resamples:
        return f"with {judge.task.num_outputs:,} labels they would take too long, as would intervals and degrees."
    if own is None:
        return "they learn from the graph that the run trained on, which was not found. Name it with --trained-on."
    if not comparable_nodes:
        return "they would learn from the very nodes that are scored."
    return None
