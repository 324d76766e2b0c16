"""GraphSAGE and its layer."""

from sagehop.model.conv import SAGEConv
from sagehop.model.dropping import Dropout, dropout
from sagehop.model.graphsage import GraphSAGE

__all__ = ["Dropout", "GraphSAGE", "SAGEConv", "dropout"]
