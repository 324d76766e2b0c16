"""Which items a user will like, from a generated graph of users and items, with `to_hetero`.

python examples/typed_recommender.py
"""

import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from sagehop.model import GraphSAGE  # was: from torch_geometric.nn import GraphSAGE
from sagehop.sampler import LinkNeighborLoader  # was: from torch_geometric.loader import LinkNeighborLoader

USERS, ITEMS, GENRES = 1000, 400, 8
LIKES = ("user", "likes", "item")

# A user mostly likes items of one genre. An item's features hint at its genre, and a user's say nothing.
torch.manual_seed(0)
taste = torch.randint(GENRES, (USERS, 1))
genre = torch.randint(GENRES, (ITEMS,))
chance = torch.where(taste == genre, 0.3, 0.003)
data = HeteroData()
data["user"].x = torch.ones(USERS, 1)
data["item"].x = F.one_hot(genre) + 0.3 * torch.randn(ITEMS, GENRES)
data[LIKES].edge_index = torch.bernoulli(chance).nonzero().T.contiguous()

# The loader does not hide the links that it asks about, so the split keeps them out of the graph.
split = RandomLinkSplit(
    num_val=0.0,
    num_test=0.1,
    disjoint_train_ratio=0.3,
    add_negative_train_samples=False,
    edge_types=LIKES,
    rev_edge_types=("item", "rev_likes", "user"),
)
train, _, test = split(ToUndirected()(data))
training = LinkNeighborLoader(
    train, [10, 5], (LIKES, train[LIKES].edge_label_index), neg_sampling="binary", batch_size=256, shuffle=True
)
testing = LinkNeighborLoader(
    test, [10, 5], (LIKES, test[LIKES].edge_label_index), test[LIKES].edge_label, batch_size=1024
)

model = to_hetero(GraphSAGE((-1, -1), 32, num_layers=2), train.metadata())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def scores(batch):
    h = model(batch.x_dict, batch.edge_index_dict)
    users, items = batch[LIKES].edge_label_index
    return (h["user"][users] * h["item"][items]).sum(1)


for _epoch in range(4):
    for batch in training:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(scores(batch), batch[LIKES].edge_label).backward()
        optimizer.step()

with torch.no_grad():  # half of the test's pairs are links, so a guess gets 0.5
    right = torch.cat([(scores(batch) > 0) == batch[LIKES].edge_label for batch in testing])
print(f"test accuracy {right.float().mean():.3f}")
