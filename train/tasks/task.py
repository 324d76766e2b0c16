"""What the training loop, the scores and `predict` ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.runtime import InputError
from sagehop.train.tasks.metrics import METRICS

if TYPE_CHECKING:
    import pyarrow as pa  # slow to import, and training does not need it

MetricFunction = Callable[[Outputs, Tensor], float]  # from some nodes' outputs and their labels


class OutputSpec(NamedTuple):
    """What a model's outputs are, as its file records it. An amount is `output * scale + mean`."""

    task: str
    mean: float = 0.0
    scale: float = 1.0


class Predictions(NamedTuple):
    """Two columns, with a row for each node."""

    prediction: "pa.Array"
    probability: "pa.Array"


class Task(ABC):
    """It holds no graph, so a saved model has one too, and it works wherever a job has placed its graph."""

    def __init__(self, num_outputs: int, spec: OutputSpec) -> None:
        self.num_outputs = num_outputs
        self.spec = spec

    @abstractmethod
    def seeds(self, graph: Graph, split: str) -> Tensor:
        """The seed nodes of train, valid or test."""

    @abstractmethod
    def loss(self, outputs: Tensor, graph: Graph, seeds: Tensor) -> Tensor:
        """The sum over the seeds, with no read on the host. A seed of -1 is padding, and counts for nothing."""

    @abstractmethod
    def choose_metric(self, graph: Graph, metric: str) -> str:
        """What auto means for this graph. A metric that its labels leave undefined is refused."""

    @abstractmethod
    def score(self, metric: str, outputs: Outputs, graph: Graph, seeds: Tensor) -> float: ...

    @abstractmethod
    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        """In the user's own terms. `classes` has the name of each output."""


class NodeTask(Task):
    """Learning the nodes' labels, `graph.y`. `name` is the `Graph.task` that it serves."""

    name: ClassVar[str]

    @classmethod
    def learned_from(cls, graph: Graph) -> Self:
        """For this graph's training nodes. Labels from which nothing can be learned are refused."""
        return cls(graph.num_outputs, OutputSpec(cls.name))

    def seeds(self, graph: Graph, split: str) -> Tensor:
        return {"train": graph.train, "valid": graph.valid, "test": graph.test}[split]

    def loss(self, outputs: Tensor, graph: Graph, seeds: Tensor) -> Tensor:
        return self._summed_loss(outputs.float(), self.targets(graph.y[seeds]), seeds >= 0)

    def choose_metric(self, graph: Graph, metric: str) -> str:
        if metric == "auto":
            return next(name for name in self._preferred_metrics(graph) if self._objection(name, graph) is None)
        objection = self._objection(metric, graph)
        if objection is not None:
            raise InputError(objection)
        return metric

    def score(self, metric: str, outputs: Outputs, graph: Graph, seeds: Tensor) -> float:
        return self._metrics()[metric](outputs, graph.y[seeds])

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """Rows of `graph.y` as a loss takes them."""

    @abstractmethod
    def example_targets(self, numbers: Tensor) -> Tensor:
        """Varied targets, made of (rows, outputs) random numbers."""

    @abstractmethod
    def _summed_loss(self, outputs: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        """Over the rows that the mask `real` marks. The others' targets may be anything."""

    @abstractmethod
    def _metrics(self) -> dict[str, MetricFunction]:
        """The metrics that it has, by their names."""

    @abstractmethod
    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        """Best first. The last is defined for any labels."""

    def _objection(self, metric: str, graph: Graph) -> str | None:
        if metric not in self._metrics():
            return f"{metric} needs {METRICS[metric].needs}, but the graph's is {self.name}."
        if METRICS[metric].ranks:
            for split in ("valid", "test"):
                labels = graph.y[self.seeds(graph, split)]
                if len(labels) and (labels.amin(0) == labels.amax(0)).all():
                    return f"{metric} needs both classes in the {split} split, which has only one."
        return None
