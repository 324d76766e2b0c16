"""What `evaluate` returns, as a short table for a terminal or a notebook, and as JSON."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sagehop.runtime.disk.manifest import Json
from sagehop.train.evaluation.markup import Html, element, table
from sagehop.train.evaluation.sampling import Estimate
from sagehop.train.evaluation.selection import SPLITS
from sagehop.train.spelling import format_score, printable
from sagehop.train.tasks.metrics import metric_named

MODEL = "model"
NO_VALUE = "-"
LINK_SPLITS = {"test": "test links", "valid": "validation links"}


class Row(NamedTuple):
    """How the model or a baseline does on the compared nodes.

    Attributes:
        score: By the evaluation's metric.
        lead: The model's over it, positive where the model is better. None in the model's own row.
        metrics: By every metric of the task. One that these labels leave undefined is NaN.
    """

    name: str
    score: Estimate
    lead: Estimate | None
    metrics: dict[str, float]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A run's exact score on `nodes` nodes, and how it compares on `compared_nodes` of them.

    Attributes:
        comparison: Under the keys model, constant, features and neighbours, less any baseline that was left out.
        verdict: Whether the graph helped.
        notes: What flatters the score, and what was sampled or left out.
        details: The figures of the report's other tables.
        report: The HTML file.
    """

    run: Path
    split: str
    nodes: int
    metric: str
    score: Estimate
    compared_nodes: int
    comparison: dict[str, Row]
    verdict: str
    notes: list[str]
    details: Json
    report: Path

    def to_json(self) -> str:
        """An undefined score is null."""
        return json.dumps(_plain(vars(self)), indent=2, allow_nan=False)

    def headline(self) -> str:
        direction = " (lower is better)" if metric_named(self.metric).lower_is_better else ""
        interval = "" if self.score.low is None else f", 95% interval {_interval(self.score)}"
        value = shown_score(self.score.value)
        return f"{self.metric}{direction} on {self._scored()}: {value}{interval}"

    def summary(self) -> Html:
        """The headline, the verdict, the comparison and the notes."""
        headings, *rows = self._cells()
        return element(
            "div",
            element("p", element("strong", self.headline()), class_="headline"),
            element("p", self.verdict, class_="verdict"),
            table(headings, rows),
            element("ul", *(element("li", note) for note in self.notes), class_="notes"),
        )

    def _repr_html_(self) -> str:
        return element("div", self.summary(), element("p", f"Report: {self.report}"), class_="tex2jax_ignore")

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rows = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        lines = [self.headline(), "", *rows, "", self.verdict, *self.notes, f"Report: {self.report}"]
        return "\n".join(map(printable, lines))

    def _cells(self) -> list[list[str]]:
        """The headings, and then each row of the comparison."""
        corner = "" if self._fewer_compared() is None else f"On {self._fewer_compared():,} of them"
        cells = [[corner, self.metric, "95% interval", "The model's lead"]]
        for row in self.comparison.values():
            lead = "" if row.lead is None else _lead(row.lead, row.score.value)
            cells.append([row.name, shown_score(row.score.value), _interval(row.score), lead])
        return cells

    def _scored(self) -> str:
        return f"{self.nodes:,} {SPLITS[self.split]}"

    def _fewer_compared(self) -> int | None:
        """How many are compared, unless all are."""
        return None if self.compared_nodes == self.nodes else self.compared_nodes


@dataclass(frozen=True, repr=False)
class LinkEvaluation(Evaluation):
    """That of a run that learned links. Its nodes are the sources of the links.

    Attributes:
        comparison: Under the keys model, popularity, and adamic_adar or item_neighbours.
        verdict: Whether the model beats those.
        candidates, all_candidates: Among how many nodes each link is ranked, and whether those are all of their type.
        ranked: The same as a phrase.
    """

    links: int
    compared_links: int
    candidates: int
    all_candidates: bool
    ranked: str

    def _scored(self) -> str:
        return f"{self.links:,} {LINK_SPLITS[self.split]}, {self.ranked}"

    def _fewer_compared(self) -> int | None:
        return None if self.compared_links == self.links else self.compared_links


def shown_score(score: float) -> str:
    return NO_VALUE if math.isnan(score) else format_score(score)


def _interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return NO_VALUE
    return f"{format_score(estimate.low)} to {format_score(estimate.high)}"


def _lead(lead: Estimate, score: float) -> str:
    """Signed, and with the score's own decimals however small it is."""
    if lead.low is None or lead.high is None:
        return NO_VALUE
    style = "+.2e" if "e" in format_score(score) else "+.4f"
    return f"{lead.value:{style}} ({lead.low:{style}} to {lead.high:{style}})"


def _plain(value: object) -> object:
    """In JSON's own types."""
    if isinstance(value, Row | Estimate):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
