"""GraphSAGE and its layer."""

from sagehop.model.conv import SAGEConv
from sagehop.model.dropping import dropout
from sagehop.model.graphsage import GraphSAGE

__all__ = ["GraphSAGE", "SAGEConv", "dropout"]
