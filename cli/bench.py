"""`sagehop bench`."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagehop.bench.tasks import DEFAULT_TASKS, TASKS
from sagehop.cli.options import AsJson, DataRoot, Dgl, Pyg
from sagehop.cli.progress import log_lines
from sagehop.runtime import InputError

if TYPE_CHECKING:
    from sagehop.bench.compare import Row

SHOWN_AS = {"score": (100, "%"), "operations": (1, "ops"), "bytes": (1e-6, "MB")}  # a factor and a unit
COLUMNS = "{:<22}{:<20}{:>11}{:>24}{:>9}{:>8}"


def bench(
    context: typer.Context,
    store: Annotated[Path | None, typer.Option(help="The plain graph; else one is generated at --scale.")] = None,
    typed_store: Annotated[Path | None, typer.Option(help="The same, for the tasks on several types.")] = None,
    timed_store: Annotated[Path | None, typer.Option(help="The same, for the timed-* tasks.")] = None,
    scale: Annotated[float, typer.Option(help="Size of the generated graphs.")] = 1.0,
    tasks: Annotated[str, typer.Option(help=f"Some of: {', '.join(TASKS)}.")] = ",".join(DEFAULT_TASKS),
    dgl: Dgl = None,
    pyg: Pyg = None,
    rounds: Annotated[int, typer.Option(help="Turns that each entrant gets.")] = 5,
    epochs: Annotated[int, typer.Option(help="Epochs of the two tasks on accuracy.")] = 20,
    goal: Annotated[float | None, typer.Option(help="The score of time-to-accuracy, if it is known.")] = None,
    data_root: DataRoot = None,
    as_json: AsJson = False,
) -> None:
    """Time sagehop beside DGL and PyG on the CPU, in interleaved rounds."""
    if context.invoked_subcommand:
        _refuse_options_before_subcommand(context)
        return
    import torch

    from sagehop.bench.compare import compare
    from sagehop.bench.process import find_peers
    from sagehop.train.machine import hardware, versions

    peers = find_peers(dgl, pyg)
    names = [name.strip() for name in tasks.split(",")]
    graph = _describe_graphs([store, typed_store, timed_store], scale)
    machine = hardware(torch.device("cpu"))
    rows = compare(
        names,
        store=store,
        typed_store=typed_store,
        timed_store=timed_store,
        scale=scale,
        peers=peers,
        rounds=rounds,
        epochs=epochs,
        goal=goal,
        data_root=data_root,
    )
    with log_lines():
        if as_json:
            finished = list(rows)
            report = {"graph": graph, "hardware": machine, "versions": versions()}
            print(json.dumps(report | {"rows": [dataclasses.asdict(row) for row in finished]}, indent=2))
        else:
            title = f"{machine['cpu']}, {machine['threads']} threads. Graph, but for Cora's tasks: {graph}."
            finished = _print_table(title, rows)
    if any(row.error for row in finished):
        raise typer.Exit(1)


def _describe_graphs(stores: list[Path | None], scale: float) -> str:
    given = ", ".join(str(store) for store in stores if store)
    generated = f"generated, scale {scale}"
    return f"{given}; any other is {generated}" if given else generated


def _refuse_options_before_subcommand(context: typer.Context) -> None:
    """They are this command's own, so the subcommand would silently run without them."""
    for name in context.params:
        source = context.get_parameter_source(name)
        if source is not None and source.name == "COMMANDLINE":
            raise InputError(f"Put the options after '{context.invoked_subcommand}'.")


def _print_table(title: str, rows: Iterator["Row"]) -> list["Row"]:
    """Print each row as soon as it is measured. The title waits for the first, so that bad input prints nothing."""
    printed: list[Row] = []
    for row in rows:
        if not printed:
            print(title)
            print(COLUMNS.format("task", "entrant", "median", "spread of the rounds", "peak GB", "ratio"))
        print(_line(row), flush=True)
        printed.append(row)
    return printed


def _line(row: "Row") -> str:
    if row.median is None:
        return COLUMNS.format(row.task, row.entrant, f"failed: {row.error}", "", "", "").rstrip()
    if row.unit in SHOWN_AS:
        factor, unit = SHOWN_AS[row.unit]
    elif row.median >= 10:
        factor, unit = 1, "s"
    else:
        factor, unit = 1000, "ms"
    style = f",.{_decimals(row.median * factor)}f"
    median = f"{row.median * factor:{style}} {unit}"
    spread = f"{min(row.rounds) * factor:{style}} - {max(row.rounds) * factor:{style}}"
    # The work of `help` is done in a child of the worker, so the worker's own peak says nothing of it.
    peak = f"{row.peak_bytes / 1e9:.2f}" if row.peak_bytes and row.task != "help" else ""
    ratio = f"{row.ratio:.2f}x" if row.ratio else ""
    figures = COLUMNS.format(row.task, row.entrant, median, spread, peak, ratio)
    return f"{figures}  {row.note}" if row.note else figures


def _decimals(value: float) -> int:
    if value < 1:
        return 3
    return 2 if value < 10 else 1
