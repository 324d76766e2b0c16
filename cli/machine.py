"""`sagehop doctor` and `sagehop gpu-check`."""

from pathlib import Path
from typing import Annotated

import typer

from sagehop.cli.options import Dgl, Pyg


def doctor() -> None:
    """Report versions, GPUs and limits, test a small job on each device, and name any fix."""
    from sagehop.train.health.doctor import examine

    healthy = True
    for finding in examine():
        print(f"{finding.topic:<20}{finding.fact}", flush=True)
        if finding.fix is not None:
            print(f"{'':<20}FIX: {finding.fix}", flush=True)
            healthy = False
    raise typer.Exit(0 if healthy else 1)


def gpu_check(
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path(),
    tests: Annotated[Path | None, typer.Option(help="The tests/gpu folder of a checkout.")] = None,
    data_root: Annotated[Path | None, typer.Option(help="A folder with Cora/raw; else its shape is generated.")] = None,
    scale: Annotated[float, typer.Option(help="Size of the generated graph.")] = 1.0,
    minutes: Annotated[float, typer.Option(help="What is not done by then is left out.")] = 9.5,
    only: Annotated[str, typer.Option(help="Run only the parts whose heading matches this expression.")] = "",
    dgl: Dgl = None,
    pyg: Pyg = None,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Run what can be run on the CPU.")] = False,
) -> None:
    """Test and time the GPU path beside its peers, and write one report."""
    from sagehop.bench.gpu_check import check
    from sagehop.bench.process import find_peers

    failures = check(
        out,
        tests=tests,
        data_root=data_root,
        scale=scale,
        seconds=60 * minutes,
        only=only,
        peers=find_peers(dgl, pyg),
        device="cpu" if rehearse else "cuda",
    )
    raise typer.Exit(1 if failures else 0)
