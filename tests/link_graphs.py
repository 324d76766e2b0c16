"""Small graphs with no labels, whose links are to be predicted."""

import torch

from sagehop.graph import EdgeType, Graph, NodeSet, Relation
from sagehop.graph.link_set import Links
from sagehop.graph.types import EDGE, NODE

VISITS = EdgeType("user", "visits", "place")
KINDS = ("undirected", "directed", "bipartite")


def from_edges(kind, pairs, counts, *, features=0, reverse=VISITS.reversed(), **of_edges):  # noqa: B008
    """`pairs` are (2, edges). An undirected or a bipartite graph gets their reverses. `of_edges` is weight or time."""
    random = torch.Generator().manual_seed(1)
    sources, targets = (NodeSet(torch.randn(count, features, generator=random)) for count in counts)
    if kind == "bipartite":
        edges = {
            VISITS: Relation.from_edges(pairs, sources, targets, **of_edges),
            reverse: Relation.from_edges(pairs.flip(0), targets, sources, **of_edges),
        }
        return Graph.from_parts({"user": sources, "place": targets}, edges, "user")
    if kind == "undirected":
        pairs = torch.cat([pairs, pairs.flip(0)], dim=1)
        of_edges = {name: values.repeat(2) for name, values in of_edges.items()}
    return Graph.from_parts({NODE: sources}, {EDGE: Relation.from_edges(pairs, sources, sources, **of_edges)})


def random_links(kind, *, nodes=40, edges=400, groups=1, features=0, weighted=False, timed=False, seed=0):
    """Edges are uniform within each of `groups`, so with one there is no structure. Some repeat, or are self-loops."""
    random = torch.Generator().manual_seed(seed)
    counts = nodes, nodes * 3 // 2 if kind == "bipartite" else nodes
    src, dst = (torch.randint(count, (edges,), generator=random) for count in counts)
    pairs = torch.stack([src, dst - dst % groups + src % groups])
    of_edges = {}
    if weighted:
        of_edges["weight"] = torch.randint(4, (edges,), generator=random).float()
    if timed:
        of_edges["time"] = torch.randint(edges // 4, (edges,), generator=random).double()
    return from_edges(kind, pairs, counts, features=features, **of_edges)


def with_places_that_open(seed=0):
    """Timed visits to places, each of which opens before its first. The last ten open after all the visits."""
    random = torch.Generator().manual_seed(seed)
    opens = torch.randint(100, (60,), generator=random).double()
    users = NodeSet(torch.empty(40, 0))
    pairs = torch.stack([torch.randint(count, (600,), generator=random) for count in (40, 60)])
    time = opens[pairs[1]] + (100 - opens[pairs[1]]) * torch.rand(600, generator=random)
    places = NodeSet(torch.empty(70, 0), time=torch.cat([opens, torch.full((10,), 500.0)]))
    return Graph.from_parts(
        {"user": users, "place": places}, {VISITS: Relation.from_edges(pairs, users, places, time=time)}, "user"
    )


def links_of(relation):
    return Links.at(relation, torch.arange(relation.num_edges))


def pairs_of(edges):
    """A set, from a `Relation` or from `Links`."""
    src, dst, _ = links_of(edges) if isinstance(edges, Relation) else edges
    return set(zip(src.tolist(), dst.tolist(), strict=True))


def flipped(pairs):
    return {(dst, src) for src, dst in pairs}
