"""From a graph to the one that a model of its links may see.

That has the predicted edges and exactly one reverse of them, which is made here, and so can hold nothing that they do
not. Without time the two are sorted, and lack the held-out edges. With time they have all: a seed sees only its past.
"""

import dataclasses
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
    copies = [each for each in graph.edges if each != name and edge_types.is_copy(graph, each, of=name)]
    _require_split_on(name, copies, graph)

    relation = _once_both_ends_exist(graph.edges[name].to("cpu"), graph.nodes[name.dst])
    prepare = _without_time if relation.time is None else _with_time
    predicted = prepare(relation, one_type=name.src == name.dst, hold_out=hold_out, directed=directed)

    reverse_name = name if predicted.is_undirected else _reverse_name(name, copies)
    edges = {each: other for each, other in graph.edges.items() if each not in copies}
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


def _with_time(given: Relation, *, one_type: bool, hold_out: bool, directed: bool) -> _Predicted:
    assert given.time is not None
    shape = _shape(pairs.survey(given, with_times=True), one_type, directed)
    held_out = splitting.by_time(given, shape) if hold_out else _nothing()
    is_training = torch.ones(given.num_edges, dtype=torch.bool)
    is_training[torch.cat(held_out)] = False
    positions = is_training.nonzero()[:, 0]
    known = pairs.by_source(Links.at(given, positions), given.num_src, given.num_dst)
    relation = dataclasses.replace(given, split=None)
    valid, test = _links_at(relation, held_out, shape)

    # Earlier links are left out of a ranking, so one that comes again would win it by memory alone, even by chance.
    # It is scored only where coming again is the rule.
    valid_repeats = pairs.are_among(valid, known)
    test_repeats = pairs.are_among(test, known) | pairs.are_among(
        test, pairs.by_source(valid, given.num_src, given.num_dst)
    )
    scores_repeats = 2 * int(valid_repeats.sum()) > valid.size
    if not scores_repeats:
        valid, test = valid.among(~valid_repeats), test.among(~test_repeats)
    repeats = int(valid_repeats.sum() + test_repeats.sum())
    events = Events(positions[given.time[positions].argsort(stable=True)], known, repeats, scores_repeats)
    return _Predicted(relation, shape.undirected, valid, test, events)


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


def _reverse_of(relation: Relation) -> Relation:
    if relation.time is None:
        return pairs.transposed(relation)
    src, dst, time = Links.at(relation, torch.arange(relation.num_edges))
    sources, targets = (NodeSet(torch.empty(count, 0)) for count in (relation.num_dst, relation.num_src))
    return Relation.from_edges(torch.stack([dst, src]), sources, targets, weight=relation.weight, time=time)


def _reverse_name(name: EdgeType, copies: list[EdgeType]) -> EdgeType:
    return next((each for each in copies if (each.src, each.dst) == (name.dst, name.src)), name.reversed())


def _require_split_on(name: EdgeType, copies: list[EdgeType], graph: Graph) -> None:
    with_split = [each for each in copies if graph.edges[each].split is not None]
    if with_split and graph.edges[name].split is None:
        raise InputError(f"These edges have their split in {with_split[0]}, and not in {name}. Predict that type.")


def _without_stored_degrees(graph: Graph) -> dict[str, NodeSet]:
    """An import that found no feature made some of the degree, which counts the held-out edges."""
    if not graph.has_only_degree:
        return dict(graph.nodes)
    return {name: nodes.without_features() for name, nodes in graph.nodes.items()}
