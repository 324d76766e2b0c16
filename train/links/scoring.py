"""A model of links' scores: on some validation links after each epoch, and on all the held-out ones at the end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.train.divergence import diverged
from sagehop.train.links import effort
from sagehop.train.links.embedding import Embedder
from sagehop.train.links.ranked import REPORTED
from sagehop.train.links.ranking import Exam, rank
from sagehop.train.links.scores import model_scores
from sagehop.train.scorer import BaseScorer, Scores
from sagehop.train.tasks.similarity import Similarity

log = logging.getLogger(__name__)


class _Validation(NamedTuple):
    exam: Exam
    candidates: Tensor
    exact: bool


@dataclass(frozen=True)
class LinkScorer(BaseScorer):
    def validate(self) -> float:
        exam, candidates, exact = self._validation
        with self._embedding(exact=exact) as embedder:
            ranked = rank(exam, model_scores(embedder, self._similarity, [exam.links], candidates), self.ranks)
        return self.ranks.from_lead(ranked.score(self.job.config.metric))  # other processors may round otherwise

    def exact_scores(self) -> Scores:
        graph, metric = self.graph, self.job.config.metric
        assert graph.links is not None
        exams = {split: Exam.of(graph, split) for split, links in graph.links.held_out.items() if links.size}
        count = effort.final_candidates(graph, list(exams.values()))
        log.info(f"Each held-out link is ranked {effort.among(graph, count)}.")
        links = [exam.links for exam in exams.values()]
        with self._embedding(exact=not graph.is_timed) as embedder:
            scores = model_scores(embedder, self._similarity, links, effort.candidates_of(graph, count))
            by_split = {
                split: rank(exam, scores, self.ranks).scores([*REPORTED, metric]) for split, exam in exams.items()
            }
        return Scores.of(by_split, metric, self.job.task, effort.described(graph, count))

    @cached_property
    def _validation(self) -> _Validation:
        whole = Exam.of(self.graph, "valid")
        queries, candidates, exact = effort.for_validation(self.job, whole)
        exam = Exam.of(self.graph, "valid", queries)
        log.info(
            f"Each epoch ranks {exam.targets.num_edges:,} of the {whole.targets.num_edges:,} validation links "
            f"{effort.among(self.graph, candidates)}, with {'every neighbour' if exact else 'sampled neighbours'}."
        )
        return _Validation(exam, effort.candidates_of(self.graph, candidates), exact)

    @property
    def _similarity(self) -> Similarity:
        return Similarity(self.job.task.spec.directed)

    @contextmanager
    def _embedding(self, *, exact: bool) -> Iterator[Embedder]:
        job = self.job
        job.model.eval()
        with torch.no_grad(), self.precision.products():
            yield Embedder(
                job.model.network(self.features),
                self.graph,
                self.features,
                None if exact else job.batching,
                self.ranks,
                self.scratch,
                self.precision.autocast,
                partial(diverged, job, "The model's output stopped being finite in evaluation"),
            )
