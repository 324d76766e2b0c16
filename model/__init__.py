"""GraphSAGE and its layer."""

from sagehop.model.conv import SAGEConv
from sagehop.model.dropping import dropout
from sagehop.model.graphsage import GraphSAGE
from sagehop.model.typed import TypedGraphSAGE

__all__ = ["GraphSAGE", "SAGEConv", "TypedGraphSAGE", "dropout"]
