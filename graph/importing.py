"""`import_tables`, `import_schema` and `import_dataset`: the functions behind `sagehop import`."""

import dataclasses
from collections.abc import Sequence

from sagehop.graph import ogb, store
from sagehop.graph.datasets import downloads, load_dataset
from sagehop.graph.graph import Graph
from sagehop.graph.half import halve_features_in
from sagehop.graph.tables.request import EdgeRequest, FeatureSource, LabelRequest, NodeRequest, Request
from sagehop.graph.tables.requesting.arguments import (
    memory_in_bytes,
    options_from,
    refuse_what_the_run_decides,
    refuse_without,
    require_choice,
    schema_of,
    sources,
    text_or_none,
    texts,
)
from sagehop.graph.tables.requesting.like import following
from sagehop.graph.tables.schema import TASKS, Schema
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path, require_vacant

Names = str | Sequence[str] | None
NAME_THE_LABEL = "Name the column to predict with --label."


def import_tables(
    edges: object,
    nodes: object = None,
    out: PathLike | None = None,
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
    bipartite: bool = False,
    nodes_of: str | None = None,
    weight: str | None = None,
    time: str | None = None,
    edge_split: str | None = None,
    node_time: str | None = None,
    date_order: str | None = None,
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
    half: bool = False,
    memory: int | str | None = None,
) -> Graph:
    """Write a store from a table of edges and any table of nodes, and open it. `graph.audit` says what was done.

    Args:
        edges, nodes: Each a file, a folder of parts or a data frame, or a list of those. With no `nodes`, the nodes
            are the ids that the edges name.
        out: The store. It must not exist.
        label: The column to predict, or several of zeros and ones. With none, training learns the links.
        id, src, dst, split: Columns, if their names or places do not say.
        features: The only columns to use. By default all that can be used.
        exclude: Columns not to use.
        keep: Columns to use although they give the label away, which is otherwise an error.
        feature_file: More features. A `.npy` file or an array, in the node table's row order; or a JSON file or a
            dict of `{id: [tokens]}`, which is joined by id. `keep`, `lists` and `numbers` know it as `feature-file`.
        categories, lists, numbers: Columns to read as such, whatever they look like.
        directed: Whether edges run one way only.
        bipartite: Whether the edges' two columns hold two types of node, which are then named by them.
        nodes_of: Which of those two columns' nodes `nodes` lists, if names and values do not say.
        weight, time: Columns of the edges. Repeated edges add up their weights, and with a time are several events.
        edge_split: The edges' column of train, valid and test, for predicting links. With no `label`, one that
            plainly is such a column is taken, unless this is "none".
        node_time: The column that says when each node came to be.
        date_order: day-first or month-first, if dates such as 03/04/2020 do not say.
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
        half: Whether to keep dense features in float16, which halves their memory and keeps three digits.
        memory: Bytes to work in, or a size such as "4GB". Beyond it the work spills to disk beside `out`.
    """
    from sagehop.graph.tables.requesting.bipartite import as_bipartite, was_bipartite  # see `_imported`

    require_choice("--task", task, TASKS)
    options = options_from(
        decimal, date_order, hash_lines, drop_dangling, add_missing_nodes, accept_shift, seed, memory
    )
    schema = None if like is None else schema_of(like)
    if out is None:
        raise InputError("Name the store to write, with out=.")
    if nodes is None:
        of_columns = {"label": label, "id": id, "features": features, "exclude": exclude, "categories": categories}
        refuse_without("a node table", "Give one with --nodes.", **of_columns, node_time=node_time)
    has_labels = bool(texts(label) or (schema and schema.label))
    if not has_labels:
        refuse_without("labels", f"{NAME_THE_LABEL} For a split of the edges, see --edge-split.", split=split)
        refuse_without("labels", NAME_THE_LABEL, task=task, positive=positive, unlabelled=unlabelled)
    if schema is not None:
        refuse_what_the_run_decides(
            features=features,
            keep=keep,
            categories=categories,
            lists=lists,
            numbers=numbers,
            task=task,
            positive=positive,
            directed=True if directed and not schema.edges[0].directed else None,
            bipartite=True if bipartite and len(schema.nodes) == 1 else None,
        )
        bipartite = was_bipartite(schema)
    if nodes_of is not None and not bipartite:
        raise InputError("--nodes-of goes with --bipartite.")
    node_request = NodeRequest(
        name=NODE,
        options=options,
        tables=[] if nodes is None else sources(nodes, "nodes"),
        id=text_or_none(id),
        time=text_or_none(node_time),
        features=None if features is None else texts(features),
        exclude=texts(exclude),
        keep=texts(keep),
        feature_file=feature_file,
        categories=texts(categories),
        lists=texts(lists),
        numbers=texts(numbers),
    )
    edge_request = EdgeRequest(
        type=EDGE,
        options=options,
        tables=sources(edges, "edges"),
        src=text_or_none(src),
        dst=text_or_none(dst),
        weight=text_or_none(weight),
        time=text_or_none(time),
        split=text_or_none(edge_split),
        guesses_split=not has_labels,
        directed=bool(directed),
    )
    labels = LabelRequest(
        nodes=NODE,
        columns=texts(label),
        split=text_or_none(split),
        task=task,
        positive=positive,
        unlabelled=texts(unlabelled),
    )
    request = Request(
        nodes=[node_request], edges=[edge_request], labels=labels if has_labels else None, options=options
    )
    if bipartite:
        require_vacant(as_path(out))  # before the tables are read
        request = as_bipartite(request, text_or_none(nodes_of), schema)
    return _imported(request, schema, out, half)


def import_schema(
    schema: PathLike,
    out: PathLike,
    *,
    like: PathLike | None = None,
    date_order: str | None = None,
    task: str | None = None,
    positive: object = None,
    unlabelled: object = None,
    decimal: str | None = None,
    hash_lines: str | None = None,
    drop_dangling: bool = False,
    add_missing_nodes: bool = False,
    accept_shift: bool = False,
    seed: int = 0,
    half: bool = False,
    memory: int | str | None = None,
) -> Graph:
    """Write a store from the tables that a schema file describes, and open it. `graph.audit` says what was done.

    The other arguments are those of `import_tables`. One that the file has too overrides it.
    """
    from sagehop.graph.tables.requesting.from_file import request_from_file  # see `_imported`
    from sagehop.graph.tables.schema_file import read_schema_file

    require_choice("--task", task, TASKS)
    file = read_schema_file(schema)
    decimal = decimal or file.decimal
    date_order = date_order or file.date_order
    options = options_from(
        decimal, date_order, hash_lines, drop_dangling, add_missing_nodes, accept_shift, seed, memory
    )
    of_the_run = None if like is None else schema_of(like)
    if of_the_run is not None:
        refuse_what_the_run_decides(task=task, positive=positive)
    request = request_from_file(file, options, of_the_run)
    if request.labels is None:
        refuse_without("labels", "Add a section [labels].", task=task, positive=positive, unlabelled=unlabelled)
        return _imported(request, of_the_run, out, half)
    labels = dataclasses.replace(
        request.labels,
        task=task or request.labels.task,
        positive=request.labels.positive if positive is None else positive,
        unlabelled=texts(unlabelled) or request.labels.unlabelled,
    )
    return _imported(dataclasses.replace(request, labels=labels), of_the_run, out, half)


def import_dataset(
    dataset: str,
    out: PathLike,
    data_root: PathLike | None = None,
    *,
    directed: bool = False,
    half: bool = False,
    memory: int | str | None = None,
) -> Graph:
    """Write a named dataset's store, and open it. `directed` keeps ogbn-arxiv's edges as OGB gives them."""
    path = as_path(out)
    require_vacant(path)
    name = dataset.lower()
    if name in ogb.DATASETS:
        folder = ogb.locate(name, downloads(data_root))
        ogb.convert(name, folder, path, directed=directed, half=half, memory=memory_in_bytes(memory) // 2)
    elif directed or half:
        raise InputError(f"{'--directed' if directed else '--half'} does not apply to {dataset}.")
    else:
        load_dataset(dataset, data_root).save(path)
    return Graph.open(path)


def _imported(request: Request, like: Schema | None, out: PathLike, half: bool) -> Graph:
    from sagehop.graph.tables.importer import Importer  # it loads Arrow, which training does not need

    if like is not None:
        request = following(request, like)
    elif request.is_plain:
        request = request.renamed(NODE, EDGE)  # so that it is the same store, however it was described
    with store.building(as_path(out)) as draft:
        Importer(request, draft).run()
        if half:
            halve_features_in(draft.folder)
    return Graph.open(as_path(out))
