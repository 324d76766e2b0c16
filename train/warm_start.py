"""A job that starts from the weights of an earlier run, which `init` names."""

import dataclasses

from sagehop.graph import Graph
from sagehop.model import TypedGraphSAGE
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.train import run_manifest
from sagehop.train.applied_links import seen
from sagehop.train.applied_links.applying import AppliedLinks
from sagehop.train.applying import AppliedRun, OpenedRun
from sagehop.train.config import Config
from sagehop.train.job import Job, learns_links, prepare
from sagehop.train.runs.checkpoints import checksum
from sagehop.train.runs.origin import unseen_by
from sagehop.train.spelling import as_typed
from sagehop.train.tasks import task_of
from sagehop.train.tasks.own_loss import LossFunction

# With the number of layers, these decide what the weights mean.
MODEL_SETTINGS = (
    "hidden",
    "aggr",
    "norm",
    "residual",
    "degree",
    "id_embeddings",
    "scale_features",
    "normalize_features",
    "target_scale",
)


def job_for(graph: Graph, config: Config, conv: MakeConv | None = None, loss: LossFunction | None = None) -> Job:
    """As `prepare`. With `init`, it has that run's weights, and its scaling of the features, ages and amounts."""
    if config.init is None:
        return prepare(graph, config, conv, loss)
    earlier = OpenedRun.of(config.init, graph, conv, config.data_root)
    if earlier.learned_links != learns_links(graph, config):
        theirs, ours = ("links", "labels") if earlier.learned_links else ("labels", "links")
        raise InputError(f"--init {earlier.folder} learned {theirs}, but this run would learn {ours}.")
    job = _of_links(earlier, config, conv, loss) if earlier.learned_links else _of_labels(earlier, config, conv, loss)
    model = earlier.saved.model
    _require_same_model(job, earlier)

    weights = model.state_dict()
    job.model.load_state_dict(weights)
    if isinstance(job.model, TypedGraphSAGE) and isinstance(model, TypedGraphSAGE):
        job.model.time_unit = model.time_unit
    links = job.graph.links
    valid, test = (job.graph.valid, job.graph.test) if links is None else (links.valid.src, links.test.src)
    scored = f"{len(valid)} {len(test)}"  # a resume must leave out the same ones
    return dataclasses.replace(job, scalings=model.scalings, initial_weights=checksum(scored, weights))


def _of_labels(opened: OpenedRun, config: Config, conv: MakeConv | None, loss: LossFunction | None) -> Job:
    earlier = AppliedRun.of(opened)
    graph = earlier.graph
    _require_same_label(graph, earlier)  # first, or the run's metric would be refused, which the user never named
    job = prepare(unseen_by(earlier.folder, graph, config.data_root), config, conv, loss)
    units = earlier.task.spec
    spec = job.task.spec._replace(mean=units.mean, scale=units.scale, log_offset=units.log_offset)
    return job.with_task(task_of(spec, job.task.num_outputs))


def _of_links(opened: OpenedRun, config: Config, conv: MakeConv | None, loss: LossFunction | None) -> Job:
    earlier = AppliedLinks.of(opened, hold_out=True)
    edge_type = earlier.task.edge_type
    if config.edge_type is not None and edge_type not in earlier.graph.types.edges_named(config.edge_type):
        raise InputError(f"--init {earlier.folder} learned the edges {edge_type}, not {config.edge_type}.")
    unseen = seen.unseen_by(earlier.folder, earlier.task, opened.graph, earlier.graph, config.data_root)
    job = prepare(unseen.graph, dataclasses.replace(config, edge_type=None), conv, loss)
    return dataclasses.replace(job, inherited_links=unseen.left_out)


def _require_same_label(graph: Graph, earlier: AppliedRun) -> None:
    if len(graph.train) == 0:
        return  # it may have no labels at all, which `prepare` says
    if (graph.task, graph.num_outputs) != (earlier.task.spec.task, earlier.task.num_outputs):
        raise InputError(
            f"--init {earlier.folder} has {earlier.task.num_outputs} output(s) for a {earlier.task.spec.task} label, "
            f"but this graph needs {graph.num_outputs} for a {graph.task} one."
        )


def _require_same_model(job: Job, earlier: OpenedRun) -> None:
    theirs = {**Config().identity(), **run_manifest.settings_of(earlier.folder)}
    ours = job.config.identity()
    differences = [
        f"{name} {as_typed(theirs[name])}, not {as_typed(ours[name])}"
        for name in MODEL_SETTINGS
        if theirs[name] != ours[name]
    ]
    if earlier.saved.model.num_layers != job.model.num_layers:
        differences.append(f"{earlier.saved.model.num_layers} fanouts, not {job.model.num_layers}")
    if differences:
        raise InputError(
            f"--init {earlier.folder} has another model, with {'; '.join(differences)}. "
            "Leave those settings out, and the run's own are taken."
        )
