"""`sagehop info`. For runs it imports no torch."""

import dataclasses
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagehop.cli.options import AsJson, DataRoot
from sagehop.cli.progress import log_lines
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import as_path
from sagehop.runtime.disk.manifest import STORE, Json
from sagehop.train.recipes import OF_DATASETS

if TYPE_CHECKING:
    from sagehop.cli.run_tables import Run
    from sagehop.graph import Graph

NAMES_HELP = "Runs' folders, stores' paths or datasets' names."


def info(
    names: Annotated[list[str], typer.Argument(help=NAMES_HELP, metavar="RUN|STORE...")],
    as_json: AsJson = False,
    data_root: DataRoot = None,
) -> None:
    """Summarise a run, or several side by side; or print a graph's sizes, and the audit of its import.

    With --json, one name gives an object, and several give a list.
    """
    from sagehop.cli import run_tables

    runs = {name: _read_run(as_path(name)) for name in names if _is_run(name)}
    graphs = {name: _open_graph(name, data_root) for name in names if name not in runs}
    if as_json:
        found = [_run_as_json(runs[name]) if name in runs else _graph_as_json(name, graphs[name]) for name in names]
        print(json.dumps(found if len(found) > 1 else found[0], indent=2))
        return
    texts = [run_tables.render(list(runs.values()))] if runs else []
    for name, graph in graphs.items():
        heading = f"{run_tables.printable(name)}\n" if len(names) > 1 else ""
        texts.append(heading + _graph_as_text(name, graph))
    print("\n\n".join(texts))


def _is_run(name: str) -> bool:
    """A search that has no best run yet counts as one. A dataset's name is the dataset, as for every command."""
    from sagehop.train.runs import summary
    from sagehop.train.tuning.record import Record

    folder = as_path(name)
    if name.lower() in OF_DATASETS or (folder / STORE.file).exists():
        return False
    if summary.is_run(folder) or Record.exists(folder):
        return True
    if folder.is_dir():
        raise InputError(
            f"{folder} is not a sagehop store or run: it has neither {STORE.file} nor {summary.MANIFEST.file}. "
            f"For the runs in a folder, pass {folder / '*'}."
        )
    if not os.path.exists(folder):
        raise InputError(
            f"{name!r} is not a run's folder, a store's path or a dataset's name ({', '.join(OF_DATASETS)})."
        )
    return False


def _read_run(folder: Path) -> "Run":
    """One that is damaged must not hide the others."""
    from sagehop.cli.run_tables import Run
    from sagehop.train.runs import summary
    from sagehop.train.tuning.record import Record

    found = summary.Summary(str(folder), state="running" if summary.is_in_use(folder) else "stopped")
    search = None
    try:
        if summary.is_run(folder):
            found = summary.summarise(folder)
        if Record.exists(folder):
            search = Record.read(folder)
    except InputError as error:
        found.state = "damaged"
        found.problems.append(str(error))
    return Run(found, search)


def _run_as_json(run: "Run") -> Json:
    search = dataclasses.asdict(run.search) if run.search else None
    return {**dataclasses.asdict(run.summary), "changed_settings": run.summary.changed_settings(), "search": search}


def _open_graph(name: str, data_root: Path | None) -> "Graph":
    from sagehop.graph import load_dataset

    with log_lines():
        return load_dataset(name, data_root, mmap=True, verify=False)


def _recipe(name: str, graph: "Graph") -> str:
    """The one that `sagehop train NAME` follows."""
    return name.lower() if name.lower() in OF_DATASETS else graph.recipe


def _graph_as_json(name: str, graph: "Graph") -> Json:
    audit_field = {"audit": graph.audit} if graph.audit else {}
    types = {} if graph.is_plain and not graph.is_weighted else _types_as_json(graph)
    return {**graph.info(), **types, "recipe": _recipe(name, graph), **audit_field}


def _types_as_json(graph: "Graph") -> Json:
    node_types = {
        name: {
            "num_nodes": len(nodes),
            "num_features": nodes.num_features,
            "num_dates": nodes.num_dates,
            "timed": nodes.time is not None,
        }
        for name, nodes in graph.nodes.items()
    }
    edge_types = {
        str(edge_type): {
            "num_edges": relation.num_edges,
            "weighted": relation.weight is not None,
            "timed": relation.time is not None,
        }
        for edge_type, relation in graph.edges.items()
    }
    return {"labelled": graph.labelled, "node_types": node_types, "edge_types": edge_types}


def _graph_as_text(name: str, graph: "Graph") -> str:
    from sagehop.graph import audit
    from sagehop.train.spelling import printable

    lines = [f"{label:<24}{value:>14,}" for label, value in graph.info().items()]
    lines.append(f"{'recipe':<24}{printable(_recipe(name, graph)):>14}")
    if graph.is_weighted or not graph.is_plain:
        lines += ["", *map(printable, str(graph).split("\n"))]
    if graph.audit:
        lines += ["", audit.render(graph.audit)]
    return "\n".join(lines)
