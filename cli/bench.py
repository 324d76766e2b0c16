"""`sagehop bench`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagehop.bench.tasks import DEFAULT_TASKS, TASKS
from sagehop.cli.progress import log_lines
from sagehop.cli.scaling import Dgl, Pyg
from sagehop.cli.settings import HELP
from sagehop.runtime import InputError

if TYPE_CHECKING:
    from sagehop.bench.compare import Row

COLUMNS = "{:<15}{:<20}{:>11}{:>24}{:>9}{:>8}"


def bench(
    context: typer.Context,
    store: Annotated[Path | None, typer.Option(help="The graph; else one is generated at --scale.")] = None,
    scale: Annotated[float, typer.Option(help="Size of the generated graph.")] = 1.0,
    tasks: Annotated[str, typer.Option(help=f"Some of: {', '.join(TASKS)}.")] = ",".join(DEFAULT_TASKS),
    dgl: Dgl = None,
    pyg: Pyg = None,
    rounds: Annotated[int, typer.Option(help="Turns that each entrant gets.")] = 5,
    epochs: Annotated[int, typer.Option(help="Epochs of the accuracy task.")] = 20,
    data_root: Annotated[Path | None, typer.Option(help=HELP["data_root"])] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time sagehop beside DGL and PyG on the CPU, in interleaved rounds."""
    if context.invoked_subcommand:
        if any(getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE" for name in context.params):
            raise InputError(f"Put the options after '{context.invoked_subcommand}'.")
        return
    import torch

    from sagehop.bench.compare import compare
    from sagehop.bench.process import find_peers
    from sagehop.train.machine import hardware, versions

    peers = find_peers(dgl, pyg)
    names = [name.strip() for name in tasks.split(",")]
    graph, machine = str(store or f"generated, scale {scale}"), hardware(torch.device("cpu"))
    rows: list[Row] = []
    with log_lines():
        for row in compare(
            names, store=store, scale=scale, peers=peers, rounds=rounds, epochs=epochs, data_root=data_root
        ):
            if not as_json:
                if not rows:
                    print(f"{machine['cpu']}, {machine['threads']} threads. Graph, but for Cora's tasks: {graph}.")
                    print(COLUMNS.format("task", "entrant", "median", "spread of the rounds", "peak GB", "ratio"))
                print(_line(row), flush=True)
            rows.append(row)
    if as_json:
        report = {"graph": graph, "hardware": machine, "versions": versions()}
        print(json.dumps(report | {"rows": [dataclasses.asdict(row) for row in rows]}, indent=2))
    if any(row.error for row in rows):
        raise typer.Exit(1)


def _line(row: "Row") -> str:
    if row.median is None:
        return COLUMNS.format(row.task, row.entrant, f"failed: {row.error}", "", "", "").rstrip()
    factor, unit = (100, "%") if row.unit == "score" else (1, "s") if row.median >= 10 else (1000, "ms")
    digits = 3 if row.median * factor < 1 else 2 if row.median * factor < 10 else 1
    median, low, high = (f"{value * factor:,.{digits}f}" for value in (row.median, min(row.rounds), max(row.rounds)))
    peak = f"{row.peak_bytes / 1e9:.2f}" if row.peak_bytes and row.task != "help" else ""
    ratio = f"{row.ratio:.2f}x" if row.ratio else ""
    return COLUMNS.format(row.task, row.entrant, f"{median} {unit}", f"{low} - {high}", peak, ratio)
