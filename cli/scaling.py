"""`sagehop bench scaling` and `sagehop bench diff`."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sagehop.bench.scaling.sweeps import SWEEPS
from sagehop.cli.progress import log_lines
from sagehop.cli.settings import HELP

Dgl = Annotated[str | None, typer.Option(help="A Python interpreter that has DGL; else this one, if so.")]
Pyg = Annotated[str | None, typer.Option(help="The same, for PyG with pyg-lib and torch_sparse.")]

WIDTHS = (-10, -9, -19, 8, 12, 23, 8, 8, 8, 11, 11, 10)
CHANGE_WIDTHS = (-10, -9, 9, 8, 9, 9, 8, 9, 8)
SCALE, QUICK_SCALE = 0.2, 0.01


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
    rounds: Annotated[int | None, typer.Option(help="Turns that each entrant gets.  [default: 5]")] = None,
    seconds: Annotated[float, typer.Option(help="An entrant's time limit at one point.", min=0)] = 900,
    device: Annotated[str, typer.Option(help=HELP["device"], metavar="auto|cpu|cuda")] = "auto",
) -> None:
    """Sweep one thing at a time, beside the installed peers. The same command resumes a stopped sweep."""
    from sagehop.bench.process import find_peers
    from sagehop.bench.scaling import report, results
    from sagehop.bench.scaling.running import Request, Sweeper

    scale = (QUICK_SCALE if quick else SCALE) if scale is None else scale
    rounds = (3 if quick else 5) if rounds is None else rounds
    path = str(store.absolute()) if store else None
    request = Request(path, scale, find_peers(dgl, pyg), interfaces, rounds, device)
    sweeper = Sweeper(request, out, seconds)
    with log_lines(progress=False):
        for number, point in enumerate(sweeper.run(sweeps or [], quick)):
            if number == 0:
                print(f"{results.machine(sweeper.saved)}\n{_line(results.HEADINGS, WIDTHS)}")
            print(*(_line(row, WIDTHS) for row in results.rows(point)), sep="\n", flush=True)
    print(f"Wrote {out / results.MANIFEST.file} and {out / report.FILE}")


def diff(
    old: Annotated[Path, typer.Argument(help="A results.json, or its folder.")],
    new: Annotated[Path, typer.Argument(help="Another.")],
) -> None:
    """Compare the results of two scaling sweeps."""
    from sagehop.bench.scaling import results

    both = results.read(old), results.read(new)
    print(f"First: {results.machine(both[0])}\nThen:  {results.machine(both[1])}")
    print(*(_line(row, CHANGE_WIDTHS) for row in (results.CHANGES, *results.changes(*both))), sep="\n")


def _line(cells: Sequence[str], widths: Sequence[int]) -> str:
    """A negative width aligns to the left."""
    pairs = itertools.zip_longest(cells, widths, fillvalue=0)
    return " ".join(f"{cell:{'>' if width > 0 else '<'}{abs(width) or ''}}" for cell, width in pairs).rstrip()  # type: ignore[operator,arg-type]
