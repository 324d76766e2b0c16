"""`model.safetensors`: weights, with the arguments that rebuild their model here or in PyG."""

import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, atomic
from sagehop.train.config import Config
from sagehop.train.runs.checkpoints import CHECKPOINTS, Checkpoints, checksum

log = logging.getLogger(__name__)

FILE = "model.safetensors"
VERSION = 1
HUGE = 1e300  # from this scale, a value's distance from the mean may be beyond float64
RESTORE = "The command that trained it restores it from a checkpoint, or else trains it again."


class DamagedModelError(InputError):
    """A model's file is missing, cut off, or changed since it was written."""


class OutputSpec(NamedTuple):
    """What the outputs are. A regression's are standardised: its value is `output * scale + mean`."""

    task: str
    mean: float = 0.0
    scale: float = 1.0

    def standardised(self, targets: Tensor) -> Tensor:
        """What a regression's outputs should be."""
        if self.scale < HUGE:
            return (targets - self.mean) / self.scale
        return targets / self.scale - self.mean / self.scale

    def in_users_units(self, outputs: Tensor) -> Tensor:
        """A regression's values. One beyond the range of float64 becomes its nearest end."""
        outputs, limit = outputs.double(), torch.finfo(torch.float64).max
        if self.scale < HUGE:
            return (outputs * self.scale + self.mean).clamp(-limit, limit)
        return ((outputs + self.mean / self.scale) * self.scale).clamp(-limit, limit)


def save(
    path: Path, model: GraphSAGE, weights: dict[str, Tensor], config: Config, epoch: int, meaning: OutputSpec
) -> None:
    names = ("in_channels", "hidden_channels", "num_layers", "out_channels", "dropout")
    arguments: dict[str, Any] = {**{name: getattr(model, name) for name in names}, **config.aggregator()}
    if config.norm != "none":
        arguments["norm"] = f"{config.norm}_norm"
    if config.norm == "layer":
        arguments["norm_kwargs"] = {"mode": "node"}  # PyG's default is over the whole graph
    if model.residual is not None:
        arguments["residual"] = True  # which PyG refuses
    if config.aggr == "lstm":
        arguments["aggr"] = "lstm"  # PyG's has the same weights, but reads its output after padding
    metadata = {"format": "pt", "sagehop_format": str(VERSION), "epoch": str(epoch), "arguments": json.dumps(arguments)}
    metadata["normalize_features"] = json.dumps(model.normalize_features)  # in PyG, a transform of the data
    metadata["aggr"] = config.aggregator()["aggr"]
    metadata["outputs"] = json.dumps(meaning._asdict())
    if config.aggr == "sum":
        metadata["sampled_sums"] = "scaled"
    weights = {name: tensor.cpu() for name, tensor in weights.items()}
    metadata["digest"] = _checksum(metadata, weights)
    with atomic(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights, metadata))


def read(file: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    """(metadata, weights), checked against the file's checksum, or if it has none against its run's checkpoint."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            metadata, weights = opened.metadata() or {}, {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise _damaged(file, str(error)) from error
    except OSError as error:
        raise InputError(f"Cannot read the model {file}: {error}") from error
    version = metadata.get("sagehop_format", "")
    if version.isdecimal() and int(version) > VERSION:
        raise InputError(f"{file} has a newer model format than this sagehop reads. Upgrade sagehop.")
    if "digest" in metadata and metadata["digest"] != _checksum(metadata, weights):
        raise _damaged(file, "its content has changed since it was written")
    if not (version.isdecimal() and metadata.get("epoch", "").isdecimal()):
        raise DamagedModelError(f"{file} was not written by sagehop, or is damaged.")
    if "digest" not in metadata and _differs_from_checkpoint(file, int(metadata["epoch"]), weights):
        raise _damaged(file, "its weights are not those in the run's checkpoint")
    return metadata, weights


def load_model(path: PathLike) -> GraphSAGE:
    """The trained model of a run folder or a `model.safetensors`, on the CPU and in evaluation mode."""
    file = Path(path) / FILE if Path(path).is_dir() else Path(path)
    return load(file)[0]


def load(file: Path) -> tuple[GraphSAGE, OutputSpec]:
    """The model, and what its outputs are. One that may have been trained on unscaled sums is reported."""
    metadata, weights = read(file)
    model, meaning = rebuild(file, metadata, weights)
    if model.convs[0].aggr == "sum" and "sampled_sums" not in metadata:
        log.warning(
            f"{file} was trained by an earlier sagehop, which did not scale sampled sums. Unless its fanouts took "
            "every neighbour, its outputs are those of far larger sums than it ever saw: train it again."
        )
    return model, meaning


def rebuild(file: Path, metadata: dict[str, str], weights: dict[str, Tensor]) -> tuple[GraphSAGE, OutputSpec]:
    """From what `read` found in `file`. Where that has no checksum, damage may first show here."""
    try:
        arguments = json.loads(metadata["arguments"])
        arguments["aggr"] = metadata.get("aggr", arguments["aggr"])
        with torch.random.fork_rng(devices=[]):
            model = GraphSAGE(**arguments, normalize_features=json.loads(metadata["normalize_features"]))
        model.load_state_dict(weights)
        classes = OutputSpec("binary" if model.out_channels == 2 else "multi-class")
        meaning = OutputSpec(**json.loads(metadata["outputs"])) if "outputs" in metadata else classes
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise _damaged(file, f"its metadata does not describe its weights ({error})") from error
    return model.eval(), meaning


def _checksum(metadata: dict[str, str], weights: dict[str, Tensor]) -> str:
    covered = {key: value for key, value in metadata.items() if key != "digest"}
    return checksum(json.dumps(covered, sort_keys=True), weights)


def _differs_from_checkpoint(file: Path, epoch: int, weights: dict[str, Tensor]) -> bool:
    """Earlier releases gave a model no checksum, but their checkpoints have one, and hold the same weights."""
    latest = Checkpoints(file.parent / CHECKPOINTS).latest() if file.name == FILE else None
    if latest is None:
        return False
    progress, state = latest
    return progress.best_epoch == epoch and checksum("", state["best"]) != checksum("", weights)


def _damaged(file: Path, cause: str) -> DamagedModelError:
    return DamagedModelError(f"The model {file} is damaged or missing: {cause}. {RESTORE}")
