"""Checkpoints: all that a run needs to go on exactly, in one safetensors file.

Randomness is a function of the step, so the position stands for every generator's state.
"""

import dataclasses
import json
import logging
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic, writing
from sagehop.runtime.disk.manifest import Json

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"  # their folder, in a run's
VERSION = 1
KEPT = 2

State = dict[str, dict[str, Tensor]]  # such as {"model": its state_dict}


@dataclass
class Progress:
    """Where a run is.

    Attributes:
        history: The line of metrics.jsonl of each finished epoch.
        steps, loss_sum, train_seconds: Of the epoch under way.
        seconds: Spent in all, by every attempt.
    """

    history: list[Json] = field(default_factory=list)
    steps: int = 0
    loss_sum: float = 0.0
    train_seconds: float = 0.0
    best_score: float | None = None
    best_epoch: int = 0
    seconds: float = 0.0

    def end_epoch(self, line: Json) -> None:
        self.history.append(line)
        self.steps = 0
        self.loss_sum = 0.0
        self.train_seconds = 0.0


class Checkpoints:
    """A folder of them, numbered in the order written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._whole: list[Path] = []  # the newest that are known to be

    def files(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 8 + ".safetensors"))

    def save(self, progress: Progress, state: State) -> None:
        """Older ones are removed only once this one is whole and on disk."""
        tensors = _savable(state)
        text = json.dumps(dataclasses.asdict(progress))
        metadata = {"sagehop_checkpoint": str(VERSION), "progress": text, "digest": checksum(text, tensors)}
        older = self.files()
        number = int(older[-1].stem) + 1 if older else 1
        path = self._folder / f"{number:08}.safetensors"
        with atomic(path) as draft:
            draft.write_bytes(safetensors.torch.save(tensors, metadata))
        self._whole = [*self._whole, path][-KEPT:]
        with writing(self._folder):
            for file in set(older) - set(self._whole):
                file.unlink()

    def latest(self) -> tuple[Progress, State] | None:
        """The newest that is whole. Each damaged one is reported."""
        for file in reversed(self.files()):
            try:
                loaded = _read(file)
            except (safetensors.SafetensorError, _Damaged) as error:
                log.warning(f"The checkpoint {file} is damaged, and is passed over: {error}")
            except OSError as error:
                raise InputError(f"Cannot read the checkpoint {file}: {error}") from error
            else:
                self._whole = [file]
                return loaded
        return None


class _Damaged(Exception):
    pass


def _savable(state: State) -> dict[str, Tensor]:
    """On the CPU, and copied only where two share memory, as safetensors refuses weights that are tied."""
    tensors = {}
    addresses = set()
    for group, named in state.items():
        for name, tensor in named.items():
            on_cpu = tensor.detach().cpu().contiguous()
            address = on_cpu.untyped_storage().data_ptr()
            tensors[f"{group}/{name}"] = on_cpu.clone() if address in addresses else on_cpu
            addresses.add(address)
    return tensors


def read_tensors(file: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    """A safetensors file's metadata, and copies of its tensors."""
    with safetensors.safe_open(file, "pt") as opened:
        tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        return opened.metadata() or {}, tensors


def _read(file: Path) -> tuple[Progress, State]:
    metadata, tensors = read_tensors(file)
    version = metadata.get("sagehop_checkpoint", "")
    if version.isdecimal() and int(version) > VERSION:
        raise InputError(f"{file} has a newer checkpoint format than this sagehop reads. Upgrade sagehop.")
    if metadata.get("digest") != checksum(metadata.get("progress", ""), tensors):
        raise _Damaged("its content has changed since it was written")
    state: State = {}
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        state.setdefault(group, {})[name] = tensor
    return Progress(**json.loads(metadata["progress"])), state


def checksum(text: str, tensors: dict[str, Tensor]) -> str:
    """A hash of a file's text and of its tensors, which are on the CPU."""
    digest = xxhash.xxh3_128(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
