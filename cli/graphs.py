"""`sagehop generate` and `sagehop info`."""

import json
from typing import Annotated

import typer

from sagehop.cli.options import AsJson, DataRoot, NewStore
from sagehop.cli.progress import log_lines
from sagehop.cli.settings import HELP
from sagehop.runtime.disk.files import require_vacant


def generate(
    out: NewStore,
    scale: Annotated[float, typer.Option(help="Size, where 1.0 has the shape of ogbn-products.")] = 1.0,
    seed: Annotated[int, typer.Option(help="Fixes the graph.")] = 0,
    vocabulary: Annotated[int, typer.Option(help="Make the features bags of about 50 words out of this many.")] = 0,
) -> None:
    """Write a generated graph with the shape of ogbn-products."""
    require_vacant(out)
    import sagehop.graph

    graph = sagehop.graph.generate(scale, seed, vocabulary)
    graph.save(out)
    print(f"Wrote a generated graph of {graph.num_nodes:,} nodes and {graph.num_edges:,} edges to {out}")


def info(
    dataset: Annotated[str, typer.Argument(help=HELP["dataset"])],
    as_json: AsJson = False,
    data_root: DataRoot = None,
) -> None:
    """Print a graph's sizes and degrees, and the audit of its import."""
    from sagehop.graph import audit, load_dataset

    with log_lines():
        graph = load_dataset(dataset, data_root, mmap=True, verify=False)
    if as_json:
        audit_field = {"audit": graph.audit} if graph.audit else {}
        print(json.dumps({**graph.info(), **audit_field}, indent=2))
        return
    for name, value in graph.info().items():
        print(f"{name:<24}{value:>14,}")
    if graph.audit:
        print(f"\n{audit.render(graph.audit)}")
