"""Two layers on the whole of Cora, with an `adj_t` and with an `edge_index`.

python examples/cora_full_batch.py [DATA_ROOT]
"""

import sys

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T

from sagehop.graph import load_dataset
from sagehop.model import SAGEConv  # was: from torch_geometric.nn import SAGEConv


class Net(torch.nn.Module):
    def __init__(self, features, hidden, classes):
        super().__init__()
        self.first = SAGEConv(features, hidden)
        self.second = SAGEConv(hidden, classes)

    def forward(self, x, graph):
        return self.second(self.first(x, graph).relu(), graph)


data_root = sys.argv[1] if len(sys.argv) > 1 else None
data = load_dataset("cora", data_root).to_pyg()
adj_t = T.ToSparseTensor()(data).adj_t  # a SparseTensor where torch_sparse is installed, else torch's CSR

for name, graph in (("adj_t", adj_t), ("edge_index", data.edge_index)):
    torch.manual_seed(0)
    model = Net(data.num_features, hidden=128, classes=7)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    for _epoch in range(20):
        optimizer.zero_grad()
        logits = model(data.x, graph)
        loss = F.cross_entropy(logits[data.train_mask], data.y[data.train_mask])
        loss.backward()
        optimizer.step()
    right = model(data.x, graph).argmax(1) == data.y
    print(f"{name}: test accuracy {right[data.test_mask].float().mean():.3f}")
