"""Saying what `fit` and `predict` expect, to someone who has given them something else."""

import os

from torch import nn

from sagehop.graph import Graph
from sagehop.model.layers.building import EXAMPLE as CONV_EXAMPLE
from sagehop.runtime import InputError
from sagehop.train.config import Config
from sagehop.train.runs.result import Result

TO_A_GRAPH = "Graph.from_pyg(data) makes one of PyG's data, and load_dataset(name) of a store or a dataset."


def check_fit(graph: object, config: object, on_step: object, on_epoch: object) -> None:
    if isinstance(graph, nn.Module) or isinstance(config, nn.Module):
        raise InputError(
            "fit(graph, config) takes a Graph and a Config, and makes the model itself, so that it can save and resume "
            f"it. For other layers pass {CONV_EXAMPLE}. To train a model that you have made, loop over a BlockLoader."
        )
    if not isinstance(graph, Graph):
        raise InputError(f"Training needs a Graph, not {type(graph).__name__}. {TO_A_GRAPH}")
    if graph.links is not None:
        raise InputError(
            "This graph is a LinkLoader's, and lacks the held-out edges. Pass the one that it was made from."
        )
    if not isinstance(config, Config | None):
        raise InputError(
            f"fit's second argument must be a Config, not {type(config).__name__}. Give settings as keywords, such as "
            "fit(graph, epochs=5), or take a dataset's recipe with Config.resolve(name)."
        )
    if on_step is not None and not callable(on_step):
        raise InputError(f"on_step must be a function of the steps done and their total, not {on_step!r}.")
    if on_epoch is not None and not callable(on_epoch):
        raise InputError(f"on_epoch must be a function of an epoch's line of metrics.jsonl, not {on_epoch!r}.")


def check_predict(run: object, graph: object, out: object) -> None:
    if isinstance(run, nn.Module) or isinstance(graph, nn.Module):
        raise InputError(
            "predict(run, graph) takes a run's folder or the Result of fit, not a model: the run says what the outputs "
            "mean. For a model's own outputs, call model.inference(graph)."
        )
    if not isinstance(run, Result | str | os.PathLike):
        raise InputError(f"predict(run, graph) first takes a run's folder or the Result of fit, not {_kind(run)}.")
    if not isinstance(graph, Graph | str | os.PathLike | None):
        raise InputError(f"graph must be a Graph, a store's path or a dataset's name, not {_kind(graph)}. {TO_A_GRAPH}")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be a file's path, not {_kind(out)}. To choose the nodes, pass nodes=.")


def _kind(value: object) -> str:
    return f"a {type(value).__name__}"
