"""A generated graph with Cora's sizes, for machines that cannot get the real one."""

import torch
from torch_geometric.data import Data

from sagehop.graph import Graph

NODES = 2708
UNDIRECTED_EDGES = 5278
VOCABULARY = 1433
CLASSES = 7
WORDS = 18  # of each node
SPLIT_ENDS = [140, 640, 1640]  # of the training, validation and test nodes, in a shuffled order
HOMOPHILY = 0.78  # the share of edges that stay within a class
TOPICAL = 0.2  # the share of a node's words that follow its class


def cora_like() -> Graph:
    generator = torch.Generator().manual_seed(0)

    def draw(classes: torch.Tensor, count: int, share: float) -> torch.Tensor:
        """Numbers below `count`, of which `share` are in the given class modulo `CLASSES`. Low ones are commoner."""
        uniform, coin = torch.rand(2, *classes.shape, generator=generator)
        anywhere = (uniform.square() * (count - CLASSES)).long()
        in_class = anywhere - anywhere % CLASSES + classes
        return torch.where(coin < share, in_class, anywhere)

    y = torch.arange(NODES) % CLASSES
    sources = torch.arange(UNDIRECTED_EDGES) % NODES
    targets = draw(y[sources], NODES, HOMOPHILY)
    edges = torch.stack([sources, targets])
    words = draw(y[:, None].expand(-1, WORDS), VOCABULARY, TOPICAL)
    x = torch.zeros(NODES, VOCABULARY).scatter_(1, words, 1)
    train, valid, test, _ = torch.randperm(NODES, generator=generator).tensor_split(SPLIT_ENDS)
    data = Data(x=x, y=y, edge_index=torch.cat([edges, edges.flip(0)], 1))
    return Graph.from_pyg(data, train=train, valid=valid, test=test)
