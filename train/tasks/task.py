"""What the training loop, the scores and `predict` ask of a task."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.label_forms import LabelForm, form_of
from sagehop.model.head import Outputs
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json
from sagehop.sampler import Batch, BlockLoader
from sagehop.sampler.base_loader import Loader
from sagehop.sampler.pyg_lib_loader import PygLibLoader
from sagehop.train.answering import Batching
from sagehop.train.config import Config
from sagehop.train.tasks.metrics import METRICS, metric_named
from sagehop.train.threshold_rule import Threshold

if TYPE_CHECKING:
    import pyarrow as pa  # slow to import, and training does not need it

log = logging.getLogger(__name__)

LOADERS = {"sagehop": BlockLoader, "pyg-lib": PygLibLoader}
LOSS_BYTES = 8  # for each output of a batch: its log-probability, and that one's gradient


class OutputSpec(NamedTuple):
    """What a model's outputs are, as its file records it.

    Attributes:
        mean, scale: An amount is `output * scale + mean`.
        log_offset: If there is one, that sum is log(log_offset + amount) instead.
        ceiling: On a log scale, the largest amount that is predicted.
        threshold_rule: The setting `threshold`, for two classes or several labels. With none, every threshold is 0.5.
        thresholds: The probability above which each label is predicted. None until the rule has been applied.
        edge_type: For links, the one that is predicted.
        directed: Whether those lie within one node type and have a direction, so that a score is not symmetric.
    """

    task: str
    mean: float = 0.0
    scale: float = 1.0
    log_offset: float | None = None
    ceiling: float | None = None
    threshold_rule: Threshold | None = None
    thresholds: Sequence[float] | None = None
    edge_type: Sequence[str] | None = None
    directed: bool = False


class Predictions(NamedTuple):
    """Two columns, with a row for each node."""

    prediction: "pa.Array"
    probability: "pa.Array"


class Task(ABC):
    """It holds no graph, so a saved model has one too, and it works wherever a job has placed its graph.

    Attributes:
        warnings: Where its thresholds fall short of their rule, if they have just been chosen.
    """

    def __init__(self, num_outputs: int, spec: OutputSpec, warnings: Sequence[str] = ()) -> None:
        self.num_outputs = num_outputs
        self.spec = spec
        self.warnings = warnings

    @abstractmethod
    def loader(self, graph: Graph, batching: Batching, config: Config) -> Loader:
        """That of the training batches."""

    @abstractmethod
    def loss(self, outputs: Tensor, graph: Graph, batch: Batch) -> Tensor:
        """The sum over the seeds, with no read on the host. A seed of -1 is padding, and counts for nothing."""

    @abstractmethod
    def loss_bytes(self, graph: Graph, seeds: int) -> int:
        """What the loss holds for a batch of so many seeds."""

    @abstractmethod
    def scored_nodes(self, graph: Graph) -> Mapping[str, Tensor]:
        """By type, all whose outputs the final scores may need."""

    @abstractmethod
    def choose_metric(self, graph: Graph, metric: str) -> str:
        """What auto means for this graph. A metric that it leaves undefined is refused."""

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to choose on the validation outputs."""
        return self.spec.threshold_rule is None or self.spec.thresholds is not None

    def choices(self) -> Json:
        """How its outputs become predictions, for result.json."""
        return {}

    def log_choices(self) -> None:
        for note in self.notes():
            log.info(note)
        for warning in self.warnings:
            log.warning(warning)

    def notes(self) -> list[str]:
        """A sentence for each choice that was made from the labels."""
        return []


class NodeTask(Task):
    """Learning the nodes' labels, `graph.y`.

    Attributes:
        name: The `Graph.task` that it serves.
        form: That of such a graph's labels.
    """

    name: ClassVar[str]
    form: ClassVar[LabelForm]

    @classmethod
    def learned_from(cls, graph: Graph, target_scale: str = "linear") -> Self:
        """For this graph's training nodes. Labels from which nothing can be learned are refused."""
        if target_scale == "log":
            raise InputError(f"--target-scale log needs a regression label, but the graph's is {cls.name}.")
        return cls(graph.num_outputs, OutputSpec(cls.name))

    @property
    @abstractmethod
    def metric_names(self) -> Sequence[str]:
        """The metrics that it has."""

    def seeds(self, graph: Graph, split: str) -> Tensor:
        """The seed nodes of train, valid or test."""
        return graph.splits[split]

    def loader(self, graph: Graph, batching: Batching, config: Config) -> BlockLoader:
        kind = LOADERS[config.sampler]
        return batching.loader(graph, graph.train, shuffle=True, epoch_size=config.epoch_size or None, kind=kind)

    def loss_bytes(self, graph: Graph, seeds: int) -> int:
        return LOSS_BYTES * seeds * self.num_outputs

    def scored_nodes(self, graph: Graph) -> Mapping[str, Tensor]:
        return {graph.labelled: torch.cat([graph.valid, graph.test])}

    def choose_metric(self, graph: Graph, metric: str) -> str:
        if metric == "auto":
            return next(name for name in self._preferred_metrics(graph) if self._objection(name, graph) is None)
        objection = self._objection(metric, graph)
        if objection is not None:
            raise InputError(objection)
        return metric

    def score(self, metric: str, outputs: Outputs, graph: Graph, seeds: Tensor) -> float:
        return self._scores([metric], outputs, graph.y[seeds])[metric]

    def scores(self, outputs: Outputs, graph: Graph, seeds: Tensor) -> dict[str, float]:
        """By every metric that is defined for these seeds."""
        labels = graph.y[seeds]
        defined = [name for name in self.metric_names if self._is_defined(name, graph, labels)]
        found = self._scores(defined, outputs, labels)
        return {name: found[name] for name in defined}

    def settled_on(self, outputs: Outputs, graph: Graph, seeds: Tensor) -> Self:
        """The task with all chosen that was left to choose, on these seeds' outputs."""
        return self

    def can_read_labels_of(self, graph: Graph) -> bool:
        """A graph that is only to be predicted on may have labels of another kind."""
        return form_of(graph.y) is self.form and graph.y.shape[1:] in ((), (self.num_outputs,))

    def with_rule(self, rule: Threshold) -> Self:
        """The task with this setting of `threshold`. It is refused where no thresholds apply."""
        raise InputError(
            f"--threshold {rule} needs two classes or a multi-label label, but this one is {self.name}. Leave it out."
        )

    def with_thresholds(self, rule: Threshold, outputs: Outputs, labels: Tensor) -> Self:
        """The task with thresholds chosen on these outputs and rows of `graph.y`, or itself where none apply."""
        return self

    @abstractmethod
    def predictions(self, outputs: Tensor, classes: "pa.Array") -> Predictions:
        """In the user's own terms. `classes` has the name of each output."""

    @abstractmethod
    def decisions(self, outputs: Tensor) -> Tensor:
        """int64 classes, a (nodes, labels) mask, or float64 amounts in the user's units."""

    @abstractmethod
    def probabilities(self, outputs: Tensor) -> Tensor | None:
        """float64, with a column for each class or label. Amounts have none."""

    @abstractmethod
    def known_labels(self, labels: Tensor, classes: "pa.Array") -> "pa.Array":
        """Rows of `graph.y` in the terms of a prediction, with a null for an unlabelled node."""

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """Rows of `graph.y` as a loss takes them."""

    def padded_targets(self, graph: Graph, batch: Batch) -> Tensor:
        """The batch's `targets`, as a matrix with zeros for padding, whose own may be missing."""
        return torch.where(batch.seeds[:, None] >= 0, self.targets(graph.y[batch.seeds]), 0)

    @abstractmethod
    def example_targets(self, numbers: Tensor) -> Tensor:
        """Varied targets, made of (rows, outputs) random numbers."""

    @abstractmethod
    def _scores(self, metrics: Collection[str], outputs: Outputs, labels: Tensor) -> dict[str, float]:
        """By these metrics at least. They share their passes over the outputs, which may be very many."""

    @abstractmethod
    def _preferred_metrics(self, graph: Graph) -> Sequence[str]:
        """Best first. The last is defined for any labels."""

    def _is_defined(self, metric: str, graph: Graph, labels: Tensor) -> bool:
        """For these of the graph's labels."""
        return not (METRICS[metric].needs_variety and (labels.amin(0) == labels.amax(0)).all())

    def _objection(self, metric: str, graph: Graph) -> str | None:
        if metric not in self.metric_names:
            return f"{metric} needs {metric_named(metric).needs}, but the graph's is {self.name}."
        for split in ("valid", "test") if METRICS[metric].needs_variety else ():
            labels = graph.y[self.seeds(graph, split)]
            if len(labels) and not self._is_defined(metric, graph, labels):
                return f"{metric} needs {METRICS[metric].needs_variety} in the {split} split, which has only one."
        return None
