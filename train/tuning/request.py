"""What a search is asked to do."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.distributed.launch import find_launch
from sagehop.train.config import Config

SEARCHED = ("fanouts", "hidden", "dropout", "norm", "lr")  # the depth is the number of fanouts
VARIED = (*SEARCHED, "residual", "input_dropout")  # one follows from the depth, and the other only if the recipe has it
SEARCHED_FOR_LINKS = ("fanouts", "hidden", "dropout", "input_dropout", "lr", "temperature", "negatives", "batch_size")


@dataclass(frozen=True)
class Request:
    """Make one with `checked`. It is for labels, until `for_task` has said otherwise.

    Attributes:
        start: The first trial's settings: the recipe, under those that were given. It has no time budget.
        given: The settings that stay as they are.
        seconds: The time for the whole search, or 0 for no limit.
        trials: The most trials, if there is a limit.
        searched: The settings that a search of this task chooses, unless they are given.
    """

    start: Config
    given: frozenset[str]
    seconds: float
    trials: int | None
    searched: tuple[str, ...] = SEARCHED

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
        if config.distributed and find_launch() is not None:
            raise InputError(
                "A search runs in one process, but torchrun or srun started several. Start one, or pass "
                "--no-distributed and give each its own --out."
            )
        return cls(replace(config, time_budget=0), frozenset({*given, *implied}), config.time_budget, trials)

    def for_task(self, task: str) -> "Request":
        """`task` is the setting of that name, once the graph has decided it."""
        searched: tuple[str, ...] = SEARCHED
        if task == "links":
            searched = (*SEARCHED_FOR_LINKS, "id_embeddings") if self.start.id_embeddings else SEARCHED_FOR_LINKS
        if self.given >= set(searched):
            raise InputError(
                f"Nothing is left to search: a setting that is given stays fixed, and {', '.join(searched)} are all "
                "given. Leave out those to be searched, from the --config file too."
            )
        return replace(self, searched=searched)

    @property
    def varied(self) -> tuple[str, ...]:
        """The settings that a trial records."""
        return tuple(dict.fromkeys([*VARIED, *self.searched]))

    @property
    def fixed(self) -> tuple[str, ...]:
        """Those of them that were given."""
        return tuple(sorted(self.given & set(self.varied)))
