"""A GraphSAGE layer written by hand, trained on Cora full batch and on blocks, and compared with `SAGEConv`.

python examples/own_layer.py [DATA_ROOT]
"""

import sys

import torch
import torch.nn.functional as F
from torch_geometric.nn import MessagePassing

from sagehop.graph import load_dataset
from sagehop.model import SAGEConv
from sagehop.sampler import BlockLoader


class OwnLayer(MessagePassing):
    """The mean of the neighbours and the node itself, each through its own weight, scaled to unit length."""

    def __init__(self, inputs, outputs):
        super().__init__(aggr="mean")
        self.lin_l, self.lin_r = torch.nn.Linear(inputs, outputs), torch.nn.Linear(inputs, outputs, bias=False)

    def forward(self, x_src, x_dst, edge_index, size=None):
        neighbours = self.propagate(edge_index, x=(x_src, x_dst), size=size)
        return F.normalize(self.lin_l(neighbours) + self.lin_r(x_dst), dim=-1)

    def message(self, x_j):
        return x_j


class Net(torch.nn.Module):
    def __init__(self, features, hidden, classes):
        super().__init__()
        self.layers = torch.nn.ModuleList([OwnLayer(features, hidden), OwnLayer(hidden, hidden)])
        self.head = torch.nn.Linear(hidden, classes)

    def on_the_whole(self, h, edge_index):
        for layer in self.layers:
            h = layer(h, h, edge_index).relu()
        return self.head(h)

    def on_blocks(self, h, blocks):
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(h, h[: block.num_dst], block.edge_index, block.size).relu()
        return self.head(h)


graph = load_dataset("cora", *sys.argv[1:])
edge_index, loader = graph.to_pyg().edge_index, BlockLoader(graph, [10, 10], graph.train, 70, shuffle=True, seed=0)

for way in ("full batch", "blocks"):
    torch.manual_seed(0)
    model = Net(graph.num_features, 64, graph.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(30):
        for batch in loader if way == "blocks" else [None]:
            if batch is None:
                logits, nodes = model.on_the_whole(graph.x, edge_index)[graph.train], graph.train
            else:
                logits, nodes = model.on_blocks(graph.x[batch.n_id], batch.blocks), batch.seeds
            optimizer.zero_grad()
            full_size = len(graph.train) if batch is None else loader.full_batch_size
            (F.cross_entropy(logits, graph.y[nodes], reduction="sum") / full_size).backward()
            optimizer.step()
    right = model.on_the_whole(graph.x, edge_index).argmax(1) == graph.y
    print(f"{way}: test accuracy {right[graph.test].float().mean():.3f}")

own, fused = model.layers[0], SAGEConv(graph.num_features, 64, normalize=True)
fused.load_state_dict(own.state_dict())
torch.testing.assert_close(fused(graph.x, edge_index), own(graph.x, graph.x, edge_index))
h, block = graph.x[batch.n_id], batch.blocks[0]
torch.testing.assert_close(fused(h, block), own(h, h[: block.num_dst], block.edge_index, block.size))
print("With the same weights, SAGEConv gives the same output.")
