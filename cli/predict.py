"""`sagehop predict`."""

from pathlib import Path
from typing import Annotated

import typer

from sagehop.cli.options import DataRoot, Device
from sagehop.cli.progress import is_first_rank, log_lines
from sagehop.cli.settings import HELP, THRESHOLD_HELP


def predict(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    out: Annotated[Path, typer.Option(help="A .parquet or .csv file.")],
    dataset: Annotated[str | None, typer.Argument(help="The graph; else the one that the run trained on.")] = None,
    top: Annotated[int | None, typer.Option(help="For links, each source's K best targets.", metavar="K")] = None,
    pairs: Annotated[Path | None, typer.Option(help="For links, a table of pairs to score.", metavar="FILE")] = None,
    nodes: Annotated[
        list[Path] | None, typer.Option(help="A table or a plain list of the ids wanted; else all.", metavar="FILE")
    ] = None,
    at: Annotated[
        str | None, typer.Option(help="Score a timed graph as of then; else after its last event.", metavar="TIME")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the last hidden layer's output.")] = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a named column for each class or label.")
    ] = False,
    threshold: Annotated[str | None, typer.Option(help=THRESHOLD_HELP, metavar="RULE")] = None,
    device: Device = "auto",
    data_root: DataRoot = None,
    scratch: Annotated[Path | None, typer.Option(help=HELP["scratch"])] = None,
    distributed: Annotated[bool, typer.Option(help="Under torchrun or srun, the processes share the work.")] = True,
) -> None:
    """Write a trained model's prediction for each node, by your own ids.

    A run that learned links writes embeddings, or with --top recommendations, or with --pairs their scores.
    """
    import sagehop.train

    first_rank = is_first_rank(distributed)
    with log_lines(progress=first_rank):
        sagehop.train.predict(
            run,
            dataset,
            out,
            top=top,
            pairs=pairs,
            nodes=nodes,
            at=at,
            embeddings=embeddings,
            probabilities=probabilities,
            threshold=threshold,
            device=device,
            data_root=data_root,
            scratch=scratch,
            distributed=distributed,
        )
    if first_rank:
        print(f"Wrote {out}")
