"""From a user's graph to checked copies of its edges, with their times or their weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.sampler.pyg_compat.arguments import as_times, one_each
from sagehop.sampler.pyg_compat.edges import CopiedEdges
from sagehop.sampler.pyg_compat.reading import GraphParts, PygGraph, read_graph
from sagehop.sampler.pyg_compat.topology import CopiedTopology

CPU = torch.device("cpu")


class CopiedGraph(NamedTuple):
    """All that a sampler keeps of a graph.

    Attributes:
        device: Where sampling runs: where all the edges are, or else on the CPU, as it does with weights.
        node_times: On the CPU, for the types that have them.
        time_type: int64 or float64, if there are times. Whole numbers stay whole, as float64 would round nanoseconds.
    """

    is_typed: bool
    topology: CopiedTopology
    device: torch.device
    node_times: dict[str, Tensor]
    time_type: torch.dtype | None


def copy_graph(data: PygGraph, time_attr: str | None, weight_attr: str | None) -> CopiedGraph:
    if time_attr is not None and weight_attr is not None:
        raise InputError("weight_attr does not go with time_attr, here or in PyG. Leave one of them out.")
    if weight_attr is not None and isinstance(data, tuple | list):
        raise InputError("weight_attr does not go with a feature store and a graph store, here or in PyG.")
    parts = read_graph(data, weight_attr or time_attr, of_edges_alone=weight_attr is not None)

    devices = {graph.device if isinstance(graph, Tensor) else _device_of(graph) for graph in parts.edges.values()}
    device = devices.pop() if len(devices) == 1 and weight_attr is None else CPU
    edges = {}
    for edge_type, graph in parts.edges.items():
        moved = graph.to(device) if hasattr(graph, "to") else graph
        edges[edge_type] = CopiedEdges(moved, parts.counts[edge_type.src], parts.counts[edge_type.dst])

    copied = CopiedGraph(parts.is_typed, CopiedTopology(parts.counts, edges), device, {}, None)
    if weight_attr is not None:
        _add_weights(copied, parts, weight_attr)
    return copied if time_attr is None else _with_times(copied, parts, time_attr)


def _device_of(graph: object) -> torch.device:
    """Of a `SparseTensor`, or of an array."""
    device = getattr(graph, "device", None)
    return device() if callable(device) else CPU


def _add_weights(graph: CopiedGraph, parts: GraphParts, name: str) -> None:
    if not parts.of_edges:
        raise InputError(f"weight_attr is {name!r}, but no edges have that attribute.")
    for edge_type, values in parts.of_edges.items():
        edges = graph.topology.edges[edge_type]
        edges.weigh(one_each(checks.as_weights(values, name), len(edges), name, "edges").cpu())


def _with_times(graph: CopiedGraph, parts: GraphParts, name: str) -> CopiedGraph:
    """An edge's time is its own, or its source's. An edge type with neither is always seen."""
    if parts.of_nodes and parts.of_edges:
        raise InputError(f"time_attr is {name!r}, which holds both node-level and edge-level times. Rename one kind.")
    if not parts.of_nodes and not parts.of_edges:
        raise InputError(f"time_attr is {name!r}, which is neither a node-level nor an edge-level attribute.")
    edges = graph.topology.edges
    of_nodes = {each: as_times(values, parts.counts[each], name, "nodes") for each, values in parts.of_nodes.items()}
    of_edges = {each: as_times(values, len(edges[each]), name, "edges") for each, values in parts.of_edges.items()}
    are_whole = not any(times.is_floating_point() for times in (*of_nodes.values(), *of_edges.values()))
    time_type = torch.int64 if are_whole else torch.float64

    for edge_type, own in edges.items():
        if edge_type in of_edges:
            own.sort_by_time(own.by_position(of_edges[edge_type].to(graph.device, time_type)))
        elif edge_type.src in of_nodes:
            own.sort_by_time(of_nodes[edge_type.src].to(graph.device, time_type).index_select(0, own.rows.indices))
    node_times = {each: times.to(CPU, time_type, copy=True) for each, times in of_nodes.items()}
    return graph._replace(node_times=node_times, time_type=time_type)
