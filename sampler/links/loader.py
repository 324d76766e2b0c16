"""Epochs of batches of links."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph, checks
from sagehop.graph.link_set import Links, LinkSet
from sagehop.graph.links.edge_types import EdgeTypeName
from sagehop.graph.links.preparing import for_links
from sagehop.runtime import InputError, backends
from sagehop.runtime.arguments import whole
from sagehop.runtime.hashing import Key, Purpose, Step, derive, draw_tensor, shift_right
from sagehop.sampler.base_loader import WHOLE_BATCH, Loader
from sagehop.sampler.batch import Batch
from sagehop.sampler.capacity import Capacities
from sagehop.sampler.hop import hops_around
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.kernels.hidden import Hidden
from sagehop.sampler.links.batch import Contrast, LinkBatch
from sagehop.sampler.links.seeding import Wanted, distinct_seeds
from sagehop.sampler.links.shuffling import shuffled
from sagehop.sampler.row_order import RowOrder
from sagehop.sampler.sampling import EdgeFanouts
from sagehop.sampler.topology import GraphTopology

PLACES_AT_ONCE = 1 << 18  # of an epoch's order; a GPU's host waits once for so many


class LinkLoader(Loader):
    """Yields a `LinkBatch` for each `batch_size` training edges, with negatives that they share.

    Validation and test edges are held out as `fit` holds them out. A batch's own edges are hidden from every hop, in
    both directions: each target is sampled as if the graph lacked them.

    Under time nothing is hidden, as each end sees only what is earlier than its link. A batch is then a run of
    consecutive events, and its negatives are as of the first.

    Args:
        batch_size, epoch_size: They count links. An undirected edge is two, one each way.
        negatives: Nodes of the targets' type, each as likely as any other. At most all of them.
        edge_type: The edges to predict, if the graph has several types of them.
        hold_out: False trains on every edge.

    The other arguments are `BlockLoader`'s.

    Attributes:
        graph: The one that is sampled, which is also the one to make a model of. `graph.links` has the held-out links.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        batch_size: int = 1024,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
        *,
        negatives: int = 512,
        edge_type: EdgeTypeName | None = None,
        hold_out: bool = True,
        epoch_size: int | None = None,
        edge_fanouts: EdgeFanouts | None = None,
        neighbours: str = "recent",
        unread_types: Collection[str] = (),
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"LinkLoader needs a Graph, not {type(graph).__name__}. See Graph.from_pyg.")
        if graph.links is None or edge_type is not None or not hold_out:
            graph = for_links(graph, edge_type, hold_out=hold_out)
        super().__init__(
            graph, fanouts, batch_size, shuffle, drop_last, seed, epoch_size, edge_fanouts, neighbours, unread_types
        )
        if self.num_seeds == 0:
            raise InputError(f"There is no edge of the type {self._links.edge_type} to train on.")
        self.negatives = min(whole(negatives, "negatives", 1), len(graph.nodes[self._links.edge_type.dst]))

    @property
    def num_seeds(self) -> int:
        events = self._links.events
        return self.graph.edges[self._links.edge_type].num_edges if events is None else len(events.positions)

    def __iter__(self) -> Iterator[LinkBatch]:
        return (self.sample(seeds.clone(), step) for step, seeds in self.schedule(self._next_epoch()))

    def schedule(self, epoch: int, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        size = self.batch_size
        keeps_runs_whole = self._links.events is not None
        stretch = self._stretch(
            epoch, stride=-(-self.epoch_size // size) * size if keeps_runs_whole else self.epoch_size
        )
        batches_at_once = max(1, PLACES_AT_ONCE // size)
        for number in range(first, len(self), batches_at_once):
            start = stretch.start + number * size
            stop = min(start + min(batches_at_once, len(self) - number) * size, stretch.stop)
            seeds = self._positions(torch.arange(start, stop, device="cpu"), stretch.passes_before)
            yield from enumerate(seeds.split(size), epoch * len(self) + number)

    def sample(
        self, seeds: Tensor, step: Step, capacities: Capacities | None = None, part: slice = WHOLE_BATCH
    ) -> LinkBatch:
        """Every part has all the negatives, and hides all the batch's edges."""
        graph = self.graph
        graph.check()
        src_type, _, dst_type = self._links.edge_type
        links = self._links_at(torch.where(seeds >= 0, seeds, seeds[:1]))  # padding repeats the first link
        contrast = self._contrast(links, seeds >= 0, step, part)
        if capacities is None and backends.is_gpu(seeds.device):
            capacities = self.capacities(max(1, contrast.links.size))

        wanted = [
            Wanted(src_type, contrast.links.src, contrast.links.time),
            Wanted(dst_type, contrast.links.dst, contrast.links.time),
            Wanted(dst_type, contrast.negatives, contrast.negatives_time),
        ]
        seeded = distinct_seeds(graph, wanted, capacities)
        topology = GraphTopology(graph, self._hidden(links))
        hops = hops_around(topology, seeded.seeds, self.rules(), self.seed, step, capacities)
        batch = Batch(seeds[part], hops, self._fullness(step), RowOrder(graph.x), self._prepared().source)
        return LinkBatch(batch, contrast, seeded.places, graph)

    def seed_nodes(self, seeds: int) -> Mapping[str, int]:
        src_type, _, dst_type = self._links.edge_type
        counts = dict.fromkeys(self.graph.types.seeded, 0)
        counts[src_type] += seeds
        counts[dst_type] += seeds + self.negatives
        if self.graph.is_timed:
            return counts
        return {name: min(count, len(self.graph.nodes[name])) for name, count in counts.items()}

    @property
    def _links(self) -> LinkSet:
        assert self.graph.links is not None
        return self.graph.links

    def _positions(self, places: Tensor, passes_before: int) -> Tensor:
        """Those of the links at some places of a pass."""
        key = int(derive(Purpose.SHUFFLE, self.seed, passes_before))
        events = self._links.events
        if events is None:
            return (shuffled(places, self.num_seeds, key) if self.shuffle else places).to(self.graph.device)
        if self.shuffle:
            # Whole runs change places. They are counted from the end, so that the short one has the oldest events.
            size = self.batch_size
            full_runs = self.num_seeds // size
            runs = places // size
            runs = torch.where(runs < full_runs, shuffled(runs, max(1, full_runs), key), runs)
            places = self.num_seeds - 1 - (runs * size + places % size)
        return events.positions[places.to(self.graph.device)]

    def _links_at(self, positions: Tensor) -> Links:
        relation = self.graph.edges[self._links.edge_type]
        links = Links.at(relation, positions)
        if not backends.is_gpu(positions.device):  # where NumPy may have edited the graph since its check
            checks.check_ids(links.src, relation.num_src, "indices")
            checks.check_ids(links.dst, relation.num_dst, "indptr")
        return links

    def _contrast(self, links: Links, is_real: Tensor, step: Step, part: slice) -> Contrast:
        src_type, _, dst_type = self._links.edge_type
        counts = is_real & (links.src != links.dst) if src_type == dst_type else is_real
        key = derive(Purpose.NEGATIVES, self.seed, step, 0)
        negatives = spread_over(len(self.graph.nodes[dst_type]), self.negatives, key, self.graph.device)
        time = None if links.time is None else links.time.min()[None]
        own = links.among(part)
        return Contrast(own._replace(src=own.src.contiguous()), negatives, time, counts[part])

    def _hidden(self, links: Links) -> dict[EdgeType, Hidden]:
        if links.time is not None:
            return {}
        forward, reverse = self._links.edge_type, self._links.reverse_type
        src, dst = links.src, links.dst
        if forward.src == forward.dst:
            src, dst = torch.cat([src, dst]), torch.cat([dst, src])
        hidden = {}
        for edge_type, ends in {reverse: (dst, src), forward: (src, dst)}.items():
            relation = self.graph.edges[edge_type]
            positions = kernels_for(src).locate(relation.indptr, relation.indices, *ends)
            hidden[edge_type] = Hidden.of(positions, relation.weight)
        return hidden


def spread_over(num_nodes: int, count: int, key: Key, device: torch.device) -> Tensor:
    """`count` nodes in rising order: one from each of as many equal parts of the ids, so all have the same chance."""
    numbers = torch.arange(count, device=device)
    return (numbers * num_nodes + shift_right(draw_tensor(key, numbers), 1) % num_nodes) // count
