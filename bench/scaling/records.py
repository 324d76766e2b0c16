"""The content of a sweep's results file, format 1. Files that were released must open, so no key may change."""

from typing import NotRequired, Required, TypedDict

from sagehop.runtime.disk.manifest import Json


class EntrantRecord(TypedDict, total=False):
    """One entrant's figures at one point. One that failed keeps those that it had by then."""

    status: Required[str]  # ok, out of time, out of memory or failed
    error: str
    warm_up_seconds: float
    rounds: list[float]  # each round's median step, in seconds
    step_seconds: float  # the median of the rounds
    peak_bytes: int | None
    gpu_bytes: int | None

    # Only for sagehop's own steps.
    phase_seconds: dict[str, float]
    seeds_per_second: float
    edges_per_second: float
    step_work: dict[str, float]  # flops and bytes, from `ceiling.work`
    ceiling_share: float  # the least time that this work could take, over the step's

    # Only for sagehop and DGL.
    inference_seconds: float
    inference_peak_bytes: int | None


class JobRecord(TypedDict):
    """What was run at a point. Points with equal jobs share one measurement."""

    ranks: int
    settings: str  # the `repr` of those that differ from the reference job's
    graph: str


class Measurement(TypedDict):
    """The figures of one job. It has no speeds if its graph could not be made or they could not be measured."""

    entrants: dict[str, EntrantRecord]
    speeds: NotRequired[dict[str, float]]  # flops and bytes a second, from `ceiling.speeds`
    on: NotRequired[str]  # the `repr` of the (device, precision, threads) that the speeds hold for


class PointRecord(Measurement):
    sweep: str
    value: str
    job: JobRecord


class Results(TypedDict):
    request: Json  # the fields of `running.Request`, and the store's digest as `data`
    hardware: Json
    versions: dict[str, str]
    points: list[PointRecord]
