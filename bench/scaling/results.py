"""A sweep's results file, and its figures as rows of text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sagehop.bench.scaling.measuring import OURS, PHASES, Record
from sagehop.runtime.disk.manifest import Manifest

MANIFEST = Manifest("sweep", "results.json", version=1)
PEERS = ("dgl", "pyg")
MISSING = {"entrants": {OURS: {"status": "missing"}}}
HEADINGS = (
    *("sweep", "value", "entrant", "step ms", "spread", "sample/fwd/back/opt ms"),
    *("seeds/s", "edges/s", "infer s", "peak GB", "of ceiling", "best peer"),
)
CHANGES = ("sweep", "value", "step ms", "then", "speed-up", "infer s", "then", "peak GB", "then", "")


def read(path: Path) -> dict[str, Any]:
    """From the file, or from its folder."""
    folder, name = (path, MANIFEST.file) if path.is_dir() else (path.parent, path.name)
    return Manifest(MANIFEST.kind, name, MANIFEST.version).read(folder, request=dict, hardware=dict, points=list)


def against_peers(point: Record, entrant: str = OURS) -> float | None:
    """The fastest peer's step over this entrant's."""
    steps = {label: record.get("step_seconds") for label, record in point["entrants"].items()}
    theirs = [steps[peer] for peer in PEERS if steps.get(peer)]
    return min(theirs) / steps[entrant] if theirs and steps[entrant] and entrant not in PEERS else None


def rows(point: Record) -> Iterator[tuple[str, ...]]:
    """Under `HEADINGS`, with a last cell for a failure."""
    for label, record in point["entrants"].items():
        rounds, phases, share = record.get("rounds"), record.get("phase_seconds"), record.get("ceiling_share")
        peaks = [_shown(record.get(name), 1e-9) for name in ("peak_bytes", "inference_peak_bytes") if record.get(name)]
        yield (
            *((point["sweep"], point["value"]) if label == OURS else ("", "")),
            label,
            _shown(record.get("step_seconds"), 1e3),
            f"{_shown(min(rounds), 1e3)}-{_shown(max(rounds), 1e3)}" if rounds else "",
            "/".join(_shown(phases[phase], 1e3, 2) for phase in PHASES) if phases else "",
            *(_shown(record.get(name)) for name in ("seeds_per_second", "edges_per_second", "inference_seconds")),
            ", ".join(peaks),
            f"{share:.0%}" if share else "",
            f"{ratio:.2f}x" if (ratio := against_peers(point, label)) else "",
            ""
            if record["status"] == "ok"
            else f"{record['status']}: {record['error'].removeprefix(record['status']).strip()}",
        )


def changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Under `CHANGES`, for our own entrant at each point of either."""
    both = [{(p["sweep"], p["value"]): p for p in results["points"]} for results in (old, new)]
    for key in both[0] | both[1]:
        one, two = (points.get(key, MISSING)["entrants"][OURS] for points in both)
        step, inference, peak = (
            [_shown(record.get(name), factor) for record in (one, two)]
            for name, factor in (("step_seconds", 1e3), ("inference_seconds", 1), ("peak_bytes", 1e-9))
        )
        if not all(step):
            yield *key, *step, "", *inference, *peak, f"{one['status']}, then {two['status']}"
            continue
        apart = min(one["rounds"]) > max(two["rounds"]) or min(two["rounds"]) > max(one["rounds"])
        verdict = "another job" if both[0][key]["job"] != both[1][key]["job"] else "" if apart else "within the spread"
        yield *key, *step, f"{one['step_seconds'] / two['step_seconds']:.2f}x", *inference, *peak, verdict


def machine(results: dict[str, Any]) -> str:
    hardware, request = results["hardware"], results["request"]
    graph = request["store"] or f"generated, at scale {request['scale']} where the sweep does not say otherwise"
    card = f", {hardware['gpu']}" if hardware["gpu"] else ""
    return f"{hardware['cpu']}, {hardware['threads']} threads, {hardware['memory_gb']} GB{card}. Graph: {graph}."


def _shown(value: float | None, factor: float = 1, digits: int = 3) -> str:
    if value is None:
        return ""
    value *= factor
    return (
        f"{value / 1e6:.3g}M"
        if value >= 1e6
        else f"{value:.0f}"
        if value >= 10 ** (digits - 1)
        else f"{value:.{digits}g}"
    )
