"""A job that starts from the weights of an earlier run, which `init` names."""

import dataclasses
import logging

import torch

from sagehop.graph import Graph
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.train import run_manifest
from sagehop.train.applying import AppliedRun
from sagehop.train.config import Config
from sagehop.train.job import Job, prepare
from sagehop.train.runs.checkpoints import checksum
from sagehop.train.runs.origin import Origin, among_ids_of
from sagehop.train.spelling import as_typed
from sagehop.train.tasks import task_of
from sagehop.train.tasks.own_loss import LossFunction

log = logging.getLogger(__name__)

# With the number of layers, these decide what the weights mean.
MODEL_SETTINGS = (
    "hidden",
    "aggr",
    "norm",
    "residual",
    "degree",
    "scale_features",
    "normalize_features",
    "target_scale",
)


def job_for(graph: Graph, config: Config, conv: MakeConv | None = None, loss: LossFunction | None = None) -> Job:
    """As `prepare`. With `init`, it has that run's weights, and its scaling of the features and of amounts."""
    if config.init is None:
        return prepare(graph, config, conv, loss)
    earlier = AppliedRun.open(config.init, graph, conv, config.data_root)
    _require_same_label(graph, earlier)  # first, or the run's metric would be refused, which the user never named
    job = prepare(graph, config, conv, loss)
    _require_same_model(job, earlier)
    _warn_of_known_labels(graph, earlier, config)

    weights = earlier.model.state_dict()
    job.model.load_state_dict(weights)
    units = earlier.task.spec
    spec = job.task.spec._replace(mean=units.mean, scale=units.scale, log_offset=units.log_offset)
    job = job.with_task(task_of(spec, job.task.num_outputs))
    return dataclasses.replace(job, scaling=earlier.model.scaling, initial_weights=checksum("", weights))


def _require_same_label(graph: Graph, earlier: AppliedRun) -> None:
    if len(graph.train) == 0:
        return  # it may have no labels at all, which `prepare` says
    if (graph.task, graph.num_outputs) != (earlier.task.spec.task, earlier.task.num_outputs):
        raise InputError(
            f"--init {earlier.folder} has {earlier.task.num_outputs} output(s) for a {earlier.task.spec.task} label, "
            f"but this graph needs {graph.num_outputs} for a {graph.task} one."
        )


def _require_same_model(job: Job, earlier: AppliedRun) -> None:
    theirs = {**Config().identity(), **run_manifest.settings_of(earlier.folder)}
    ours = job.config.identity()
    differences = [
        f"{name} {as_typed(theirs[name])}, not {as_typed(ours[name])}"
        for name in MODEL_SETTINGS
        if theirs[name] != ours[name]
    ]
    if earlier.model.num_layers != job.model.num_layers:
        differences.append(f"{earlier.model.num_layers} fanouts, not {job.model.num_layers}")
    if differences:
        raise InputError(
            f"--init {earlier.folder} has another model, with {'; '.join(differences)}. "
            "Leave those settings out, and the run's own are taken."
        )


def _warn_of_known_labels(graph: Graph, earlier: AppliedRun, config: Config) -> None:
    """It is no error: the same ids may have new labels, as they do a month later."""
    own_graph = Origin.of(earlier.folder).own_graph(graph, None, config.data_root)
    if own_graph is graph:
        return
    was_trained_on = None if own_graph is None else among_ids_of(graph, own_graph, own_graph.train)
    if was_trained_on is None:
        log.warning(f"Whether {earlier.folder} trained on this graph's validation or test nodes cannot be checked.")
        return
    count = int(was_trained_on[torch.cat([graph.valid, graph.test]).cpu()].sum())
    if count:
        log.warning(
            f"{earlier.folder} trained on {count:,} ids that are validation or test nodes here. If their labels are "
            "the same, the scores flatter the model: give the tables a split column that keeps them in train."
        )
