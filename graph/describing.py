"""A graph in figures and in words. Nothing here reads its edges or its features."""

import torch

from sagehop.graph.node_set import NodeSet
from sagehop.graph.relation import Relation
from sagehop.graph.structure import Structure


def sizes(graph: Structure) -> dict[str, int | float]:
    degree = torch.cat([graph.degrees(node_type) for node_type in graph.nodes])
    return {
        "num_nodes": graph.num_nodes,
        "num_edges": graph.num_edges,
        "num_features": graph.num_features,
        "num_classes": graph.num_classes,
        **{f"num_{name}": len(rows) for name, rows in graph.splits.items()},
        "mean_degree": round(graph.num_edges / max(1, graph.num_nodes), 2),
        "max_degree": int(degree.max()) if len(degree) else 0,
        "num_without_neighbours": int((degree == 0).sum()),
    }


def in_one_line(graph: Structure) -> str:
    counts = f"nodes={graph.num_nodes}, edges={graph.num_edges}, features={graph.num_features}"
    if not graph.is_plain:
        counts += f", node_types={len(graph.nodes)}, edge_types={len(graph.edges)}, timed={graph.is_timed}"
    split = ", ".join(f"{name}={len(rows)}" for name, rows in graph.splits.items())
    return f"Graph({counts}, task={graph.task!r}, {split}, recipe={graph.recipe!r})"


def in_full(graph: Structure) -> str:
    lines = [f"Graph: {graph.num_nodes:,} nodes, {graph.num_edges:,} directed edges"]
    task = _task(graph)
    if graph.is_plain:
        lines[0] += f"{' with weights' if graph.is_weighted else ''}, {graph.num_features:,} features"
    else:
        lines += [f"  {name}: {_nodes(nodes)}" for name, nodes in graph.nodes.items()]
        lines += [f"  {edge_type}: {_edges(relation)}" for edge_type, relation in graph.edges.items()]
        task += f", on {graph.labelled}"
    split = ", ".join(f"{len(rows):,} {name}" for name, rows in graph.splits.items())
    return "\n".join([*lines, f"Task: {task}", f"Split: {split}", f"Recipe: {graph.recipe}"])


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
        return f"multi-class, {graph.num_classes:,} classes" if graph.num_classes else "none, as it has no labels"
    return graph.task
