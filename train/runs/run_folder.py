"""A run's folder: finding it, claiming it and writing its files."""

import dataclasses
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch import Tensor

from sagehop.graph.encoding import write_encoding
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import LOCK, as_path, atomic, locked, writing
from sagehop.runtime.disk.manifest import Json
from sagehop.train import own_code
from sagehop.train.config import Config
from sagehop.train.job import Job
from sagehop.train.recipes import OF_DATASETS
from sagehop.train.run_manifest import MANIFEST
from sagehop.train.runs import history, inherited, migrations, model_file
from sagehop.train.runs.checkpoints import CHECKPOINTS, Checkpoints
from sagehop.train.runs.curves import draw_curves
from sagehop.train.runs.result import Result
from sagehop.train.runs.summary import RESULT
from sagehop.train.tasks import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFolder:
    """The folder of the run that does `job`, whose graph has the digest `data`."""

    path: Path
    job: Job
    data: str

    @classmethod
    def find(cls, job: Job, data: str) -> "RunFolder":
        """The one that `out` names, or else the first under runs/ that is free or can become this run."""
        config = job.config
        if config.out:
            return cls(as_path(config.out).absolute(), job, data)
        settings = migrations.settings_in_name(config)
        if job.own_code:
            settings["own_code"] = [own_code.names(job.own_code.get("layers")), "loss" in job.own_code]
        if job.initial_weights is not None:
            settings["init"] = job.initial_weights
        digest = hashlib.sha256(json.dumps([data, settings], sort_keys=True).encode()).hexdigest()[:10]
        dataset = Path(os.path.abspath(config.dataset or "graph")).name

        # The rest of the user's code is known only within rounding, and so cannot be hashed.
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        names = (f"{dataset}-{digest}{suffix}" for suffix in suffixes)
        runs = (cls(Path("runs", name).absolute(), job, data) for name in names)
        run = next(run for run in runs if not run.has_other_code())
        if run.has_started() and not run.can_reach_its_epochs():
            return cls(run.path.with_name(f"{run.path.name}-{config.epochs}epochs"), job, data)
        return run

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / CHECKPOINTS)

    @property
    def finished(self) -> bool:
        """Whether nothing is left to do. If the model is damaged or lacks its thresholds, the run goes on."""
        if not os.path.exists(self.path / RESULT) or self._manifest()["epochs"] != self.job.config.epochs:
            return False
        try:
            saved = model_file.load(self.path / model_file.FILE, self.job.conv)
        except model_file.DamagedModelError:
            return False
        return saved.task.is_settled

    def has_started(self) -> bool:
        return os.path.exists(self.path / MANIFEST.file)

    def has_other_code(self) -> bool:
        return self.has_started() and bool(own_code.differences(self._manifest()["own_code"], self.job.own_code))

    def can_reach_its_epochs(self) -> bool:
        """Whether the folder's run, which may have been set to other epochs, can become this one and lose nothing."""
        theirs = self._manifest()["epochs"]
        ours = self.job.config.epochs
        can_go_on = bool(self.checkpoints.files()) or not os.path.exists(self.path / model_file.FILE)
        return theirs == ours or (theirs < ours and can_go_on)

    def check(self) -> None:
        """Refuse a folder that holds anything but this very run."""
        if not self.has_started():
            self._require_empty()
            return
        differences = self._differences()
        if differences:
            raise InputError(
                f"{self.path} holds another run, with {'; '.join(differences)}. It is never overwritten: "
                "choose another --out."
            )

    def locked(self) -> AbstractContextManager[None]:
        """Hold the folder, unless another job is training in it."""
        return locked(self.path, "Another job is training")

    @contextmanager
    def recording(self, lines: list[Json]) -> Iterator[Callable[[Json], None]]:
        """Set the run's files to the epochs of these lines, and yield the function that records another."""
        job, config = self.job, self.job.config
        with writing(self.path):
            if (self.path / RESULT).is_file():
                (self.path / RESULT).unlink()
        MANIFEST.write(
            self.path,
            data=self.data,
            settings=config.identity(),
            epochs=config.epochs,
            own_code=job.own_code,
            init=job.initial_weights,
        )
        self._write("config.toml", _with_absolute_paths(config).to_toml(own_code=list(job.own_code)))
        write_encoding(self.path, job.graph.encoding)
        if job.inherited_links is not None:
            inherited.write(self.path, job.inherited_links)
        with history.recording(self.path, config.metric, lines) as record:
            yield record

    def save_model(self, weights: dict[str, Tensor], epoch: int, task: Task | None = None) -> None:
        """`task` is the job's, once it has been settled on the outputs of these very weights."""
        job = self.job if task is None else dataclasses.replace(self.job, task=task)
        model_file.save(self.path / model_file.FILE, job, weights, epoch)

    def saved_epoch(self) -> int:
        """The epoch of the weights that an earlier attempt left, or 0 if it left none that are whole."""
        file = self.path / model_file.FILE
        if not file.exists():
            return 0
        try:
            return int(model_file.read(file).metadata["epoch"])
        except model_file.DamagedModelError:
            log.warning(f"The model {file} is damaged, and will be written again.")
            return 0

    def finish(self, result: Json) -> None:
        draw_curves(self.path / "curves.png", history.read(self.path), result["metric"], result["best_epoch"])
        self._write(RESULT, json.dumps(result, indent=2) + "\n")  # last: it marks the run as finished

    def result(self) -> Result:
        try:
            result = json.loads((self.path / RESULT).read_bytes())
            required = {key: result[key] for key in ("metric", "best_epoch", "valid", "test")}
            optional = {key: result[key] for key in ("scores", "threshold") if key in result}
            return Result(self.path, **required, **optional, history=history.read(self.path))
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"The finished run in {self.path} is damaged: {error}") from error

    def _require_empty(self) -> None:
        """But for what a job leaves that is killed before it has written its manifest."""
        with writing(self.path):
            names = os.listdir(self.path) if os.path.lexists(self.path) else []
        if any(not name.startswith((LOCK, f".{MANIFEST.file}.")) for name in names):
            raise InputError(f"{self.path} holds files that are not a sagehop run. Choose another --out.")

    def _differences(self) -> list[str]:
        """What the folder's run has in place of this one's, each as a phrase."""
        manifest = self._manifest()
        config = self.job.config
        differences = ["other data"] if manifest["data"] != self.data else []
        for name, value in config.identity().items():
            if manifest["settings"][name] != value:
                differences.append(f"{name} {manifest['settings'][name]}, not {value}")
        if manifest.get("init") != self.job.initial_weights:
            differences.append("other first weights (--init)")
        if not self.can_reach_its_epochs():
            differences.append(f"epochs {manifest['epochs']}, not {config.epochs}")
        differences += own_code.differences(manifest["own_code"], self.job.own_code)
        if manifest.get("obsolete"):
            differences.append(manifest["obsolete"])
        return differences

    def _manifest(self) -> Json:
        manifest = migrations.upgraded_manifest(MANIFEST.read(self.path, data=str, settings=dict, epochs=int))
        if not own_code.is_description(manifest.get("own_code")):
            raise InputError(f"{self.path / MANIFEST.file} is damaged: it has no valid 'own_code'.")
        return manifest

    def _write(self, name: str, text: str) -> None:
        with atomic(self.path / name) as draft:
            draft.write_text(text, encoding="utf-8")


def trained_on(folder: Path) -> str:
    """The hash of the graph that the folder's run trained on."""
    return MANIFEST.read(folder, data=str)["data"]


def _with_absolute_paths(config: Config) -> Config:
    """So that config.toml works from any folder."""

    def absolute(path: str | None) -> str | None:
        return None if path is None else str(as_path(path).absolute())

    dataset = config.dataset if config.dataset in OF_DATASETS else absolute(config.dataset)
    return dataclasses.replace(
        config,
        dataset=dataset,
        data_root=absolute(config.data_root),
        scratch=absolute(config.scratch),
        init=absolute(config.init),
    )
