"""A run's folder: finding it, claiming it and writing its files."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from sagehop.graph.encoding import write_encoding
from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import LOCK, as_path, atomic, locked, writing
from sagehop.runtime.disk.manifest import Manifest
from sagehop.train.config import Config
from sagehop.train.recipes import RECIPES
from sagehop.train.runs import model_file
from sagehop.train.runs.checkpoints import CHECKPOINTS, Checkpoints
from sagehop.train.runs.curves import draw_curves

log = logging.getLogger(__name__)

MANIFEST = Manifest("run", "run.json", version=1)
EVENTS = "tensorboard/events.out.tfevents.*"  # they are written again from the history


@dataclass(frozen=True)
class Result:
    """A finished run. The scores are exact; `test` is None if the graph has no test split."""

    folder: Path
    metric: str
    best_epoch: int
    valid: float
    test: float | None
    history: list[dict[str, Any]] = dataclasses.field(repr=False)  # the lines of metrics.jsonl

    @cached_property
    def model(self) -> GraphSAGE:
        """The best epoch's model, on the CPU and in evaluation mode."""
        return model_file.load_model(self.folder)


@dataclass(frozen=True)
class RunFolder:
    """The folder of the run that trains with `config` on the graph whose digest is `data`."""

    path: Path
    config: Config
    data: str

    @classmethod
    def find(cls, config: Config, data: str) -> "RunFolder":
        if config.out:
            return cls(as_path(config.out).absolute(), config, data)
        # Defaults stay out of the hash, so that a new setting does not move the runs that exist.
        plain = Config(metric="accuracy").identity()  # by now auto has been resolved
        changed = {name: value for name, value in _identity(config).items() if value != plain.get(name)}
        digest = hashlib.sha256(json.dumps([data, changed], sort_keys=True).encode()).hexdigest()[:10]
        name = f"{Path(os.path.abspath(config.dataset or 'graph')).name}-{digest}"
        run = cls(Path("runs", name).absolute(), config, data)
        if os.path.exists(run.path / MANIFEST.file) and not run._can_reach(run._manifest()["epochs"]):
            return cls(run.path.with_name(f"{name}-{config.epochs}epochs"), config, data)
        return run

    @property
    def finished(self) -> bool:
        """Whether nothing is left to do. A run whose model is damaged goes on from its last checkpoint."""
        ended = os.path.exists(self.path / "result.json") and self._manifest()["epochs"] == self.config.epochs
        return ended and self._has_whole_model()

    def _has_whole_model(self) -> bool:
        file = self.path / model_file.FILE
        try:
            model_file.rebuild(file, *model_file.read(file))
        except model_file.DamagedModelError:
            return False
        return True

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / CHECKPOINTS)

    def _can_reach(self, epochs: int) -> bool:
        """Whether the folder's run, which was set to `epochs`, can become this one and lose nothing."""
        resumable = self.checkpoints.files() or not os.path.exists(self.path / model_file.FILE)
        return epochs == self.config.epochs or bool(epochs < self.config.epochs and resumable)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder, unless it holds anything but this very run or another job is training in it."""
        self.check()
        with ExitStack() as held:
            if not self.finished:
                held.enter_context(locked(self.path, "Another job is training"))
                self.check()  # another job may have come and gone before the lock
            yield

    @contextmanager
    def recording(
        self, encoding: dict[str, Any] | None, history: list[dict[str, Any]]
    ) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Set the run's files to the epochs of `history`, and yield the function that records another."""
        from torch.utils.tensorboard import SummaryWriter

        stale = [self.path / "result.json", *self.path.glob(EVENTS)]
        with writing(self.path):
            for file in filter(Path.is_file, stale):
                file.unlink()
        MANIFEST.write(self.path, data=self.data, settings=_identity(self.config), epochs=self.config.epochs)
        self._write("config.toml", _with_absolute_paths(self.config).to_toml())
        write_encoding(self.path, encoding)
        self._write("metrics.jsonl", "".join(json.dumps(line) + "\n" for line in history))
        with writing(self.path):
            events = SummaryWriter(str(self.path / "tensorboard"), purge_step=0)

        def plot(line: dict[str, Any]) -> None:
            with writing(self.path):
                events.add_scalar("train/loss", line["loss"], line["epoch"])
                events.add_scalar(f"valid/{self.config.metric}", line["valid"], line["epoch"])

        def record(line: dict[str, Any]) -> None:
            with writing(self.path), (self.path / "metrics.jsonl").open("a") as lines:
                lines.write(json.dumps(line) + "\n")
            plot(line)

        try:
            for line in history:
                plot(line)
            yield record  # outside `writing`, as an OSError in the caller's code is not a write of ours
        finally:
            with writing(self.path):
                events.close()

    def save_weights(
        self, model: GraphSAGE, state: dict[str, Tensor], epoch: int, meaning: model_file.OutputSpec
    ) -> None:
        model_file.save(self.path / model_file.FILE, model, state, self.config, epoch, meaning)

    def saved_epoch(self) -> int:
        """The epoch of the weights that an earlier attempt left, or 0 if it left none that are whole."""
        file = self.path / model_file.FILE
        if not file.exists():
            return 0
        try:
            return int(model_file.read(file)[0]["epoch"])
        except model_file.DamagedModelError:
            log.warning(f"The model {file} is damaged, and will be written again.")
            return 0

    def finish(self, **result: Any) -> None:
        draw_curves(self.path / "curves.png", self._history(), result["metric"], result["best_epoch"])
        self._write("result.json", json.dumps(result, indent=2) + "\n")  # last: it marks the run as finished

    def result(self) -> Result:
        try:
            result = json.loads((self.path / "result.json").read_bytes())
            scores = {key: result[key] for key in ("metric", "best_epoch", "valid", "test")}
            return Result(self.path, **scores, history=self._history())
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"The finished run in {self.path} is damaged: {error}") from error

    def check(self) -> None:
        """Refuse a folder that holds anything but this very run."""
        if not os.path.exists(self.path / MANIFEST.file):
            with writing(self.path):
                names = os.listdir(self.path) if os.path.lexists(self.path) else []
            if any(not name.startswith((LOCK, f".{MANIFEST.file}.")) for name in names):
                raise InputError(f"{self.path} holds files that are not a sagehop run. Choose another --out.")
            return
        manifest = self._manifest()
        theirs = {**Config().identity(), **manifest["settings"], "epochs": manifest["epochs"]}
        ours = self.config.identity() | ({} if self._can_reach(manifest["epochs"]) else {"epochs": self.config.epochs})
        differences = [f"{name} {theirs[name]}, not {value}" for name, value in ours.items() if theirs[name] != value]
        if not differences and theirs.get("sampled_sums") != _identity(self.config).get("sampled_sums"):
            differences.append("sampled sums that an earlier sagehop did not scale, so its exact scores may be far off")
        if manifest["data"] != self.data:
            differences.insert(0, "other data")
        if differences:
            raise InputError(
                f"{self.path} holds another run, with {'; '.join(differences)}. It is never overwritten: "
                "choose another --out."
            )

    def _manifest(self) -> dict[str, Any]:
        return MANIFEST.read(self.path, data=str, settings=dict, epochs=int)

    def _history(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    def _write(self, name: str, text: str) -> None:
        with atomic(self.path / name) as draft:
            draft.write_text(text, encoding="utf-8")


def trained_on(folder: Path) -> str:
    """The hash of the graph that the folder's run trained on."""
    return MANIFEST.read(folder, data=str)["data"]


def _identity(config: Config) -> dict[str, Any]:
    """What tells this run from others on the same data. Earlier releases did not scale sums, so theirs are others."""
    samples_sums = config.aggr == "sum" and set(config.fanouts) != {-1}
    return config.identity() | ({"sampled_sums": "scaled"} if samples_sums else {})


def _with_absolute_paths(config: Config) -> Config:
    """So that config.toml works from any folder."""
    paths = {"data_root": config.data_root, "scratch": config.scratch}
    paths |= {"dataset": None if config.dataset in RECIPES else config.dataset}
    absolute: dict[str, Any] = {name: as_path(path).absolute() for name, path in paths.items() if path}
    return dataclasses.replace(config, **absolute)
