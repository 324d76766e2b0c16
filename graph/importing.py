"""`import_tables` and `import_dataset`: the functions behind `sagehop import`."""

import re
from collections.abc import Sequence
from typing import Any

from sagehop.graph import ogb, store
from sagehop.graph.datasets import downloads, load_dataset
from sagehop.graph.encoding import read_encoding
from sagehop.graph.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.files import PathLike, as_path, require_vacant
from sagehop.runtime.limits import free_memory

DEFAULT_MEMORY, LEAST_MEMORY = 2 * 10**9, 100 * 10**6
Names = str | Sequence[str] | None


def import_tables(
    edges: Any,
    nodes: Any,
    out: PathLike,
    *,
    label: Names = None,
    id: str | None = None,
    src: str | None = None,
    dst: str | None = None,
    split: str | None = None,
    features: Names = None,
    feature_file: Any = None,
    categories: Names = None,
    lists: Names = None,
    directed: bool = False,
    task: str | None = None,
    positive: Any = None,
    decimal: str | None = None,
    drop_dangling: bool = False,
    like: PathLike | None = None,
    seed: int = 0,
    memory: int | str | None = None,
) -> Graph:
    """Write a store from a table of edges and one of nodes, and open it. `graph.audit` says what was done.

    Args:
        edges, nodes: Each a CSV, TSV or Parquet file, a folder of parts, or a data frame.
        out: The store. It must not exist.
        label: The column to predict, or several of zeros and ones. It may be left out only with `like`.
        id, src, dst, split: Columns, if their names or places do not say.
        features: The only columns to use. By default all that can be used.
        feature_file: A `.npy` file or an array of more features, in the node table's row order.
        categories, lists: Columns to read as categories, or as lists, whatever they look like.
        directed: Whether edges run one way only.
        task: binary, multi-class, multi-label or regression, if the label's values do not say.
        positive: Of two classes, the positive one.
        decimal: point or comma, if the numbers do not say.
        drop_dangling: Whether to leave out an edge to an unknown node, which is otherwise an error.
        like: A run's folder. The graph is encoded exactly as that run's was.
        seed: Fixes a split that no column gives.
        memory: Bytes to work in, or a size such as "4GB". Beyond it the work spills to disk beside `out`.
    """
    from sagehop.graph.tables.database import database
    from sagehop.graph.tables.importer import Importer, Request
    from sagehop.graph.tables.labels import TASKS

    for name, value, choices in (("task", task, TASKS), ("decimal", decimal, ("point", "comma"))):
        if value not in (None, *choices):
            raise InputError(f"--{name} must be one of {', '.join(choices)}, not {value!r}.")
    encoding = None if like is None else _encoding_of(like)
    if encoding is None and label in (None, "", []):
        raise InputError("Name the column to predict with --label, or encode the graph as a run's was with --like.")
    fixed = {"features": features, "categories": categories, "lists": lists, "task": task, "positive": positive}
    for name, given in {
        **fixed,
        "directed": True if directed and encoding and not encoding["directed"] else None,
    }.items():
        if encoding and given is not None:
            raise InputError(f"--{name} cannot go with --like: the run decides it.")
    request = Request(
        edges=edges,
        nodes=nodes,
        label=[label] if isinstance(label, str) else _names(label),
        id=None if id is None else str(id),
        src=None if src is None else str(src),
        dst=None if dst is None else str(dst),
        split=None if split is None else str(split),
        features=None if features is None else _names(features),
        feature_file=feature_file,
        categories=_names(categories),
        lists=_names(lists),
        directed=bool(directed),
        task=task,
        positive=positive,
        decimal=decimal,
        drop_dangling=drop_dangling,
        seed=whole(seed, "seed"),
        memory=_bytes(memory),
        like=encoding,
    )
    with store.building(as_path(out)) as draft, database(draft.scratch, request.memory // 2) as opened:
        Importer(request, opened, draft).run()
    return Graph.open(as_path(out))


def import_dataset(
    dataset: str,
    out: PathLike,
    data_root: PathLike | None = None,
    *,
    directed: bool = False,
    memory: int | str | None = None,
) -> Graph:
    """Write a named dataset's store, and open it. `directed` keeps ogbn-arxiv's edges as OGB gives them."""
    require_vacant(path := as_path(out))
    if (name := dataset.lower()) in ogb.DATASETS:
        ogb.convert(name, ogb.locate(name, downloads(data_root)), path, directed=directed, memory=_bytes(memory) // 2)
    elif directed:
        raise InputError(f"--directed does not apply to {dataset}.")
    else:
        load_dataset(dataset, data_root).save(path)
    return Graph.open(path)


def _encoding_of(run: PathLike) -> dict[str, Any]:
    if not (folder := as_path(run)).is_dir():
        raise InputError(f"--like names {folder}, which is not a run's folder.")
    if "features" not in (encoding := read_encoding(folder) or {}):
        raise InputError(f"{folder} is not a run on imported tables, so there is no encoding to copy.")
    return encoding


def _names(names: Names) -> list[str]:
    """A frame's columns may be named by numbers."""
    listed = names.split(",") if isinstance(names, str) else [names] if isinstance(names, int) else names or ()
    return [text for name in listed if (text := str(name).strip())]


def _bytes(size: int | str | None) -> int:
    if size is None:
        return max(LEAST_MEMORY, min(DEFAULT_MEMORY, free_memory() // 2))
    parsed = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", str(size).strip().upper())
    count = parsed and float(parsed[1]) * (1024 if parsed[3] else 1000) ** " KMGT".index(parsed[2] or " ")
    if not count or count < LEAST_MEMORY:
        raise InputError(f"--memory must be a size of at least 100MB, such as 4GB, not {size!r}.")
    return int(count)
