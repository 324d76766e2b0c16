"""`search/search.json`: all that a search knows. Optuna's study is rebuilt from it, so there is no other state."""

import dataclasses
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json, Manifest

SUBFOLDER = "search"
MANIFEST = Manifest("search", "search.json", version=1)


class State(StrEnum):
    UNFINISHED = "unfinished"
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"


@dataclass
class Trial:
    """One set of settings, and how it did on the validation nodes. It never holds a test score.

    Attributes:
        number: From 1, which is the recipe.
        settings: The value of each setting that a search varies.
        valid: The exact score of a complete trial, and the best epoch's of another, if that compares with it.
        curve: Each epoch's score. Only a complete trial keeps it, for later ones to be held against.
        failure: Why it failed.
    """

    number: int
    settings: Json
    state: State = State.UNFINISHED
    valid: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    curve: list[float] = field(default_factory=list)
    failure: str | None = None

    def __post_init__(self) -> None:
        self.state = State(self.state)


@dataclass
class Best:
    """The run that the search's folder holds.

    Attributes:
        trial: Its number.
        epochs: Its setting, which is lower than the trial's if the budget cut that short.
        valid: Its exact score.
        best_of_curve: Its best epoch's score as the epochs are scored, which may be on samples.
        is_copied: Whether the folder has all of its files yet.
    """

    trial: int
    epochs: int
    valid: float
    best_of_curve: float
    is_copied: bool = False


@dataclass
class Record:
    """The first four fields say which search this is.

    Attributes:
        data: The graph's digest.
        start: The first trial's `Config.identity`, with its epochs.
        fixed: As in `Request`.
        own_code: As in `Job`.
        direction: 1 if a higher score is better, or else -1.
        seconds: Spent in all, by every attempt.
        used_budget: The largest time budget that it has run to the end of.
    """

    data: str
    start: Json
    fixed: list[str]
    own_code: Json
    direction: int
    trials: list[Trial] = field(default_factory=list)
    best: Best | None = None
    seconds: float = 0.0
    used_budget: float = 0.0

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / SUBFOLDER / MANIFEST.file).is_file()

    @classmethod
    def read(cls, folder: Path) -> "Record":
        content = MANIFEST.read(folder / SUBFOLDER, data=str, start=dict, fixed=list, trials=list, seconds=float)
        try:
            fields = {each.name: content[each.name] for each in dataclasses.fields(cls)}
            fields["trials"] = [Trial(**trial) for trial in fields["trials"]]
            fields["best"] = Best(**fields["best"]) if fields["best"] else None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / SUBFOLDER / MANIFEST.file} is damaged: {error!r}") from error
        return cls(**fields)

    def write(self, folder: Path) -> None:
        MANIFEST.write(folder / SUBFOLDER, **dataclasses.asdict(self))

    @property
    def unfinished(self) -> Trial | None:
        """Only the last trial can be."""
        return next((trial for trial in self.trials[-1:] if trial.state == State.UNFINISHED), None)

    def best_of(self, scores: list[float]) -> float:
        return max(scores) if self.direction > 0 else min(scores)

    def beats(self, score: float, other: float) -> bool:
        return self.direction * score > self.direction * other

    def ranked(self) -> list[Trial]:
        """The trials that have a score, the winner first and then from the best down."""
        scores = {trial.number: self.direction * trial.valid for trial in self.trials if trial.valid is not None}
        winner = self.best.trial if self.best else None
        numbers = sorted(scores, key=lambda number: (number != winner, -scores[number]))
        return [self.trials[number - 1] for number in numbers]

    def in_a_line(self) -> str:
        counts = {state: sum(trial.state == state for trial in self.trials) for state in State}
        states = ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "none begun"
        winner = f"; the best is trial {self.best.trial}" if self.best else ""
        return f"{len(self.trials)} trial(s) in {self.seconds:.0f} s ({states}){winner}"
