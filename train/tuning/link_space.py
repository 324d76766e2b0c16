"""The settings that a search of links may try, as Optuna's parameters."""

import math
from collections.abc import Iterator
from dataclasses import replace

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from sagehop.runtime.disk.manifest import Json
from sagehop.train.config import COLDEST, Config
from sagehop.train.tuning.base_space import BaseSpace, fanouts_of
from sagehop.train.tuning.cost import BaseCosts
from sagehop.train.tuning.space import RATES, WIDTHS

DEEPEST = 3  # a link's two ends are near each other, and more hops make all embeddings alike
SAMPLES: tuple[tuple[int, ...], ...] = ((5,), (10,), (25, 10, 5), (50, 10, 5))  # as for labels
DOUBLINGS = range(-2, 3)  # of the recipe's negatives and batch size, which follow the graph's size already
WARMEST = 0.5
MOST_DROPOUT = 0.5
DROPOUTS = ("dropout", "input_dropout")
ON_A_LOG_SCALE = {"lr": RATES, "temperature": (COLDEST, WARMEST)}


class LinkSpace(BaseSpace):
    """A size's parameter is a place on its ladder of values. The others are named as their settings."""

    def __init__(self, start: Config, fixed: tuple[str, ...], costs: BaseCosts, most_work: float) -> None:
        super().__init__(start, fixed, costs, most_work)
        self._ladders = {
            "hidden": WIDTHS,
            "negatives": _around(start.negatives),
            "batch_size": _around(start.batch_size),
        }
        if start.id_embeddings:
            self._ladders["id_embeddings"] = WIDTHS
        of_settings: dict[str, dict[str, BaseDistribution]] = {
            "fanouts": {"depth": IntDistribution(1, DEEPEST), "neighbourhood": IntDistribution(0, len(SAMPLES) - 1)}
        }
        for name, ladder in self._ladders.items():
            of_settings[name] = {name: IntDistribution(0, len(ladder) - 1)}
        for name in DROPOUTS:
            of_settings[name] = {name: FloatDistribution(0, MOST_DROPOUT)}
        for name, (low, high) in ON_A_LOG_SCALE.items():
            of_settings[name] = {name: FloatDistribution(low, high, log=True)}
        self.distributions = self._free(of_settings)

    def is_affordable(self, config: Config) -> bool:
        """Hop by hop, so that a batch that is far too large is never sampled just to be measured."""
        depths = [len(config.fanouts)] if "fanouts" in self._fixed else range(1, len(config.fanouts) + 1)
        is_affordable = super().is_affordable
        return all(is_affordable(replace(config, fanouts=config.fanouts[:depth])) for depth in depths)

    def config_at(self, point: Json) -> Config:
        settings: Json = {name: ladder[point[name]] for name, ladder in self._ladders.items() if name in point}
        settings |= {name: round(point[name], 1) for name in DROPOUTS if name in point}
        settings |= {name: float(f"{point[name]:.2g}") for name in ON_A_LOG_SCALE if name in point}
        if "depth" in point:
            settings["fanouts"] = fanouts_of(SAMPLES[point["neighbourhood"]], point["depth"])
        return replace(self._start, **settings)

    def point_near(self, config: Config) -> Json:
        point = config.identity()
        for name, ladder in self._ladders.items():
            point[name] = _nearest(point[name], ladder)
        first_fanouts = tuple(each[0] for each in SAMPLES)
        first = first_fanouts[-1] if config.fanouts[0] == -1 else config.fanouts[0]
        point["neighbourhood"] = _nearest(first, first_fanouts)
        point["depth"] = len(config.fanouts)
        return self._clipped(point)

    def openings(self) -> Iterator[Config]:
        """One change at a time: the temperature either way, dropout on the inputs, and more negatives."""
        start = self._start
        changed = [
            self._changed(start, temperature=min(WARMEST, 2 * start.temperature)),
            self._changed(start, temperature=max(COLDEST, start.temperature / 2)),
            self._changed(start, input_dropout=0.0 if start.input_dropout else 0.3),
            self._changed(start, negatives=self._ladders["negatives"][-1]),
        ]
        return filter(self.is_affordable, changed)


def _around(size: int) -> tuple[int, ...]:
    return tuple(sorted({math.ceil(size * 2.0**times) for times in DOUBLINGS}))


def _nearest(value: int, ladder: tuple[int, ...]) -> int:
    """Its place, by ratio."""
    gaps = [abs(math.log(max(1, value) / each)) for each in ladder]
    return gaps.index(min(gaps))
