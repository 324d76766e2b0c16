"""A sweep's results as one HTML file, with its plots inside."""

import base64
import html
import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from sagehop.bench.scaling import results
from sagehop.bench.scaling.measuring import INTERFACES, OURS, PHASES, Record
from sagehop.bench.scaling.sweeps import TITLES
from sagehop.runtime.disk.files import atomic

FILE = "report.html"
COLOURS = dict(
    zip((OURS, *INTERFACES, *results.PEERS), ("#0b6e4f", "#5fb49c", "#a7d7c5", "#d1603d", "#6c6ea0"), strict=True)
)
PHASE_COLOURS = ("#e9c46a", "#2a9d8f", "#264653", "#e76f51")
STYLE = """body { font: 15px/1.5 system-ui, sans-serif; max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
img { width: 100% } table { border-collapse: collapse; font-size: 13px; width: 100% }
td, th { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #ddd }"""
METHOD = """Each point is the reference job with one thing changed, and each entrant has its own process. After a
warm-up they take turns. A step is the median of the rounds, and the spread is their range. Peak memory is one rank's:
that of the steps, then with exact inference. The ceiling is the time that the step's unavoidable products and memory
traffic would take at the speeds of a plain product and a plain read, measured in this run."""


def write(saved: dict[str, Any], path: Path) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in saved["versions"].items())
    parts = [f"<h1>sagehop: scaling</h1><p>{html.escape(results.machine(saved))}<br>{html.escape(versions)}</p>"]
    parts.append(f"<p>{METHOD}</p>")
    for sweep in dict.fromkeys(point["sweep"] for point in saved["points"]):
        points, title = [p for p in saved["points"] if p["sweep"] == sweep], html.escape(TITLES.get(sweep, sweep))
        rows = [_row("th", results.HEADINGS[1:]), *(_row("td", r[1:]) for p in points for r in results.rows(p))]
        plot = base64.b64encode(draw(sweep, points)).decode()
        parts.append(f'<h2>{title}</h2><img alt="Plots of the table below" src="data:image/svg+xml;base64,{plot}">')
        parts.append(f"<table>{''.join(rows)}</table>")
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>sagehop: scaling</title><style>{STYLE}</style>'
    with atomic(path) as draft:
        draft.write_text("\n".join([head, *parts, "</html>\n"]), encoding="utf-8")


@matplotlib.rc_context(
    {"text.parse_math": False, "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
)
def draw(sweep: str, points: list[Record]) -> bytes:
    """As SVG: each entrant's step, how ours divides, and each entrant's memory."""
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    steps, phases, memory = figure.subplots(1, 3)
    for label, colour in COLOURS.items():
        found = [
            (at, p["entrants"][label]) for at, p in enumerate(points) if p["entrants"].get(label, {}).get("rounds")
        ]
        if not found:
            continue
        places, records = zip(*found, strict=True)
        times = [1e3 * record["step_seconds"] for record in records]
        spread = [[abs(1e3 * end(r["rounds"]) - t) for r, t in zip(records, times, strict=True)] for end in (min, max)]
        steps.errorbar(places, times, spread, marker="o", capsize=3, color=colour, label=label)
        memory.plot(places, [(record["peak_bytes"] or 0) / 1e9 for record in records], marker="o", color=colour)
    for at, point in enumerate(points):
        ours, below = point["entrants"][OURS], 0.0
        if ratio := results.against_peers(point):
            spot = at, 1e3 * ours["step_seconds"]
            steps.annotate(f"{ratio:.1f}x", spot, (10, -12), textcoords="offset points", color=COLOURS[OURS])
        if "phase_seconds" not in ours:
            phases.text(at, 50, ours["status"], rotation=90, ha="center", va="center")
            continue
        for phase, colour in zip(PHASES, PHASE_COLOURS, strict=True):
            share = 100 * ours["phase_seconds"][phase] / ours["step_seconds"]
            phases.bar(at, share, 0.6, below, color=colour, label=phase)
            below += share
    steps.set(title="A step, ms", yscale="log", ymargin=0.15)
    steps.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    steps.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    phases.set(title="sagehop's step, %", ylim=(0, 100))
    memory.set(title="Peak memory of the steps, GB", ylim=(0, 1.1 * memory.get_ylim()[1]))
    for axes in (steps, phases, memory):
        axes.set(xlabel=TITLES.get(sweep, sweep), xlim=(-0.5, len(points) - 0.5), axisbelow=True)
        axes.set_xticks(range(len(points)), [point["value"] for point in points])
        axes.grid(axis="y", alpha=0.3)
    named = {
        label: mark for axes in (steps, phases) for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(named.values(), named.keys(), loc="outside lower center", ncols=max(1, len(named)), frameon=False)
    figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return picture.getvalue()


def _row(tag: str, cells: tuple[str, ...]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
