"""The classic minibatch loop over `(x_src, x_dst)` pairs, with layer-wise inference, on a generated graph.

python examples/bipartite_minibatches.py
"""

import torch
import torch.nn.functional as F

from sagehop.graph import load_dataset
from sagehop.model import SAGEConv  # was: from torch_geometric.nn import SAGEConv
from sagehop.sampler import NeighborSampler  # was: from torch_geometric.loader import NeighborSampler

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
data = load_dataset("demo").to_pyg()
x = data.x.to(device)
y = data.y.to(device)
training = NeighborSampler(data.edge_index, [10, 10], data.train_mask, batch_size=256, shuffle=True, num_workers=12)
everyone = NeighborSampler(data.edge_index, [-1], num_nodes=data.num_nodes, batch_size=4096)

num_classes = int(y.max()) + 1
convs = torch.nn.ModuleList([SAGEConv(data.num_features, 128), SAGEConv(128, num_classes)]).to(device)
optimizer = torch.optim.Adam(convs.parameters(), lr=0.01)


def layer(index, h, adj, dropout):
    edge_index, _, (_, targets) = adj.to(device)
    h = convs[index]((h, h[:targets]), edge_index)  # the targets are the first sources
    if index == len(convs) - 1:
        return h
    return F.dropout(h.relu(), dropout)


for _epoch in range(10):
    for batch_size, n_id, adjs in training:
        h = x[n_id]
        for index, adj in enumerate(adjs):
            h = layer(index, h, adj, dropout=0.5)
        optimizer.zero_grad()
        loss = F.cross_entropy(h, y[n_id[:batch_size]], reduction="sum")
        (loss / training.batch_size).backward()  # a seed counts the same in a short last batch
        optimizer.step()

with torch.no_grad():  # one layer for all nodes, then the next
    h = x
    for index in range(len(convs)):
        h = torch.cat([layer(index, h[n_id], adj, dropout=0) for _, n_id, adj in everyone])
right = (h.argmax(1) == y).cpu()
print(f"test accuracy {right[data.test_mask].float().mean():.3f}")
