"""`sagehop schema`."""

from pathlib import Path
from typing import Annotated

import typer

TABLES = "CSV, TSV, JSON Lines or Parquet, or a folder of parts."
LABEL = "What to predict, if the names do not say: COLUMN or TABLE.COLUMN, or none to learn the links."
DATE_ORDER = "For dates such as 01/02/2008."


def schema(
    tables: Annotated[list[Path], typer.Argument(help=TABLES, metavar="TABLE...")],
    out: Annotated[Path, typer.Option(help="The TOML file to write. It must not exist.")],
    label: Annotated[str | None, typer.Option(help=LABEL, metavar="COLUMN")] = None,
    date_order: Annotated[str | None, typer.Option(help=DATE_ORDER, metavar="day-first|month-first")] = None,
) -> None:
    """Propose a schema for several tables, to check and then to pass to `import --schema`."""
    from sagehop.graph import propose_schema

    print(propose_schema(tables, out, label=label, date_order=date_order))
