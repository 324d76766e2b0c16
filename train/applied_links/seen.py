"""The links of one graph that a run on another has trained on. A score on those would flatter it."""

import dataclasses
import logging

import torch
from torch import Tensor

from sagehop.graph import Graph, Relation
from sagehop.graph.link_set import Links
from sagehop.graph.links.pairs import are_among, by_source
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.train.applied_links.applying import prepared_as
from sagehop.train.runs import learned_ids, run_folder
from sagehop.train.runs.origin import Origin
from sagehop.train.tasks import LinkTask

log = logging.getLogger(__name__)


def unseen_by(run: PathLike, task: LinkTask, given: Graph, graph: Graph, data_root: PathLike | None) -> Graph:
    """`graph`, which is `given` prepared for links, without the held-out links that `run` trained on."""
    assert graph.links is not None
    own = graph_of(run, given, data_root)
    if own is given:
        return graph
    if own is None:
        log.warning(f"Whether {run} trained on this graph's validation or test links cannot be checked.")
        return graph

    trained = prepared_as(task, own, hold_out=True)
    valid, test = (links.among(~was_trained_on(links, graph, trained)) for links in graph.links.held_out.values())
    if valid.size == 0:
        raise InputError(
            f"{run} trained on all of this graph's validation links. Give it newer ones with --edge-split."
        )
    left_out = graph.links.valid.size + graph.links.test.size - valid.size - test.size
    if left_out:
        log.warning(f"{run} trained on {left_out:,} links that are held out here. They are not scored.")
    return dataclasses.replace(graph, links=dataclasses.replace(graph.links, valid=valid, test=test))


def graph_of(run: PathLike, given: Graph, data_root: PathLike | None) -> Graph | None:
    """The one that `run` trained on, which may be `given`, or None if it or the run is gone."""
    if not (as_path(run) / run_folder.MANIFEST.file).is_file():
        return None
    return Origin.of(as_path(run)).own_graph(given, None, data_root)


def was_trained_on(links: Links, graph: Graph, trained: Graph) -> Tensor:
    """A mask of some `links` of `graph`. `trained` is the run's own graph, as it was prepared, and on the CPU.

    Nodes are matched by id. Under time it marks all that are no later than the last training link.
    """
    assert trained.links is not None
    edge_type = trained.links.edge_type
    times = trained.edges[edge_type].time
    if links.time is not None and times is not None and trained.links.events is not None:
        return links.time <= float(times[trained.links.events.positions[-1]])
    return _is_among(links, graph, trained.known_links, trained)


def was_validated_on(links: Links, graph: Graph, trained: Graph) -> Tensor:
    """As `was_trained_on`, for the links that chose the run's best epoch."""
    assert trained.links is not None
    valid = trained.links.valid
    if links.time is not None and valid.time is not None:
        return links.time <= float(valid.time.max())
    relation = trained.edges[trained.links.edge_type]
    return _is_among(links, graph, by_source(valid, relation.num_src, relation.num_dst), trained)


def _is_among(links: Links, graph: Graph, known: Relation, trained: Graph) -> Tensor:
    """`known` lists some of the links of `trained`, by source."""
    assert trained.links is not None
    edge_type = trained.links.edge_type

    def renumbered(nodes: Tensor, node_type: str) -> Tensor:
        own = trained.nodes[node_type]
        numbers = learned_ids.numbers_among(own.ids, len(own), graph, node_type)
        return nodes.cpu() if numbers is None else numbers[nodes.cpu()]

    src, dst = renumbered(links.src, edge_type.src), renumbered(links.dst, edge_type.dst)
    is_known = are_among(Links(src, dst), known)
    if edge_type.src == edge_type.dst:
        is_known |= are_among(Links(dst, src), known)
    return is_known.to(links.src.device, torch.bool)
