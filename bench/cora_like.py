"""A generated graph with Cora's sizes, for machines that cannot get the real one."""

import torch
from torch_geometric.data import Data

from sagehop.graph import Graph

NODES, UNDIRECTED_EDGES, VOCABULARY, CLASSES, WORDS = 2708, 5278, 1433, 7, 18
HOMOPHILY, TOPICAL = 0.78, 0.2  # shares of edges and of words that follow a node's class


def cora_like() -> Graph:
    generator = torch.Generator().manual_seed(0)

    def near(classes: torch.Tensor, count: int, share: float) -> torch.Tensor:
        """Numbers below `count`, of which `share` are in the given class modulo `CLASSES`. Low ones are commoner."""
        anywhere, coin = torch.rand(2, *classes.shape, generator=generator)
        drawn = (anywhere.square() * (count - CLASSES)).long()
        return torch.where(coin < share, drawn - drawn % CLASSES + classes, drawn)

    y, sources = torch.arange(NODES) % CLASSES, torch.arange(UNDIRECTED_EDGES) % NODES
    edges = torch.stack([sources, near(y[sources], NODES, HOMOPHILY)])
    x = torch.zeros(NODES, VOCABULARY).scatter_(1, near(y[:, None].expand(-1, WORDS), VOCABULARY, TOPICAL), 1)
    train, valid, test, _ = torch.randperm(NODES, generator=generator).tensor_split([140, 640, 1640])
    data = Data(x=x, y=y, edge_index=torch.cat([edges, edges.flip(0)], 1))
    return Graph.from_pyg(data, train=train, valid=valid, test=test)
