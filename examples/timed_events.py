"""A user's taste at a given time, from the last events before it, on a generated graph.

python examples/timed_events.py
"""

import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero

from sagehop.graph import generate_events
from sagehop.model import GraphSAGE  # was: from torch_geometric.nn import GraphSAGE
from sagehop.sampler import NeighborLoader  # was: from torch_geometric.loader import NeighborLoader

torch.manual_seed(0)
events = generate_events(scale=0.002).to_pyg()  # users view items, and a user's taste changes over the year
labels = events["user"]  # each is of one user at one time, and the test's are the latest

data = HeteroData()
data["user"].x = torch.ones(len(events["user"].x), 1)
data["item"].x = events["item"].x
for edge_type, edges in events.edge_items():
    data[edge_type].edge_index = edges.edge_index
    data[edge_type].time = edges.time.long()


def loader(mask, **options):
    """Each seed gets a subgraph of its own, with no event later than its time."""
    return NeighborLoader(
        data,
        num_neighbors=[10, 2],
        input_nodes=("user", labels.label_nodes[mask]),
        input_time=labels.label_times[mask].long(),
        time_attr="time",
        temporal_strategy="last",
        batch_size=128,
        **options,
    )


num_classes = int(labels.y.max()) + 1
model = to_hetero(GraphSAGE((-1, -1), 32, num_layers=2, out_channels=num_classes), data.metadata())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def logits(batch):
    return model(batch.x_dict, batch.edge_index_dict)["user"][: batch["user"].batch_size]


training = loader(labels.train_mask, shuffle=True)
y = labels.y[labels.train_mask]
for _epoch in range(5):
    for batch in training:
        optimizer.zero_grad()
        F.cross_entropy(logits(batch), y[batch["user"].input_id]).backward()
        optimizer.step()

with torch.no_grad():  # there are 8 tastes, so a guess gets 0.125
    predicted = torch.cat([logits(batch).argmax(1) for batch in loader(labels.test_mask)])
print(f"test accuracy {(predicted == labels.y[labels.test_mask]).float().mean():.3f}")
