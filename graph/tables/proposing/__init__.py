"""`sagehop schema`: a schema file, proposed from the tables' names and values.

`samples` reads the top of each table. From those, `labelling` finds the labels, `keys` the ids, `linking` the columns
that hold another table's ids, and `timing` the times. `sections` puts that into the `draft` of a file.
"""

import os
from collections.abc import Sequence

from sagehop.graph.tables.proposing.draft import Proposal
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path, atomic, require_vacant


def propose_schema(
    tables: PathLike | Sequence[PathLike], out: PathLike, *, label: str | None = None, date_order: str | None = None
) -> Proposal:
    """Write a schema for these tables, to read and edit. The result lists what in it has two readings.

    Args:
        tables: Each a file, or a folder of parts.
        out: The TOML file. It must not exist.
        label: The column to predict, as `COLUMN` or `TABLE.COLUMN`, if the names do not say. With "none", the links.
        date_order: day-first or month-first, for dates such as 01/02/2008.
    """
    from sagehop.graph.tables.proposing import proposer  # it loads Arrow, which training does not need

    sources = list(tables) if isinstance(tables, list | tuple) else [tables]
    paths = [as_path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if not paths or len(paths) < len(sources):
        raise InputError("A schema names files, so give the paths of the tables. Save a data frame as Parquet first.")
    file = as_path(out)
    require_vacant(file)
    draft = proposer.propose(paths, file, label, date_order)
    with atomic(file) as unfinished:
        unfinished.write_text(draft.text(), encoding="utf-8")
        require_vacant(file)  # the tables may have taken a while to read
    return draft.proposal()
