"""One import, in three stages: read the rows, propose a schema or take a run's, and encode by it.

`building/` has the work on each part of the graph. This is the order of that work.
"""

import dataclasses

from sagehop.graph import store
from sagehop.graph.tables import recipe
from sagehop.graph.tables.blame import blaming
from sagehop.graph.tables.building import auditing
from sagehop.graph.tables.building.edge_type import EdgeTypeImport
from sagehop.graph.tables.building.label_rows import LabelRows, Training, write_no_labels
from sagehop.graph.tables.building.label_table import LabelTable
from sagehop.graph.tables.building.node_features import NodeFeatures
from sagehop.graph.tables.building.node_type import NodeType
from sagehop.graph.tables.clock import Clock
from sagehop.graph.tables.names import shown
from sagehop.graph.tables.request import LabelRequest, Request
from sagehop.graph.tables.schema import Schema
from sagehop.runtime import InputError


class Importer:
    """Making one reads the tables of nodes and labels, and the top of each edge table. `run` does the rest."""

    def __init__(self, request: Request, draft: store.Draft) -> None:
        if request.labels:
            _require_an_edge_into_the_labelled(request, request.labels)
        self._request = request
        self._draft = draft
        self._clock = clock = Clock(request.options, request.like)
        draft.types = request.types
        self._nodes = {each.name: NodeType(each, request, draft.part(each.name), clock) for each in request.nodes}
        self._labelled = self._nodes[request.labelled]
        self._edges = [
            EdgeTypeImport(each, self._nodes[each.type.src], self._nodes[each.type.dst], clock, request.is_timed)
            for each in request.edges
        ]
        table = None
        if request.labels and request.labels.tables:
            with blaming(request.labels.place):
                table = LabelTable(request.labels, self._labelled, draft.scratch)
        for name, node_type in self._nodes.items():
            of_edges = [reference for edges in self._edges for reference in edges.references(name)]
            node_type.complete(of_edges, [table.ids] if table and node_type is self._labelled else [])
        self._labels: LabelRows | None = None
        if request.labels:
            with self._labelled.explaining(request.labels.place):
                self._labels = LabelRows(request.labels, self._labelled, table, clock)

    def run(self) -> None:
        request = self._request
        draft = self._draft
        labels = self._labels
        training = labels.training() if labels and not request.like else None
        until = training.until if training else None

        # The edges are most of the work, so whatever can be refused without them comes first.
        waiting = [each for each in self._nodes.values() if self._waits_for_edges(each, until)]
        chosen = {each: self._features(each, training, until) for each in self._nodes.values() if each not in waiting}
        for edges in self._edges:
            edges.write(draft, until if waiting else None)
        if waiting and not labels:
            until = self._settle_period_of_links()
        chosen |= {each: self._features(each, training, until) for each in waiting}
        features = [chosen[each] for each in self._nodes.values()]

        if labels and request.is_plain and not features[0].encoders:  # a degree would count held-out links
            features[0].use_degree(self._edges[0].counts.degree, labels.split.is_train)
        nonzeros = 0
        for each in features:
            each.node_type.write()
            with each.node_type.explaining():
                nonzeros += each.write()
        if labels:
            labels.write(draft)
        else:
            write_no_labels(draft, self._labelled.nodes.count)
        draft.dated = self._clock.dated
        draft.recipe = self._recipe(features, nonzeros)
        draft.encoding = (request.like or self._schema(features)).to_json()
        draft.audit = auditing.of_graph(request, features, self._edges, labels, draft.dated, until)

    def _waits_for_edges(self, node_type: NodeType, until: float | None) -> bool:
        """Whether only the edges can tell which of its nodes were there in the training period."""
        if self._labels is None:
            may_have_features = node_type.columns is not None or node_type.file.keyed is not None
            return self._request.is_timed and may_have_features and not self._request.like
        return until is not None and node_type is not self._labelled and node_type.nodes.time is None

    def _settle_period_of_links(self) -> float | None:
        """Its end. It is the earliest among the edge types that have a split, or else among all."""
        predicted = [edges for edges in self._edges if edges.split] or self._edges
        ends = [edges.last_training_time(self._draft) for edges in predicted]
        until = min((end for end in ends if end is not None), default=None)
        if until is not None:
            for edges in self._edges:
                edges.note_period(self._draft, until)
        return until

    def _features(self, node_type: NodeType, training: Training | None, until: float | None) -> NodeFeatures:
        """Nothing after the training period decides anything. `training` is None unless new labels have a say."""
        with node_type.explaining():
            if self._labels is None and node_type.columns:
                node_type.columns.leave_out_what_links_may_not_see()
            features = NodeFeatures(node_type, self._clock)
            if node_type.request.like:
                features.follow(node_type.request.like)
                return features
            own = training if node_type is self._labelled else None
            if until is None:
                features.propose(period=None, scaled_on=own.is_trained_on if own else None)
            elif node_type.nodes.time is not None:
                features.propose(period=node_type.nodes.time <= until)
            else:
                features.propose(period=own.is_trained_on if own else node_type.has_an_early_edge)
            if own:
                features.refuse_leaks(own)
            return features

    def _recipe(self, features: list[NodeFeatures], nonzeros: int) -> str:
        if self._labels is None:
            return recipe.LINKS
        if not self._request.is_plain:
            return recipe.typed_recipe_for(int(self._labels.split.is_train.sum()), timed=self._request.is_timed)
        width = sum(encoder.width for encoder in features[0].encoders)
        return recipe.recipe_for(self._labelled.nodes.count, self._edges[0].counts.stored, width, nonzeros)

    def _schema(self, features: list[NodeFeatures]) -> Schema:
        labels = self._labels
        nodes = {each.node_type.name: each.schema() for each in features}
        if labels and self._labelled.columns is None:  # predictions take this name for their ids
            name = self._labelled.name
            nodes[name] = dataclasses.replace(nodes[name], names={"id": labels.names["id"]})
        return Schema(
            types=self._request.types,
            nodes=nodes,
            edges=[edges.schema() for edges in self._edges],
            label=labels.label if labels else None,
            timed=self._request.is_timed,
            dated=self._clock.dated,
            unlabelled=self._request.labels.unlabelled if self._request.labels else [],
            label_names=labels.names if labels else {},
            date_orders=self._clock.date_orders,
            time_unit=self._clock.unit,
        )


def _require_an_edge_into_the_labelled(request: Request, labels: LabelRequest) -> None:
    """A node hears only from the edges that lead into it, so no model could use the graph."""
    labelled = labels.nodes
    if request.types.into(labelled):
        return
    leaving = [edges for edges in request.edges if edges.type.src == labelled]
    fact = f"No edge leads into {shown(labelled)}, the type with the labels, so its nodes would have no neighbours."
    with blaming(leaving[0].place if leaving else labels.place):
        if leaving:
            raise InputError(f"{fact} Leave out --directed, so that these edges get their reverses.")
        raise InputError(f"{fact} Give it a link or edges.")
