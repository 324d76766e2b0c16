"""What a model would cost on a graph, in multiply-adds. It reads no clock, so that a search can be repeated."""

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.model.tables import FeatureTable
from sagehop.sampler.frontier import Frontier
from sagehop.sampler.hops import sample_outward
from sagehop.sampler.sampling import Sampling
from sagehop.sampler.topology import GraphTopology
from sagehop.train.config import Config
from sagehop.train.job import Job

EDGE_WORK = 20  # an edge's gather of one number takes about as long as this many multiply-adds in a product
TRAINING_PASSES = 3  # the backward pass is twice the forward one
LARGEST_HOP = 5_000_000  # edges; a larger hop is not sampled just to be measured


class Hop(NamedTuple):
    """`products` counts each target once for itself, and once for each edge type into it."""

    products: int
    edges: int


class BaseCosts(ABC):
    """What a search asks about settings before it tries them."""

    @abstractmethod
    def epoch(self, config: Config) -> float:
        """With its validation."""

    @abstractmethod
    def scoring(self, config: Config) -> float:
        """That of the final scores."""

    def yardstick(self, config: Config) -> int | None:
        """Two trials' epochs' scores compare only if this is the same. With None they compare with final ones too."""
        return None


class Costs(BaseCosts):
    """For labels. Hops are measured on one batch, as how fast they grow depends on more than the degrees."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._graph = graph = job.graph
        self._degrees = {edge_type: relation.indptr.diff() for edge_type, relation in graph.edges.items()}
        self._input_width = max(job.config.id_embeddings, *map(_numbers_in_a_row, job.features.values()))
        self._measured: dict[tuple[int, ...], list[Hop]] = {}
        seeds = job.seeds("train")
        self._batch = seeds[:: math.ceil(len(seeds) / job.config.batch_size)]
        self._training_batches = len(seeds) / len(self._batch)
        self._validation_batches = len(job.seeds("valid")) / len(self._batch)

    def epoch(self, config: Config) -> float:
        batch = self._forward(config, self._hops(config.fanouts))
        validation = self._validation_batches * batch
        if dataclasses.replace(self._job, config=config).validates_exactly:
            every_neighbour = self._forward(config, self._hops((-1,) * len(config.fanouts)))
            validation = min(self.scoring(config), max(1, self._validation_batches) * every_neighbour)
        return TRAINING_PASSES * self._training_batches * batch + validation

    def scoring(self, config: Config) -> float:
        """Exact inference for every node; or under time, the batches of the validation and test seeds."""
        if self._graph.is_timed:
            batches = self._validation_batches + len(self._job.seeds("test")) / len(self._batch)
            return batches * self._forward(config, self._hops(config.fanouts))
        return self._forward(config, [self._of_every_node(-1)] * len(config.fanouts))

    def share_kept(self, fanout: int) -> float:
        """That of the graph's edges which a fanout leaves."""
        return self._of_every_node(fanout).edges / max(1, self._graph.num_edges)

    def _forward(self, config: Config, hops: Sequence[Hop]) -> float:
        widths = [self._input_width, *[config.hidden] * (len(hops) - 1), self._job.task.num_outputs]
        work = 0.0
        for hop, (width_in, width_out) in zip(reversed(hops), itertools.pairwise(widths), strict=True):
            work += hop.products * width_in * width_out
            work += EDGE_WORK * hop.edges * min(width_in, width_out)
        return work

    def _hops(self, fanouts: tuple[int, ...]) -> list[Hop]:
        """From the seeds outward."""
        for longer, hops in self._measured.items():
            if longer[: len(fanouts)] == fanouts:
                return hops[: len(fanouts)]
        self._measured[fanouts] = self._measure(fanouts)
        return self._measured[fanouts]

    def _measure(self, fanouts: tuple[int, ...]) -> list[Hop]:
        graph = self._graph
        nodes, times = graph.seeds(self._batch)
        targets: Mapping[str, Frontier] = {graph.labelled: Frontier.of_seeds(nodes.int(), times)}
        hops = []
        for fanout, rules in zip(fanouts, Sampling(fanouts).rules(graph), strict=True):
            degrees = {each: self._degrees[each][targets[each.dst].nodes] for each in rules}
            hops.append(_hop(sum(len(frontier.nodes) for frontier in targets.values()), degrees, fanout))
            if hops[-1].edges > LARGEST_HOP:
                break
            targets = sample_outward(GraphTopology(graph), targets, [rules], seed=len(hops)).nodes
        copies = len(self._batch) if graph.is_timed else 1  # of a node, which is computed once for each time
        return hops + [self._of_every_node(fanout, copies) for fanout in fanouts[len(hops) :]]

    def _of_every_node(self, fanout: int, copies: int = 1) -> Hop:
        products, edges = _hop(self._graph.num_nodes, self._degrees, fanout)
        return Hop(copies * products, copies * edges)


def _hop(targets: int, degrees: Mapping[EdgeType, Tensor], fanout: int) -> Hop:
    edges = sum(int((each if fanout == -1 else each.clamp(max=fanout)).sum()) for each in degrees.values())
    return Hop(targets + sum(map(len, degrees.values())), edges)


def _numbers_in_a_row(features: FeatureTable) -> int:
    numbers_stored = features.nbytes // torch.float32.itemsize
    return min(features.width, math.ceil(numbers_stored / max(1, len(features))))
