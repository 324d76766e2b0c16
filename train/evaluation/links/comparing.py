"""A model of links beside the baselines: on the same links, among the same candidates, and with the same left out."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from sagehop.graph import Graph
from sagehop.train.evaluation import judge
from sagehop.train.evaluation.links import baselines
from sagehop.train.evaluation.links.baselines import ADAMIC_ADAR, ITEM_NEIGHBOURS, POPULARITY, Popularity
from sagehop.train.evaluation.links.sources import Sources
from sagehop.train.evaluation.paired import Paired
from sagehop.train.evaluation.result import MODEL
from sagehop.train.evaluation.sampling import Bootstrap
from sagehop.train.evaluation.verdict import verdict_on_links
from sagehop.train.links.ranked import REPORTED, Ranked
from sagehop.train.links.ranking import Exam, rank
from sagehop.train.links.scores import Scores

log = logging.getLogger(__name__)

NAMES = {
    MODEL: "This model",
    POPULARITY: "Popularity",
    ADAMIC_ADAR: "Adamic-Adar",
    ITEM_NEIGHBOURS: "Item-to-item neighbours",
}
IN_A_SENTENCE = {POPULARITY: "popularity", ADAMIC_ADAR: "Adamic-Adar", ITEM_NEIGHBOURS: "item-to-item neighbours"}

MOST_WORK = 1e10  # multiply-adds in a baseline's sparse products
FEWEST_QUERIES = 100


class Baselines(NamedTuple):
    """Those that are affordable, the `exam` on which they are, and what a reader should know of them."""

    scores: dict[str, Scores]
    exam: Exam
    notes: list[str]

    @classmethod
    def of(cls, graph: Graph, split: str, whole: Exam, candidates: Tensor) -> "Baselines":
        """`whole` is the exam of `split`. Where hubs make the walks too many, a sample of its queries is taken."""
        key, make = (
            (ADAMIC_ADAR, baselines.adamic_adar) if whole.one_type else (ITEM_NEIGHBOURS, baselines.item_neighbours)
        )
        popularity: dict[str, Scores] = {POPULARITY: Popularity(graph, candidates)}
        walks = make(graph, candidates, whole.links)
        share = MOST_WORK / max(MOST_WORK, walks.work(whole.queries))
        affordable = int(share * len(whole.queries.src))
        if share < 1 and affordable < FEWEST_QUERIES:
            return cls(popularity, whole, [f"Left out, as it would take too long on these hubs: {IN_A_SENTENCE[key]}."])

        exam, notes = whole, []
        if share < 1:
            exam = Exam.of(graph, split, affordable)
            count = exam.targets.num_edges
            notes.append(f"To bound the time, every row of the table is on the same fixed sample of {count:,} links.")
        if whole.queries.time is not None:
            notes.append(
                "Popularity and a source's own links are as of each link's time. "
                f"The other nodes' links, for {IN_A_SENTENCE[key]}, are those before the first scored link."
            )
        return cls({**popularity, key: walks}, exam, notes)

    def ranked(self) -> dict[str, Ranked]:
        ranked = {}
        for key, scores in self.scores.items():
            log.info(f"Ranking {self.exam.targets.num_edges:,} links by {IN_A_SENTENCE[key]}")
            ranked[key] = rank(self.exam, scores)
        return ranked


def paired(ranked: Mapping[str, Ranked], metric: str) -> Paired:
    """All are of one exam, and the model is first."""
    sources = {key: Sources(metric, each.by_source(metric)) for key, each in ranked.items()}
    scores = {key: each.scores([*REPORTED, metric]) for key, each in ranked.items()}
    count = len(sources[MODEL])
    return Paired(metric, sources, scores, Bootstrap(count, min(count, judge.SAMPLE), judge.RESAMPLES))


def verdict(comparison: Paired) -> str:
    others = [key for key in comparison.compared if key != MODEL]
    if not others:
        return "Whether the model beats the baselines is not known, as they were left out."
    if comparison.bootstrap.rows < judge.ENOUGH_NODES:
        return "Whether the model beats the baselines is too close to call: the links have too few sources."
    return verdict_on_links({IN_A_SENTENCE[key]: comparison.gain(MODEL, key) for key in others})
