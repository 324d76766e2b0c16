"""A search's folder: the best run's files, as any run has them, and below them the record and the trial under way."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import LOCK, as_path, atomic, writing
from sagehop.train import own_code
from sagehop.train.config import Config
from sagehop.train.runs import run_folder
from sagehop.train.tuning.record import MANIFEST, SUBFOLDER, Record


@dataclass(frozen=True)
class SearchFolder:
    path: Path

    @classmethod
    def find(cls, start: Config, new: Record) -> "SearchFolder":
        """The one that `out` names, or else one under runs/ that is named after the search."""
        if start.out:
            return cls(as_path(start.out).absolute())
        which = json.dumps([new.data, new.start, new.fixed, sorted(new.own_code)], sort_keys=True)
        digest = hashlib.sha256(which.encode()).hexdigest()[:10]
        dataset = Path(os.path.abspath(start.dataset or "graph")).name
        return cls(Path("runs", f"{dataset}-tuned-{digest}").absolute())

    def record_for(self, new: Record) -> Record:
        """The folder's own, or `new` if it is empty. A folder that holds anything but this very search is refused."""
        if not Record.exists(self.path):
            self._require_empty()
            return new
        record = Record.read(self.path)
        differences = _differences(record, new)
        if differences:
            raise InputError(
                f"{self.path} holds another search, with {'; '.join(differences)}. It is never overwritten: "
                "choose another --out."
            )
        best = record.best
        if best and best.is_copied and run_folder.MANIFEST.read(self.path, epochs=int)["epochs"] != best.epochs:
            raise InputError(
                f"The run in {self.path} has been trained further since the search, which would replace it. "
                "Choose another --out."
            )
        return record

    def of_trial(self, number: int) -> Path:
        return self.path / SUBFOLDER / f"trial-{number}"

    def save(self, record: Record) -> None:
        """Write the record, and then bring the files in line with it. After a kill, the next call does what is left."""
        record.write(self.path)
        if record.best and not record.best.is_copied:
            self._copy_run(self.of_trial(record.best.trial))
            record.best.is_copied = True
            record.write(self.path)
        for trial in record.trials:
            if trial is not record.unfinished:
                shutil.rmtree(self.of_trial(trial.number), ignore_errors=True)

    def _copy_run(self, source: Path) -> None:
        """The result goes first and comes back last, so a mix of two runs' files never counts as finished."""
        with writing(self.path):
            (self.path / run_folder.RESULT).unlink(missing_ok=True)
            names = [name for name in os.listdir(source) if not name.startswith(".")]  # not its lock, nor drafts
        for name in sorted(names, key=lambda name: (name == run_folder.RESULT, name)):
            with atomic(self.path / name) as draft:
                if (source / name).is_dir():
                    shutil.copytree(source / name, draft)
                    shutil.rmtree(self.path / name, ignore_errors=True)  # a rename cannot replace a full folder
                else:
                    shutil.copyfile(source / name, draft)

    def _require_empty(self) -> None:
        """But for what a search leaves that is killed before it has written its record."""
        if (self.path / run_folder.MANIFEST.file).exists():
            raise InputError(
                f"{self.path} holds a run that is no search. It is never overwritten: choose another --out."
            )
        with writing(self.path):
            names = os.listdir(self.path) if os.path.lexists(self.path) else []
            if (self.path / SUBFOLDER).is_dir():
                names.remove(SUBFOLDER)
                names += os.listdir(self.path / SUBFOLDER)
        if any(not name.startswith((LOCK, f".{MANIFEST.file}.")) for name in names):
            raise InputError(f"{self.path} holds files that are not a sagehop search. Choose another --out.")


def _differences(theirs: Record, ours: Record) -> list[str]:
    """What one search has in place of the other's, each as a phrase."""
    differences = ["other data"] if theirs.data != ours.data else []
    their_start = {**Config().identity(), **theirs.start}  # a setting that came later had its default
    for name, value in ours.start.items():
        if their_start.get(name) != value:
            differences.append(f"{name} {their_start.get(name)}, not {value}")
    differences += [f"{name} fixed" for name in theirs.fixed if name not in ours.fixed]
    differences += [f"{name} searched" for name in ours.fixed if name not in theirs.fixed]
    return differences + own_code.differences(theirs.own_code, ours.own_code)
