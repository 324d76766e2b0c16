"""`sagehop evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from sagehop.cli.options import AsJson, DataRoot, Device
from sagehop.cli.progress import log_lines
from sagehop.cli.settings import HELP

THRESHOLD_HELP = "In place of the run's: a probability, or macro-f1, precision=0.9 or recall=0.8 on its own graph."


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    dataset: Annotated[str | None, typer.Argument(help="The graph; else the one that the run trained on.")] = None,
    out: Annotated[Path | None, typer.Option(help="An .html file; else report.html in the run's folder.")] = None,
    split: Annotated[
        str | None,
        typer.Option(help="What to score; else the test split.", metavar="test|valid|train|all"),
    ] = None,
    threshold: Annotated[str | None, typer.Option(help=THRESHOLD_HELP, metavar="RULE")] = None,
    trained_on: Annotated[
        str | None, typer.Option(help="The graph that the run trained on, if it has moved.", metavar="STORE")
    ] = None,
    as_json: AsJson = False,
    device: Device = "auto",
    data_root: DataRoot = None,
    scratch: Annotated[Path | None, typer.Option(help=HELP["scratch"])] = None,
) -> None:
    """Score a run beside a constant guess and gradient boosting, and write an HTML report.

    A run that learned links stands beside popularity, and Adamic-Adar or item-to-item neighbours.
    """
    import sagehop.train

    with log_lines():
        evaluation = sagehop.train.evaluate(
            run,
            dataset,
            out,
            split=split,
            threshold=threshold,
            trained_on=trained_on,
            device=device,
            data_root=data_root,
            scratch=scratch,
        )
    print(evaluation.to_json() if as_json else evaluation)
