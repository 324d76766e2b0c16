"""A trained network's outputs: exact, or under time from each seed's own sampled past."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import EdgeType, Graph, checks
from sagehop.model.base import Model
from sagehop.model.inference import Inferred, infer, infer_in_parts
from sagehop.model.inference.sampled import infer_sampled
from sagehop.model.network import Network
from sagehop.model.tables import FeatureTables
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler import BlockLoader
from sagehop.sampler.means_loader import MeansLoader
from sagehop.sampler.sampling import EdgeFanouts, Sampling
from sagehop.train import edge_fanouts
from sagehop.train.config import Config

BATCHES_IN_A_PART = 128  # of sampled answers


class Batching(NamedTuple):
    """The settings by which a run samples. A model of a timed graph keeps them, as its predictions need them."""

    fanouts: tuple[int, ...]
    edge_fanouts: str | None
    neighbours: str
    batch_size: int
    seed: int
    unread_types: Sequence[str] = ()
    means: Mapping[EdgeType, Tensor] = {}

    @classmethod
    def of(cls, config: Config, model: Model | None = None) -> "Batching":
        unread_types = [name for name, width in model.feature_widths.items() if width == 0] if model else []
        return cls(config.fanouts, config.edge_fanouts, config.neighbours, config.batch_size, config.seed, unread_types)

    @classmethod
    def from_json(cls, fields: Json, model: Model) -> "Batching":
        return cls.of(Config(**fields), model)

    def to_json(self) -> Json:
        """All that does not follow from the model or the graph."""
        return {name: value for name, value in self._asdict().items() if name not in ("unread_types", "means")}

    @property
    def sampling(self) -> Sampling:
        by_edge_type: EdgeFanouts = dict(edge_fanouts.parsed(self.edge_fanouts).items())
        return Sampling(self.fanouts, by_edge_type, self.neighbours, self.unread_types)

    def loader(
        self,
        graph: Graph,
        rows: Tensor | None = None,
        *,
        shuffle: bool = False,
        epoch_size: int | None = None,
        kind: type[BlockLoader] = BlockLoader,
    ) -> BlockLoader:
        fanouts, by_edge_type, neighbours, unread_types = self.sampling
        loader = (MeansLoader if self.means else kind)(
            graph,
            fanouts,
            rows,
            self.batch_size,
            shuffle,
            seed=self.seed,
            epoch_size=epoch_size,
            edge_fanouts=by_edge_type,
            neighbours=neighbours,
            unread_types=unread_types,
        )
        if isinstance(loader, MeansLoader):
            loader.means = self.means
        return loader


def answers(
    network: Network,
    graph: Graph,
    rows: ArrayLike | Tensor | None,
    features: FeatureTables,
    batching: Batching | None,
    *,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
) -> Tensor:
    """For some rows of `graph.y`, or with None for all. The other arguments are `infer`'s."""
    if not graph.is_timed or batching is None:
        return infer(network, graph, rows, features, ranks=ranks, scratch=scratch).outputs
    parts = answers_in_parts(network, graph, rows, features, batching, ranks=ranks)
    return torch.cat([part.outputs for part in parts])


def answers_in_parts(
    network: Network,
    graph: Graph,
    rows: ArrayLike | Tensor | None,
    features: FeatureTables,
    batching: Batching | None,
    *,
    with_hidden: bool = False,
    ranks: Ranks | None = None,
    scratch: Path | None = None,
) -> Iterator[Inferred]:
    """The same for one run of the rows after another, as `infer_in_parts` gives them."""
    if not graph.is_timed or batching is None:
        return infer_in_parts(network, graph, rows, features, with_hidden=with_hidden, ranks=ranks, scratch=scratch)
    wanted = torch.arange(len(graph.y)) if rows is None else checks.as_nodes(rows, len(graph.y), "nodes")
    loader = batching.loader(graph)
    return (
        infer_sampled(network, loader, part, features, with_hidden=with_hidden, ranks=ranks or Ranks())
        for part in wanted.to(graph.device).split(BATCHES_IN_A_PART * loader.batch_size)
    )
