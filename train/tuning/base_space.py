"""What a search asks of the settings that it may try, as Optuna's parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from sagehop.runtime.disk.manifest import Json
from sagehop.train.config import Config
from sagehop.train.tuning.cost import BaseCosts


class BaseSpace(ABC):
    """A point is a dictionary of Optuna's parameters. Those of the `fixed` settings are left out of it.

    Args:
        start: The settings that a point changes.
        most_work: Of an epoch, as `costs` counts it.
    """

    distributions: dict[str, BaseDistribution]

    def __init__(self, start: Config, fixed: tuple[str, ...], costs: BaseCosts, most_work: float) -> None:
        self.costs = costs
        self._start = start
        self._fixed = fixed
        self._most_work = most_work

    def is_affordable(self, config: Config) -> bool:
        return self.costs.epoch(config) <= self._most_work

    @abstractmethod
    def config_at(self, point: Json) -> Config: ...

    @abstractmethod
    def point_near(self, config: Config) -> Json:
        """The recipe's settings may lie between the points, or outside them."""

    @abstractmethod
    def openings(self) -> Iterator[Config]:
        """To be tried after the recipe: a short search would seldom draw them."""

    def _changed(self, config: Config, **settings: object) -> Config:
        free: Json = {name: value for name, value in settings.items() if name not in self._fixed}
        return replace(config, **free)

    def _free(self, of_settings: Mapping[str, dict[str, BaseDistribution]]) -> dict[str, BaseDistribution]:
        """The parameters of those settings that are not fixed."""
        free = [parameters for setting, parameters in of_settings.items() if setting not in self._fixed]
        return {name: distribution for parameters in free for name, distribution in parameters.items()}

    def _clipped(self, point: Json) -> Json:
        """With only the space's parameters, each within its range."""
        inside = {name: point[name] for name in self.distributions}
        for name, distribution in self.distributions.items():
            if isinstance(distribution, IntDistribution | FloatDistribution):
                inside[name] = min(max(point[name], distribution.low), distribution.high)
        return inside


def fanouts_of(neighbourhood: tuple[int, ...], depth: int) -> tuple[int, ...]:
    return (neighbourhood + neighbourhood[-1:] * depth)[:depth]
