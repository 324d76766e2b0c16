"""Small random graphs with several types, weights or times."""

import torch

from sagehop.graph import EdgeType, Graph, NodeSet, Relation

COUNTS = {"customer": 60, "order": 200, "product": 40, "shop": 5, "island": 7}
WIDTHS = {"customer": 3, "order": 5, "product": 8, "shop": 0, "island": 2}
PLACED_BY = EdgeType("order", "placed_by", "customer")
HOLDS = EdgeType("order", "holds", "product")
SOLD_BY = EdgeType("product", "sold_by", "shop")
VIEWED = EdgeType("customer", "viewed", "product")
FOLLOWS = EdgeType("customer", "follows", "customer")
LAST_TIME = 100


def shop_graph(seed=0, *, timed=False, weighted=False, label_rows=True):
    """Customers are labelled. No edge leaves an island. Under time, orders and views have times, with many ties."""
    random = torch.Generator().manual_seed(seed)

    def whole(limit, *shape):
        return torch.randint(limit, shape, generator=random)

    def times(*shape):
        return whole(LAST_TIME, *shape).double() if timed else None

    nodes = {name: NodeSet(torch.randn(count, WIDTHS[name], generator=random)) for name, count in COUNTS.items()}
    nodes["order"] = NodeSet(nodes["order"].x, time=times(COUNTS["order"]))
    if timed:
        dates = times(COUNTS["product"], 2).masked_fill(whole(5, COUNTS["product"], 2) == 0, torch.nan)
        nodes["product"] = NodeSet(nodes["product"].x, dates=dates)

    edges = {}
    for edge_type, count in ((PLACED_BY, 200), (HOLDS, 350), (SOLD_BY, 40), (VIEWED, 400), (FOLLOWS, 90)):
        sources, targets = nodes[edge_type.src], nodes[edge_type.dst]
        pairs = torch.stack([whole(len(sources), count), whole(len(targets), count)])
        weight = whole(4, count).float() if weighted and edge_type in (HOLDS, VIEWED) else None
        time = times(count) if edge_type == VIEWED else None
        edges[edge_type] = Relation.from_edges(pairs, sources, targets, weight=weight, time=time)
        if edge_type != FOLLOWS:
            edges[edge_type.reversed()] = Relation.from_edges(pairs.flip(0), targets, sources, weight=weight, time=time)
    into_islands = torch.stack([whole(COUNTS["shop"], 9), whole(COUNTS["island"], 9)])
    edges[EdgeType("shop", "ships_to", "island")] = Relation.from_edges(into_islands, nodes["shop"], nodes["island"])

    rows = COUNTS["customer"]
    labels = {}
    if timed and label_rows:
        rows = 150
        labels = {"label_nodes": whole(COUNTS["customer"], rows), "label_times": times(rows)}
    train, valid, test = torch.randperm(rows, generator=random).tensor_split([rows // 2, 3 * rows // 4])
    return Graph.from_parts(nodes, edges, "customer", y=whole(3, rows), train=train, valid=valid, test=test, **labels)
