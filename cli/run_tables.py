"""Runs' summaries as a table, with a column for each run."""

from typing import NamedTuple

from sagehop.train.runs.summary import Summary
from sagehop.train.spelling import as_typed, format_score, printable
from sagehop.train.tuning.record import Record

NOTHING = "-"
SHOWN_THRESHOLDS = 4


class Run(NamedTuple):
    """`search` is the one that left it, if any."""

    summary: Summary
    search: Record | None


def render(runs: list[Run]) -> str:
    summaries = [run.summary for run in runs]
    heading = "Settings that differ" if len(runs) > 1 else "Settings that are not the defaults"
    facts = _rows([_facts(summary) for summary in summaries])
    scores = _rows([_other_scores(summary) for summary in summaries])
    settings = _setting_rows(summaries)

    every_row = [*facts, *scores, *settings]
    widths = [max(map(len, column)) for column in zip(*every_row, strict=True)]

    def aligned(rows: list[list[str]]) -> list[str]:
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    sections = [
        aligned(facts),
        ["Other scores", *aligned(scores)] if scores else [],
        [heading, *aligned(settings)] if settings else [],
        [printable(note) for note in _notes(runs)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _rows(columns: list[dict[str, str]]) -> list[list[str]]:
    """A label and each run's cell, for every label for which some run has one."""
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label) or NOTHING for column in columns)] for label in labels]
    return [[printable(cell) for cell in row] for row in rows if set(row[1:]) != {NOTHING}]


def _facts(summary: Summary) -> dict[str, str]:
    return {
        "run": summary.folder,
        "state": summary.state,
        "epochs": f"{summary.epochs} of {summary.settings['epochs']}" if summary.settings else "",
        "best epoch": as_typed(summary.best_epoch),
        "dataset": as_typed(summary.dataset),
        "task": as_typed(summary.task),
        "metric": as_typed(summary.metric),
        "valid": _score(summary.valid),
        "test": _score(summary.test),
        "ranked among": _candidates(summary),
        "threshold": _threshold(summary.threshold),
        "target scale": as_typed(summary.target_scale),
        "own code": ", ".join(summary.own_code),
        "time": "" if summary.seconds is None else f"{summary.seconds:,.1f} s",
        "hardware": _hardware(summary),
    }


def _other_scores(summary: Summary) -> dict[str, str]:
    metrics = dict.fromkeys(metric for scores in summary.scores.values() for metric in scores)
    return {
        f"{split} {metric}": _score(scores.get(metric))
        for metric in metrics
        for split, scores in summary.scores.items()
        if metric != summary.metric
    }


def _setting_rows(summaries: list[Summary]) -> list[list[str]]:
    """For one run those that differ from the defaults, and for several those that differ among them."""
    if len(summaries) == 1:
        shown = set(summaries[0].changed_settings())
    else:
        known = [summary.settings for summary in summaries if summary.settings]
        shown = {
            name for settings in known for name in settings if any(settings[name] != each.get(name) for each in known)
        }
    shown -= {"metric", "task"}  # they have rows already
    return _rows(
        [{name: as_typed(value) for name, value in each.settings.items() if name in shown} for each in summaries]
    )


def _notes(runs: list[Run]) -> list[str]:
    notes = []
    for summary, search in runs:
        whose = f"{summary.folder}: " if len(runs) > 1 else ""
        if search:
            notes.append(f"{whose}Search: {search.in_a_line()}.")
        notes += [whose + problem for problem in summary.problems]
    if len({run.summary.data for run in runs} - {None}) > 1:
        notes.append("These runs trained on different data, so their scores do not compare.")
    if len({run.summary.metric for run in runs} - {None}) > 1:
        notes.append("These runs have different metrics, so their valid and test rows do not compare.")
    if len({run.summary.candidates for run in runs} - {None}) > 1:
        notes.append("These runs ranked their links among different candidates, so their scores do not compare.")
    return notes


def _score(score: float | None) -> str:
    return "" if score is None else format_score(score)


def _candidates(summary: Summary) -> str:
    if summary.candidates is None:
        return ""
    return f"{'all' if summary.all_candidates else 'a fixed sample of'} {summary.candidates:,} candidates"


def _threshold(threshold: float | list[float] | None) -> str:
    if threshold is None:
        return ""
    each = threshold if isinstance(threshold, list) else [threshold]
    if len(each) > SHOWN_THRESHOLDS:
        return f"{min(each):.4g} to {max(each):.4g}, for {len(each):,} labels"
    return ", ".join(f"{value:.4g}" for value in each)


def _hardware(summary: Summary) -> str:
    hardware = summary.hardware
    if not hardware:
        return ""
    device = hardware.get("gpu") or f"{hardware.get('cpu')}, {hardware.get('threads')} thread(s)"
    ranks = hardware.get("ranks", 1)
    return device if ranks == 1 else f"{ranks} ranks: {device}"
