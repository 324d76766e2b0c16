"""Scores of a model's outputs. Higher is better."""

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime import InputError


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def roc_auc(logits: Tensor, y: Tensor) -> float:
    """The chance that a node of class 1 outranks one of class 0, a tie counting half."""
    margin = logits[:, 1].double() - logits[:, 0].double()
    negatives, positives = margin[y == 0].sort().values, margin[y == 1]
    halves = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return int(halves.sum()) / (2 * len(negatives) * len(positives))


METRICS = {"accuracy": accuracy, "roc-auc": roc_auc}


def check_metric(metric: str, graph: Graph) -> None:
    """Refuse a metric that the graph's labels leave undefined."""
    if metric != "roc-auc":
        return
    if graph.num_classes != 2:
        raise InputError(f"roc-auc needs the two classes 0 and 1, but the graph has {graph.num_classes}.")
    for name, nodes in (("valid", graph.valid), ("test", graph.test)):
        if len(graph.y[nodes].unique()) == 1:
            raise InputError(f"roc-auc needs both classes in the {name} split, which has only one.")
