"""A typed model's output, one node at a time in plain Python, from nothing but its weights and the graph's edges."""

import math
from functools import cache

import torch

from sagehop.model.layers.context import AGE_GAIN


def oracle_outputs(model, graph, rows, most_recent=None):
    """With every edge that a seed sees, or of timed ones the `most_recent` for each hop. The model has no norm."""
    edges_into = {}
    for edge_type, relation in graph.edges.items():
        for position, target in enumerate(torch.repeat_interleave(relation.indptr.diff()).tolist()):
            time = None if relation.time is None else float(relation.time[position])
            weight = 1.0 if relation.weight is None else float(relation.weight[position])
            edges_into.setdefault((edge_type, target), []).append((int(relation.indices[position]), time, weight))

    def seen(edge_type, node, now):
        return [edge for edge in edges_into.get((edge_type, node), []) if edge[1] is None or edge[1] < now]

    def log_age(time, now):
        return AGE_GAIN * math.log1p((now - time) / model.time_unit)

    def perhaps_missing(times, now):
        values = [log_age(time, now) if time is not None else 0.0 for time in times]
        return values + [float(time is None) for time in times]

    def dates_of(node_type, node, now):
        dates = graph.nodes[node_type].dates
        return [] if dates is None else [date if date < now else None for date in dates[node].tolist()]

    def reduced(values, edges, width, how):
        total = sum(weight for *_, weight in edges)
        if total == 0:
            return torch.zeros(width)
        stacked = torch.stack([torch.as_tensor(value, dtype=torch.float32) for value in values])
        if how == "max":
            return stacked.amax(0)
        weighted = (torch.tensor([weight for *_, weight in edges])[:, None] * stacked).sum(0)
        return weighted / total if how == "mean" else weighted

    def first_layer_context(node_type, node, now, has_degrees):
        into = graph.types.into(node_type)
        degrees = [math.log1p(len(seen(each, node, now))) for each in into if has_degrees]
        own = graph.nodes[node_type].time
        times = ([] if own is None else [float(own[node])]) + dates_of(node_type, node, now)
        for edge_type in into:
            if graph.edges[edge_type].time is not None:
                times.append(max((time for _, time, _ in seen(edge_type, node, now)), default=None))
        return degrees + perhaps_missing(times, now)

    @cache
    def state(layer, node_type, node, now):
        if layer == 0:
            x = model.embeddings[node_type].weight if node_type in model.embeddings else graph.nodes[node_type].x
            return x.to_dense()[node] if x.size(1) else torch.ones(1)
        conv = next(each for each in model.convs[layer - 1] if each.node_type == node_type)
        out = conv.lin_r(state(layer - 1, node_type, node, now))
        context = first_layer_context(node_type, node, now, model.has_degrees) if layer == 1 else []
        for edge_type, lin_l in zip(conv.edge_types, conv.lin_l, strict=True):
            edges = seen(edge_type, node, now)
            is_timed = graph.edges[edge_type].time is not None
            if is_timed and most_recent:
                edges = edges[-most_recent[model.num_layers - layer] :]
            sources = [state(layer - 1, edge_type.src, source, now) for source, *_ in edges]
            out = out + lin_l(reduced(sources, edges, lin_l.in_features, model.aggr))
            if is_timed:
                context += reduced([[log_age(time, now)] for _, time, _ in edges], edges, 1, "mean").tolist()
            if layer == 1 and graph.nodes[edge_type.src].num_dates:
                of_dates = [perhaps_missing(dates_of(edge_type.src, source, now), now) for source, *_ in edges]
                context += reduced(of_dates, edges, 2 * graph.nodes[edge_type.src].num_dates, "mean").tolist()
        if context:
            out = out + conv.lin_context(torch.tensor(context))
        return out if layer == model.num_layers else out.relu()

    nodes, times = graph.seeds(rows)
    times = [math.inf] * len(nodes) if times is None else times.tolist()
    seeds = zip(nodes.tolist(), times, strict=True)
    return torch.stack([state(model.num_layers, graph.labelled, node, now) for node, now in seeds])
