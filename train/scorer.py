"""What the training loop asks of whatever scores a job's model."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sagehop.graph import Graph
from sagehop.model.tables import FeatureTables
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler.capacity import Capacities
from sagehop.train.job import Job
from sagehop.train.precision import Precision
from sagehop.train.tasks import Task


class Scores(NamedTuple):
    """The final ones.

    Attributes:
        valid, test: By the job's metric.
        by_split: For valid, and for test if there is one, by every metric that is defined.
        task: The job's, with the thresholds that these scores used.
        method: What else result.json says of how they were made.
    """

    valid: float
    test: float | None
    by_split: dict[str, dict[str, float]]
    task: Task
    method: Json

    @classmethod
    def of(cls, by_split: dict[str, dict[str, float]], metric: str, task: Task, method: Json) -> "Scores":
        test = by_split["test"][metric] if "test" in by_split else None
        return cls(by_split["valid"][metric], test, by_split, task, method)


@dataclass(frozen=True)
class BaseScorer(ABC):
    """It scores the job's model as that is now.

    Attributes:
        graph, features: The job's, as they have been placed for its device.
        scratch: Where exact inference may put what does not fit in memory.
    """

    job: Job
    graph: Graph
    features: FeatureTables
    precision: Precision
    ranks: Ranks
    scratch: Path | None

    def for_epochs(
        self, sampled: Graph, capacities: Capacities | None, stride: int
    ) -> AbstractContextManager["BaseScorer"]:
        """The one that validates each epoch. Any batches come from `sampled`, and are replayed with `capacities`."""
        return nullcontext(self)

    @abstractmethod
    def validate(self) -> float:
        """The score that picks the best epoch."""

    @abstractmethod
    def exact_scores(self) -> Scores: ...
