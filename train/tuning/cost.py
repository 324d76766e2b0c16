"""What a model would cost on a graph, in multiply-adds. It reads no clock, so that a search can be repeated."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from sagehop.model.tables import as_table
from sagehop.sampler import BlockLoader
from sagehop.train.config import Config
from sagehop.train.job import Job

EDGE_WORK = 20  # an edge's gather of one number takes about as long as this many multiply-adds in a product
TRAINING_PASSES = 3  # the backward pass is twice the forward one
LARGEST_HOP = 5_000_000  # edges; a larger hop is not sampled just to be measured


class Hop(NamedTuple):
    targets: int
    edges: int


class Costs:
    """Hops are measured on one batch, as how fast they grow depends on the graph's shape, and not on degrees alone."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._graph = graph = job.graph
        self._degrees = graph.indptr.diff()
        numbers_stored = as_table(graph.x).nbytes // torch.float32.itemsize
        self._input_width = min(graph.num_features, math.ceil(numbers_stored / graph.num_nodes))
        self._measured: dict[tuple[int, ...], list[Hop]] = {}

        seeds = job.seeds("train")
        self._batch = seeds[:: math.ceil(len(seeds) / job.config.batch_size)]
        self._training_batches = len(seeds) / len(self._batch)
        self._validation_batches = len(job.seeds("valid")) / len(self._batch)

    def epoch(self, config: Config) -> float:
        """With its validation."""
        batch = self._forward(config, self._hops(config.fanouts))
        validation = self._validation_batches * batch
        if dataclasses.replace(self._job, config=config).validates_exactly:
            every_neighbour = self._forward(config, self._hops((-1,) * len(config.fanouts)))
            validation = min(self.scoring(config), max(1, self._validation_batches) * every_neighbour)
        return TRAINING_PASSES * self._training_batches * batch + validation

    def scoring(self, config: Config) -> float:
        """Exact inference for every node."""
        return self._forward(config, [Hop(self._graph.num_nodes, self._graph.num_edges)] * len(config.fanouts))

    def share_kept(self, fanout: int) -> float:
        """That of the graph's edges which a fanout leaves."""
        return self._edges(self._degrees, fanout) / max(1, self._graph.num_edges)

    def _forward(self, config: Config, hops: Sequence[Hop]) -> float:
        widths = [self._input_width, *[config.hidden] * (len(hops) - 1), self._job.task.num_outputs]
        work = 0.0
        for hop, (width_in, width_out) in zip(reversed(hops), itertools.pairwise(widths), strict=True):
            work += 2 * hop.targets * width_in * width_out  # for the neighbours, and for the node itself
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
        targets = self._batch
        hops = []
        for fanout in fanouts:
            edges = self._edges(self._degrees[targets], fanout)
            hops.append(Hop(len(targets), edges))
            if edges > LARGEST_HOP:
                break
            loader = BlockLoader(graph, [fanout], targets, len(targets), seed=len(hops))
            (block,) = next(iter(loader)).blocks
            is_reached = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
            is_reached[targets] = True
            is_reached[block.indices] = True  # the outermost block keeps global ids
            targets = is_reached.nonzero().flatten()
        of_every_node = [Hop(graph.num_nodes, self._edges(self._degrees, fanout)) for fanout in fanouts[len(hops) :]]
        return hops + of_every_node

    @staticmethod
    def _edges(degrees: torch.Tensor, fanout: int) -> int:
        return int((degrees if fanout == -1 else degrees.clamp(max=fanout)).sum())
