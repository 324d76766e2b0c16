"""A saved run's model on a graph that is encoded as the run's was: opening the two, and the exact outputs."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import Graph, load_dataset
from sagehop.graph.encoding import difference, read_encoding
from sagehop.model import GraphSAGE
from sagehop.model.base import Model
from sagehop.model.head import Head, Outputs
from sagehop.model.inference.storage import fits
from sagehop.model.layers.building import MakeConv
from sagehop.model.tables import FeatureTables, Table
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.process.precision import matmul_precision
from sagehop.train.answering import Batching, answers, answers_in_parts
from sagehop.train.config import Config
from sagehop.train.health import self_test
from sagehop.train.placement import Placement
from sagehop.train.resident import Resident
from sagehop.train.runs import learned_ids, model_file, run_folder
from sagehop.train.runs.result import Result
from sagehop.train.tasks import LinkTask, NodeTask, OutputSpec, task_of
from sagehop.train.threshold_rule import Threshold

log = logging.getLogger(__name__)


class Answers(NamedTuple):
    outputs: Outputs
    embeddings: Table | None


class OpenedRun(NamedTuple):
    """A run's files, and a graph that is encoded as the run's was. `encoding` is the run's."""

    folder: Path
    saved: model_file.SavedModel
    encoding: Json | None
    graph: Graph

    @classmethod
    def of(
        cls,
        run: Result | PathLike,
        graph: Graph | PathLike | None,
        conv: MakeConv | None,
        data_root: PathLike | None,
        load: Callable[[Path, MakeConv | None], model_file.SavedModel] = model_file.load,
    ) -> "OpenedRun":
        """The arguments are `predict`'s, but for `load`, which gives the model of a file."""
        folder = run.folder if isinstance(run, Result) else as_path(run)
        if conv is None and isinstance(run, Result):
            conv = run.conv
        _require_model(folder)
        saved = load(folder / model_file.FILE, conv)
        graph = _graph_for(folder, graph, data_root)
        encoding = read_encoding(folder)
        _check_encoding(folder, encoding, graph)
        return cls(folder, saved, encoding, graph)

    @property
    def learned_links(self) -> bool:
        return isinstance(self.saved.task, LinkTask)

    def model_for(self, graph: Graph) -> Model:
        """With a learned row for each of its nodes. A graph that does not suit the model is refused."""
        model = self.saved.model
        learned_ids.match_rows(model, self.saved.ids, graph)
        model.check_graph(graph)
        model.check_widths(graph)
        if isinstance(model, GraphSAGE):
            _check_weights(self.saved.is_weighted, graph)
        return model


@dataclass(frozen=True)
class AppliedRun:
    """A run that learned labels. `encoding` is the run's."""

    folder: Path
    model: Model
    task: NodeTask
    encoding: Json | None
    graph: Graph
    batching: Batching | None

    @classmethod
    def of(cls, run: OpenedRun) -> "AppliedRun":
        assert isinstance(run.saved.task, NodeTask)
        return cls(run.folder, run.model_for(run.graph), run.saved.task, run.encoding, run.graph, run.saved.batching)

    @property
    def class_names(self) -> list[object]:
        """The user's name for each output."""
        return (self.encoding or {}).get("label", {}).get("classes") or list(range(self.task.num_outputs))

    def settled(
        self, threshold: Threshold | None, device: str, *, ranks: Ranks | None = None, scratch: PathLike | None = None
    ) -> "AppliedRun":
        """With the thresholds that predictions need: by the rule `threshold`, or with None the run's own.

        A rule that has yet to be applied is applied on this graph's validation nodes. No file changes.
        """
        task = self.task if threshold is None else self.task.with_rule(threshold)
        if task.is_settled:
            return dataclasses.replace(self, task=task)
        self._require_validation_nodes(task, is_runs_rule=threshold is None)
        if threshold is None:
            log.warning("This run has not finished, so its threshold is chosen now, and is not kept.")

        valid = self.graph.valid
        outputs = self.outputs(valid, device, ranks=ranks, scratch=scratch)
        if not math.isfinite(outputs.bound()):
            raise InputError("The output for a validation node is not finite. Its features may be far too large.")
        with matmul_precision(tf32=False):
            task = task.settled_on(outputs, self.graph, valid)
        task.log_choices()
        if ranks is not None:  # other processors may round otherwise
            task = task_of(OutputSpec(*ranks.from_lead(task.spec)), task.num_outputs)
        return dataclasses.replace(self, task=task)

    def _require_validation_nodes(self, task: NodeTask, *, is_runs_rule: bool) -> None:
        graph = self.graph
        if len(graph.valid) and task.can_read_labels_of(graph) and graph.num_classes <= task.num_outputs:
            return
        lack = "this graph has no validation nodes with the run's label"
        if is_runs_rule:
            raise InputError(
                f"This run has not finished, so its threshold has not been chosen by {task.spec.threshold_rule}, "
                f"and {lack}. Finish the run, or pass --threshold with a number, such as 0.5."
            )
        raise InputError(
            f"--threshold {task.spec.threshold_rule} is chosen on validation nodes, but {lack}. Pass a number, "
            "such as the one that this rule logs on the graph that the run trained on."
        )

    def outputs(
        self, nodes: Tensor, device: str, *, ranks: Ranks | None = None, scratch: PathLike | None = None
    ) -> Outputs:
        """For these rows of `graph.y`. By default what does not fit in memory goes to the run's folder."""
        folder = as_path(scratch or self.folder)
        with self._on(device) as (head, graph, features):
            return head.outputs(answers(head.body, graph, nodes, features, self.batching, ranks=ranks, scratch=folder))

    @contextmanager
    def answering(
        self, nodes: ArrayLike | None, device: str, *, embeddings: bool, ranks: Ranks, scratch: PathLike | None
    ) -> Iterator[Iterator[Answers]]:
        """As `outputs`, or with None for all rows, but for one run of them after another."""
        folder = as_path(scratch or self.folder)
        with self._on(device) as (head, graph, features):
            parts = answers_in_parts(
                head.body, graph, nodes, features, self.batching, with_hidden=embeddings, ranks=ranks, scratch=folder
            )
            yield (Answers(head.outputs(part.outputs), part.hidden) for part in parts)

    @contextmanager
    def _on(self, device: str) -> Iterator[tuple[Head, Graph, FeatureTables]]:
        resident = place(self.graph, devices.choose(device, self.graph.device))
        features = resident.features()
        head = Head(self.model.to(resident.device).network(features))
        with torch.no_grad(), matmul_precision(tf32=False):
            yield head, resident.graph, features


def _require_model(folder: Path) -> None:
    if not (folder / model_file.FILE).is_file():
        cure = f" {model_file.RESTORE}" if (folder / run_folder.MANIFEST.file).exists() else ""
        raise InputError(f"{folder} is not a run with saved weights: it has no {model_file.FILE}.{cure}")


def _graph_for(folder: Path, graph: Graph | PathLike | None, data_root: PathLike | None) -> Graph:
    if isinstance(graph, Graph):
        return graph
    settings = Config.read(folder / "config.toml") if (folder / "config.toml").exists() else Config()
    data_root = data_root or settings.data_root
    if graph is not None:
        return load_dataset(graph, data_root)
    if settings.dataset is None:
        raise InputError("This run was given its graph in Python, so name the graph.")
    found = load_dataset(settings.dataset, data_root)
    if found.digest() != run_folder.trained_on(folder):
        raise InputError(
            f"{settings.dataset} is not the graph that this run trained on: its hash differs. "
            "To use it or another all the same, name the graph."
        )
    return found


def _check_encoding(folder: Path, encoding: Json | None, graph: Graph) -> None:
    reason = difference(encoding, graph.encoding)
    if reason:
        fix = f" Import its tables with --like {folder}." if encoding and "dataset" not in encoding else ""
        raise InputError(f"This graph was not encoded as the run's was: {reason}.{fix}")
    graph.check()


def _check_weights(run_had_weights: bool, graph: Graph) -> None:
    """A graph that was made in Python has no encoding to tell it."""
    if run_had_weights and not graph.is_weighted:
        raise InputError("The run's graph had edge weights, and this one has none. In from_pyg, pass weight_attr.")
    if graph.is_weighted and not run_had_weights:
        raise InputError("This graph has edge weights, and the run's had none. Leave them out, or train on them.")


def place(graph: Graph, device: torch.device) -> Resident:
    """On a GPU the topology comes first, and the features if there is still room."""
    topology = sum(relation.nbytes for relation in graph.edges.values())
    placement = Placement(
        features_in_host=not fits(graph.nbytes, device),
        topology_in_host=not fits(topology, device),
    )
    self_test.require_sound(
        device,
        in_host=placement.features_in_host,
        typed=graph.is_weighted or not graph.is_plain,
        links=graph.links is not None,
    )
    return Resident(graph, device, placement)
