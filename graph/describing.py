"""A graph in figures and in words. Nothing here reads its features, or more of its edges than their split."""

import torch

from sagehop.graph.node_set import NodeSet
from sagehop.graph.relation import Relation
from sagehop.graph.store_layout import SPLITS
from sagehop.graph.structure import Structure


def sizes(graph: Structure) -> dict[str, int | float]:
    degree = torch.cat([graph.degrees(node_type) for node_type in graph.nodes])
    return {
        "num_nodes": graph.num_nodes,
        "num_edges": graph.num_edges,
        "num_features": graph.num_features,
        "num_classes": graph.num_classes,
        **{f"num_{name}": len(rows) for name, rows in graph.splits.items()},
        **{f"num_{name}_edges": count for name, count in _edge_split(graph).items()},
        "mean_degree": round(graph.num_edges / max(1, graph.num_nodes), 2),
        "max_degree": int(degree.max()) if len(degree) else 0,
        "num_without_neighbours": int((degree == 0).sum()),
    }


def in_one_line(graph: Structure) -> str:
    counts = f"nodes={graph.num_nodes}, edges={graph.num_edges}, features={graph.num_features}"
    if not graph.is_plain:
        counts += f", node_types={len(graph.nodes)}, edge_types={len(graph.edges)}, timed={graph.is_timed}"
    if not graph.has_labels:
        return f"Graph({counts}, task='links', recipe={graph.recipe!r})"
    split = ", ".join(f"{name}={len(rows)}" for name, rows in graph.splits.items())
    return f"Graph({counts}, task={graph.task!r}, {split}, recipe={graph.recipe!r})"


def in_full(graph: Structure) -> str:
    lines = [f"Graph: {graph.num_nodes:,} nodes, {graph.num_edges:,} directed edges"]
    if graph.is_plain:
        lines[0] += f"{' with weights' if graph.is_weighted else ''}, {graph.num_features:,} features"
    else:
        lines += [f"  {name}: {_nodes(nodes)}" for name, nodes in graph.nodes.items()]
        lines += [f"  {edge_type}: {_edges(relation)}" for edge_type, relation in graph.edges.items()]
    if graph.has_labels:
        lines.append(f"Task: {_task(graph)}" + ("" if graph.is_plain else f", on {graph.labelled}"))
        lines.append(f"Split: {_sizes({name: len(rows) for name, rows in graph.splits.items()})}")
    else:
        lines.append("Task: links" + (f", of {graph.links.edge_type}" if graph.links else ", as it has no labels"))
    if edge_split := _edge_split(graph):
        lines.append(f"Edge split: {_sizes(edge_split)}")
    return "\n".join([*lines, f"Recipe: {graph.recipe}"])


def _edge_split(graph: Structure) -> dict[str, int]:
    """The directed edges in each part, but for those of reverse types. It is empty if no edges have a split."""
    if graph.links:
        links = graph.links
        train = graph.edges[links.edge_type].num_edges if links.events is None else len(links.events.positions)
        return {"train": train, "valid": links.valid.size, "test": links.test.size}
    reverses = {edge_type.reversed() for edge_type in graph.edges}
    splits = [relation.split for edge_type, relation in graph.edges.items() if edge_type not in reverses]
    counts = [torch.bincount(split, minlength=len(SPLITS)) for split in splits if split is not None]
    return dict(zip(SPLITS, torch.stack(counts).sum(0).tolist(), strict=False)) if counts else {}


def _sizes(split: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in split.items())


def _nodes(nodes: NodeSet) -> str:
    facts = [f"{len(nodes):,} nodes", f"{nodes.num_features:,} features"]
    if nodes.num_dates:
        facts.append(f"{nodes.num_dates:,} date(s)")
    if nodes.time is not None:
        facts.append("timed")
    return ", ".join(facts)


def _edges(relation: Relation) -> str:
    facts = [f"{relation.num_edges:,} edges"]
    if relation.weight is not None:
        facts.append("weighted")
    if relation.time is not None:
        facts.append("timed")
    return ", ".join(facts)


def _task(graph: Structure) -> str:
    if graph.task == "multi-label":
        return f"multi-label, {graph.num_classes:,} labels"
    if graph.task == "multi-class":
        return f"multi-class, {graph.num_classes:,} classes"
    return graph.task
