"""A small typed graph, and a sampler in plain Python to hold the loaders to."""

from collections import Counter

import torch
from torch_geometric.data import HeteroData

BUYS = ("user", "buys", "item")
BOUGHT_BY = ("item", "rev_buys", "user")
KNOWS = ("user", "knows", "user")
SELLS = ("shop", "sells", "item")  # it has no edges
COUNTS = {"user": 9, "item": 7, "shop": 2}


def shop(timed=None):
    """A node's feature is its id, and an edge's attribute twice its id. `timed` is nodes or edges; items have none."""
    data = HeteroData()
    for name, count in COUNTS.items():
        data[name].x = torch.arange(count)
    for edge_type, count in ((BUYS, 20), (BOUGHT_BY, 15), (KNOWS, 9), (SELLS, 0)):
        ends = [torch.randint(COUNTS[name] - 1, (count,)) for name in edge_type[::2]]  # the last node has no edges
        data[edge_type].edge_index = torch.stack(ends)
        data[edge_type].edge_attr = 2 * torch.arange(count)
        if timed == "edges" and edge_type != BOUGHT_BY:
            data[edge_type].time = torch.randint(5, (count,))
    if timed == "nodes":
        data["user"].time = torch.randint(5, (COUNTS["user"],))
    return data


def edges_around(data, seeds, hops, time=None):
    """The (edge type, id) of each edge within `hops` of the (type, id) `seeds`, up to and at `time`."""
    found = []
    seen = set(seeds)
    frontier = set(seeds)
    for _ in range(hops):
        reached = set()
        for edge_type, store in data.edge_items():
            src, _, dst = edge_type
            for edge, (source, target) in enumerate(store.edge_index.T.tolist()):
                own = store.time[edge] if "time" in store else data[src].time[source] if "time" in data[src] else None
                if (dst, target) in frontier and (time is None or own is None or own <= time):
                    found.append((edge_type, edge))
                    reached.add((src, source))
        frontier = reached - seen
        seen |= reached
    return Counter(found)


def edges_in(batch, example=None):
    """The same of a batch, or of one example in a disjoint one."""
    found = Counter()
    for edge_type, store in batch.edge_items():
        ids = store.e_id
        if example is not None:
            ids = ids[batch[edge_type[2]].batch[store.edge_index[1]] == example]
        found.update((edge_type, edge) for edge in ids.tolist())
    return found


def assert_sliced(batch, data):
    for name in COUNTS:
        assert torch.equal(batch[name].x, batch[name].n_id)
    for (src, name, dst), store in batch.edge_items():
        sources, targets = store.edge_index
        ends = torch.stack([batch[src].n_id[sources], batch[dst].n_id[targets]])
        assert torch.equal(ends, data[src, name, dst].edge_index[:, store.e_id])
        assert torch.equal(store.edge_attr, 2 * store.e_id)
        if "batch" in batch[src]:
            assert torch.equal(batch[src].batch[sources], batch[dst].batch[targets])
