"""A sweep's results as one HTML file, with its plots inside."""

from pathlib import Path

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from sagehop.bench.scaling import results
from sagehop.bench.scaling.measuring import INTERFACES, OURS
from sagehop.bench.scaling.records import EntrantRecord, PointRecord, Results
from sagehop.bench.scaling.sweeps import TITLES
from sagehop.bench.workers.protocol import PHASES
from sagehop.runtime.disk.files import atomic
from sagehop.train.evaluation.markup import Html, document, element, picture, table

FILE = "report.html"
TITLE = "sagehop: scaling"
ENTRANTS = (OURS, *INTERFACES, *results.PEERS)
COLOURS = dict(zip(ENTRANTS, ("#0b6e4f", "#5fb49c", "#a7d7c5", "#d1603d", "#6c6ea0"), strict=True))
PHASE_COLOURS = dict(zip(PHASES, ("#e9c46a", "#2a9d8f", "#264653", "#e76f51"), strict=True))
STYLE = """body { font: 15px/1.5 system-ui, sans-serif; max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
img { width: 100% } table { border-collapse: collapse; font-size: 13px; width: 100% }
td, th { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #ddd }"""
METHOD = """Each point is the reference job with one thing changed, and each entrant has its own process. After a
warm-up they take turns. A step is the median of the rounds, and the spread is their range. Peak memory is one rank's:
that of the steps, then with exact inference. The ceiling is the time that the step's unavoidable products and memory
traffic would take at the speeds of a plain product and a plain read, measured in this run."""


def write(saved: Results, path: Path) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in saved["versions"].items())
    parts = [
        element("h1", TITLE),
        element("p", results.machine(saved), Html("<br>"), versions),
        element("p", " ".join(METHOD.split())),
    ]
    by_sweep: dict[str, list[PointRecord]] = {}
    for point in saved["points"]:
        by_sweep.setdefault(point["sweep"], []).append(point)
    for sweep, points in by_sweep.items():
        parts.append(_section(TITLES.get(sweep, sweep), points))
    with atomic(path) as draft:
        draft.write_text(document("sagehop bench scaling", TITLE, STYLE, parts), encoding="utf-8")


def _section(title: str, points: list[PointRecord]) -> Html:
    """One sweep's heading, plots and table. The heading names the sweep, so the table leaves out that first column."""
    rows = [cells[1:] for point in points for cells in results.rows(point)]
    return element("section", element("h2", title), _draw(title, points), table(results.HEADINGS[1:], rows))


@matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
def _draw(title: str, points: list[PointRecord]) -> Html:
    """Each entrant's step, how ours divides, and each entrant's memory. Point n lies at x = n."""
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    steps, phases, memory = figure.subplots(1, 3)
    _plot_steps(steps, points)
    _plot_phases(phases, points)
    _plot_memory(memory, points)

    legend: dict[str, Artist] = {}  # by label, as every bar of a phase brings its own entry
    for axes in (steps, phases, memory):
        axes.set(xlabel=title, xlim=(-0.5, len(points) - 0.5), axisbelow=True)
        axes.set_xticks(range(len(points)), [point["value"] for point in points])
        axes.grid(axis="y", alpha=0.3)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.legend(
        list(legend.values()), list(legend), loc="outside lower center", ncols=max(1, len(legend)), frameon=False
    )
    return picture(figure, "Plots of the table below")


def _plot_steps(axes: Axes, points: list[PointRecord]) -> None:
    """With the range of the rounds as error bars, and beside ours its ratio to the best peer."""
    for label, colour in COLOURS.items():
        records = _timed_records(points, label)
        if not records:
            continue
        medians = [results.TO_MS * record["step_seconds"] for record in records.values()]
        below = [results.TO_MS * (record["step_seconds"] - min(record["rounds"])) for record in records.values()]
        above = [results.TO_MS * (max(record["rounds"]) - record["step_seconds"]) for record in records.values()]
        axes.errorbar(list(records), medians, [below, above], marker="o", capsize=3, color=colour, label=label)
    for x, point in enumerate(points):
        ratio = results.against_peers(point)
        if ratio:
            y = results.TO_MS * point["entrants"][OURS]["step_seconds"]
            axes.annotate(f"{ratio:.1f}x", (x, y), (10, -12), textcoords="offset points", color=COLOURS[OURS])
    axes.set(title="A step, ms", yscale="log", ymargin=0.15)
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _plot_phases(axes: Axes, points: list[PointRecord]) -> None:
    """A stacked bar for each point, or how it failed."""
    for x, point in enumerate(points):
        ours = point["entrants"][OURS]
        if "phase_seconds" not in ours:
            axes.text(x, 50, ours["status"], rotation=90, ha="center", va="center")
            continue
        bottom = 0.0
        for phase, colour in PHASE_COLOURS.items():
            percent = 100 * ours["phase_seconds"][phase] / ours["step_seconds"]
            axes.bar(x, percent, width=0.6, bottom=bottom, color=colour, label=phase)
            bottom += percent
    axes.set(title="sagehop's step, %", ylim=(0, 100))


def _plot_memory(axes: Axes, points: list[PointRecord]) -> None:
    for label, colour in COLOURS.items():
        records = _timed_records(points, label)
        if records:
            peaks = [results.TO_GB * (record["peak_bytes"] or 0) for record in records.values()]
            axes.plot(list(records), peaks, marker="o", color=colour)
    _, top = axes.get_ylim()
    axes.set(title="Peak memory of the steps, GB", ylim=(0, 1.1 * top))


def _timed_records(points: list[PointRecord], label: str) -> dict[int, EntrantRecord]:
    """An entrant's records by the number of their point, where it finished at least one round."""
    records = {}
    for number, point in enumerate(points):
        record = point["entrants"].get(label)
        if record and record.get("rounds"):
            records[number] = record
    return records
