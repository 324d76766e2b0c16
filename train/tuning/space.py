"""The settings that a search of labels may try on a graph, as Optuna's parameters."""

import math
from collections.abc import Iterator
from dataclasses import replace

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sagehop.runtime.disk.manifest import Json
from sagehop.train.config import Config
from sagehop.train.tuning.base_space import BaseSpace, fanouts_of
from sagehop.train.tuning.cost import Costs

DEEPEST = 16
DEEP = 5  # from this many layers on, a model learns only with residuals and a norm
DEEP_OPENING = 12
WIDTHS = (32, 64, 128, 256, 512)
NORMS = ("none", "layer", "batch")
MOST_DROPOUT = 0.7
RATES = (0.001, 0.03)

# Fanouts from the seeds outward, fewest first. The last number serves for all further hops.
EVERY_NEIGHBOUR = (-1,)
SAMPLES: tuple[tuple[int, ...], ...] = ((5,), (10, 5), (15, 10, 5), (25, 15, 10), (50, 25))
WORTH_SAMPLING = 0.5  # a sample that keeps more of the edges than this adds noise, and saves little


class Space(BaseSpace):
    """For labels."""

    def __init__(self, start: Config, fixed: tuple[str, ...], costs: Costs, most_work: float) -> None:
        super().__init__(start, fixed, costs, most_work)
        self._costs = costs
        self._neighbourhoods = self._worthwhile_neighbourhoods()
        self.distributions = self._distributions()

    def config_at(self, point: Json) -> Config:
        settings: Json = {}
        if "depth" in point:
            settings["fanouts"] = fanouts_of(self._neighbourhoods[point["neighbourhood"]], point["depth"])
        if "width" in point:
            settings["hidden"] = WIDTHS[point["width"]]
        if "dropout" in point:
            settings["dropout"] = round(point["dropout"], 1)
        if "input_dropout" in point:
            settings["input_dropout"] = round(point["input_dropout"], 1)
        if "norm" in point:
            settings["norm"] = point["norm"]
        if "lr" in point:
            settings["lr"] = float(f"{point['lr']:.2g}")
        config = replace(self._start, **settings)
        if len(config.fanouts) < DEEP:
            return config
        return self._changed(config, residual=True, norm="layer" if config.norm == "none" else config.norm)

    def point_near(self, config: Config) -> Json:
        kept = self._costs.share_kept(config.fanouts[0])
        gaps = [abs(self._costs.share_kept(each[0]) - kept) for each in self._neighbourhoods]
        point: Json = {
            "depth": len(config.fanouts),
            "neighbourhood": gaps.index(min(gaps)),
            "width": round(math.log2(config.hidden / WIDTHS[0])),
            "dropout": config.dropout,
            "input_dropout": config.input_dropout,
            "norm": config.norm,
            "lr": config.lr,
        }
        return self._clipped(point)

    def openings(self) -> Iterator[Config]:
        """The ends of the space."""
        if "input_dropout" in self.distributions:  # it harms a label that a few of the words decide
            yield replace(self._start, input_dropout=0)
        if "fanouts" not in self._fixed:
            yield from self._deep_and_shallow()

    def _deep_and_shallow(self) -> Iterator[Config]:
        """Those two, where they are affordable.

        One is deep and narrow, for labels that depend on distant nodes. It has batch norm, with which a deep model
        starts soonest. The other is shallow and sees the most neighbours, with more dropout against overfitting.
        """
        start = self._start
        nearest = self._neighbourhoods[self.point_near(start)["neighbourhood"]]
        narrow = self._changed(start, hidden=WIDTHS[0], norm="batch", residual=True, dropout=0.2, lr=0.01)
        deep = [replace(narrow, fanouts=fanouts_of(nearest, depth)) for depth in range(DEEP, DEEP_OPENING + 1)]
        yield from list(filter(self.is_affordable, deep))[-1:]

        dropping = self._changed(start, dropout=0.5)
        shallow = [replace(dropping, fanouts=fanouts_of(each, 2)) for each in self._neighbourhoods]
        yield from list(filter(self.is_affordable, shallow))[-1:]

    def _worthwhile_neighbourhoods(self) -> list[tuple[int, ...]]:
        samples = SAMPLES
        if self.is_affordable(replace(self._start, fanouts=fanouts_of(EVERY_NEIGHBOUR, len(self._start.fanouts)))):
            samples = tuple(each for each in SAMPLES if self._costs.share_kept(each[0]) <= WORTH_SAMPLING)
        return [*samples, EVERY_NEIGHBOUR]

    def _deepest(self) -> int:
        """That the cheapest width and fanouts can afford."""
        narrow = self._changed(self._start, hidden=WIDTHS[0])
        for depth in range(DEEPEST, 2, -1):
            if self.is_affordable(replace(narrow, fanouts=fanouts_of(self._neighbourhoods[0], depth))):
                return depth
        return 2

    def _distributions(self) -> dict[str, BaseDistribution]:
        start = self._start
        of_settings: dict[str, dict[str, BaseDistribution]] = {
            "fanouts": {
                "depth": IntDistribution(min(2, len(start.fanouts)), self._deepest(), log=True),
                "neighbourhood": IntDistribution(0, len(self._neighbourhoods) - 1),
            },
            "hidden": {"width": IntDistribution(0, len(WIDTHS) - 1)},
            "dropout": {"dropout": FloatDistribution(0, max(MOST_DROPOUT, start.dropout))},
            "norm": {"norm": CategoricalDistribution(NORMS)},
            "lr": {"lr": FloatDistribution(*RATES, log=True)},
        }
        if start.input_dropout > 0:
            most = max(MOST_DROPOUT, start.input_dropout)
            of_settings["input_dropout"] = {"input_dropout": FloatDistribution(0, most)}
        return self._free(of_settings)
