"""`import_tables` and `import_dataset`: the functions behind `sagehop import`."""

import re
from collections.abc import Iterable, Sequence

from sagehop.graph import ogb, store
from sagehop.graph.datasets import downloads, load_dataset
from sagehop.graph.encoding import read_encoding
from sagehop.graph.graph import Graph
from sagehop.graph.tables.request import FeatureSource, Request
from sagehop.graph.tables.schema import TASKS, Schema
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.disk.files import PathLike, as_path, require_vacant
from sagehop.runtime.limits import free_memory

DEFAULT_MEMORY = 2 * 10**9
LEAST_MEMORY = 100 * 10**6
SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?:(?P<prefix>[KMGT])(?P<binary>I?))?B?")
POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}
Names = str | Sequence[str] | None


def import_tables(
    edges: object,
    nodes: object,
    out: PathLike,
    *,
    label: Names = None,
    id: str | None = None,
    src: str | None = None,
    dst: str | None = None,
    split: str | None = None,
    features: Names = None,
    exclude: Names = None,
    keep: Names = None,
    feature_file: FeatureSource | None = None,
    categories: Names = None,
    lists: Names = None,
    numbers: Names = None,
    directed: bool = False,
    task: str | None = None,
    positive: object = None,
    unlabelled: object = None,
    decimal: str | None = None,
    hash_lines: str | None = None,
    drop_dangling: bool = False,
    add_missing_nodes: bool = False,
    like: PathLike | None = None,
    accept_shift: bool = False,
    seed: int = 0,
    memory: int | str | None = None,
) -> Graph:
    """Write a store from a table of edges and one of nodes, and open it. `graph.audit` says what was done.

    Args:
        edges, nodes: Each a file, a folder of parts or a data frame, or a list of those.
        out: The store. It must not exist.
        label: The column to predict, or several of zeros and ones. It may be left out only with `like`.
        id, src, dst, split: Columns, if their names or places do not say.
        features: The only columns to use. By default all that can be used.
        exclude: Columns not to use.
        keep: Columns to use although they give the label away, which is otherwise an error.
        feature_file: More features. A `.npy` file or an array, in the node table's row order; or a JSON file or a
            dict of `{id: [tokens]}`, which is joined by id. `keep`, `lists` and `numbers` know it as `feature-file`.
        categories, lists, numbers: Columns to read as such, whatever they look like.
        directed: Whether edges run one way only.
        task: binary, multi-class, multi-label or regression, if the label's values do not say.
        positive: Of two classes, the positive one.
        unlabelled: A value of the label, or a list of them, that marks a node as having none.
        decimal: point or comma, if the numbers do not say.
        hash_lines: comments or rows, if it is not clear what the lines that start with # are.
        drop_dangling: Whether to leave out an edge or a key of an unknown node, which is otherwise an error.
        add_missing_nodes: Whether to add such a node instead, with no label and missing features.
        like: A run's folder. The graph is encoded exactly as that run's was.
        accept_shift: Whether to take columns whose values are far from what that run saw, which is otherwise an error.
        seed: Fixes a split that no column gives.
        memory: Bytes to work in, or a size such as "4GB". Beyond it the work spills to disk beside `out`.
    """
    from sagehop.graph.tables.importer import Importer  # it loads Arrow, which training does not need

    _require_choice("--task", task, TASKS)
    _require_choice("--decimal", decimal, ("point", "comma"))
    _require_choice("--hash-lines", hash_lines, ("comments", "rows"))
    schema = None if like is None else _schema_of(like)
    if schema is None and label in (None, "", []):
        raise InputError("Name the column to predict with --label, or encode the graph as a run's was with --like.")
    if schema is not None:
        decided = {
            "features": features,
            "keep": keep,
            "categories": categories,
            "lists": lists,
            "numbers": numbers,
            "task": task,
            "positive": positive,
            "directed": True if directed and not schema.directed else None,
        }
        for name, given in decided.items():
            if given is not None:
                raise InputError(f"--{name} cannot go with --like: the run decides it.")
    request = Request(
        edges=_sources(edges, "edges"),
        nodes=_sources(nodes, "nodes"),
        label=_texts(label),
        id=_text_or_none(id),
        src=_text_or_none(src),
        dst=_text_or_none(dst),
        split=_text_or_none(split),
        features=None if features is None else _texts(features),
        exclude=_texts(exclude),
        keep=_texts(keep),
        feature_file=feature_file,
        categories=_texts(categories),
        lists=_texts(lists),
        numbers=_texts(numbers),
        directed=bool(directed),
        task=task,
        positive=positive,
        unlabelled=_texts(unlabelled),
        decimal=decimal,
        hash_lines=hash_lines,
        drop_dangling=drop_dangling,
        add_missing_nodes=add_missing_nodes,
        like=schema,
        accept_shift=accept_shift,
        seed=whole(seed, "seed"),
        memory=_bytes(memory),
    )
    with store.building(as_path(out)) as draft:
        Importer(request, draft).run()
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
    path = as_path(out)
    require_vacant(path)
    name = dataset.lower()
    if name in ogb.DATASETS:
        folder = ogb.locate(name, downloads(data_root))
        ogb.convert(name, folder, path, directed=directed, memory=_bytes(memory) // 2)
    elif directed:
        raise InputError(f"--directed does not apply to {dataset}.")
    else:
        load_dataset(dataset, data_root).save(path)
    return Graph.open(path)


def _schema_of(run: PathLike) -> Schema:
    folder = as_path(run)
    if not folder.is_dir():
        raise InputError(f"--like names {folder}, which is not a run's folder.")
    encoding = read_encoding(folder) or {}
    if "features" not in encoding:
        raise InputError(f"{folder} is not a run on imported tables, so there is no encoding to copy.")
    try:
        return Schema.from_json(encoding)
    except (KeyError, TypeError) as error:
        raise InputError(f"The encoding in {folder} is damaged: {error}.") from error


def _require_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}, not {value!r}.")


def _sources(tables: object, name: str) -> list[object]:
    sources = list(tables) if isinstance(tables, list | tuple) else [tables]
    if not sources:
        raise InputError(f"No table of {name} was given.")
    return sources


def _text_or_none(name: object) -> str | None:
    return None if name is None else str(name)


def _texts(values: object) -> list[str]:
    """One value or several. A frame's columns may be named by numbers."""
    if values is None:
        return []
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    texts = [str(value).strip() for value in several]
    return [text for text in texts if text]


def _bytes(size: int | str | None) -> int:
    if size is None:
        return max(LEAST_MEMORY, min(DEFAULT_MEMORY, free_memory() // 2))
    parsed = SIZE.fullmatch(str(size).strip().upper())
    if parsed:
        base = 1024 if parsed["binary"] else 1000
        count = float(parsed["number"]) * base ** POWERS[parsed["prefix"]]
        if count >= LEAST_MEMORY:
            return int(count)
    raise InputError(f"--memory must be a size of at least 100MB, such as 4GB, not {size!r}.")
