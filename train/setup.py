"""What follows from a graph and the settings, before any device is touched."""

import dataclasses

import torch

from sagehop.graph import Graph
from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.train.config import Config
from sagehop.train.metrics import choose_metric

EXACT_VALIDATION_EDGES = 5_000_000


def resolved(graph: Graph, config: Config) -> Config:
    """`config` with its metric chosen. A graph that cannot be trained on is refused."""
    if not isinstance(graph, Graph):
        raise InputError(f"Training needs a Graph, not {type(graph).__name__}. See Graph.from_pyg and load_dataset.")
    graph.check(afresh=True)
    if graph.num_features == 0:
        raise InputError("The graph has no features (x), and training needs them.")
    for name, nodes in (("train", graph.train), ("valid", graph.valid)):
        if len(nodes) == 0:
            raise InputError(f"The {name} split is empty, and training needs it.")
    if graph.task in ("binary", "multi-class") and len(classes := graph.y[graph.train].unique()) < 2:
        raise InputError(f"Every training node has the class {int(classes)}, and training needs at least two classes.")
    return dataclasses.replace(config, metric=choose_metric(config.metric, graph))


def new_model(graph: Graph, config: Config) -> GraphSAGE:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return GraphSAGE(
            graph.num_features,
            config.hidden,
            len(config.fanouts),
            graph.num_outputs,
            config.dropout,
            normalize_features=config.normalize_features,
            input_dropout=config.input_dropout,
            norm=None if config.norm == "none" else config.norm,
            residual=config.residual,
            **config.aggregator(),
        )


def validates_exactly(graph: Graph, config: Config) -> bool:
    small = graph.num_edges <= EXACT_VALIDATION_EDGES or -1 in config.fanouts
    return small if config.validation == "auto" else config.validation == "exact"
