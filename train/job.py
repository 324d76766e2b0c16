"""What follows from a graph and the settings, before anything is placed on a device or written."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.link_set import Links
from sagehop.graph.links.preparing import for_links
from sagehop.model import GraphSAGE
from sagehop.model.base import Model
from sagehop.model.layers.building import MakeConv
from sagehop.model.layers.traits import refuse_sampling, traits_of
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables import FeatureTables, as_tables, sparse_if_mostly_zero
from sagehop.runtime import InputError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.manifest import Json
from sagehop.sampler import Batch
from sagehop.sampler.base_loader import Loader
from sagehop.train import neighbour_means, own_code
from sagehop.train.answering import Batching
from sagehop.train.config import Config
from sagehop.train.feature_scaling import fit_scaling
from sagehop.train.link_recipe import Outline
from sagehop.train.new_model import new_model
from sagehop.train.precision import chosen_precision
from sagehop.train.tasks import LinkTask, NodeTask, Task, task_for
from sagehop.train.tasks.own_loss import LossFunction, OwnLoss
from sagehop.train.training_period import nodes_in_training

EXACT_VALIDATION_EDGES = 5_000_000
FOR_LINKS = ("edge_type", "negatives", "link_loss", "temperature")  # settings

Loss = Callable[[Tensor, Graph, Batch], Tensor]  # as `Task.loss`


@dataclass(frozen=True)
class Job:
    """A model to train, and all that decides what it learns.

    Attributes:
        graph: As the model may see it: for links, without the held-out ones.
        config: With its metric, precision and target scale chosen, and no threshold rule that the task has no use for.
        model: It takes features that have been through `scalings`, so that no step repeats that work.
        scalings: By node type, if they are asked for and some feature needs one.
        loss: The task's, or the user's.
        conv: The user's function that made the layers, if any.
        own_code: A description of the user's `layers` and `loss`, for those that were given.
        initial_weights: The hash of those that it starts from, if they are an earlier run's.
        inherited_links: The held-out links that such a run had trained on, if that is known. They are not scored.
        means: Those of the neighbours' features, if the outermost hop reads them. Until a `Trainer` has computed them
            they are only shapes.
    """

    graph: Graph
    config: Config
    task: Task
    model: Model
    scalings: Mapping[str, FeatureScaling]
    loss: Loss
    conv: MakeConv | None
    own_code: Json
    initial_weights: str | None = None
    inherited_links: Links | None = None
    means: neighbour_means.Means = dataclasses.field(default_factory=dict)

    @property
    def validates_exactly(self) -> bool:
        if self.graph.is_timed:
            return False
        if self.config.validation == "auto":
            inner_fanouts = self.config.fanouts[:-1] or self.config.fanouts
            return self.graph.num_edges <= EXACT_VALIDATION_EDGES or -1 in inner_fanouts
        return self.config.validation == "exact"

    @property
    def node_task(self) -> NodeTask:
        """For work that only a job of labels has."""
        assert isinstance(self.task, NodeTask)
        return self.task

    @property
    def averaged_rows(self) -> dict[str, Tensor]:
        """The tables of learned rows that get a running average. For links they are most of the model."""
        if not self.config.average_weights or self.graph.links is None:
            return {}
        return {f"rows/{number}": each.weight for number, each in enumerate(self.model.embeddings.values())}

    def seeds(self, split: str) -> Tensor:
        return self.node_task.seeds(self.graph, split)

    def loader(self, graph: Graph) -> Loader:
        """That of the training batches, from the job's graph wherever it has been placed."""
        return self.task.loader(graph, self.batching, self.config)

    @property
    def batching(self) -> Batching:
        return Batching.of(self.config, self.model)._replace(means=self.means)

    @property
    def features(self) -> FeatureTables:
        """The graph's, as they are."""
        return as_tables(self.graph.x_dict)

    def features_for(self, device: torch.device) -> FeatureTables:
        """The graph's, as the model takes them.

        Input dropout copies a batch's rows. On the CPU, an epoch on a bag of words is 2.3x as fast if those are sparse.
        """
        features = dict(self.features)
        for name, scaling in self.scalings.items():
            features[name] = features[name].scaled(scaling)
        multiplies_first = self.conv is None and self.config.aggr in ("mean", "sum")
        if self.config.input_dropout > 0 and multiplies_first and not backends.is_gpu(device):
            return {name: sparse_if_mostly_zero(table) for name, table in features.items()}
        return features

    def without_means(self) -> "Job":
        """It learns the same, within rounding, but reads every neighbour at every step."""
        return dataclasses.replace(self, means={})

    def with_task(self, task: NodeTask) -> "Job":
        """For a task of the same kind."""
        loss = OwnLoss(task, self.loss.function) if isinstance(self.loss, OwnLoss) else task.loss
        return dataclasses.replace(self, task=task, loss=loss)


def outline_of(graph: Graph) -> Outline:
    shapes = {path: tuple(tensor.shape) for path, tensor in graph.tensors().items()}
    return Outline.of_shapes(graph.recipe, graph.has_labels, list(graph.edges), shapes, graph.encoding or {})


def learns_links(graph: Graph, config: Config) -> bool:
    return config.task == "links" or (config.task == "auto" and not graph.has_labels)


def prepare(graph: Graph, config: Config, conv: MakeConv | None = None, loss: LossFunction | None = None) -> Job:
    """A graph that cannot be trained on is refused."""
    task: Task
    if learns_links(graph, config):
        _check_link_settings(config, loss)
        if graph.links is None or config.edge_type not in (None, str(graph.links.edge_type)):
            graph = for_links(graph, config.edge_type)
        task = LinkTask.for_training(graph, config)
        named = None if graph.is_plain else str(task.edge_type)
        config = dataclasses.replace(config, task="links", edge_type=named)
    else:
        _check_for_labels(graph, config)
        task = task_for(graph, config.target_scale, config.threshold)
        config = dataclasses.replace(config, task="auto")  # it means the same, and is what earlier runs have
    if graph.is_timed and config.validation == "exact":
        raise InputError(
            "Under time each seed has its own past, so validation is sampled. Leave out --validation exact."
        )
    config = dataclasses.replace(
        config,
        metric=task.choose_metric(graph, config.metric),
        precision=chosen_precision(config, graph.device),
        target_scale="linear" if task.spec.log_offset is None else "log",
        threshold=task.spec.threshold_rule or Config.threshold,
    )
    sampling = Batching.of(config).sampling
    sampling.rules(graph)  # which refuses an unknown edge type
    model = new_model(graph, config, sampling, task.num_outputs, conv)
    scalings = _scalings(graph, model) if config.scale_features else {}
    described: Json = {}
    if conv is not None:
        assert isinstance(model, GraphSAGE)
        _check_own_layers(model, config)
        described["layers"] = own_code.describe_layers(model)
    means = neighbour_means.planned(graph, config, sampling, model) if conv is None else {}
    if loss is None:
        return Job(graph, config, task, model, scalings, task.loss, conv, described, means=means)
    assert isinstance(task, NodeTask)
    own_loss = OwnLoss(task, loss)
    described["loss"] = own_code.describe_loss(own_loss, devices.choose(config.device, graph.device))
    return Job(graph, config, task, model, scalings, own_loss, conv, described, means=means)


def _check_link_settings(config: Config, loss: LossFunction | None) -> None:
    """A recipe for labels may have chosen the scale of amounts, and thresholds by macro-F1."""
    if loss is not None:
        raise InputError(
            "loss takes labels, and this run learns links. For a loss of your own, loop over a LinkLoader."
        )
    for name, usual in (
        ("sampler", ["sagehop"]),
        ("target_scale", ["linear", "auto"]),
        ("threshold", [0.5, "macro-f1"]),
    ):
        if getattr(config, name) not in usual:
            raise InputError(f"{name} {getattr(config, name)} is for labels, but this run learns links. Leave it out.")


def _check_for_labels(graph: Graph, config: Config) -> None:
    graph.check(afresh=True)
    for name in FOR_LINKS:
        if getattr(config, name) != getattr(Config, name):
            raise InputError(f"{name} is for links, but this run learns labels. Add --task links, or leave it out.")
    if graph.is_plain and graph.num_features == 0 and not config.id_embeddings:
        raise InputError("The graph has no features (x), and training needs them, or else --id-embeddings.")
    for name, nodes in (("train", graph.train), ("valid", graph.valid)):
        if len(nodes) == 0:
            cure = " Import the tables with their labels." if graph.audit else ""
            raise InputError(f"The {name} split is empty, and training needs it.{cure}")


def _check_own_layers(model: GraphSAGE, config: Config) -> None:
    for name, weight in model.named_parameters():
        if weight.dtype != torch.float32:
            raise InputError(f"Weights must be float32, but {name} is {weight.dtype}. For bf16, set precision.")
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError("The layers that conv makes have no weight to train.")
    for conv, width, fanout in zip(model.convs, model.widths[:-1], reversed(config.fanouts), strict=True):
        if fanout != -1 and traits_of(conv, width).needs_every_edge:
            raise refuse_sampling(conv)


def _scalings(graph: Graph, model: Model) -> dict[str, FeatureScaling]:
    """Under time, not even which columns are scaled may depend on later nodes."""
    scalings = {}
    for name, features in as_tables(graph.x_dict).items():
        nodes = nodes_in_training(graph, name)
        if features.width == 0 or len(nodes) == 0 or (name in model.embeddings and name not in model.feature_widths):
            continue
        if graph.is_timed:
            features = features.take(nodes.int())
            nodes = torch.arange(len(nodes), device=nodes.device)
        scaling = fit_scaling(features, nodes)
        if scaling is not None:
            scalings[name] = scaling
    return scalings
