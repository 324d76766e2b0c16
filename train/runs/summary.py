"""What a run's files say of it, read with no torch and with nothing written. Damage is reported, and not raised."""

import fcntl
import json
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import safetensors

from sagehop.runtime import InputError
from sagehop.runtime.disk import locks
from sagehop.runtime.disk.files import LOCK
from sagehop.runtime.disk.manifest import Json
from sagehop.train.config import Config
from sagehop.train.run_manifest import MANIFEST
from sagehop.train.runs import history, migrations

RESULT = "result.json"
MODEL = "model.safetensors"


@dataclass
class Summary:
    """What is not known, or not known yet, is None or empty.

    Attributes:
        state: finished, running, stopped or damaged.
        epochs: Those that are done.
        data: The digest of the graph that it trained on.
        valid: The exact score. Until the run has finished, it is the saved epoch's, as that was scored in training.
        scores: By every metric, for each split.
        candidates, all_candidates: Among how many nodes each link was ranked, and whether those were all.
        threshold: That of the positive class, or a list with each label's.
        settings: All that make it this run and no other, with `epochs`.
        own_code: The user's layers or loss, by those words, if it had any.
        problems: What is damaged or doubtful, each as a sentence.
    """

    folder: str
    state: str = "stopped"
    epochs: int = 0
    best_epoch: int | None = None
    dataset: str | None = None
    data: str | None = None
    task: str | None = None
    metric: str | None = None
    valid: float | None = None
    test: float | None = None
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    candidates: int | None = None
    all_candidates: bool | None = None
    threshold: float | list[float] | None = None
    target_scale: str | None = None
    seconds: float | None = None
    hardware: Json = field(default_factory=dict)
    versions: Json = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    own_code: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def changed_settings(self) -> Json:
        """Those that differ from the defaults."""
        defaults = {**Config().identity(), "epochs": Config.epochs}
        return {name: value for name, value in self.settings.items() if value != defaults.get(name)}


def is_run(folder: Path) -> bool:
    """Perhaps a damaged one."""
    return (folder / MANIFEST.file).is_file()


def summarise(folder: Path) -> Summary:
    """A run whose manifest cannot be read is refused. The weights are not read, and so not checked."""
    manifest = MANIFEST.read(folder, data=str, settings=dict, epochs=int)
    summary = Summary(str(folder), data=manifest["data"])
    has_result = (folder / RESULT).exists()

    with _noting_damage(summary, MANIFEST.file):
        _add_manifest(summary, migrations.upgraded_manifest(manifest))
    if has_result or (folder / "config.toml").exists():
        with _noting_damage(summary, "config.toml"):
            summary.dataset = tomllib.loads((folder / "config.toml").read_text(encoding="utf-8")).get("dataset")
    if has_result or (folder / MODEL).exists():
        with _noting_damage(summary, MODEL):
            _add_model(summary, folder / MODEL)
    if has_result or (folder / history.FILE).exists():
        with _noting_damage(summary, history.FILE):
            _add_history(summary, folder / history.FILE)
    if has_result:
        with _noting_damage(summary, RESULT):
            _add_result(summary, json.loads((folder / RESULT).read_bytes()))

    if is_in_use(folder):
        summary.state = "running"
    elif has_result and summary.state != "damaged":
        summary.state = "finished"
    return summary


def is_in_use(folder: Path) -> bool:
    """Whether a live job holds the folder's lock."""
    try:
        with (folder / LOCK).open("rb") as lock:
            fcntl.flock(lock.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:  # with no flock, the lock is a lease that its holder keeps touching
        return error.errno in locks.NO_FLOCK and time.time() - (folder / LOCK).stat().st_mtime < locks.LEASE_SECONDS
    return False


@contextmanager
def _noting_damage(summary: Summary, file: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, InputError, safetensors.SafetensorError) as error:
        summary.state = "damaged"
        summary.problems.append(f"Its {file} is damaged or missing: {error}")


def _add_manifest(summary: Summary, manifest: Json) -> None:
    summary.settings = {**manifest["settings"], "epochs": manifest["epochs"]}
    if manifest.get("init"):
        summary.settings["init"] = manifest["init"][:10]  # of its first weights' hash
    summary.metric = summary.settings["metric"]
    summary.own_code = list(manifest["own_code"])
    if manifest.get("obsolete"):
        summary.problems.append(f"It has {manifest['obsolete']}.")


def _add_model(summary: Summary, file: Path) -> None:
    with safetensors.safe_open(file, "np") as opened:
        metadata = migrations.upgraded_metadata(opened.metadata() or {})
    summary.best_epoch = int(metadata["epoch"])
    summary.task = json.loads(metadata["outputs"])["task"]


def _add_history(summary: Summary, file: Path) -> None:
    *whole_lines, _ = file.read_text().split("\n")  # a live or killed job may be halfway through the last
    lines = [json.loads(line) for line in whole_lines]
    summary.epochs = len(lines)
    summary.seconds = sum(line["train_seconds"] + line["valid_seconds"] for line in lines)
    summary.valid = next((float(line["valid"]) for line in lines if line["epoch"] == summary.best_epoch), None)


def _add_result(summary: Summary, result: Json) -> None:
    summary.epochs = int(result["epochs"])
    summary.best_epoch = int(result["best_epoch"])
    summary.valid = float(result["valid"])
    summary.test = None if result["test"] is None else float(result["test"])
    summary.seconds = float(result["seconds"])
    summary.hardware = dict(result["hardware"])
    summary.versions = dict(result["versions"])
    # Earlier runs lack the rest.
    for split, scores in result.get("scores", {}).items():
        summary.scores[split] = {metric: float(score) for metric, score in scores.items()}
    if "candidates" in result:  # only a run of links has them
        summary.candidates = int(result["candidates"])
        summary.all_candidates = bool(result["all_candidates"])
    summary.threshold = result.get("threshold")
    summary.target_scale = result.get("target_scale")
