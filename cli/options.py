"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from sagehop.cli.settings import HELP

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataRoot = Annotated[Path | None, typer.Option(help=HELP["data_root"])]
Device = Annotated[str, typer.Option(help=HELP["device"], metavar="auto|cpu|cuda")]
NewStore = Annotated[Path, typer.Option(help="The store to write. It must not exist.")]
Dgl = Annotated[str | None, typer.Option(help="A Python interpreter that has DGL; else this one, if so.")]
Pyg = Annotated[str | None, typer.Option(help="The same, for PyG with pyg-lib and torch_sparse.")]
