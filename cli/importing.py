"""`sagehop import`."""

from collections.abc import Set
from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperCommand
from typer.models import OptionInfo

from sagehop.cli.options import DataRoot, NewStore
from sagehop.cli.progress import log_lines
from sagehop.runtime import InputError

TABLE = "CSV, TSV, JSON Lines or Parquet, or a folder of parts. Several are all read."
FEATURE_FILE = "More features: JSON of {id: [tokens]}, or a .npy array in the nodes' order."
LABEL = "What to predict; for several labels, columns of 0 and 1: a,b. With none, training learns the links."
SEVERAL_FILES = ("--edges", "--nodes")
DATASET_ARGUMENTS = {"dataset", "out", "data_root", "directed", "half", "memory"}  # all that a named dataset takes
SCHEMA_ARGUMENTS = {  # all that a schema takes
    *("schema", "out", "like", "date_order", "task", "positive", "unlabelled", "decimal", "hash_lines"),
    *("drop_dangling", "add_missing_nodes", "accept_shift", "seed", "half", "memory"),
}


class ImportCommand(TyperCommand):
    """Reads `--edges a b`, which a shell makes of `--edges *.csv`, as `--edges a --edges b`."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        expanded: list[str] = []
        for argument in args:
            follows_a_file = len(expanded) > 1 and expanded[-2] in SEVERAL_FILES
            if follows_a_file and not argument.startswith("-"):
                expanded.append(expanded[-2])  # the option again
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def _text(help: str, metavar: str = "COLUMN") -> OptionInfo:
    """An option that takes a value."""
    return typer.Option(help=help, metavar=metavar, show_default=False)


def _switch(name: str, help: str) -> OptionInfo:
    """A flag that has no `--no-` form."""
    return typer.Option(name, help=help)


def import_(
    out: NewStore,
    dataset: Annotated[str | None, typer.Argument(help="A dataset's name, in place of tables.")] = None,
    edges: Annotated[list[Path] | None, _text(f"The edges: {TABLE} Or Matrix Market.", "FILE...")] = None,
    nodes: Annotated[list[Path] | None, _text(f"The nodes, if they have a table: {TABLE}", "FILE...")] = None,
    schema: Annotated[Path | None, _text("A TOML file that describes several tables, in their place.", "FILE")] = None,
    label: Annotated[list[str] | None, _text(LABEL)] = None,
    id: Annotated[str | None, _text("The node's id; else id, node_id or the first column.")] = None,
    src: Annotated[str | None, _text("The edge's source, if the names and values do not say.")] = None,
    dst: Annotated[str | None, _text("The edge's target, likewise.")] = None,
    split: Annotated[str | None, _text("Holds train, valid or test; else split, masks, or a drawn 80/10/10.")] = None,
    features: Annotated[list[str] | None, _text("Use only these columns.", "a,b,...")] = None,
    exclude: Annotated[list[str] | None, _text("Do not use these columns.", "a,b,...")] = None,
    keep: Annotated[list[str] | None, _text("Use these although they give the label away.", "a,b,...")] = None,
    feature_file: Annotated[list[Path] | None, _text(FEATURE_FILE, "FILE")] = None,
    categories: Annotated[list[str] | None, _text("Read these as categories, such as codes.", "a,b,...")] = None,
    lists: Annotated[list[str] | None, _text("Read these as lists, such as words between spaces.", "a,b,...")] = None,
    numbers: Annotated[list[str] | None, _text("Read these as numbers, despite leading zeros.", "a,b,...")] = None,
    directed: Annotated[bool, _switch("--directed", "Edges run one way only.")] = False,
    bipartite: Annotated[bool, _switch("--bipartite", "The edges' two columns hold two types of node.")] = False,
    nodes_of: Annotated[str | None, _text("The one of those that --nodes lists, if unclear.")] = None,
    weight: Annotated[str | None, _text("The edge's weight. Repeated edges add up.")] = None,
    time: Annotated[str | None, _text("The edge's time. Each row is then an event.")] = None,
    edge_split: Annotated[str | None, _text("Holds the edge's train, valid or test; none ignores any such.")] = None,
    node_time: Annotated[str | None, _text("When the node came to be.")] = None,
    date_order: Annotated[str | None, _text("How to read 03/04/2020, if unclear.", "day-first|month-first")] = None,
    task: Annotated[str | None, _text("binary, multi-class, multi-label or regression.", "TASK")] = None,
    positive: Annotated[str | None, _text("The positive class; else 1 or true, or the rarer.", "VALUE")] = None,
    unlabelled: Annotated[list[str] | None, _text("A label that means there is none, such as -1.", "VALUE")] = None,
    decimal: Annotated[str | None, _text("The decimal mark, if the numbers do not say.", "point|comma")] = None,
    hash_lines: Annotated[str | None, _text("What lines that start with # are, if unclear.", "comments|rows")] = None,
    drop_dangling: Annotated[bool, _switch("--drop-dangling", "Leave out edges to unknown nodes.")] = False,
    add_missing_nodes: Annotated[bool, _switch("--add-missing-nodes", "Add unknown nodes, unlabelled.")] = False,
    like: Annotated[Path | None, typer.Option(help="Encode the graph as this run's was.", metavar="RUN")] = None,
    accept_shift: Annotated[bool, _switch("--accept-shift", "Take columns that are far from the run's.")] = False,
    seed: Annotated[int | None, _text("Fixes a drawn split.  [default: 0]", "N")] = None,
    half: Annotated[bool, _switch("--half", "Keep the features in float16, in half the memory.")] = False,
    memory: Annotated[str | None, _text("Beyond this, the work spills to disk.  [default: 2GB]", "SIZE")] = None,
    data_root: DataRoot = None,
) -> None:
    """Make a store from your tables of edges and nodes, from a schema, or from a dataset, and print its audit."""
    arguments = dict(locals())  # the parameters, which have the names of the Python functions' own
    given = {name: value for name, value in arguments.items() if value is not None and value is not False}
    _check_form(given.keys(), is_dataset=bool(dataset))
    if feature_file:
        if len(feature_file) > 1:
            raise InputError("--feature-file takes one file. Join their features into one.")
        given["feature_file"] = feature_file[0]
    from sagehop.graph import audit, import_dataset, import_schema, import_tables

    with log_lines():
        if dataset:
            graph = import_dataset(**given)
        elif schema:
            graph = import_schema(**given)
        else:
            graph = import_tables(**given)
    if graph.audit:
        print(audit.render(graph.audit))
    print(f"Wrote {graph.num_nodes:,} nodes and {graph.num_edges:,} directed edges to {out}")


def _check_form(given: Set[str], is_dataset: bool) -> None:
    """It imports a named dataset, a schema's tables or the flags' own. Refuse the arguments of two, or of none."""
    advice = "Give either a dataset's name, or --edges, or --schema."
    if is_dataset:
        misplaced = given - DATASET_ARGUMENTS
    elif "schema" in given:
        misplaced = given - SCHEMA_ARGUMENTS
        advice = "With --schema, the file names the tables and their columns."
    else:
        misplaced = given & {"data_root"}
    if misplaced:
        flag = "--" + min(misplaced).replace("_", "-")
        raise InputError(f"{advice} {flag} belongs to another form.")
    if not (is_dataset or "schema" in given or "edges" in given):
        raise InputError(advice)
