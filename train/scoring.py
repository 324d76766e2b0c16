"""A model's scores: on the validation nodes after each epoch, and exactly on those and the test nodes at the end."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model import neighbourhoods
from sagehop.model.head import Head, Outputs
from sagehop.model.inference.sampled import FIXED_STEP
from sagehop.model.tables import FeatureTables
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Step
from sagehop.sampler import BlockLoader
from sagehop.sampler.capacity import Capacities, seeds_in
from sagehop.train.answering import answers
from sagehop.train.divergence import diverged
from sagehop.train.job import Job
from sagehop.train.links.scoring import LinkScorer
from sagehop.train.precision import Precision
from sagehop.train.replaying import BatchWork, replaying
from sagehop.train.resident import Resident
from sagehop.train.scorer import BaseScorer, Scores
from sagehop.train.tasks import LinkTask
from sagehop.train.tasks.metrics import METRICS


@dataclass(frozen=True)
class Scorer(BaseScorer):
    """That of labels.

    What is `held` for a node is its outputs, or under a very wide last layer that layer's input (see `Head`).
    """

    def for_epochs(
        self, sampled: Graph, capacities: Capacities | None, stride: int
    ) -> AbstractContextManager[BaseScorer]:
        if capacities is None and self.job.validates_exactly:
            return nullcontext(self)
        return _in_batches(self, sampled, capacities, stride)

    def validate(self) -> float:
        task, metric = self.job.node_task, self.job.config.metric
        seeds = task.seeds(self.graph, "valid")
        with self._evaluating() as head:
            with self.precision.autocast():
                held = self._held_for_validation(head, seeds)
            outputs = self._outputs(head, held)
            if not METRICS[metric].ranks:  # each epoch is judged with the thresholds that it would get
                task = task.settled_on(outputs, self.graph, seeds)
            score = task.score(metric, outputs, self.graph, seeds)
            return self.ranks.from_lead(score)  # other processors may round otherwise

    def exact_scores(self) -> Scores:
        valid = self.job.node_task.seeds(self.graph, "valid")
        test = self.job.node_task.seeds(self.graph, "test")
        with self._evaluating() as head:
            with self.precision.autocast():
                of_valid, of_test = self._exact(head, torch.cat([valid, test])).split([len(valid), len(test)])
            outputs = self._outputs(head, of_valid)
            task = self.job.node_task.settled_on(outputs, self.graph, valid)
            by_split = {"valid": task.scores(outputs, self.graph, valid)}
            if len(test):
                by_split["test"] = task.scores(self._outputs(head, of_test), self.graph, test)
        return Scores.of(by_split, self.job.config.metric, task, {})

    @contextmanager
    def _evaluating(self) -> Iterator[Head]:
        self.job.model.eval()
        with torch.no_grad(), self.precision.products():
            yield Head(self.job.model.network(self.features))

    def _held_for_validation(self, head: Head, seeds: Tensor) -> Tensor:
        return self._exact(head, seeds)

    def _exact(self, head: Head, nodes: Tensor) -> Tensor:
        batching = self.job.batching
        return answers(head.body, self.graph, nodes, self.features, batching, ranks=self.ranks, scratch=self.scratch)

    def _outputs(self, head: Head, held: Tensor) -> Outputs:
        outputs = head.outputs(held)
        if not math.isfinite(outputs.bound()):
            raise diverged(self.job, "The model's output stopped being finite in evaluation")
        return outputs


@dataclass(frozen=True)
class BatchScorer(Scorer):
    """It validates in batches, which have the same samples each time.

    Attributes:
        work: What is held for a rank's share of one of the loader's batches, perhaps with padding after it.
        stride: The batches between two meetings of the ranks.
    """

    loader: BlockLoader
    work: BatchWork
    stride: int

    def _held_for_validation(self, head: Head, seeds: Tensor) -> Tensor:
        held = torch.zeros(len(seeds), head.body.out_channels, device=self.graph.device)
        for (step, batch_seeds), rows in zip(self.loader.schedule(0), held.split(self.loader.batch_size), strict=True):
            own_seeds = batch_seeds[self.ranks.part].contiguous()
            rows[self.ranks.part] = self.work(own_seeds, FIXED_STEP if self.graph.is_timed else step)[: len(own_seeds)]
            if (step + 1) % self.stride == 0:
                self.ranks.meet()
        return self.ranks.add_up(held)


def scorer_for(
    job: Job, graph: Graph, features: FeatureTables, precision: Precision, ranks: Ranks, scratch: Path | None
) -> BaseScorer:
    kind = LinkScorer if isinstance(job.task, LinkTask) else Scorer
    return kind(job, graph, features, precision, ranks, scratch)


def final_scores(job: Job, resident: Resident, ranks: Ranks, scratch: Path | None = None) -> Scores:
    """With every neighbour unless there is time, and in float32 whatever the precision of training."""
    precision = Precision("fp32", resident.device)
    return scorer_for(job, resident.graph, resident.features(), precision, ranks, scratch).exact_scores()


@contextmanager
def _in_batches(scorer: Scorer, sampled: Graph, capacities: Capacities | None, stride: int) -> Iterator[Scorer]:
    """`scorer`, but validating in batches from the graph `sampled`, which are replayed if there are `capacities`.

    For exact validation that is one batch with every neighbour.
    """
    job, features = scorer.job, scorer.features
    config = job.config
    seeds = job.node_task.seeds(scorer.graph, "valid")
    if job.validates_exactly:
        loader = BlockLoader(sampled, [-1] * job.model.num_layers, seeds, len(seeds), seed=config.seed)
    else:
        loader = job.batching.loader(sampled, seeds)

    def held_for(batch_seeds: Tensor, step: Step) -> Tensor:
        body = Head(job.model.network(features)).body
        batch = loader.sample(batch_seeds, step, capacities)
        return body.forward(features, neighbourhoods.of_batch(batch, body, features))

    most_seeds = seeds_in(capacities) if capacities else 0
    with replaying(held_for, capacities, most_seeds, scorer.graph.device) as work:
        yield BatchScorer(**vars(scorer), loader=loader, work=work, stride=stride)
