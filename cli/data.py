"""`sagehop import` and `sagehop predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sagehop.cli.progress import is_first_rank, log_lines
from sagehop.cli.settings import HELP
from sagehop.runtime import InputError

TABLE = "CSV, TSV or Parquet, or a folder of parts."


def _text(help: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def import_(
    out: Annotated[Path, typer.Option(help="The store to write. It must not exist.")],
    dataset: Annotated[str | None, typer.Argument(help="A dataset's name, in place of tables.")] = None,
    edges: Annotated[Path | None, typer.Option(help=f"The edge table: {TABLE}")] = None,
    nodes: Annotated[Path | None, typer.Option(help=f"The node table: {TABLE}")] = None,
    label: Annotated[str | None, _text("What to predict; for several labels, also columns of 0 and 1: a,b,...")] = None,
    id: Annotated[str | None, _text("The node's id; else id, node_id or the first column.")] = None,
    src: Annotated[str | None, _text("The edge's source; else src, source or the first column.")] = None,
    dst: Annotated[str | None, _text("The edge's target; else dst, target or the second column.")] = None,
    split: Annotated[str | None, _text("Holds train, valid or test; else split, or a drawn 80/10/10.")] = None,
    features: Annotated[str | None, _text("Use only these columns.", "a,b,...")] = None,
    feature_file: Annotated[Path | None, typer.Option(help="A .npy file of features, in the nodes' order.")] = None,
    categories: Annotated[str | None, _text("Read these as categories, such as codes.", "a,b,...")] = None,
    lists: Annotated[str | None, _text("Read these as lists, such as words between spaces.", "a,b,...")] = None,
    directed: Annotated[bool, typer.Option("--directed", help="Edges run one way only.")] = False,
    task: Annotated[str | None, _text("binary, multi-class, multi-label or regression.", "TASK")] = None,
    positive: Annotated[str | None, _text("The positive class; else 1 or true, or the rarer.", "VALUE")] = None,
    decimal: Annotated[str | None, _text("The decimal mark, if the numbers do not say.", "point|comma")] = None,
    drop_dangling: Annotated[bool, typer.Option("--drop-dangling", help="Leave out edges to unknown nodes.")] = False,
    like: Annotated[Path | None, typer.Option(help="Encode the graph as this run's was.", metavar="RUN")] = None,
    seed: Annotated[int | None, _text("Fixes a drawn split.  [default: 0]", "N")] = None,
    memory: Annotated[str | None, _text("Beyond this, the work spills to disk.  [default: 2GB]", "SIZE")] = None,
    data_root: Annotated[Path | None, typer.Option(help=HELP["data_root"])] = None,
) -> None:
    """Make a store from your tables of edges and nodes, or from a named dataset, and print its audit."""
    given = {name: value for name, value in locals().items() if value is not None and value is not False}
    misplaced = (
        given.keys() - {"dataset", "out", "data_root", "directed", "memory"}
        if dataset
        else given.keys() & {"data_root"}
    )
    if misplaced or not (dataset or (edges and nodes)):
        extra = f" --{min(misplaced).replace('_', '-')} belongs to the other form." if misplaced else ""
        raise InputError(f"Give either a dataset's name, or --edges and --nodes.{extra}")
    from sagehop.graph import audit, import_dataset, import_tables

    with log_lines():
        graph = import_dataset(**given) if dataset else import_tables(**given)
    if graph.audit:
        print(audit.render(graph.audit))
    print(f"Wrote {graph.num_nodes:,} nodes and {graph.num_edges:,} directed edges to {out}")


def predict(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    out: Annotated[Path, typer.Option(help="A .parquet or .csv file.")],
    dataset: Annotated[str | None, typer.Argument(help="The graph; else the one that the run trained on.")] = None,
    nodes: Annotated[Path | None, typer.Option(help="A table or a plain list of the ids wanted; else all.")] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the last hidden layer's output.")] = False,
    device: Annotated[str, typer.Option(help=HELP["device"], metavar="auto|cpu|cuda")] = "auto",
    data_root: Annotated[Path | None, typer.Option(help=HELP["data_root"])] = None,
    scratch: Annotated[Path | None, typer.Option(help=HELP["scratch"])] = None,
    distributed: Annotated[bool, typer.Option(help="Under torchrun or srun, the processes share the work.")] = True,
) -> None:
    """Write a trained model's exact prediction for each node, by your own ids."""
    import sagehop.train

    options: dict[str, Any] = {"device": device, "data_root": data_root, "scratch": scratch, "distributed": distributed}
    with log_lines(leads := is_first_rank(distributed)):
        sagehop.train.predict(run, dataset, out, nodes=nodes, embeddings=embeddings, **options)
    if leads:
        print(f"Wrote {out}")
