"""What a batch of a neighbour loader holds, in a form that does not depend on the order of its nodes and edges."""

import itertools
from collections import Counter, defaultdict

from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch_geometric.data import Data

from tests.peers.loader_cases import FOLLOWS, link_type

NODE_ATTRIBUTES = ("x", "y", "time", "batch")
EDGE_ATTRIBUTES = ("e_id", "edge_attr", "edge_weight", "edge_time")
POSITIONS = ("edge_index", "edge_label_index", "src_index", "dst_pos_index", "dst_neg_index")


def node_stores(batch):
    return {"user": batch.stores[0]} if isinstance(batch, Data) else dict(batch.node_items())


def edge_stores(batch):
    return {FOLLOWS: batch.stores[0]} if isinstance(batch, Data) else dict(batch.edge_items())


def seed_positions(batch, case):
    """For each part that seeds play, their node type and their positions among its nodes."""
    nodes = node_stores(batch)
    if not case.is_link:
        return {"seed": ("user", list(range(nodes["user"].batch_size)))}
    src, _, dst = link_type(case)
    if case.negatives.startswith("triplet"):
        ends = {"src_index": src, "dst_pos_index": dst, "dst_neg_index": dst}
        return {name: (end, nodes[end][name].flatten().tolist()) for name, end in ends.items()}
    sources, targets = edge_stores(batch)[link_type(case)].edge_label_index.tolist()
    return {"source": (src, sources), "target": (dst, targets)}


def facts(batch, case):
    """Every attribute. A node or an edge is listed with its hop, and each count says how often it is in the batch."""
    names = _node_names(batch, case)
    found = {"class": type(batch)}
    for name, store in node_stores(batch).items():
        columns = [names[name], _hops(store, "num_sampled_nodes", len(names[name])), *_columns(store, NODE_ATTRIBUTES)]
        found[name, "nodes"] = Counter(zip(*columns, strict=True))
    for (src, name, dst), store in edge_stores(batch).items():
        sources, targets = store.edge_index.tolist()
        columns = [[names[src][each] for each in sources], [names[dst][each] for each in targets]]
        columns.append(_hops(store, "num_sampled_edges", len(sources)))
        if case.subgraph_type != "bidirectional":  # there an edge may have the id of either direction
            columns += _columns(store, EDGE_ATTRIBUTES)
        found[name, "edges"] = Counter(zip(*columns, strict=True))
    for key, store in (node_stores(batch) | edge_stores(batch)).items():
        found |= {(key, name): _described(name, value) for name, value in store.items()}
    return found


def edges_by_id(batch, case):
    """The edges with no regard to which copy of a repeated seed they meet, nor how often."""
    nodes = node_stores(batch)
    found = {}
    for (src, name, dst), store in edge_stores(batch).items():
        sources, targets = store.edge_index
        columns = [nodes[src].n_id[sources].tolist(), nodes[dst].n_id[targets].tolist()]
        if case.subgraph_type != "bidirectional":
            columns += _columns(store, EDGE_ATTRIBUTES)
        found[name] = set(zip(*columns, strict=True))
    return found


def outcomes(batch, case):
    """Events of one draw, whose frequencies tell a law: how often each node and edge came, and in which part."""
    ids = {name: store.n_id.tolist() for name, store in node_stores(batch).items()}
    seen = Counter((name, node) for name, nodes in ids.items() for node in nodes)
    for (src, name, dst), store in edge_stores(batch).items():
        sources, targets = store.edge_index.tolist()
        hops = _hops(store, "num_sampled_edges", len(sources))
        for source, target, hop in zip(sources, targets, hops, strict=True):
            seen[name, ids[src][source], ids[dst][target], hop] += 1
        if case.subgraph_type != "bidirectional":
            seen.update((name, edge) for edge in store.e_id.tolist())
        seen[name] = len(sources)
    for part, (name, positions) in seed_positions(batch, case).items():
        seen.update((part, ids[name][position]) for position in positions)
    return {*seen, *seen.items()}


def _node_names(batch, case):
    """A node's id, its parts as a seed, and those of the seeds joined to it, which tell disjoint trees apart."""
    ids = {name: store.n_id.tolist() for name, store in node_stores(batch).items()}
    joined = DisjointSet((name, position) for name, nodes in ids.items() for position in range(len(nodes)))
    for (src, _, dst), store in edge_stores(batch).items():
        for source, target in store.edge_index.T.tolist():
            joined.merge((src, source), (dst, target))
    parts = defaultdict(tuple)
    tree_parts = defaultdict(tuple)
    for part, (name, positions) in seed_positions(batch, case).items():
        for number, position in enumerate(positions):
            parts[name, position] += (f"{part} {number}",)
            tree_parts[joined[name, position]] += (f"{part} {number}",)
    return {
        name: [(node, parts[name, position], tree_parts[joined[name, position]]) for position, node in enumerate(nodes)]
        for name, nodes in ids.items()
    }


def _hops(store, counts, length):
    if counts not in store:
        return [None] * length
    return list(itertools.chain.from_iterable([hop] * count for hop, count in enumerate(store[counts])))


def _columns(store, names):
    return [[str(row) for row in store[name].tolist()] for name in names if store.get(name) is not None]


def _described(name, value):
    """The values too, unless they follow the order of the nodes or the edges."""
    if not isinstance(value, Tensor):
        return value
    follows_order = name in ("n_id", *NODE_ATTRIBUTES, *EDGE_ATTRIBUTES, *POSITIONS)
    return value.dtype, value.shape, None if follows_order else value.tolist()
