"""`model.safetensors`: weights, with the arguments that rebuild their model here or in PyG."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.runtime.files import PathLike, atomic
from sagehop.train.config import Config

FILE = "model.safetensors"
VERSION = 1


class Meaning(NamedTuple):
    """What the outputs are. A regression's are standardised: its value is `output * scale + mean`."""

    task: str
    mean: float = 0.0
    scale: float = 1.0

    def in_users_units(self, outputs: Tensor) -> Tensor:
        return outputs.double() * self.scale + self.mean if self.task == "regression" else outputs


def save(
    path: Path, model: GraphSAGE, weights: dict[str, Tensor], config: Config, epoch: int, meaning: Meaning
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
    with atomic(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights, metadata))


def read(file: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    """(metadata, weights)."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            metadata, weights = opened.metadata() or {}, {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read the model {file}: {error}") from error
    if "sagehop_format" not in metadata:
        raise InputError(f"{file} was not written by sagehop.")
    if int(metadata["sagehop_format"]) > VERSION:
        raise InputError(f"{file} has a newer model format than this sagehop reads. Upgrade sagehop.")
    return metadata, weights


def meaning(file: Path) -> Meaning:
    metadata, _ = read(file)
    if "outputs" in metadata:
        return Meaning(**json.loads(metadata["outputs"]))
    return Meaning("binary" if json.loads(metadata["arguments"])["out_channels"] == 2 else "multi-class")


def load_model(path: PathLike) -> GraphSAGE:
    """The trained model of a run folder or a `model.safetensors`, on the CPU and in evaluation mode."""
    file = Path(path) / FILE if Path(path).is_dir() else Path(path)
    metadata, weights = read(file)
    arguments = json.loads(metadata["arguments"])
    arguments.pop("norm_kwargs", None)
    arguments["aggr"] = metadata.get("aggr", arguments["aggr"])
    with torch.random.fork_rng(devices=[]):
        model = GraphSAGE(**arguments, normalize_features=json.loads(metadata["normalize_features"]))
    model.load_state_dict(weights)
    return model.eval()
