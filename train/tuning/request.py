"""What a search is asked to do."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.distributed.launch import find_launch
from sagehop.train.config import Config

SEARCHED = ("fanouts", "hidden", "dropout", "norm", "lr")  # the depth is the number of fanouts
VARIED = (*SEARCHED, "residual", "input_dropout")  # one follows from the depth, and the other only if the recipe has it


@dataclass(frozen=True)
class Request:
    """Make one with `checked`.

    Attributes:
        start: The first trial's settings: the recipe, under those that were given. It has no time budget.
        fixed: Those of `VARIED` that were given, and so stay as they are.
        seconds: The time for the whole search, or 0 for no limit.
        trials: The most trials, if there is a limit.
    """

    start: Config
    fixed: tuple[str, ...]
    seconds: float
    trials: int | None

    @classmethod
    def checked(cls, config: Config, given: Iterable[str], trials: int | None) -> "Request":
        """`given` names the settings of `config` that the user chose. Its time budget is the search's."""
        if trials is not None:
            trials = whole(trials, "trials", least=1)
        elif not config.time_budget:
            raise InputError("A search needs an end. Give --time-budget SECONDS, or --trials N, or both.")
        if config.init is not None:
            raise InputError("A search tries models of several shapes, so it cannot start from the weights of --init.")
        implied = {"fanouts"} if config.edge_fanouts else set()  # which need so many hops
        fixed = tuple(sorted({*given, *implied} & set(VARIED)))
        if set(fixed) >= set(SEARCHED):
            raise InputError(
                f"Nothing is left to search: a setting that is given stays fixed, and {', '.join(SEARCHED)} are all "
                "given. Leave out those to be searched, from the --config file too."
            )
        if config.distributed and find_launch() is not None:
            raise InputError(
                "A search runs in one process, but torchrun or srun started several. Start one, or pass "
                "--no-distributed and give each its own --out."
            )
        return cls(replace(config, time_budget=0), fixed, config.time_budget, trials)
