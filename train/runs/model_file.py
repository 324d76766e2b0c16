"""`model.safetensors`: weights, with the arguments that rebuild their model here or in PyG."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from sagehop.graph.types import NODE
from sagehop.model import GraphSAGE, TypedGraphSAGE
from sagehop.model.base import Model
from sagehop.model.layers.building import MakeConv
from sagehop.model.scaling import FeatureScaling
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, atomic
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.process.generators import seeded
from sagehop.train import own_code
from sagehop.train.answering import Batching
from sagehop.train.job import Job
from sagehop.train.runs import learned_ids, migrations, summary, typed_models
from sagehop.train.runs.checkpoints import CHECKPOINTS, Checkpoints, checksum, read_tensors
from sagehop.train.runs.learned_ids import PackedIds
from sagehop.train.tasks import OutputSpec, Task, saved_task

log = logging.getLogger(__name__)

FILE = summary.MODEL
VERSION = 4
RESTORE = "The command that trained it restores it from a checkpoint, or else trains it again."


class DamagedModelError(InputError):
    """A model's file is missing, cut off, or changed since it was written."""


class Contents(NamedTuple):
    """Those of a file that is whole, in today's format."""

    metadata: dict[str, str]
    weights: dict[str, Tensor]


class SavedModel(NamedTuple):
    """`batching` is None for a `GraphSAGE`. `ids` are those of the learned rows' nodes.

    `is_weighted` says whether a `GraphSAGE` trained with edge weights. A typed model has that in its shape.
    """

    model: Model
    task: Task
    batching: Batching | None
    ids: PackedIds
    is_weighted: bool


def save(path: Path, job: Job, weights: dict[str, Tensor], epoch: int) -> None:
    model = job.model
    metadata = {
        "format": "pt",
        "sagehop_format": str(VERSION),
        "epoch": str(epoch),
        "normalize_features": json.dumps(job.config.normalize_features),  # in PyG, a transform of the data
        "outputs": json.dumps(job.task.spec._asdict()),
    }
    if isinstance(model, TypedGraphSAGE):
        metadata.update(typed_models.described(model, job))
        weights = {**weights, **learned_ids.packed(model, job.graph)}
    else:
        assert isinstance(model, GraphSAGE)
        metadata["arguments"] = json.dumps(_pyg_arguments(model, job))
        metadata["weighted"] = json.dumps(job.graph.is_weighted)
        if job.scalings:
            metadata["scaling"] = json.dumps(job.scalings[NODE].to_json())
    if job.conv is None:
        metadata["aggr"] = job.config.aggregator()["aggr"]
    else:
        metadata["layers"] = json.dumps(job.own_code["layers"])
        metadata["seed"] = str(job.config.seed)  # a layer may draw numbers that it does not save
    weights = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    metadata["digest"] = _checksum(metadata, weights)
    with atomic(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights, metadata))


def load_model(path: PathLike, *, conv: MakeConv | None = None) -> Model:
    """The trained model of a run folder or a `model.safetensors`, on the CPU and in evaluation mode.

    Our files hold no code, so a model with layers of your own needs the `conv` that `fit` was given.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load_model takes the path of a run's folder or of a model, not a {type(path).__name__}.")
    file = Path(path) / FILE if Path(path).is_dir() else Path(path)
    return load(file, conv).model


def load(file: Path, conv: MakeConv | None = None) -> SavedModel:
    return build(file, read(file), conv)


def build(file: Path, contents: Contents, conv: MakeConv | None) -> SavedModel:
    metadata, weights = contents
    with _described_rightly(file):
        arguments = json.loads(metadata["arguments"])
        arguments["normalize_features"] = json.loads(metadata["normalize_features"])
        if "scaling" in metadata:
            arguments["scaling"] = FeatureScaling.from_json(json.loads(metadata["scaling"]))
        layers = json.loads(metadata["layers"]) if "layers" in metadata else None
        seed = int(metadata.get("seed", 0))
        if layers is not None and not own_code.is_description({"layers": layers}):
            raise ValueError("layers")
        task = saved_task(OutputSpec(**json.loads(metadata["outputs"])), arguments["out_channels"])
    ids = {name: weights.pop(name) for name in list(weights) if name.startswith(learned_ids.PREFIX)}
    batching = None
    model: Model
    if layers is None:
        if conv is not None:
            raise InputError(f"{file} has sagehop's own layers, so it takes no conv.")
        with _described_rightly(file), seeded(seed):
            if typed_models.SHAPE in metadata:
                model, batching = typed_models.rebuilt(metadata, arguments)
            else:
                model = GraphSAGE(**{**arguments, "aggr": metadata["aggr"]})
    else:
        with seeded(seed):
            model = _with_own_layers(file, arguments, layers, conv)
    with _described_rightly(file):
        model.load_state_dict(weights)
    if "warning" in metadata:
        log.warning(f"{file} {metadata['warning']}")
    return SavedModel(model.eval(), task, batching, ids, is_weighted=metadata.get("weighted") == "true")


def read(file: Path) -> Contents:
    """Checked against the file's checksum, or if it has none against its run's checkpoint."""
    try:
        metadata, weights = read_tensors(file)
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise _damaged(file, str(error)) from error
    except OSError as error:
        raise InputError(f"Cannot read the model {file}: {error}") from error
    version = metadata.get("sagehop_format", "")
    is_changed = "digest" in metadata and metadata["digest"] != _checksum(metadata, weights)
    if version.isdecimal() and int(version) > VERSION:
        raise InputError(f"{file} has a newer model format than this sagehop reads, or is damaged. Upgrade sagehop.")
    if is_changed:
        raise _damaged(file, "its content has changed since it was written")
    if not (version.isdecimal() and metadata.get("epoch", "").isdecimal()):
        raise DamagedModelError(f"{file} was not written by sagehop, or is damaged.")
    if "digest" not in metadata and _differs_from_checkpoint(file, int(metadata["epoch"]), weights):
        raise _damaged(file, "its weights are not those in the run's checkpoint")
    with _described_rightly(file):
        return Contents(migrations.upgraded_metadata(metadata), weights)


def _pyg_arguments(model: GraphSAGE, job: Job) -> Json:
    """Those of `torch_geometric.nn.GraphSAGE`, which ours takes too."""
    config = job.config
    arguments: Json = {
        "in_channels": model.in_channels,
        "hidden_channels": model.hidden_channels,
        "num_layers": model.num_layers,
        "out_channels": model.out_channels,
        "dropout": model.dropout,
    }
    if job.conv is None:
        arguments.update(config.aggregator())
    if config.aggr == "lstm":
        arguments["aggr"] = "lstm"  # PyG's has the same weights, but reads its output after padding
    if config.norm != "none":
        arguments["norm"] = f"{config.norm}_norm"
    if config.norm == "layer":
        arguments["norm_kwargs"] = {"mode": "node"}  # PyG's default is over the whole graph
    if model.residual is not None:
        arguments["residual"] = True  # which PyG refuses
    if model.degree is not None:
        arguments["degree"] = True  # and this too
    return arguments


def _with_own_layers(file: Path, arguments: Json, layers: list[Json], conv: MakeConv | None) -> GraphSAGE:
    if conv is None:
        raise InputError(
            f"{file} was trained with layers of your own ({own_code.names(layers)}), and our files hold no code. "
            "In Python, pass the conv= that fit was given."
        )
    model = GraphSAGE(**arguments, conv=conv)
    difference = own_code.difference_in_outputs(layers, own_code.describe_layers(model))
    if difference is not None:
        raise InputError(f"{file} was trained with {difference}. Pass the conv= that fit was given.")
    return model


@contextmanager
def _described_rightly(file: Path) -> Iterator[None]:
    """In a file with no checksum, damage may first show when its metadata is used."""
    try:
        yield
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise _damaged(file, f"its metadata does not describe its weights ({error})") from error


def _checksum(metadata: dict[str, str], weights: dict[str, Tensor]) -> str:
    covered = {key: value for key, value in metadata.items() if key != "digest"}
    return checksum(json.dumps(covered, sort_keys=True), weights)


def _differs_from_checkpoint(file: Path, epoch: int, weights: dict[str, Tensor]) -> bool:
    """A checkpoint always has a checksum, and holds the best epoch's weights too."""
    latest = Checkpoints(file.parent / CHECKPOINTS).latest() if file.name == FILE else None
    if latest is None:
        return False
    progress, state = latest
    return progress.best_epoch == epoch and checksum("", state["best"]) != checksum("", weights)


def _damaged(file: Path, cause: str) -> DamagedModelError:
    return DamagedModelError(f"The model {file} is damaged or missing: {cause}. {RESTORE}")
