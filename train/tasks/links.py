"""Learning a graph's own edges. The outputs are embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph
from sagehop.runtime import InputError
from sagehop.sampler import Batch, LinkBatch, LinkLoader
from sagehop.train.answering import Batching
from sagehop.train.config import Config
from sagehop.train.tasks.link_losses import LOSSES
from sagehop.train.tasks.metrics import metric_named
from sagehop.train.tasks.similarity import ROLE_SHARE, Similarity, unit
from sagehop.train.tasks.task import OutputSpec, Task

SCORE_BYTES = 12  # for each link and negative, at most: a score, and under the sigmoid its offset and its gradient
EMBEDDING_COPIES = 8  # of a batch's outputs, as they are gathered and scaled, with their gradients


@dataclass(frozen=True)
class Objective:
    """The settings of these names."""

    negatives: int = Config.negatives
    link_loss: str = Config.link_loss
    temperature: float = Config.temperature


class LinkTask(Task):
    """Its graphs have been through `for_links`. A saved model's has no use for an `objective`."""

    name = "links"

    def __init__(
        self, num_outputs: int, spec: OutputSpec, objective: Objective | None = None, notes: Sequence[str] = ()
    ) -> None:
        super().__init__(num_outputs, spec)
        self._notes = notes
        assert spec.edge_type is not None
        self.edge_type = EdgeType(*spec.edge_type)
        self.similarity = Similarity(spec.directed)
        self._objective = objective or Objective()

    @classmethod
    def for_training(cls, graph: Graph, config: Config) -> Self:
        links = graph.links
        assert links is not None
        if links.valid.size == 0:
            raise InputError(
                "No validation edge can be scored, and training needs some to choose an epoch. They are self-loops, or "
                "each has only the time at which its target came to be."
            )
        directed = links.edge_type.src == links.edge_type.dst and not links.is_undirected
        if directed and config.hidden < ROLE_SHARE:
            raise InputError(f"For directed edges, hidden must be at least {ROLE_SHARE}, not {config.hidden}.")
        spec = OutputSpec(cls.name, edge_type=links.edge_type, directed=directed)
        return cls(
            config.hidden, spec, Objective(config.negatives, config.link_loss, config.temperature), notes_on(graph)
        )

    def notes(self) -> list[str]:
        return list(self._notes)

    def loader(self, graph: Graph, batching: Batching, config: Config) -> LinkLoader:
        fanouts, by_edge_type, neighbours, unread_types = batching.sampling
        return LinkLoader(
            graph,
            fanouts,
            batching.batch_size,
            seed=batching.seed,
            negatives=self._objective.negatives,
            epoch_size=config.epoch_size or None,
            edge_fanouts=by_edge_type,
            neighbours=neighbours,
            unread_types=unread_types,
        )

    def loss(self, outputs: Tensor, graph: Graph, batch: Batch) -> Tensor:
        assert isinstance(batch, LinkBatch)
        embeddings = unit(outputs.to(torch.promote_types(outputs.dtype, torch.float32)))
        src, dst, negatives = embeddings.split(batch.sizes)
        losses = LOSSES[self._objective.link_loss](
            self.similarity.queries(src) / self._objective.temperature,
            self.similarity.keys(dst),
            self.similarity.keys(negatives),
            partial(batch.contrast.strike, graph=graph),
        )
        return (losses * batch.contrast.counts).sum()

    def loss_bytes(self, graph: Graph, seeds: int) -> int:
        negatives = min(self._objective.negatives, len(graph.nodes[self.edge_type.dst]))
        embeddings = (2 * seeds + negatives) * self.num_outputs * torch.float32.itemsize
        return SCORE_BYTES * seeds * negatives + EMBEDDING_COPIES * embeddings

    def scored_nodes(self, graph: Graph) -> dict[str, Tensor]:
        return {name: torch.arange(len(graph.nodes[name])) for name in graph.types.seeded}

    def choose_metric(self, graph: Graph, metric: str) -> str:
        """Between two types the task is to recommend. But under time there may be few candidates to choose 20 from."""
        assert graph.links is not None
        if metric == "auto":
            recommends = self.edge_type.src != self.edge_type.dst and graph.links.events is None
            return "recall@20" if recommends and len(graph.nodes[self.edge_type.dst]) > 200 else "mrr"
        if not metric_named(metric).for_links:
            raise InputError(f"{metric} needs {metric_named(metric).needs}, but this run learns links.")
        return metric


def notes_on(graph: Graph) -> list[str]:
    """Which links are learned and scored, in sentences."""
    links = graph.links
    assert links is not None
    kind = "undirected edges, each of which is a link both ways" if links.is_undirected else f"edges {links.edge_type}"
    held_out = f"{links.valid.size:,} links are for validation, and {links.test.size:,} for test."
    return [f"It learns the {kind}. {held_out}", *notes_on_repeats(graph)]


def notes_on_repeats(graph: Graph) -> list[str]:
    assert graph.links is not None
    events = graph.links.events
    if events is None or events.repeats == 0:
        return []
    fact = f"{events.repeats:,} held-out events repeat a link of an earlier split"
    if events.scores_repeats:
        return [f"{fact}. Nearly all do, so they are scored, and ranked among earlier links too."]
    return [f"{fact}. Memory alone would rank them first, so they are not scored."]
