"""A sweep's results file, and its figures as rows of text."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from sagehop.bench.scaling.measuring import OURS
from sagehop.bench.scaling.records import EntrantRecord, PointRecord, Results
from sagehop.bench.workers.protocol import PHASES
from sagehop.runtime.disk.manifest import Manifest

MANIFEST = Manifest("sweep", "results.json", version=1)
PEERS = ("dgl", "pyg")
MISSING: EntrantRecord = {"status": "missing"}
HEADINGS = (
    "sweep",
    "value",
    "entrant",
    "step ms",
    "spread",
    "sample/fwd/back/opt ms",
    "seeds/s",
    "edges/s",
    "infer s",
    "peak GB",
    "of ceiling",
    "best peer",
    "",  # how it failed, if it did
)
CHANGE_HEADINGS = ("sweep", "value", "step ms", "then", "speed-up", "infer s", "then", "peak GB", "then", "")

# Factors from seconds and from bytes.
TO_MS = 1e3
TO_GB = 1e-9


def read(path: Path) -> Results:
    """From a results file of any name, or from a sweep's folder."""
    file = path / MANIFEST.file if path.is_dir() else path
    manifest = replace(MANIFEST, file=file.name)
    return cast(Results, manifest.read(file.parent, request=dict, hardware=dict, points=list))


def machine(results: Results) -> str:
    """A sentence on the hardware, and one on the graph."""
    hardware = results["hardware"]
    request = results["request"]
    graph = request["store"] or f"generated, at scale {request['scale']} where the sweep does not say otherwise"
    gpu = f", {hardware['gpu']}" if hardware["gpu"] else ""
    return f"{hardware['cpu']}, {hardware['threads']} threads, {hardware['memory_gb']} GB{gpu}. Graph: {graph}."


def against_peers(point: PointRecord, entrant: str = OURS) -> float | None:
    """The fastest peer's step over this entrant's. None for a peer, or where either has no step."""
    steps = {label: record["step_seconds"] for label, record in point["entrants"].items() if record.get("step_seconds")}
    peers_steps = [steps[peer] for peer in PEERS if peer in steps]
    if entrant in PEERS or entrant not in steps or not peers_steps:
        return None
    return min(peers_steps) / steps[entrant]


def rows(point: PointRecord) -> Iterator[tuple[str, ...]]:
    """A row for each entrant, under `HEADINGS`. Only the first, which is ours, names the point."""
    for label, record in point["entrants"].items():
        share = record.get("ceiling_share")
        ratio = against_peers(point, label)
        yield (
            point["sweep"] if label == OURS else "",
            point["value"] if label == OURS else "",
            label,
            _number(record.get("step_seconds"), TO_MS),
            _spread(record),
            _phases(record),
            _number(record.get("seeds_per_second")),
            _number(record.get("edges_per_second")),
            _number(record.get("inference_seconds")),
            _peaks(record),
            f"{share:.0%}" if share else "",
            f"{ratio:.2f}x" if ratio else "",
            _failure(record),
        )


def changes(old: Results, new: Results) -> Iterator[tuple[str, ...]]:
    """A row for our own entrant at each point of either sweep, under `CHANGE_HEADINGS`."""
    old_points = {(point["sweep"], point["value"]): point for point in old["points"]}
    new_points = {(point["sweep"], point["value"]): point for point in new["points"]}
    for place in old_points | new_points:
        before = old_points[place]["entrants"][OURS] if place in old_points else MISSING
        after = new_points[place]["entrants"][OURS] if place in new_points else MISSING
        if "step_seconds" in before and "step_seconds" in after:
            speed_up = f"{before['step_seconds'] / after['step_seconds']:.2f}x"
            remark = _caveat(old_points[place], new_points[place])
        else:
            speed_up = ""
            remark = f"{before['status']}, then {after['status']}"
        yield (
            *place,
            _number(before.get("step_seconds"), TO_MS),
            _number(after.get("step_seconds"), TO_MS),
            speed_up,
            _number(before.get("inference_seconds")),
            _number(after.get("inference_seconds")),
            _number(before.get("peak_bytes"), TO_GB),
            _number(after.get("peak_bytes"), TO_GB),
            remark,
        )


def _caveat(old: PointRecord, new: PointRecord) -> str:
    """Why the speed-up between two points may mean nothing, if there is a reason."""
    if old["job"] != new["job"]:
        return "another job"
    before = old["entrants"][OURS]["rounds"]
    after = new["entrants"][OURS]["rounds"]
    rounds_overlap = min(before) <= max(after) and min(after) <= max(before)
    return "within the spread" if rounds_overlap else ""


def _spread(record: EntrantRecord) -> str:
    rounds = record.get("rounds")
    if not rounds:
        return ""
    return f"{_number(min(rounds), TO_MS)}-{_number(max(rounds), TO_MS)}"


def _phases(record: EntrantRecord) -> str:
    if "phase_seconds" not in record:
        return ""
    return "/".join(_number(record["phase_seconds"][phase], TO_MS, digits=2) for phase in PHASES)


def _peaks(record: EntrantRecord) -> str:
    """That of the steps, then that with exact inference."""
    peaks = (record.get("peak_bytes"), record.get("inference_peak_bytes"))
    return ", ".join(_number(peak, TO_GB) for peak in peaks if peak)


def _failure(record: EntrantRecord) -> str:
    status = record["status"]
    if status == "ok":
        return ""
    return f"{status}: {record['error'].removeprefix(status).strip()}"


def _number(value: float | None, factor: float = 1, digits: int = 3) -> str:
    """`value * factor` to `digits` significant digits, or whole if it has more. From a million on, in millions."""
    if value is None:
        return ""
    value *= factor
    if value >= 1e6:
        return f"{value / 1e6:.3g}M"
    if value >= 10 ** (digits - 1):
        return f"{value:.0f}"
    return f"{value:.{digits}g}"
