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
        self.lin_l = torch.nn.Linear(inputs, outputs)
        self.lin_r = torch.nn.Linear(inputs, outputs, bias=False)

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


data_root = sys.argv[1] if len(sys.argv) > 1 else None
graph = load_dataset("cora", data_root)
edge_index = graph.to_pyg().edge_index
loader = BlockLoader(graph, [10, 10], graph.train, batch_size=70, shuffle=True, seed=0)


def full_batch_epoch(model, optimizer):
    optimizer.zero_grad()
    logits = model.on_the_whole(graph.x, edge_index)
    F.cross_entropy(logits[graph.train], graph.y[graph.train]).backward()
    optimizer.step()


def minibatch_epoch(model, optimizer):
    for batch in loader:
        optimizer.zero_grad()
        logits = model.on_blocks(graph.x[batch.n_id], batch.blocks)
        loss = F.cross_entropy(logits, graph.y[batch.seeds], reduction="sum")
        (loss / loader.full_batch_size).backward()  # a seed counts the same in a short last batch
        optimizer.step()


for name, train_epoch in (("full batch", full_batch_epoch), ("blocks", minibatch_epoch)):
    torch.manual_seed(0)
    model = Net(graph.num_features, 64, graph.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _epoch in range(30):
        train_epoch(model, optimizer)
    right = model.on_the_whole(graph.x, edge_index).argmax(1) == graph.y
    print(f"{name}: test accuracy {right[graph.test].float().mean():.3f}")

# The parameters have the names of SAGEConv's, so it can load them.
own = model.layers[0]
fused = SAGEConv(graph.num_features, 64, normalize=True)
fused.load_state_dict(own.state_dict())
torch.testing.assert_close(fused(graph.x, edge_index), own(graph.x, graph.x, edge_index))

batch = next(iter(loader))
block = batch.blocks[0]
h = graph.x[batch.n_id]
torch.testing.assert_close(fused(h, block), own(h, h[: block.num_dst], block.edge_index, block.size))
print("With the same weights, SAGEConv gives the same output.")
