"""`sagehop generate`."""

from typing import Annotated

import typer

from sagehop.cli.options import NewStore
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
