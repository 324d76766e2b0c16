"""The links that a run has learned from, found in any graph. A score on those would flatter it."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph, Relation
from sagehop.graph.link_set import Links
from sagehop.graph.links.pairs import are_among, by_source
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike
from sagehop.train.applied_links.applying import prepared_as
from sagehop.train.runs import inherited, learned_ids, run_folder
from sagehop.train.runs.origin import Origin
from sagehop.train.tasks import LinkTask

log = logging.getLogger(__name__)


class Seen(NamedTuple):
    """A run's `own` graph as it was prepared, and those held-out links that its first weights had trained on."""

    own: Graph
    inherited: Links | None

    @classmethod
    def by(cls, run: Path, task: LinkTask, own: Graph) -> "Seen":
        """`own` has not been prepared."""
        return cls(prepared_as(task, own.to("cpu"), hold_out=True), inherited.read(run))

    def in_training(self, links: Links, graph: Graph) -> Tensor:
        """A mask of some `links` of `graph`, whose nodes are matched by id.

        Under time it marks all that are no later than the last link that was trained on.
        """
        assert self.own.links is not None
        events = self.own.links.events
        times = self._relation.time
        if links.time is not None and times is not None and events is not None:
            is_seen = links.time <= float(times[events.positions[-1]])
        else:
            is_seen = self._are_among(links, graph, self.own.known_links)
        return is_seen if self.inherited is None else is_seen | self._are_within(links, graph, self.inherited)

    def in_validation(self, links: Links, graph: Graph) -> Tensor:
        """The same, for the links that chose the run's best epoch."""
        assert self.own.links is not None
        return self._are_within(links, graph, self.own.links.valid)

    @property
    def _relation(self) -> Relation:
        assert self.own.links is not None
        return self.own.edges[self.own.links.edge_type]

    def _are_within(self, links: Links, graph: Graph, own_links: Links) -> Tensor:
        if links.time is not None and own_links.time is not None and own_links.size:
            return links.time <= float(own_links.time.max())
        return self._are_among(links, graph, by_source(own_links, self._relation.num_src, self._relation.num_dst))

    def _are_among(self, links: Links, graph: Graph, known: Relation) -> Tensor:
        """`known` lists some of the run's own links, by source."""
        assert self.own.links is not None
        edge_type = self.own.links.edge_type

        def renumbered(nodes: Tensor, node_type: str) -> Tensor:
            own = self.own.nodes[node_type]
            numbers = learned_ids.numbers_among(own.ids, len(own), graph, node_type)
            return nodes.cpu() if numbers is None else numbers[nodes.cpu()]

        src, dst = renumbered(links.src, edge_type.src), renumbered(links.dst, edge_type.dst)
        is_known = are_among(Links(src, dst), known)
        if edge_type.src == edge_type.dst:
            is_known |= are_among(Links(dst, src), known)
        return is_known.to(links.src.device)


class Unseen(NamedTuple):
    """A prepared graph without some of its held-out links, and those links. They are None if they are not known."""

    graph: Graph
    left_out: Links | None


def unseen_by(run: Path, task: LinkTask, given: Graph, graph: Graph, data_root: PathLike | None) -> Unseen:
    """`graph`, which is `given` prepared for links, without the held-out links that `run` trained on."""
    has_manifest = (run / run_folder.MANIFEST.file).is_file()
    own = Origin.of(run).own_graph(given, None, data_root) if has_manifest else None
    if own is None:
        log.warning(f"Whether {run} trained on this graph's validation or test links cannot be checked.")
        return Unseen(graph, None)
    unseen = without_seen(graph, Seen.by(run, task, own))
    assert unseen.graph.links is not None and unseen.left_out is not None
    if unseen.graph.links.valid.size == 0:
        raise InputError(
            f"{run} trained on all of this graph's validation links. Give it newer ones with --edge-split."
        )
    if unseen.left_out.size:
        log.warning(f"{run} trained on {unseen.left_out.size:,} links that are held out here. They are not scored.")
    return unseen


def without_seen(graph: Graph, seen: Seen) -> Unseen:
    links = graph.links
    assert links is not None
    in_valid, in_test = (seen.in_training(each, graph) for each in (links.valid, links.test))
    kept = dataclasses.replace(links, valid=links.valid.among(~in_valid), test=links.test.among(~in_test))
    of_valid, of_test = links.valid.among(in_valid), links.test.among(in_test)
    times = None if of_valid.time is None or of_test.time is None else torch.cat([of_valid.time, of_test.time])
    left_out = Links(torch.cat([of_valid.src, of_test.src]), torch.cat([of_valid.dst, of_test.dst]), times)
    return Unseen(dataclasses.replace(graph, links=kept), left_out)
