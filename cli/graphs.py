"""`sagehop generate`."""

from enum import StrEnum
from typing import Annotated

import typer

from sagehop.cli.options import NewStore
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import require_vacant


class Shape(StrEnum):
    PRODUCTS = "products"
    MAG = "mag"
    EVENTS = "events"


def generate(
    out: NewStore,
    shape: Annotated[
        Shape, typer.Option(help="That of ogbn-products; of ogbn-mag, with four node types; or 50 M timed events.")
    ] = Shape.PRODUCTS,
    scale: Annotated[float, typer.Option(help="Size, where 1.0 is the shape's own.")] = 1.0,
    seed: Annotated[int, typer.Option(help="Fixes the graph.")] = 0,
    vocabulary: Annotated[
        int, typer.Option(help="For products: make the features bags of about 50 words out of this many.")
    ] = 0,
    history: Annotated[int, typer.Option(help="For events: this many times the events, among the same nodes.")] = 1,
) -> None:
    """Write a generated graph: a plain one, one with several types, or one with time."""
    if vocabulary != 0 and shape is not Shape.PRODUCTS:
        raise InputError(f"--vocabulary is for --shape products. Leave it out with --shape {shape}.")
    if history != 1 and shape is not Shape.EVENTS:
        raise InputError("--history multiplies timed events. Pass --shape events, or leave it out.")
    require_vacant(out)
    import sagehop.graph

    if shape is Shape.MAG:
        graph = sagehop.graph.generate_mag(scale, seed)
    elif shape is Shape.EVENTS:
        graph = sagehop.graph.generate_events(scale, seed, history)
    else:
        graph = sagehop.graph.generate(scale, seed, vocabulary)
    graph.save(out)
    print(f"Wrote a generated graph of {graph.num_nodes:,} nodes and {graph.num_edges:,} edges to {out}")
