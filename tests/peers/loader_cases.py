"""Seeded random graphs, and cases that hold every pair of the options of PyG's neighbour loaders."""

import itertools
import random
from typing import NamedTuple

import torch
from torch_geometric.data import Data, HeteroData

NODES = {"user": 12, "item": 9, "tag": 4}
BOUGHT = ("user", "bought", "item")
FOLLOWS = ("user", "follows", "user")
MARKS = ("tag", "marks", "item")  # nothing leads into a tag
EDGES = {BOUGHT: 40, ("item", "rev_bought", "user"): 40, FOLLOWS: 45, MARKS: 12}
ISOLATED = 2  # the last nodes of each type have no edges
TIMES = 8  # so few that many are equal
SEEDS = 5
DRAWS = 1500  # of which those that bring a new pair are kept


class Case(NamedTuple):
    """A loader's options, and the graph that it gets. Each default is the plainest choice."""

    loader: str = "NeighborLoader"
    data: str = "plain"
    shape: str = "dense"
    seeds: str = "distinct"
    fanouts: str = "shared"
    disjoint: str = "merged"
    replace: str = "once"
    subgraph_type: str = "directional"
    weights: str = "unweighted"
    time: str = "timeless"
    seed_time: str = "no-seed-time"
    strategy: str = "uniform"
    labels: str = "unlabelled"
    negatives: str = "no-negatives"
    negative_weights: str = "even"

    def __str__(self):
        unusual = [value for value, default in zip(self[1:], Case()[1:], strict=True) if value != default]
        return ",".join([self.loader, *unusual])

    @property
    def is_link(self):
        return self.loader == "LinkNeighborLoader"

    @property
    def is_disjoint(self):
        return self.disjoint == "disjoint" or self.time != "timeless"

    @property
    def pyg_mislabels(self):
        """pyg-lib numbers the nodes wrongly after a repeated seed. A loader of links merges such seeds first."""
        return self.seeds == "repeated" and not self.is_disjoint and not self.is_link


NODE_OPTIONS = {
    "data": ["plain", "typed"],
    "shape": ["dense", "as-many-edges-as-nodes", "empty-edge-type"],
    "seeds": ["distinct", "repeated", "isolated"],
    "fanouts": ["shared", "by-type"],
    "disjoint": ["merged", "disjoint"],
    "replace": ["once", "replace"],
    "subgraph_type": ["directional", "bidirectional", "induced"],
    "weights": ["unweighted", "weighted"],
    "time": ["timeless", "node-time", "edge-time"],
    "seed_time": ["no-seed-time", "seed-time"],
    "strategy": ["uniform", "last"],
}
LINK_OPTIONS = NODE_OPTIONS | {
    "loader": ["LinkNeighborLoader"],
    "data": ["plain", "typed", "typed-within-one"],
    "labels": ["unlabelled", "classes", "ratings", "vectors"],
    "negatives": ["no-negatives", "binary-1", "binary-0.5", "binary-2", "triplet-1", "triplet-2"],
    "negative_weights": ["even", "weighted-negatives"],
}


def pyg_takes(case):
    is_timed = case.time != "timeless"
    has_seed_time = case.seed_time == "seed-time"
    refusals = [
        case.data == "plain" and case.fanouts == "by-type",
        case.subgraph_type == "induced" and case.is_disjoint,
        case.subgraph_type == "induced" and case.weights == "weighted",  # it ignores the weights
        is_timed and case.weights == "weighted",
        not is_timed and (has_seed_time or case.strategy == "last"),
        is_timed and not has_seed_time and (case.is_link or case.time == "edge-time"),
        case.negatives.startswith("triplet") and case.labels != "unlabelled",
        case.negatives == "no-negatives" and case.negative_weights != "even",
    ]
    return not any(refusals)


def every_pair(options, wanted=lambda case: True):
    """Cases in which any two choices meet, if PyG takes them together. Those with the most new pairs come first."""
    rng = random.Random(0)
    drawn = (Case(**{name: rng.choice(choices) for name, choices in options.items()}) for _ in itertools.count())
    usable = itertools.islice((case for case in drawn if pyg_takes(case) and wanted(case)), DRAWS)
    unmet = {case: set(itertools.combinations(case, 2)) for case in usable}
    cases = []
    while unmet:
        cases.append(max(unmet, key=lambda case: len(unmet[case])))
        met = unmet[cases[-1]]
        unmet = {case: pairs - met for case, pairs in unmet.items() if not pairs <= met}
    return cases


def arguments(case, fanouts, seed=0):
    """Those of the case's loader. Each call makes them anew, so that no loader can change another's."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        data = _plain_graph(case) if case.data == "plain" else _typed_graph(case)
        inputs = _links(case) if case.is_link else _seed_nodes(case)
    if case.fanouts == "by-type":
        first, second = fanouts
        fanouts = dict(zip(EDGES, [[first, second], [second, first], [first, 0], [0, second]], strict=True))
    return inputs | {
        "data": data,
        "num_neighbors": fanouts,
        "disjoint": case.disjoint == "disjoint",
        "replace": case.replace == "replace",
        "subgraph_type": case.subgraph_type,
        "weight_attr": "edge_weight" if case.weights == "weighted" else None,
        "time_attr": {"timeless": None, "node-time": "time", "edge-time": "edge_time"}[case.time],
        "temporal_strategy": case.strategy,
        "batch_size": SEEDS,
    }


def link_type(case):
    return BOUGHT if case.data == "typed" else FOLLOWS


def _plain_graph(case):
    return Data(**_nodes("user"), **_edges(case, FOLLOWS, is_empty=case.shape == "empty-edge-type"))


def _typed_graph(case):
    data = HeteroData()
    for name in NODES:
        data[name].update(_nodes(name))
    del data["tag"].time  # a type with no time is always seen
    for edge_type in EDGES:
        data[edge_type].update(_edges(case, edge_type, case.shape == "empty-edge-type" and edge_type == FOLLOWS))
    del data[MARKS].edge_time
    return data


def _nodes(name):
    count = NODES[name]
    time = torch.randint(1, TIMES, (count,))
    time[0] = 0  # the one oldest node, which PyG takes as a negative where it finds no other
    return {"x": torch.randn(count, 2), "y": torch.randint(3, (count,)), "time": time}


def _edges(case, edge_type, is_empty):
    """With self-loops and repeats."""
    src, _, dst = edge_type
    count = NODES[dst] if case.shape == "as-many-edges-as-nodes" else EDGES[edge_type]
    if is_empty:
        count = 0
    return {
        "edge_index": torch.stack([torch.randint(NODES[end] - ISOLATED, (count,)) for end in (src, dst)]),
        "edge_attr": torch.randn(count, 2),
        "edge_weight": 4.0 ** torch.randint(3, (count,)),
        "edge_time": torch.randint(TIMES, (count,)),
    }


def _seeds(case, name):
    seeds = torch.randperm(NODES[name] - ISOLATED)[:SEEDS]
    if case.seeds == "repeated":
        seeds[[1, 3]] = int(seeds[0])
    if case.seeds == "isolated":
        seeds[[0, 2]] = torch.arange(NODES[name] - ISOLATED, NODES[name])
    return seeds


def _seed_times(case):
    if case.seed_time == "no-seed-time":
        return None
    times = torch.randint(2, TIMES, (SEEDS,))
    times[1] = times[0]  # so a repeated seed comes both at the same time and at another
    return times


def _seed_nodes(case):
    seeds = _seeds(case, "user")
    return {"input_nodes": seeds if case.data == "plain" else ("user", seeds), "input_time": _seed_times(case)}


def _links(case):
    src, _, dst = link_type(case)
    pairs = torch.stack([_seeds(case, src), _seeds(case, dst)])
    labels = {
        "unlabelled": None,
        "classes": torch.arange(SEEDS) % 3,  # PyG adds one to these, where zero is to mean a negative
        "ratings": 1 + torch.rand(SEEDS),
        "vectors": torch.rand(SEEDS, 2),
    }
    return {
        "edge_label_index": pairs if case.data == "plain" else (link_type(case), pairs),
        "edge_label": labels[case.labels],
        "edge_label_time": _seed_times(case),
        "neg_sampling": _negatives(case, src, dst),
    }


def _negatives(case, src, dst):
    if case.negatives == "no-negatives":
        return None
    mode, amount = case.negatives.split("-")
    negatives = {"mode": mode, "amount": float(amount) if mode == "binary" else int(amount)}
    if case.negative_weights != "even":
        negatives["src_weight"] = torch.arange(NODES[src]).float() % 3
        negatives["dst_weight"] = (torch.arange(NODES[dst]).float() % 4).square()
    return negatives
