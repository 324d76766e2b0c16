"""What is swept, and the points that a request stands for. It imports no torch."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sagehop.runtime import InputError
from sagehop.runtime.errors import did_you_mean
from sagehop.train import Config


class Values(NamedTuple):
    """A sweep's values, with slashes between. With no `quick` ones, a quick run leaves it out unless it is named."""

    full: str
    quick: str = ""


SHAPES = ("products", "road", "hub", "words")
FIXED_SWEEPS = {
    "scale": Values("0.01/0.03/0.1/0.3/1", quick="0.003/0.01"),
    "batch-size": Values("32/256/1024/4096/16384", quick="32/1024"),
    "fanouts": Values("-1/25,10/15,10,5/5,5,5,5", quick="25,10/15,10,5"),
    "features": Values("7/100/602/1024", quick="100/602"),
    "hidden": Values("7/64/256/602/1024", quick="64/256"),
    "precision": Values("fp32/bf16", quick="fp32/bf16"),
    "aggr": Values("mean/max/pool"),
    "norm": Values("none/layer/batch"),
    "shape": Values("/".join(SHAPES)),
}
MACHINE_SWEEPS = ("threads", "strong", "weak", "device")  # their values follow the machine's cores and GPUs
SWEEPS = (*FIXED_SWEEPS, *MACHINE_SWEEPS)
GENERATED = ("scale", "features", "shape")  # these change the graph, so they cannot run on a user's store
TITLES = {"strong": "ranks, with one batch size in all", "weak": "ranks, with one batch size each"}


@dataclass(frozen=True)
class Point:
    """One measurement. The first three fields apply to a generated graph."""

    scale: float
    features: int = 100
    shape: str = "products"
    ranks: int = 1
    config: Config = dataclasses.field(default_factory=Config)

    def but(self, **settings: object) -> "Point":
        """This point with some settings changed, which `Config` checks."""
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))  # type: ignore[arg-type]

    def changed_settings(self) -> tuple[tuple[str, object], ...]:
        """The names and values of those that differ from the reference job's."""
        reference = dataclasses.asdict(Config())
        own = dataclasses.asdict(self.config)
        return tuple((name, value) for name, value in own.items() if value != reference[name])

    def graph_name(self) -> str:
        return f"{self.shape}-{self.scale}-{self.features}"


class PlannedPoint(NamedTuple):
    sweep: str
    value: str
    point: Point


def plan(
    asked: Sequence[str], base: Point, *, quick: bool, own_store: bool, cores: int, gpus: int
) -> list[PlannedPoint]:
    """The points of each word of `asked`, such as `hidden` or `hidden=64/128`, without repeats. No word means all."""
    planned = []
    for word in asked or _usual_sweeps(quick, own_store):
        sweep, _, given = word.partition("=")
        if sweep not in SWEEPS:
            raise InputError(f"Unknown sweep '{sweep}'. {did_you_mean(sweep, SWEEPS)}")
        if own_store and sweep in GENERATED:
            raise InputError(f"The sweep {sweep} needs generated graphs, so it cannot be used with --store.")
        values = given.split("/") if given else _usual_values(sweep, base, quick, cores, gpus)
        for value in values:
            try:
                planned.append(PlannedPoint(sweep, value, _vary(base, sweep, value)))
            except ValueError as error:
                raise InputError(f"'{value}' is no value of the sweep {sweep}: {error}") from error
    return list(dict.fromkeys(planned))


def _usual_sweeps(quick: bool, own_store: bool) -> list[str]:
    left_out = set(GENERATED) if own_store else set()
    if quick:
        left_out |= {sweep for sweep, values in FIXED_SWEEPS.items() if not values.quick}
    return [sweep for sweep in SWEEPS if sweep not in left_out]


def _usual_values(sweep: str, base: Point, quick: bool, cores: int, gpus: int) -> list[str]:
    if sweep in FIXED_SWEEPS:
        values = FIXED_SWEEPS[sweep]
        return (values.quick if quick and values.quick else values.full).split("/")
    if sweep == "device":
        return ["cpu", "cuda"] if gpus else ["cpu"]
    most = gpus if base.config.device == "cuda" and sweep != "threads" else cores
    counts = {1, most}
    if not quick:
        counts |= {2**power for power in range(most.bit_length())}
    return [str(count) for count in sorted(counts)]


def _vary(base: Point, sweep: str, value: str) -> Point:
    """The point that one value of a sweep stands for. Raises `ValueError` if it is no such value."""
    if sweep == "scale":
        return dataclasses.replace(base, scale=float(value))
    if sweep == "shape":
        if value not in SHAPES:
            raise ValueError(f"it is one of {', '.join(SHAPES)}")
        return dataclasses.replace(base, shape=value)
    if sweep in ("fanouts", "precision", "aggr", "norm", "device"):
        return base.but(**{sweep: value})

    count = int(value)
    if count < 1:
        raise ValueError("it must be at least 1")
    if sweep == "features":
        return dataclasses.replace(base, features=count)
    if sweep in ("strong", "weak"):  # a thread for each rank, so that the cores grow with them
        batch_size = base.config.batch_size * count if sweep == "weak" else base.config.batch_size
        return dataclasses.replace(base.but(threads=1, batch_size=batch_size), ranks=count)
    return base.but(**{sweep.replace("-", "_"): count})
