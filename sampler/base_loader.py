"""What the loaders of nodes and of links share: the rules of their hops, and their epochs and steps."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime.arguments import fanout_list, whole
from sagehop.runtime.hashing import Step, fresh_seed
from sagehop.sampler.batch import Batch, Fullness, Source
from sagehop.sampler.capacity import Capacities, capacities_for
from sagehop.sampler.sampling import EdgeFanouts, Rules, Sampling

WHOLE_BATCH = slice(None)


class _Prepared(NamedTuple):
    """What every batch needs, and all that it follows from."""

    basis: tuple[object, ...]
    rules: Rules
    source: Source


class Stretch(NamedTuple):
    """The places from `start` to `stop` in one pass over all the seeds. Each pass has its own order."""

    passes_before: int
    start: int
    stop: int


class Loader(ABC):
    """The arguments are `BlockLoader`'s."""

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        seed: int | None,
        epoch_size: int | None,
        edge_fanouts: EdgeFanouts | None,
        neighbours: str,
        unread_types: Collection[str],
    ) -> None:
        graph.check()
        self.graph = graph
        self.fanouts = fanout_list(fanouts)
        self.edge_fanouts = edge_fanouts
        self.neighbours = neighbours
        self.unread_types = tuple(unread_types)
        self._last_prepared: _Prepared | None = None
        self._prepared()  # which checks those
        self.batch_size = whole(batch_size, "batch_size", 1)
        self._most_in_an_epoch = None if epoch_size is None else whole(epoch_size, "epoch_size", 1)
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = fresh_seed() if seed is None else whole(seed, "seed")
        self.epoch = 0

    @property
    @abstractmethod
    def num_seeds(self) -> int:
        """All the nodes or links that it goes through."""

    @abstractmethod
    def schedule(self, epoch: int, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        """The step and the seeds of each of an epoch's batches from its `first`, all counted from 0."""

    @abstractmethod
    def sample(
        self, seeds: Tensor, step: Step, capacities: Capacities | None = None, part: slice = WHOLE_BATCH
    ) -> Batch:
        """The batch of a step's seeds, as `schedule` gave them, or one rank's `part` of it.

        With `capacities` every hop is padded to its own, `seeds` may end with -1, and `step` may be a tensor.
        The batch's `fullness` reads such a tensor when it is first used, so use it before the tensor changes.
        """

    @abstractmethod
    def seed_nodes(self, seeds: int) -> Mapping[str, int]:
        """The most nodes of each type that get an output, in a batch of so many seeds."""

    def capacities(self, seeds: int) -> Capacities | None:
        """Sizes that hold any batch of so many distinct seeds, or None if most of that would be padding."""
        return capacities_for(self.graph, self.seed_nodes(seeds), self.rules())

    def rules(self) -> Rules:
        """For each hop from the seeds outward, the rule of each edge type that it follows."""
        return self._prepared().rules

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, counted from 0."""
        self.epoch = whole(epoch, "epoch")

    @property
    def epoch_size(self) -> int:
        """The seeds in an epoch, with those of a last batch that is dropped."""
        return min(self.num_seeds, self._most_in_an_epoch or self.num_seeds)

    @property
    def full_batch_size(self) -> int:
        """The seeds in every batch but a short last one. Divide a batch's summed loss by it."""
        return min(self.batch_size, self.epoch_size)

    def __len__(self) -> int:
        full_batches, rest = divmod(self.epoch_size, self.batch_size)
        if rest > 0 and not self.drop_last:
            return full_batches + 1
        return full_batches

    def _next_epoch(self) -> int:
        self.epoch += 1
        return self.epoch - 1

    def _stretch(self, epoch: int, stride: int) -> Stretch:
        """Short epochs go through a pass one after another, `stride` places apart, while a whole one is left."""
        epochs_in_a_pass = (self.num_seeds - self.epoch_size) // stride + 1
        passes_before, turn = divmod(epoch, epochs_in_a_pass)
        return Stretch(passes_before, turn * stride, turn * stride + self.epoch_size)

    def _fullness(self, step: Step) -> Fullness:
        of_this_step = partial(_fullness, step, len(self), self.epoch_size, self.full_batch_size)
        # With a tensor, computing it launches kernels, and only a batch norm needs it.
        return of_this_step if isinstance(step, Tensor) else of_this_step()

    def _prepared(self) -> _Prepared:
        """It is kept while the loader's attributes stay as they are."""
        graph = self.graph
        sampling = Sampling(
            tuple(self.fanouts),
            dict(self.edge_fanouts) if self.edge_fanouts else None,
            self.neighbours,
            self.unread_types,
        )
        basis = (sampling, graph, *graph.nodes.values(), *graph.edges.values())
        if self._last_prepared is None or self._last_prepared.basis != basis:
            self._last_prepared = _Prepared(basis, sampling.rules(graph), Source.of(graph))
        return self._last_prepared


def _fullness(step: Step, num_batches: int, num_seeds: int, full_size: int) -> float | Tensor:
    """The share of `full_size` seeds that a step's batch has, in epochs of `num_batches` over `num_seeds`."""
    seeds_left = num_seeds - (step % num_batches) * full_size
    if isinstance(seeds_left, Tensor):
        return seeds_left[0].clamp(max=full_size) / full_size
    return min(seeds_left, full_size) / full_size
