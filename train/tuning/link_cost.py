"""What a model of links would cost on a graph, in multiply-adds, by the estimates that size a run's validation."""

from dataclasses import replace
from functools import cache

from sagehop.train.config import Config
from sagehop.train.job import Job, prepare
from sagehop.train.links import effort
from sagehop.train.links.effort import Effort, Work
from sagehop.train.links.ranking import Exam
from sagehop.train.tasks import LinkTask
from sagehop.train.tuning.cost import BaseCosts


class LinkCosts(BaseCosts):
    """Of the test links it knows only the sizes, for the time that the final scores need."""

    def __init__(self, job: Job) -> None:
        graph = job.graph
        assert graph.links is not None
        self._job = job
        self._exams = {split: Exam.of(graph, split) for split, links in graph.links.held_out.items() if links.size}
        self._final_candidates = effort.final_candidates(graph, list(self._exams.values()))
        self._work = cache(self._measured_work)
        self._validation = cache(self._chosen_validation)

    def epoch(self, config: Config) -> float:
        return (1 + effort.VALIDATION_SHARE) * self._work(config).of_an_epoch

    def scoring(self, config: Config) -> float:
        work, candidates = self._work(config), self._final_candidates
        exact = not self._job.graph.is_timed
        return sum(
            work.of_scoring(exam, Effort(len(exam.queries.src), candidates, exact), config.hidden)
            for exam in self._exams.values()
        )

    def yardstick(self, config: Config) -> int | None:
        """An epoch's candidates, if those are fewer than the final scores'. Among fewer, a link ranks higher."""
        candidates = self._validation(config).candidates
        return None if candidates >= self._final_candidates else candidates

    def _measured_work(self, config: Config) -> Work:
        """No model is made, as learned ids may take gigabytes. The first trial's stands in, with its depth undone."""
        job = self._job
        widest = replace(config, hidden=max(config.hidden, config.id_embeddings))
        work = Work.of(replace(job, config=widest, task=LinkTask.for_training(job.graph, widest)))
        return work._replace(of_every_node=work.of_every_node * len(config.fanouts) / job.model.num_layers)

    def _chosen_validation(self, config: Config) -> Effort:
        job = prepare(self._job.graph, replace(config, edge_type=None), self._job.conv)
        return effort.for_validation(job, self._exams["valid"])
