"""`sagehop bench scaling` and `sagehop bench diff`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sagehop.bench.scaling.sweeps import SWEEPS
from sagehop.cli.options import Device, Dgl, Pyg
from sagehop.cli.progress import log_lines

# Each column's alignment and width, as a format spec. The last column is a remark of any length.
RESULT_COLUMNS = ("<10", "<9", "<19", ">8", ">12", ">23", ">8", ">8", ">8", ">11", ">11", ">10", "")
CHANGE_COLUMNS = ("<10", "<9", ">9", ">8", ">9", ">9", ">8", ">9", ">8", "")
SCALE = 0.2
QUICK_SCALE = 0.01
ROUNDS = 5
QUICK_ROUNDS = 3


def scaling(
    sweeps: Annotated[
        list[str] | None, typer.Argument(help=f"Some of {', '.join(SWEEPS)}; or with values, as hidden=64/128.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for results.json and report.html.")] = Path("scaling"),
    store: Annotated[Path | None, typer.Option(help="Your own graph; else generated ones.")] = None,
    scale: Annotated[float | None, typer.Option(help=f"Size of the generated graph.  [default: {SCALE}]")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer and smaller points: about two minutes.")] = False,
    dgl: Dgl = None,
    pyg: Pyg = None,
    interfaces: Annotated[bool, typer.Option("--interfaces", help="Also your own loop, and a PyG script.")] = False,
    rounds: Annotated[int | None, typer.Option(help=f"Turns that each entrant gets.  [default: {ROUNDS}]")] = None,
    seconds: Annotated[float, typer.Option(help="An entrant's time limit at one point.", min=0)] = 900,
    device: Device = "auto",
) -> None:
    """Sweep one thing at a time, beside the installed peers. The same command resumes a stopped sweep."""
    from sagehop.bench.process import find_peers
    from sagehop.bench.scaling import report, results
    from sagehop.bench.scaling.running import Request, Sweeper

    if scale is None:
        scale = QUICK_SCALE if quick else SCALE
    if rounds is None:
        rounds = QUICK_ROUNDS if quick else ROUNDS
    request = Request(
        store=str(store.absolute()) if store else None,
        scale=scale,
        peers=find_peers(dgl, pyg),
        interfaces=interfaces,
        rounds=rounds,
        device=device,
    )
    sweeper = Sweeper(request, out, seconds)
    with log_lines(progress=False):
        for number, point in enumerate(sweeper.run(sweeps or [], quick)):
            if number == 0:  # only now, so that bad input prints nothing
                print(results.machine(sweeper.saved))
                _print_row(results.HEADINGS, RESULT_COLUMNS)
            for row in results.rows(point):
                _print_row(row, RESULT_COLUMNS)
    print(f"Wrote {out / results.MANIFEST.file} and {out / report.FILE}")


def diff(
    old: Annotated[Path, typer.Argument(help="A results.json, or its folder.")],
    new: Annotated[Path, typer.Argument(help="Another.")],
) -> None:
    """Compare the results of two scaling sweeps."""
    from sagehop.bench.scaling import results

    before = results.read(old)
    after = results.read(new)
    print(f"First: {results.machine(before)}")
    print(f"Then:  {results.machine(after)}")
    _print_row(results.CHANGE_HEADINGS, CHANGE_COLUMNS)
    for row in results.changes(before, after):
        _print_row(row, CHANGE_COLUMNS)


def _print_row(cells: Sequence[str], columns: Sequence[str]) -> None:
    padded = [format(cell, column) for cell, column in zip(cells, columns, strict=True)]
    print(" ".join(padded).rstrip(), flush=True)
