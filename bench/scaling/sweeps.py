"""What is swept, and the points that a request stands for. It imports no torch."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sagehop.runtime import InputError
from sagehop.runtime.errors import did_you_mean
from sagehop.train import Config

SHAPES = ("products", "road", "hub", "words")
SWEEPS = {  # name: its values, and those of a quick run; None follows the machine
    "scale": ("0.01/0.03/0.1/0.3/1", "0.003/0.01"),
    "batch-size": ("32/256/1024/4096/16384", "32/1024"),
    "fanouts": ("-1/25,10/15,10,5/5,5,5,5", "25,10/15,10,5"),
    "features": ("7/100/602/1024", "100/602"),
    "hidden": ("7/64/256/602/1024", "64/256"),
    "precision": ("fp32/bf16", "fp32/bf16"),
    "aggr": ("mean/max/pool", ""),
    "norm": ("none/layer/batch", ""),
    "shape": ("/".join(SHAPES), ""),
    "threads": (None, None),
    "strong": (None, None),
    "weak": (None, None),
    "device": (None, None),
}
GENERATED = ("scale", "features", "shape")
TITLES = {"strong": "ranks, with one batch size in all", "weak": "ranks, with one batch size each"}


@dataclass(frozen=True)
class Point:
    """One measurement: the reference job, but for `settings`. The first three fields apply to a generated graph."""

    scale: float
    features: int = 100
    shape: str = "products"
    ranks: int = 1
    settings: tuple[tuple[str, Any], ...] = ()

    def config(self) -> Config:
        return Config(**dict(self.settings))

    def but(self, **settings: Any) -> "Point":
        config, plain = dataclasses.replace(self.config(), **settings), Config()
        changed = [(name, value) for name, value in vars(config).items() if value != getattr(plain, name)]
        return dataclasses.replace(self, settings=tuple(changed))


def points(
    asked: Sequence[str], base: Point, quick: bool, own_store: bool, cores: int, gpus: int
) -> list[tuple[str, str, Point]]:
    """(sweep, value, point) for each word of `asked`, such as `hidden` or `hidden=64/128`. No word means all."""
    usual = [name for name, values in SWEEPS.items() if values[quick] != "" and not (own_store and name in GENERATED)]
    on_gpu, found = base.config().device == "cuda", []
    for name, _, given in (word.partition("=") for word in asked or usual):
        if name not in SWEEPS:
            raise InputError(f"Unknown sweep '{name}'. {did_you_mean(name, SWEEPS)}")
        if own_store and name in GENERATED:
            raise InputError(f"The sweep {name} needs generated graphs, so it cannot be used with --store.")
        most = gpus if on_gpu and name != "threads" else cores
        counts = sorted({1, most, *(() if quick else (2**power for power in range(most.bit_length())))})
        machine = "/".join(["cpu", "cuda"][: 1 + bool(gpus)] if name == "device" else map(str, counts))
        for value in (given or SWEEPS[name][quick] or SWEEPS[name][0] or machine).split("/"):
            try:
                found.append((name, value, _vary(base, name, value)))
            except ValueError as error:
                raise InputError(f"'{value}' is no value of the sweep {name}: {error}") from error
    return list(dict.fromkeys(found))


def _vary(base: Point, name: str, value: str) -> Point:
    if name == "scale":
        return dataclasses.replace(base, scale=float(value))
    if name == "shape":
        if value not in SHAPES:
            raise ValueError(f"it is one of {', '.join(SHAPES)}")
        return dataclasses.replace(base, shape=value)
    if name in ("fanouts", "precision", "aggr", "norm", "device"):
        return base.but(**{name: value})
    if (count := int(value)) < 1:
        raise ValueError("it must be at least 1")
    if name == "features":
        return dataclasses.replace(base, features=count)
    if name in ("strong", "weak"):  # a thread for each rank, so that the cores grow with them
        size = base.config().batch_size * (count if name == "weak" else 1)
        return dataclasses.replace(base.but(threads=1, batch_size=size), ranks=count)
    return base.but(**{name.replace("-", "_"): count})
