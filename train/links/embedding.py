"""A trained network's embeddings, of unit length: exact, or from sampled neighbours."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model import neighbourhoods
from sagehop.model.inference import infer_by_type
from sagehop.model.inference.sampled import FIXED_STEP
from sagehop.model.network import Network
from sagehop.model.tables import FeatureTables
from sagehop.runtime import InputError
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler import Batch
from sagehop.sampler.batch import OutputRows
from sagehop.sampler.hop import hops_around
from sagehop.sampler.links.seeding import Wanted, distinct_seeds
from sagehop.sampler.topology import GraphTopology
from sagehop.train.answering import Batching

SHORTEST = 1e-12  # an output below this length is left short, as torch's `normalize` leaves it


class Embeddings(NamedTuple):
    """float32 `values` for some rising `nodes` of one type."""

    nodes: Tensor
    values: Tensor

    def of(self, nodes: Tensor) -> Tensor:
        """For some of its nodes. For all of them, it makes no copy."""
        if len(nodes) == len(self.nodes) and torch.equal(nodes, self.nodes):
            return self.values
        return self.values[torch.searchsorted(self.nodes, nodes)]


def _too_large() -> Exception:
    return InputError("A node's embedding is not finite. Its features may be far too large.")


@dataclass(frozen=True)
class Embedder:
    """The caller has turned off gradients, and made the network in evaluation mode.

    Attributes:
        batching: How neighbours are sampled, with a fixed key. With None, each node gets them all.
        autocast: Around the network's own work.
        not_finite: Makes the error for an output that is not.
    """

    network: Network
    graph: Graph
    features: FeatureTables
    batching: Batching | None
    ranks: Ranks
    scratch: Path | None = None
    autocast: Callable[[], AbstractContextManager[object]] = nullcontext
    not_finite: Callable[[], Exception] = _too_large

    def tables(self, wanted: Sequence[Wanted]) -> Mapping[str, Embeddings]:
        """By type, for all the wanted nodes. Under time they share one, or None. The ranks share the work."""
        by_type = {}
        for name in dict.fromkeys(each.node_type for each in wanted):
            is_wanted = torch.zeros(len(self.graph.nodes[name]), dtype=torch.bool, device=self.graph.device)
            is_wanted[torch.cat([each.nodes for each in wanted if each.node_type == name])] = True
            by_type[name] = is_wanted.nonzero()[:, 0]
        if self.batching is not None:
            return {name: self._sampled_table(Wanted(name, nodes, wanted[0].times)) for name, nodes in by_type.items()}

        wants_all = sum(map(len, by_type.values())) == sum(
            len(self.graph.nodes[each]) for each in self.graph.types.seeded
        )
        with self.autocast():
            found = infer_by_type(
                self.network,
                self.graph,
                None if wants_all else by_type,
                self.features,
                ranks=self.ranks,
                scratch=self.scratch,
            )
        return {name: Embeddings(nodes, self._unit(found[name].outputs)) for name, nodes in by_type.items()}

    def sampled(self, wanted: Wanted) -> Tensor:
        """A row for each wanted node, each at its own time. This rank does all the work."""
        assert self.batching is not None
        times = None if wanted.times is None else wanted.times.expand(len(wanted.nodes))
        parts = []
        for start in range(0, max(1, len(wanted.nodes)), self._batch_size):
            rows = slice(start, start + self._batch_size)
            parts.append(
                self._of_a_batch(Wanted(wanted.node_type, wanted.nodes[rows], None if times is None else times[rows]))
            )
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    @property
    def _batch_size(self) -> int:
        """About the nodes of a training step, for which there is room."""
        assert self.batching is not None
        return max(1024, 2 * self.batching.batch_size)

    def _sampled_table(self, wanted: Wanted) -> Embeddings:
        def work(nodes: Tensor) -> tuple[Tensor]:
            return (self.sampled(wanted._replace(nodes=nodes)),)

        values = torch.empty(len(wanted.nodes), self.network.out_channels, device=self.graph.device)
        parts = self.ranks.share(work, wanted.nodes.split(self._batch_size))
        for rows, (part,) in zip(values.split(self._batch_size), parts, strict=True):
            rows.copy_(part)
        return Embeddings(wanted.nodes, values)

    def _of_a_batch(self, wanted: Wanted) -> Tensor:
        assert self.batching is not None
        seeds, (places,) = distinct_seeds(self.graph, [wanted])
        rules = self.batching.sampling.rules(self.graph)
        hops = hops_around(GraphTopology(self.graph), seeds, rules, self.batching.seed, FIXED_STEP, None)
        by_layer = neighbourhoods.of_batch(Batch(wanted.nodes, hops), self.network, self.features)
        with self.autocast():
            outputs = self.network.forward(self.features, by_layer, rows=[OutputRows(wanted.node_type, places)])
        return self._unit(outputs)

    def _unit(self, outputs: Tensor) -> Tensor:
        """In place, as a table may be large."""
        outputs = outputs.float()
        lengths = torch.linalg.vector_norm(outputs, dim=1, keepdim=True)
        if not lengths.isfinite().all():
            raise self.not_finite()
        return outputs.div_(lengths.clamp(min=SHORTEST))
