"""From a graph to the one that a model of its links may see.

That has the predicted edges and exactly one reverse of them, which is made here, and so can hold nothing that they do
not. Without time the two are sorted, and lack the held-out edges. With time they have all: a seed sees only its past.
"""

import dataclasses
import logging
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.graph.graph import Graph
from sagehop.graph.link_set import Events, Links, LinkSet
from sagehop.graph.links import edge_types, pairs, splitting
from sagehop.graph.links.edge_types import EdgeTypeName
from sagehop.graph.links.splitting import HeldOut, Shape
from sagehop.graph.node_set import NodeSet
from sagehop.graph.relation import Relation
from sagehop.graph.types import EdgeType
from sagehop.runtime import InputError

log = logging.getLogger(__name__)

NEARLY_ALL = 0.95  # of the validation events; if more are repeats, too few new links are left to score


class _Predicted(NamedTuple):
    """The predicted edges, as messages pass along them."""

    relation: Relation
    is_undirected: bool
    valid: Links
    test: Links
    events: Events | None = None


@torch.inference_mode(False)
def for_links(
    graph: Graph, edge_type: EdgeTypeName | None = None, *, hold_out: bool = True, directed: bool = False
) -> Graph:
    """The graph with `links` in place of labels.

    Args:
        edge_type: The edges to predict. It may be left out where there is one type of them, but for reverses.
        hold_out: False keeps every edge for training, or for messages.
        directed: Whether edges within one node type count as directed even if each has its reverse.
    """
    graph.check(afresh=True)
    if graph.links is not None:
        raise InputError("This graph is prepared for links already. Pass the one that it was made from.")
    name = edge_types.chosen(graph, edge_type)
    copies = [each for each in graph.edges if each != name and edge_types.gives_away(graph, each, name)]
    _require_split_on(name, copies, graph)

    given = graph.edges[name].to("cpu")
    relation = _once_both_ends_exist(given, graph.nodes[name.dst])
    options = {"one_type": name.src == name.dst, "hold_out": hold_out, "directed": directed}
    if relation.time is None:
        predicted = _without_time(relation, **options)
    else:
        predicted = _with_time(relation, _not_given_away(name, given, relation.time), **options)

    reverse_name = name if predicted.is_undirected else _reverse_name(name, copies)
    edges = {each: other for each, other in graph.edges.items() if each not in copies}
    for dropped in (each for each in copies if each != reverse_name):
        log.info(f"The edges {dropped} carry no messages, as they would give away those of {name}.")
    edges[name] = predicted.relation.to(graph.device)
    if not predicted.is_undirected:
        edges[reverse_name] = _reverse_of(predicted.relation).to(graph.device)

    no_rows = torch.empty(0, dtype=torch.int64, device=graph.device)
    return dataclasses.replace(
        graph,
        nodes=_without_stored_degrees(graph),
        edges=edges,
        y=torch.full((len(graph.nodes[name.src]),), checks.UNLABELLED, device=graph.device),
        train=no_rows,
        valid=no_rows,
        test=no_rows,
        labelled=name.src,
        label_rows=None,
        links=LinkSet(name, reverse_name, predicted.valid, predicted.test, predicted.events).to(graph.device),
    )


def _without_time(given: Relation, *, one_type: bool, hold_out: bool, directed: bool) -> _Predicted:
    relation = dataclasses.replace(given, split=None)
    survey = pairs.survey(relation)
    if not survey.is_sorted:
        relation = pairs.sorted_pairs(relation)
        survey = pairs.survey(relation)
    shape = _shape(survey, one_type, directed)
    if not hold_out:
        return _Predicted(relation, shape.undirected, *_links_at(relation, _nothing(), shape))
    held_out = splitting.by_pair(relation, given, shape)
    training = pairs.without(relation, torch.cat(held_out).sort().values)
    return _Predicted(training, shape.undirected, *_links_at(relation, held_out, shape))


def _with_time(relation: Relation, is_asked: Tensor, *, one_type: bool, hold_out: bool, directed: bool) -> _Predicted:
    """Only the links that `is_asked` marks are trained on or scored."""
    assert relation.time is not None
    shape = _shape(pairs.survey(relation, with_times=True), one_type, directed)
    held_out = splitting.by_time(relation, shape) if hold_out else _nothing()
    is_training = torch.ones(relation.num_edges, dtype=torch.bool)
    is_training[torch.cat(held_out)] = False

    def by_source(positions: Tensor) -> Relation:
        return pairs.by_source(Links.at(relation, positions), relation.num_src, relation.num_dst)

    known = by_source(is_training.nonzero()[:, 0])
    valid, test = _links_at(relation, HeldOut(*(each[is_asked[each]] for each in held_out)), shape)

    # Earlier links are left out of a ranking, so one that comes again would win it by memory alone, even by chance.
    valid_repeats = pairs.are_among(valid, known)
    test_repeats = pairs.are_among(test, known) | pairs.are_among(test, by_source(held_out.valid))
    repeats = int(valid_repeats.sum() + test_repeats.sum())
    scores_repeats = int(valid_repeats.sum()) > NEARLY_ALL * valid.size
    if not scores_repeats:
        valid, test = valid.among(~valid_repeats), test.among(~test_repeats)

    positions = (is_training & is_asked).nonzero()[:, 0]
    events = Events(positions[relation.time[positions].argsort(stable=True)], known, repeats, scores_repeats)
    return _Predicted(dataclasses.replace(relation, split=None), shape.undirected, valid, test, events)


def _shape(survey: pairs.Survey, one_type: bool, directed: bool) -> Shape:
    undirected = one_type and not directed and survey.forward == survey.backward
    return Shape(undirected, one_type, survey.self_loops if one_type else 0)


def _nothing() -> HeldOut:
    return HeldOut(torch.empty(0, dtype=torch.int64), torch.empty(0, dtype=torch.int64))


def _links_at(relation: Relation, held_out: HeldOut, shape: Shape) -> tuple[Links, Links]:
    """Those for validation and for test. No node is asked whether it links to itself."""

    def scored(positions: Tensor) -> Links:
        links = Links.at(relation, positions)
        return links.among(links.src != links.dst) if shape.one_type else links

    return scored(held_out.valid), scored(held_out.test)


def _once_both_ends_exist(relation: Relation, targets: NodeSet) -> Relation:
    """With no edge earlier than its target. Else a node would see its own links, which are what is predicted."""
    if targets.time is None:
        return relation
    of_targets = targets.time.cpu().repeat_interleave(relation.indptr.diff(), output_size=relation.num_edges)
    time = of_targets if relation.time is None else torch.maximum(relation.time, of_targets)
    return dataclasses.replace(relation, time=time)


def _not_given_away(name: EdgeType, given: Relation, times: Tensor) -> Tensor:
    """A mask of the links whose time is their own or their source's. If it is the target's, that is the newest node."""
    is_asked = torch.zeros_like(times, dtype=torch.bool) if given.time is None else times == given.time
    if given.num_edges and not is_asked.any():
        raise InputError(
            f"Each edge of {name} has only the time at which its target came to be, which gives the target away. "
            "Predict these edges the other way round, give them times of their own, or give the targets no time."
        )
    return is_asked


def _reverse_of(relation: Relation) -> Relation:
    if relation.time is None:
        return pairs.transposed(relation)
    src, dst, time = Links.at(relation, torch.arange(relation.num_edges))
    sources, targets = (NodeSet(torch.empty(count, 0)) for count in (relation.num_dst, relation.num_src))
    return Relation.from_edges(torch.stack([dst, src]), sources, targets, weight=relation.weight, time=time)


def _reverse_name(name: EdgeType, copies: list[EdgeType]) -> EdgeType:
    """The name that the graph has for it, if any."""
    reverses = [each for each in copies if (each.src, each.dst) == (name.dst, name.src)]
    return reverses[0] if len(reverses) == 1 else name.reversed()


def _require_split_on(name: EdgeType, copies: list[EdgeType], graph: Graph) -> None:
    with_split = [each for each in copies if graph.edges[each].split is not None]
    if with_split and graph.edges[name].split is None:
        raise InputError(f"These edges have their split in {with_split[0]}, and not in {name}. Predict that type.")


def _without_stored_degrees(graph: Graph) -> dict[str, NodeSet]:
    """An import that found no feature made some of the degree, which counts the held-out edges."""
    if not graph.has_only_degree:
        return dict(graph.nodes)
    return {name: nodes.without_features() for name, nodes in graph.nodes.items()}
