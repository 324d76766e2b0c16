"""The untrained model for a graph and its settings."""

from sagehop.graph import Graph
from sagehop.model import GraphSAGE, TypedGraphSAGE
from sagehop.model.base import Model, require_mean
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.runtime.process.generators import seeded
from sagehop.sampler.sampling import Sampling
from sagehop.train.config import Config
from sagehop.train.link_start import start_alike
from sagehop.train.training_period import time_unit


def new_model(graph: Graph, config: Config, sampling: Sampling, num_outputs: int, conv: MakeConv | None) -> Model:
    """PyG can load a `GraphSAGE`, so a graph gets that one wherever it can serve."""
    if conv is not None and config.aggr != Config.aggr:
        raise InputError(f"aggr is '{config.aggr}', but conv makes the layers. Give them their aggregator in there.")
    if graph.is_weighted:
        require_mean(config.aggr if conv is None else "layers of your own")
    has_no_input = not any(nodes.num_features for nodes in graph.nodes.values()) and not config.id_embeddings
    if has_no_input and graph.links is not None and not (config.degree or graph.is_timed):
        raise InputError(
            "The graph has no features, so all its nodes would be alike. Pass --id-embeddings, such as 64."
        )
    with seeded(config.seed):
        model: Model
        if graph.is_plain and not config.id_embeddings and not has_no_input:
            model = _plain(graph, config, num_outputs, conv)
        elif conv is None:
            model = _typed(graph, config, sampling, num_outputs)
        else:
            raise InputError(
                "conv serves a graph with no types, no time, no learned ids and no directed links. Leave it out."
            )
        if graph.links is not None and conv is None:
            start_alike(model, config.id_lr or config.lr)
    return model


def _plain(graph: Graph, config: Config, num_outputs: int, conv: MakeConv | None) -> GraphSAGE:
    return GraphSAGE(
        graph.num_features,
        config.hidden,
        len(config.fanouts),
        num_outputs,
        config.dropout,
        normalize_features=config.normalize_features,
        input_dropout=config.input_dropout,
        norm=None if config.norm == "none" else config.norm,
        residual=config.residual,
        degree=config.degree,
        conv=conv,
        **(config.aggregator() if conv is None else {}),
    )


def _typed(graph: Graph, config: Config, sampling: Sampling, num_outputs: int) -> TypedGraphSAGE:
    if not graph.types.into(graph.labelled):
        raise InputError(f"No edge type leads into {graph.labelled}, which has the labels. Add the edges' reverses.")
    return TypedGraphSAGE(
        graph,
        config.hidden,
        len(config.fanouts),
        num_outputs,
        config.dropout,
        aggr=config.aggr,
        normalize_features=config.normalize_features,
        input_dropout=config.input_dropout,
        norm=None if config.norm == "none" else config.norm,
        residual=config.residual,
        degree=config.degree,
        time_unit=time_unit(graph, sampling),
        id_embeddings=_learned_rows(graph, config),
        ids_with_features=graph.links is not None,
    )


def _learned_rows(graph: Graph, config: Config) -> dict[str, tuple[int, int]]:
    """For links every node gets one, as a few features, such as a film's genre, cannot tell who will watch it."""
    if not config.id_embeddings:
        return {}
    reached = graph.types.reached(len(config.fanouts))[-1]
    if graph.links is not None:
        return {name: (len(graph.nodes[name]), config.id_embeddings) for name in reached}
    featureless = [name for name in reached if graph.nodes[name].num_features == 0 or graph.has_only_degree]
    if not featureless:
        raise InputError("--id-embeddings is for nodes with no features, but all that the model reads have some.")
    return {name: (len(graph.nodes[name]), config.id_embeddings) for name in featureless}
